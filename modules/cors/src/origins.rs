//! Reads the allowed origins, and matches a request's `Origin` against them.

use core::net::Ipv6Addr;

use phasegate_module::prelude::*;

/// One entry of `origins` other than `*`, spelled as browsers send it.
pub(crate) enum Pattern {
    Exact(String),
    /// What stands before and after the `*`, such as `https://` and `.shop.example:8443`.
    Subdomains(String, String),
}

impl Pattern {
    pub(crate) fn parse(written: &Spanned<String>) -> Result<Self, ConfigError> {
        let invalid = |why: &str| written.error(format_args!("{:?} is not an origin: {why}", **written));
        let text = written.trim().to_ascii_lowercase();
        if text == "null" {
            return Ok(Self::Exact(text));
        }
        let is_scheme = |scheme: &str| is_made_of(scheme, b"+-.");
        let Some((scheme, rest)) = text.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) else {
            return Err(invalid(r#"write it with its scheme, like "https://app.example""#));
        };
        let authority = rest.strip_suffix('/').unwrap_or(rest);
        if authority.contains(['/', '?', '#']) {
            return Err(invalid("it ends after the host and port, without a path"));
        }
        let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.contains(']')) {
            Some((host, port)) => match (scheme, port.parse::<u16>()) {
                (_, Ok(0) | Err(_)) => return Err(invalid("the port must be from 1 to 65535")),
                ("http", Ok(80)) | ("https", Ok(443)) => (host, String::new()),
                (_, Ok(port)) => (host, format!(":{port}")),
            },
            None => (authority, String::new()),
        };
        let address =
            host.strip_prefix('[').and_then(|host| host.strip_suffix(']')?.parse::<Ipv6Addr>().ok());
        match (address, host.strip_prefix("*.")) {
            (Some(address), _) => Ok(Self::Exact(format!("{scheme}://[{address}]{port}"))),
            (_, Some(parent)) if is_name(parent) => {
                Ok(Self::Subdomains(format!("{scheme}://"), format!(".{parent}{port}")))
            }
            _ if is_name(host) => Ok(Self::Exact(format!("{scheme}://{host}{port}"))),
            _ if host.contains('*') => {
                Err(invalid(r#"a wildcard comes first, like "https://*.shop.example""#))
            }
            _ => Err(invalid("expected a host in ASCII; write an international name in its xn-- form")),
        }
    }

    pub(crate) fn matches(&self, origin: &str) -> bool {
        match self {
            Self::Exact(exact) => origin == exact,
            Self::Subdomains(start, end) => {
                origin.strip_prefix(start).and_then(|rest| rest.strip_suffix(end)).is_some_and(is_name)
            }
        }
    }
}

fn is_name(host: &str) -> bool {
    host.split('.').all(|label| is_made_of(label, b"-_"))
}

fn is_made_of(text: &str, marks: &[u8]) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
}
