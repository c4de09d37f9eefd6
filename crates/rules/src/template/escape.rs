//! Escapes a token's value for the place where it is written: HTML, JSON, a URL or a header.

use alloc::{format, string::String};

use phasegate_http_head::path::{self, push_escape, push_escaped};

use super::token::Token;

/// The kind of text that a [`Template`](super::Template) is, which decides how values are escaped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Escape {
    /// HTML or XML. Tokens may stand between tags and in quoted attributes.
    Html,
    /// JSON. Tokens stand within its strings.
    Json,
    /// A URL. A value stays within the part, or the query argument, that its token stands in.
    Url,
    /// A header's value. What a client sent can hold no blank, quote, `<`, `>` or `;`.
    Header,
    /// Plain text. Only control characters are escaped.
    Plain,
}

/// How one token's value is written.
#[derive(Clone, Copy)]
pub(super) enum Encoding {
    Html,
    Json,
    Plain,
    /// A path as it was written, respelled as the path of a URL.
    Path,
    /// A path as it was written, and left so.
    RawPath,
    /// Everything becomes `%XX` except for letters, digits and these.
    Percent(&'static str),
}

impl Escape {
    /// The escaping for a body of this `Content-Type`. A type that is not known gets that of HTML.
    pub fn for_content_type(content_type: &[u8]) -> Self {
        let essence = content_type.split(|&byte| byte == b';').next().unwrap_or_default();
        match &essence.trim_ascii().to_ascii_lowercase()[..] {
            b"text/plain" => Self::Plain,
            other if other.ends_with(b"json") || other.ends_with(b"javascript") => Self::Json,
            _ => Self::Html,
        }
    }

    /// `text` as it may stand between tags or in a quoted attribute.
    #[doc(hidden)]
    pub fn html(text: &str) -> String {
        let mut out = String::new();
        Encoding::Html.write(text, &mut out);
        out
    }

    /// Appends a piece of the template's own text.
    pub(super) fn write_own(self, text: &str, out: &mut String) {
        match self {
            Self::Url => Encoding::Percent("-._~!$&'()*+,;=:@/?#[]%").write(text, out),
            _ => out.push_str(text),
        }
    }

    /// The encoding of a `token` that follows the template's own text `before`.
    pub(super) fn encoding(self, token: &Token, before: &str) -> Encoding {
        let is_past_path = || before.contains(['?', '#']);
        match (self, token) {
            (Self::Html, _) => Encoding::Html,
            (Self::Json, _) => Encoding::Json,
            (Self::Plain, _) | (Self::Header, Token::Reason) => Encoding::Plain,
            (Self::Header, Token::Path) => Encoding::Path,
            (Self::Header, _) => Encoding::Percent("-._~!$&'()*+,=:@/?[]%"),
            (Self::Url, Token::Query) if is_past_path() && before.ends_with(['?', '&']) => {
                Encoding::Percent("-._~!$&'()*+,;=:@/?[]%")
            }
            (Self::Url, Token::Path | Token::RawPath) if is_past_path() => Encoding::Percent("-._~/"),
            (Self::Url, Token::Path) => Encoding::Path,
            (Self::Url, Token::RawPath) => Encoding::RawPath,
            (Self::Url, Token::Host | Token::Hostname) if !is_past_path() => Encoding::Percent("-._~:[]"),
            (Self::Url, _) => Encoding::Percent("-._~"),
        }
    }
}

impl Encoding {
    pub(super) fn write(self, value: &str, out: &mut String) {
        match self {
            Self::Html => value.chars().for_each(|character| match character {
                '&' => out.push_str("&amp;"),
                '<' => out.push_str("&lt;"),
                '>' => out.push_str("&gt;"),
                '"' => out.push_str("&quot;"),
                '\'' => out.push_str("&#x27;"),
                _ => push_plain(character, out),
            }),
            Self::Json => value.chars().for_each(|character| match character {
                '"' | '\\' => out.extend(['\\', character]),
                // The marks are harmless in JSON, but not in a script that holds it.
                '\0'..='\x1f' | '<' | '>' | '&' | '\'' | '\u{2028}' | '\u{2029}' => {
                    out.push_str(&format!("\\u{:04x}", u32::from(character)));
                }
                _ => out.push(character),
            }),
            Self::Plain => value.chars().for_each(|character| push_plain(character, out)),
            // The target of `OPTIONS *` is no path, and would run on from whatever host precedes it.
            Self::Path | Self::RawPath if !value.starts_with('/') => out.push('/'),
            Self::Path => path::respell(value, out),
            Self::RawPath => Self::Percent("-._~!$&'()*+,;=:@/[]%").write(value, out),
            Self::Percent(kept) => {
                let is_kept = |byte: u8| byte.is_ascii_alphanumeric() || kept.as_bytes().contains(&byte);
                push_escaped(value.as_bytes(), is_kept, out);
            }
        }
    }
}

fn push_plain(character: char, out: &mut String) {
    if character.is_ascii_control() { push_escape(character as u8, out) } else { out.push(character) }
}
