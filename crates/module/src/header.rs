//! Headers as modules read them, and names and values that are safe to write.

use alloc::{string::String, vec::Vec};
use core::{fmt, str::FromStr};

use phasegate_http_head::{Headers, Known, claims, syntax};

use crate::{
    Bytes, Text,
    config::{ConfigError, Spanned, deserialize_from_str},
};

/// The headers of a request or response. Names match in any letter case; values need not be UTF-8.
#[derive(Clone, Copy, Debug)]
pub struct HeadersRef<'r>(&'r Headers);

impl<'r> HeadersRef<'r> {
    #[inline]
    pub(crate) fn new(headers: &'r Headers) -> Self {
        Self(headers)
    }

    /// The first value of `name`.
    #[inline]
    pub fn get(self, name: &str) -> Option<&'r [u8]> {
        self.0.get(name)
    }

    /// The first value of `name`, if it is UTF-8.
    pub fn text(self, name: &str) -> Option<&'r str> {
        str::from_utf8(self.get(name)?).ok()
    }

    /// Every value of `name`, one for each line.
    #[inline]
    pub fn all(self, name: &str) -> impl Iterator<Item = &'r [u8]> + Clone {
        self.0.all(name)
    }

    /// Every line as name and value, in order and as spelled.
    pub fn iter(self) -> impl Iterator<Item = (&'r [u8], &'r [u8])> + Clone {
        self.0.iter().map(|header| (header.name, header.value))
    }

    /// The names here that a server could take for one of `names`, as they are spelled.
    ///
    /// CGI and its heirs give `X-User`, `X_User` and even `X.User` one variable. The host removes all of these
    /// for a module's [`identity_headers`](crate::Module::identity_headers).
    pub fn lookalikes(self, names: &[HeaderName]) -> impl Iterator<Item = HeaderName> {
        self.iter()
            .filter(move |(sent, _)| names.iter().any(|name| name.looks_like(sent)))
            .filter_map(|(sent, _)| str::from_utf8(sent).ok()?.parse().ok())
    }
}

/// The name of a header that a module may edit: any but those that frame the message or the connection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HeaderName(Text);

impl HeaderName {
    /// Wraps a literal. An invalid one panics, which in a `const` fails the build.
    pub const fn from_static(name: &'static str) -> Self {
        assert!(syntax::is_token(name.as_bytes()), "not a valid header name");
        Self(Text::from_static(name))
    }

    /// Checks a name under which a module tells the upstream who the client is. The host removes its
    /// [lookalikes](HeadersRef::lookalikes) from every request, so it cannot be one that the client must send.
    pub fn for_identity(name: &Spanned<Self>) -> Result<Self, ConfigError> {
        let text = name.as_str();
        if ["authorization", "cookie", "host"].iter().any(|needed| text.eq_ignore_ascii_case(needed)) {
            return Err(
                name.error(format_args!("{text:?} is the client's to send; use a name such as \"X-User\""))
            );
        }
        Ok(Self::clone(name))
    }

    /// The name as it was spelled, which is how HTTP/1 sends it.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.0
    }

    #[doc(hidden)]
    #[inline]
    pub fn looks_like(&self, sent: &[u8]) -> bool {
        claims::is_same_variable(sent, self.0.as_bytes())
    }

    #[doc(hidden)]
    #[inline]
    pub fn is_reserved(&self) -> bool {
        Known::find(self.0.as_bytes())
            .is_some_and(|known| known.is_hop_by_hop() || known == Known::ContentLength)
    }
}

impl FromStr for HeaderName {
    type Err = InvalidHeader;

    fn from_str(name: &str) -> Result<Self, InvalidHeader> {
        let parsed = Self(name.into());
        if !syntax::is_token(name.as_bytes()) {
            return Err(InvalidHeader::Name(name.into()));
        }
        if parsed.is_reserved() { Err(InvalidHeader::Reserved(name.into())) } else { Ok(parsed) }
    }
}

/// The value of a header. It cannot hold a line break, so it cannot start another header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HeaderValue(Bytes);

impl HeaderValue {
    /// `text/plain; charset=utf-8`
    pub const TEXT: Self = Self::from_static("text/plain; charset=utf-8");
    /// `text/html; charset=utf-8`
    pub const HTML: Self = Self::from_static("text/html; charset=utf-8");

    /// Wraps a literal. An invalid one panics, which in a `const` fails the build.
    pub const fn from_static(value: &'static str) -> Self {
        assert!(syntax::is_header_value(value.as_bytes()), "not a valid header value");
        Self(Bytes::from_static(value.as_bytes()))
    }

    /// Makes a value of any text: blanks at the ends are dropped, and control characters become `%XX`.
    pub fn escape(text: impl AsRef<[u8]>) -> Self {
        let text = text.as_ref().trim_ascii();
        let mut value = Vec::with_capacity(text.len());
        for &byte in text {
            if byte.is_ascii_control() && byte != b'\t' {
                value.extend_from_slice(alloc::format!("%{byte:02X}").as_bytes());
            } else {
                value.push(byte);
            }
        }
        Self(value.into())
    }

    /// The value's bytes.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl From<u64> for HeaderValue {
    fn from(number: u64) -> Self {
        Self(alloc::format!("{number}").into())
    }
}

impl FromStr for HeaderValue {
    type Err = InvalidHeader;

    fn from_str(value: &str) -> Result<Self, InvalidHeader> {
        let trimmed = value.trim_matches([' ', '\t']).as_bytes();
        if syntax::is_header_value(trimmed) {
            Ok(Self(Bytes::copy_from_slice(trimmed)))
        } else {
            Err(InvalidHeader::Value(value.into()))
        }
    }
}

deserialize_from_str!(HeaderName, HeaderValue);

/// Why text cannot be a [`HeaderName`] or [`HeaderValue`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InvalidHeader {
    /// It has a character that names cannot have.
    Name(String),
    /// The proxy alone decides this header.
    Reserved(String),
    /// It has a line break or another control character.
    Value(String),
}

impl fmt::Display for InvalidHeader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "{name:?} is not a header name; use letters, digits and dashes"),
            Self::Reserved(name) => {
                write!(f, "{name:?} frames the message or the connection and cannot be edited")
            }
            Self::Value(value) => write!(f, "{value:?} cannot be a header value: it has a control character"),
        }
    }
}

impl core::error::Error for InvalidHeader {}
