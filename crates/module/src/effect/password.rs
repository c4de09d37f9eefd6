//! Recognises the password hashes that a host can verify.

use core::ops::RangeInclusive;

/// A hash that [`Verify::Password`](super::Verify::Password) can check. Its parts are for the host.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct PasswordHash<'a> {
    /// How it was made.
    #[doc(hidden)]
    pub scheme: PasswordScheme,
    /// The rounds, or for bcrypt their logarithm.
    #[doc(hidden)]
    pub cost: u32,
    /// As written.
    #[doc(hidden)]
    pub salt: &'a str,
    /// As written. It is the end of the hash.
    #[doc(hidden)]
    pub digest: &'a str,
}

/// A way to hash a password, with the flag of `htpasswd` that chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub enum PasswordScheme {
    /// `-B`
    Bcrypt,
    /// `-m`
    Apr1,
    /// `-s`
    Sha1,
    /// `-2`
    Sha256Crypt,
    /// `-5`
    Sha512Crypt,
}

impl<'a> PasswordHash<'a> {
    /// Refuses other kinds, damaged hashes, and those that cost too much. The error does not quote the hash.
    pub fn parse(hash: &'a str) -> Result<Self, &'static str> {
        if let Some(digest) = hash.strip_prefix("{SHA}") {
            let is_base64 = |text: &str| text.len() == 27 && is_made_of(text, b"+/");
            let parsed = Self { scheme: PasswordScheme::Sha1, cost: 1, salt: "", digest };
            return digest.strip_suffix('=').is_some_and(is_base64).then_some(parsed).ok_or(DAMAGED);
        }
        match hash.strip_prefix('$').and_then(|rest| rest.split_once('$')) {
            Some(("2a" | "2b" | "2y", rest)) => Self::bcrypt(rest),
            Some(("apr1", rest)) => Self::salted(PasswordScheme::Apr1, 1000, rest, 8, 22),
            Some(("5", rest)) => Self::sha_crypt(PasswordScheme::Sha256Crypt, rest, 43),
            Some(("6", rest)) => Self::sha_crypt(PasswordScheme::Sha512Crypt, rest, 86),
            _ => Err("it is not a bcrypt, apr1, {SHA} or SHA-crypt hash; make one with `htpasswd -nB USER`"),
        }
    }

    fn bcrypt(rest: &'a str) -> Result<Self, &'static str> {
        let is_whole =
            |(cost, rest): &(&str, &str)| cost.len() == 2 && rest.len() == 53 && is_made_of(rest, b"./");
        let (cost, rest) = rest.split_once('$').filter(is_whole).ok_or(DAMAGED)?;
        let cost = number(cost, 4..=14).ok_or("a bcrypt cost must be from 4 to 14")?;
        let (salt, digest) = rest.split_at(22);
        Ok(Self { scheme: PasswordScheme::Bcrypt, cost, salt, digest })
    }

    fn sha_crypt(scheme: PasswordScheme, rest: &'a str, length: usize) -> Result<Self, &'static str> {
        let (rounds, rest) =
            rest.strip_prefix("rounds=").and_then(|rest| rest.split_once('$')).unwrap_or(("5000", rest));
        let rounds =
            number(rounds, 1000..=1_000_000).ok_or("SHA-crypt rounds must be from 1000 to 1000000")?;
        Self::salted(scheme, rounds, rest, 16, length)
    }

    fn salted(
        scheme: PasswordScheme,
        cost: u32,
        rest: &'a str,
        max_salt: usize,
        length: usize,
    ) -> Result<Self, &'static str> {
        let (salt, digest) = rest.split_once('$').ok_or(DAMAGED)?;
        let is_whole = salt.len() <= max_salt && digest.len() == length && is_made_of(digest, b"./");
        is_whole.then_some(Self { scheme, cost, salt, digest }).ok_or(DAMAGED)
    }
}

fn is_made_of(text: &str, marks: &[u8]) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
}

fn number(text: &str, range: RangeInclusive<u32>) -> Option<u32> {
    text.parse().ok().filter(|number| range.contains(number))
}

const DAMAGED: &str = "the hash is damaged or cut short";
