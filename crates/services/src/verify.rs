use phasegate_module::effect::Verify;

/// Performs a [`Verify`] effect. What is malformed does not verify.
pub fn verify(ask: &Verify) -> bool {
    match ask {
        Verify::Password { hash, password } => bcrypt::verify(password, hash).unwrap_or(false),
        _ => false,
    }
}

/// Whether [`verify`] may take so long that a host should keep it off the thread that serves requests.
pub fn is_slow(ask: &Verify) -> bool {
    matches!(ask, Verify::Password { .. })
}
