//! URLs, kept as they were written.

/// A URL whose path and query stay as written: nothing is decoded, escaped or resolved.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Url {
    /// Whether the scheme is `https` or `wss`.
    pub secure: bool,
    /// The host and any port, without a user or password. A bare path has none.
    pub authority: Option<String>,
    /// The path and query, or `*`.
    pub target: Vec<u8>,
}

/// Why text is not a [`Url`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum UrlError {
    #[error("a URL starts with http://, https:// or /")]
    Scheme,
    #[error("the host is not a name or address with an optional port")]
    Host,
    #[error("a URL cannot hold a space or control character; write it as %XX")]
    Blank,
}

impl Url {
    /// Reads an `http`, `https`, `ws` or `wss` URL, a bare path, or `*`.
    pub fn parse(text: &[u8]) -> Result<Self, UrlError> {
        if text.iter().any(|&byte| byte == b' ' || byte.is_ascii_control()) {
            return Err(UrlError::Blank);
        }
        if text.starts_with(b"/") || text == b"*" {
            return Ok(Self { secure: false, authority: None, target: text.into() });
        }
        let schemes = [("http://", false), ("https://", true), ("ws://", false), ("wss://", true)];
        let starts = |scheme: &str| {
            text.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme.as_bytes()))
        };
        let (scheme, secure) =
            schemes.into_iter().find(|(scheme, _)| starts(scheme)).ok_or(UrlError::Scheme)?;
        let rest = &text[scheme.len()..];
        let (authority, target) =
            rest.split_at(rest.iter().position(|byte| b"/?#".contains(byte)).unwrap_or(rest.len()));
        let authority = authority.rsplit(|&byte| byte == b'@').next().unwrap_or_default();
        let slash: &[u8] = if target.starts_with(b"/") { b"" } else { b"/" };
        Ok(Self {
            secure,
            authority: Some(Self::check_authority(authority)?),
            target: [slash, target].concat(),
        })
    }

    /// Returns `text` if it is a host with an optional port.
    pub fn check_authority(text: &[u8]) -> Result<String, UrlError> {
        let mut host = String::new();
        match phasegate_http_head::host::normalize(text, &mut host) {
            Ok(()) if !host.is_empty() => String::from_utf8(text.into()).map_err(|_| UrlError::Host),
            _ => Err(UrlError::Host),
        }
    }

    /// A browser keeps the fragment to itself.
    pub(crate) fn without_fragment(mut self) -> Self {
        self.target.truncate(self.target.iter().position(|&byte| byte == b'#').unwrap_or(usize::MAX));
        self
    }
}
