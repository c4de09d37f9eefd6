//! An absolute URL in a module's settings.

use alloc::{format, string::String};
use core::{fmt, str::FromStr};

use phasegate_http_head::host;

use super::{ConfigError, deserialize_from_str};
use crate::Text;

/// An absolute `http` or `https` URL, without credentials or a fragment.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Url {
    text: Text,
    is_secure: bool,
    authority_length: u32,
    port: u16,
}

impl Url {
    /// Whether the scheme is `https`.
    pub fn is_secure(&self) -> bool {
        self.is_secure
    }

    /// The host and, if written, the port.
    pub fn authority(&self) -> &str {
        &self.after_scheme()[..self.authority_length as usize]
    }

    /// The host alone; an IPv6 address comes without its brackets.
    pub fn host(&self) -> &str {
        split_port(self.authority()).0.trim_matches(['[', ']'])
    }

    /// The port, written or implied.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The path and query. It starts with `/`.
    pub fn target(&self) -> &str {
        &self.after_scheme()[self.authority_length as usize..]
    }

    /// The same server, with another path and query. What cannot stand in a URL is escaped.
    #[must_use]
    pub fn with_target(&self, target: &str) -> Self {
        let mut text = String::from(self.origin()) + "/";
        let rest = target.strip_prefix('/').unwrap_or(target);
        crate::path::push_escaped(rest.as_bytes(), |byte| byte.is_ascii_graphic() && byte != b'#', &mut text);
        Self { text: text.into(), ..*self }
    }

    /// The scheme and the authority, such as `https://shop.example:8443`.
    pub fn origin(&self) -> &str {
        &self.text[..self.text.len() - self.target().len()]
    }

    fn after_scheme(&self) -> &str {
        &self.text["http://".len() + usize::from(self.is_secure)..]
    }
}

impl FromStr for Url {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let invalid = |why: &str| ConfigError::new(format!("{text:?} is not a valid URL: {why}"));
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let default_port = match &*scheme {
            "http" => 80,
            "https" => 443,
            _ => return Err(invalid("it must start with http:// or https://")),
        };
        let (authority, target) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        let mut name = String::new();
        if host::normalize(authority.as_bytes(), &mut name).is_err() || name.is_empty() {
            return Err(invalid("expected a host name or address, with an optional port"));
        }
        let port = split_port(authority).1.map_or(Some(default_port), |port| port.parse().ok());
        let port =
            port.filter(|&port| port != 0).ok_or_else(|| invalid("the port must be from 1 to 65535"))?;
        if !target.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#') {
            return Err(invalid("write spaces, # and other special characters as %XX"));
        }
        let slash = if target.starts_with('/') { "" } else { "/" };
        let text = format!("{scheme}://{}{slash}{target}", authority.to_ascii_lowercase()).into();
        let authority_length = authority.len().try_into().map_err(|_| invalid("the host is too long"))?;
        Ok(Self { text, is_secure: scheme == "https", authority_length, port })
    }
}

fn split_port(authority: &str) -> (&str, Option<&str>) {
    match authority.rsplit_once(':') {
        Some((host, port)) if !port.contains(']') => (host, Some(port)),
        _ => (authority, None),
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

deserialize_from_str!(Url);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_comes_apart() {
        let url: Url = "HTTPS://[::1]:8443?a=1".parse().unwrap();
        assert_eq!((url.is_secure(), url.host(), url.port(), url.target()), (true, "::1", 8443, "/?a=1"));
        let url: Url = "http://Pages.example".parse().unwrap();
        assert_eq!(
            (url.is_secure(), url.authority(), url.port(), url.target()),
            (false, "pages.example", 80, "/")
        );
    }

    #[test]
    fn what_could_split_a_request_is_refused() {
        for bad in
            ["pages", "ftp://a", "http://", "http://u@a/", "http://a:99999", "http://a/b c", "http://a/\r\nx"]
        {
            assert!(bad.parse::<Url>().is_err(), "{bad}");
        }
    }
}
