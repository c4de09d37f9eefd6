use alloc::string::String;
use core::fmt;

use super::{ConfigError, Spanned};

/// A text file that a zone names, from [`Setup::read`](super::Setup::read).
pub struct DataFile {
    pub(super) name: String,
    pub(super) text: String,
    /// Where the config names it.
    pub(super) named_at: Spanned<()>,
}

impl DataFile {
    /// The text, without a byte order mark and with LF for CRLF.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Each line that is neither blank nor a `#` comment, trimmed, with its number from 1.
    pub fn lines(&self) -> impl Iterator<Item = (usize, &str)> {
        (1..)
            .zip(self.text.split(super::rows::LINE_ENDS).map(str::trim))
            .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
    }

    /// An error about one line. It names the file and the line, and points at the key that names the file.
    pub fn error(&self, line: usize, message: impl fmt::Display) -> ConfigError {
        self.named_at.error(format_args!("{}:{line}: {message}", self.name))
    }
}
