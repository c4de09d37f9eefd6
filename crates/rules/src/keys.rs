//! Checks the keys that mean the same in several stock modules.

use phasegate_module::prelude::*;

/// The `status` of a redirect.
pub fn redirect_status(written: &Spanned<StatusCode>) -> Result<u16, ConfigError> {
    match u16::from(**written) {
        status @ (301 | 302 | 303 | 307 | 308) => Ok(status),
        other => Err(written.error(format!("{other} is not a redirect; use 301, 302, 303, 307 or 308"))),
    }
}

/// The `realm` of a login, escaped for a quoted string.
pub fn realm(written: Option<&Spanned<String>>) -> Result<String, ConfigError> {
    let Some(realm) = written else { return Ok("Restricted".into()) };
    if realm.contains(char::is_control) {
        return Err(realm.error("a realm cannot have a control character"));
    }
    Ok(realm.replace('\\', r"\\").replace('"', r#"\""#))
}

/// `fetch` with the rule's `timeout`, if it has one.
pub fn with_timeout(fetch: Fetch, written: Option<&Spanned<TimeSpan>>) -> Result<Fetch, ConfigError> {
    let Some(timeout) = written else { return Ok(fetch) };
    if timeout.0.is_zero() || timeout.0 > Duration::from_secs(30) {
        return Err(timeout.error(r#"the timeout must be from "1ms" to "30s""#));
    }
    Ok(fetch.timeout(timeout.0))
}
