//! A data file that a zone names, and errors that point at its lines.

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

    /// Refuses what a failed download or a full disk leaves behind: a file with nothing in it, or a web page.
    /// A running proxy then keeps the last good one. A file that is empty on purpose has a comment.
    pub fn refuse_failed_download(&self) -> Result<(), ConfigError> {
        let text = self.text.trim_matches(|c: char| c.is_whitespace() || c == '\0');
        let starts = |mark: &str| text.get(..mark.len()).is_some_and(|it| it.eq_ignore_ascii_case(mark));
        if text.is_empty() {
            let advice = r##"if it is meant to be, write a comment in it, such as "# none""##;
            Err(self.error(1, format_args!("the file is empty, as after a failed download; {advice}")))
        } else if ["<!doctype", "<html", "<?xml"].into_iter().any(starts) {
            Err(self.error(1, "the file is a web page, as after a failed download"))
        } else {
            Ok(())
        }
    }

    /// An error about one line. It names the file and the line, and points at the key that names the file.
    pub fn error(&self, line: usize, message: impl fmt::Display) -> ConfigError {
        self.named_at.error(format_args!("{}:{line}: {message}", self.name))
    }
}
