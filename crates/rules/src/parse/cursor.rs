//! Takes words, signs and quoted strings from an expression, as the parser asks for them.

use alloc::{format, vec::Vec};
use core::{fmt, ops::Range};

use phasegate_http_head::path::unhex;
use phasegate_module::config::ConfigError;

use super::Result;
use crate::limits;

/// A position in an expression. What a token is depends on where it stands, so the parser asks for each kind.
pub(super) struct Cursor<'a> {
    source: &'a str,
    at: usize,
}

/// A piece of the expression, with its position.
#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub(super) text: &'a str,
    pub(super) start: usize,
}

/// A string as it stands between its quotes.
pub(super) struct Quoted<'a> {
    pub(super) inner: Token<'a>,
    is_raw: bool,
}

impl<'a> Cursor<'a> {
    pub(super) fn new(source: &'a str) -> Self {
        Self { source, at: 0 }
    }

    /// Where the next token starts.
    #[inline]
    pub(super) fn position(&mut self) -> usize {
        if self.source.as_bytes().get(self.at).is_some_and(|byte| !byte.is_ascii_graphic()) {
            self.at = self.source.len() - self.source[self.at..].trim_start().len();
        }
        self.at
    }

    /// All that was read from `start` on.
    pub(super) fn since(&self, start: usize) -> Token<'a> {
        Token { text: self.source[start..self.at].trim_end(), start }
    }

    pub(super) fn is_at_end(&mut self) -> bool {
        self.rest().is_empty()
    }

    /// Reads `token` if it is next. A word must be whole.
    #[inline]
    pub(super) fn eat(&mut self, token: &str) -> bool {
        self.source.as_bytes().get(self.position()) == token.as_bytes().first() && self.eat_whole(token)
    }

    fn eat_whole(&mut self, token: &str) -> bool {
        let Some(after) = self.rest().strip_prefix(token) else { return false };
        let is_whole = !(token.ends_with(is_word) && after.starts_with(is_word));
        if is_whole {
            self.at += token.len();
        }
        is_whole
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("{token:?}"))) }
    }

    /// Reads the name of a field, function or operator.
    pub(super) fn word(&mut self) -> Option<Token<'a>> {
        self.rest().starts_with(|c: char| c.is_ascii_alphabetic()).then(|| self.run(is_word))
    }

    /// Reads a number, an address, or a range of either. `what` names it in an error.
    pub(super) fn bare(&mut self, what: &str) -> Result<Token<'a>> {
        let token = self.run(|c| is_word(c) || matches!(c, ':' | '/' | '-'));
        if token.text.is_empty() { Err(self.expected(what)) } else { Ok(token) }
    }

    pub(super) fn is_at_string(&mut self) -> bool {
        let rest = self.rest();
        rest.strip_prefix('r').map_or(rest, |raw| raw.trim_start_matches('#')).starts_with('"')
    }

    pub(super) fn string(&mut self) -> Result<Quoted<'a>> {
        if !self.is_at_string() {
            return Err(self.expected("a string in double quotes"));
        }
        let (opening, rest) = self.rest().split_once('"').unwrap_or_default();
        let hashes = opening.strip_prefix('r');
        let length = match hashes {
            Some(hashes) => rest.find(&format!("\"{hashes}")),
            None => closing_quote(rest),
        };
        let start = self.at + opening.len() + 1;
        let unclosed = || ConfigError::new("this string has no closing quote").within(self.at..start);
        let inner = Token { text: &rest[..length.ok_or_else(unclosed)?], start };
        if inner.text.len() > limits::STRING_BYTES {
            return Err(
                inner.error(format!("this string is over the limit of {} bytes", limits::STRING_BYTES))
            );
        }
        self.at = inner.span().end + 1 + hashes.map_or(0, str::len);
        Ok(Quoted { inner, is_raw: hashes.is_some() })
    }

    pub(super) fn expected(&mut self, what: &str) -> ConfigError {
        match self.upcoming() {
            "" => self.error_here(format!("expected {what}, but the expression ends")),
            found => self.error_here(format!("expected {what}, found {found:?}")),
        }
    }

    /// An error about what comes next or, at the end, about the last character.
    pub(super) fn error_here(&mut self, message: impl fmt::Display) -> ConfigError {
        let token = match self.upcoming() {
            "" => {
                let source = self.source.trim_end();
                let start = source.char_indices().next_back().map_or(0, |(start, _)| start);
                Token { text: &source[start..], start }
            }
            text => Token { text, start: self.at },
        };
        token.error(message)
    }

    fn upcoming(&mut self) -> &'a str {
        Token { text: self.rest().split(char::is_whitespace).next().unwrap_or(""), start: self.at }.excerpt()
    }

    fn rest(&mut self) -> &'a str {
        &self.source[self.position()..]
    }

    fn run(&mut self, belongs: impl Fn(char) -> bool) -> Token<'a> {
        let start = self.position();
        let rest = self.rest();
        self.at += rest.find(|c| !belongs(c)).unwrap_or(rest.len());
        self.since(start)
    }
}

impl<'a> Token<'a> {
    pub(super) fn error(self, message: impl fmt::Display) -> ConfigError {
        ConfigError::new(message).within(self.span())
    }

    pub(super) fn unknown<'v>(self, kind: &str, valid: impl IntoIterator<Item = &'v str>) -> ConfigError {
        ConfigError::unknown(kind, self.excerpt(), valid).within(self.span())
    }

    /// As much of the text as a message should quote.
    pub(super) fn excerpt(self) -> &'a str {
        &self.text[..self.text.floor_char_boundary(100)]
    }

    fn span(self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }
}

impl Quoted<'_> {
    /// The string with its escapes undone.
    pub(super) fn bytes(&self) -> Result<Vec<u8>> {
        let mut rest = self.inner.text.as_bytes();
        let mut bytes = Vec::with_capacity(rest.len());
        loop {
            let (byte, length) = match *rest {
                [] => return Ok(bytes),
                [byte, ..] if self.is_raw || byte != b'\\' => (byte, 1),
                [_, byte @ (b'\\' | b'"'), ..] => (byte, 2),
                [_, b'x', high, low, ..] if let Some(byte) = unhex(high, low) => (byte, 4),
                _ => {
                    let at = self.inner.span().end - rest.len();
                    let advice = r#"only \", \\ and \xHH are escapes; a raw string, r"...", has none"#;
                    return Err(ConfigError::new(advice).within(at..at + 1));
                }
            };
            bytes.push(byte);
            rest = &rest[length..];
        }
    }
}

fn closing_quote(text: &str) -> Option<usize> {
    let mut is_escaped = false;
    text.bytes().position(|byte| {
        let closes = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        closes
    })
}

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '.')
}
