//! The tokens of a template, and their values.

use alloc::string::String;
use core::fmt::Write;

use crate::published::Published;
use phasegate_http_head::reason_phrase;
use phasegate_module::host::ReadFacts;
use phasegate_module::input::Facts;
use phasegate_module::{
    config::Setup,
    host::{Parts, Read},
};

use super::escape::Encoding;

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Token {
    RequestId,
    Scheme,
    /// With the client's port where it ends the authority of a URL that leads back to the same listener.
    Host,
    Hostname,
    Path,
    RawPath,
    Query,
    Method,
    Ip,
    Status,
    Reason,
    Published(Published),
}

pub(super) const TOKENS: [(&str, Token); 11] = [
    ("request_id", Token::RequestId),
    ("scheme", Token::Scheme),
    ("host", Token::Host),
    ("hostname", Token::Hostname),
    ("path", Token::Path),
    ("raw_path", Token::RawPath),
    ("query", Token::Query),
    ("method", Token::Method),
    ("ip", Token::Ip),
    ("status", Token::Status),
    ("reason", Token::Reason),
];

impl Token {
    pub(super) fn named(name: &str) -> Option<Self> {
        TOKENS.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, token)| token)
    }

    /// Also knows the fields that modules publish.
    pub(super) fn in_config(name: &str, setup: &Setup) -> Option<Self> {
        Self::named(name).or_else(|| Published::of_token(name, setup).map(Self::Published))
    }

    pub(super) fn read(&self) -> Read<'_> {
        match self {
            Self::Path | Self::RawPath | Self::Query => Read::Parts(Parts::TARGET),
            Self::Status | Self::Reason => Read::Parts(Parts::STATUS),
            Self::Published(published) => published.read(),
            _ => Read::Parts(Parts::NONE),
        }
    }

    pub(super) fn needs_response(&self) -> bool {
        matches!(self, Self::Status | Self::Reason)
    }

    pub(super) fn write(&self, facts: Facts<'_>, status: u16, encoding: Encoding, out: &mut String) {
        let value = match self {
            Self::RequestId => facts.request_id(),
            Self::Scheme if facts.secure() => "https",
            Self::Scheme => "http",
            Self::Host | Self::Hostname => facts.host(),
            // The normal form of `/docs%3Bold` is `/docs`, and a URL must not lead there.
            Self::Path if matches!(encoding, Encoding::Path) => facts.raw_path(),
            Self::Path => facts.path(),
            Self::RawPath => facts.raw_path(),
            Self::Query => facts.query(),
            Self::Method => facts.method(),
            Self::Reason => reason_phrase(status),
            Self::Published(published) => &published.to_text(facts),
            // These two have nothing to escape, and writing to a string cannot fail.
            Self::Ip => return write!(out, "{}", facts.client_ip()).unwrap_or(()),
            Self::Status => return write!(out, "{status}").unwrap_or(()),
        };
        encoding.write(value, out);
    }
}
