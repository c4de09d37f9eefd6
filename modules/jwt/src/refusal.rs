//! The reasons to refuse a request, and the response for each.

use phasegate_module::prelude::*;

/// Why a request does not pass, in the terms of RFC 6750 §3.1. No reason quotes the token.
#[derive(Clone, Copy)]
pub(crate) enum Refusal {
    NoToken,
    SeveralTokens,
    Invalid(&'static str),
    /// The token is valid, but not for this.
    Insufficient,
}

impl Refusal {
    pub(crate) const MALFORMED: Self = Self::Invalid("the token is malformed");

    pub(crate) fn reason(self) -> Option<&'static str> {
        match self {
            Self::NoToken => None,
            Self::SeveralTokens => Some("the request has several tokens"),
            Self::Invalid(reason) => Some(reason),
            Self::Insufficient => Some("a claim lacks the required value"),
        }
    }

    /// `realm` is escaped already.
    pub(crate) fn answer(self, realm: &str) -> Respond {
        let (status, error) = match self {
            Self::NoToken | Self::Invalid(_) => (401, "invalid_token"),
            Self::SeveralTokens => (400, "invalid_request"),
            Self::Insufficient => (403, "insufficient_scope"),
        };
        let challenge = match self.reason() {
            Some(reason) => {
                format!(r#"Bearer realm="{realm}", error="{error}", error_description="{reason}""#)
            }
            None => format!(r#"Bearer realm="{realm}""#),
        };
        let name = const { HeaderName::from_static("WWW-Authenticate") };
        Respond::new(status).header(name, HeaderValue::escape(challenge))
    }
}
