//! The text of a config file, and errors that point into it.

use std::{fmt, ops::Range};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use phasegate_module::config::{ConfigError, Spanned};
use phasegate_redact::{ConfigExcerpt, Form, redact};

use crate::Document;

/// The text of one config file, with the name by which errors call it.
#[derive(Clone, Debug)]
pub struct Source {
    name: String,
    text: String,
}

impl Source {
    /// The name of a text that flags have made.
    pub const COMMAND_LINE: &str = "(command line)";

    /// Reads CRLF as LF.
    pub fn new(name: impl Into<String>, text: &str) -> Self {
        Self {
            name: name.into(),
            text: if text.contains('\r') { text.replace("\r\n", "\n") } else { text.into() },
        }
    }

    /// Reads UTF-8, or UTF-16 with a byte order mark, as some Windows tools save it.
    pub fn decode(name: &str, bytes: &[u8]) -> Result<Self, Diagnostic> {
        let (source, is_malformed) = Self::decode_lossily(name, bytes);
        if let Some((before, _)) = source.text.split_once('\0') {
            return Err(Diagnostic(format!(
                "this has NUL bytes, so it is probably UTF-16 or UTF-32; save the file as UTF-8\n --> {name}:{}",
                place_after(before)
            )));
        } else if !is_malformed {
            return Ok(source);
        }
        // The file may be a key or a list of passwords, so none of it is shown.
        let valid = source.text.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
        Err(Diagnostic(format!(
            "this is not UTF-8; save the file as UTF-8\n --> {name}:{}",
            place_after(valid)
        )))
    }

    /// Like [`Self::decode`], with U+FFFD for what is malformed. Also says whether anything was.
    pub fn decode_lossily(name: &str, bytes: &[u8]) -> (Self, bool) {
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        (Self::new(name, &text), is_malformed)
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The text.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The name and the text.
    pub fn into_parts(self) -> (String, String) {
        (self.name, self.text)
    }

    /// Parses the TOML.
    pub fn parse(&self) -> Result<Document<'_>, Diagnostic> {
        Document::parse(&self.text).map_err(|error| {
            let start = self.text.floor_char_boundary(error.span().unwrap_or_default().start);
            let line = self.text[self.text[..start].rfind('\n').map_or(0, |at| at + 1)..]
                .lines()
                .next()
                .unwrap_or("");
            let advice = match () {
                () if error.span().is_none() => return self.diagnose(&error),
                () if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) => {
                    "the line has a no-break space; retype it"
                }
                () if line.trim_start().starts_with("```") => "remove this code fence",
                () if error.to_string().contains("float")
                    && line.split(['=', ' ', ',']).any(|word| word.matches('.').count() >= 3) =>
                {
                    "an address needs quotes"
                }
                () => return self.diagnose(&error),
            };
            self.diagnose(
                &Spanned::new((), error.span().unwrap_or_default()).error(format!("{error}; {advice}")),
            )
        })
    }

    /// Parses the TOML as far as it is valid, for the few keys that matter even in a broken file.
    pub fn parse_what_can_be(&self) -> Document<'_> {
        Document::parse_what_can_be(&self.text)
    }

    /// Shows `error` with its file, line and text, and without the secrets in those.
    pub fn diagnose(&self, error: &ConfigError) -> Diagnostic {
        let span = match error.span() {
            Some(span) => span,
            None if self.name == Self::COMMAND_LINE => return Diagnostic::new(error.to_string()),
            None => return Diagnostic::new(format!("{}: {error}", self.name)),
        };
        let start = self.text.floor_char_boundary(span.start);
        let span = start..self.text.floor_char_boundary(span.end).max(start);
        let span = error.span_within().and_then(|within| self.narrow(&span, within)).unwrap_or(span);

        let line_start = self.text[..span.start].rfind('\n').map_or(0, |at| at + 1);
        let line_end = self.text[span.start..].find('\n').map_or(self.text.len(), |at| span.start + at);
        let is_too_long = line_end - line_start > LONGEST_SHOWN;
        let line = if is_too_long {
            span.start..self.text.ceil_char_boundary(span.start + 1)
        } else {
            line_start..line_end
        };
        let marked = span.start..span.end.min(line.end);
        let excerpt = ConfigExcerpt::new(&self.text, line, marked, &error.to_string());
        let title = shorten(excerpt.message);
        let place = place_after(&self.text[..span.start]);
        if is_too_long {
            return Diagnostic(format!("{title}\n --> {}:{place}", self.name));
        }
        let shown_place = Place { line: place.line, ..place_after(&excerpt.line[..excerpt.marked.start]) };
        let snippet = Snippet::source(&excerpt.line)
            .line_start(place.line)
            .annotation(AnnotationKind::Primary.span(excerpt.marked));
        let report = Level::ERROR.primary_title(title).element(snippet.path(&self.name));
        let rendered = Renderer::plain().render(&[report]);
        // A mask before the mark has moved it, but the column is for an editor.
        let rendered = rendered.replacen(
            &format!("{}:{shown_place}\n", self.name),
            &format!("{}:{place}\n", self.name),
            1,
        );
        Diagnostic(rendered.strip_prefix("error: ").unwrap_or(&rendered).into())
    }

    /// Finds the bytes `within` a string's value in the file, where `span` holds the string with its quotes.
    fn narrow(&self, span: &Range<usize>, within: Range<usize>) -> Option<Range<usize>> {
        let written = &self.text[span.clone()];
        let opening =
            ["'''\n", "\"\"\"\n", "'''", "\"\"\"", "'", "\""].into_iter().find(|q| written.starts_with(q))?;
        let locate = |offset: usize| {
            (0..offset).try_fold(opening.len(), |at, _| match written.as_bytes().get(at..)? {
                [b'\\', escaped, ..] if opening.starts_with('"') => {
                    b"\"\\ntr".contains(escaped).then_some(at + 2)
                }
                _ => Some(at + 1),
            })
        };
        let narrowed = locate(within.start)?..locate(within.end)?;
        written.get(narrowed.clone()).map(|_| span.start + narrowed.start..span.start + narrowed.end)
    }
}

/// A line and a column, both from 1.
struct Place {
    line: usize,
    column: usize,
}

fn place_after(text: &str) -> Place {
    let last_line = text.rsplit('\n').next().unwrap_or_default();
    Place { line: text.matches('\n').count() + 1, column: last_line.chars().count() + 1 }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.line, self.column)
    }
}

/// Messages quote the user's text, which may be a megabyte long. The advice is at the end.
fn shorten(message: String) -> String {
    if message.len() <= 1000 {
        return message;
    }
    let head = message.floor_char_boundary(200);
    let tail = message.floor_char_boundary(message.len() - 200);
    format!("{}…{}", &message[..head], &message[tail..])
}

/// A config mistake, ready to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic(String);

impl Diagnostic {
    /// A mistake that has no place in a file's text.
    pub fn new(message: impl Into<String>) -> Self {
        Self(redact(Form::Words, &message.into()).into())
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Diagnostic {}

/// Drawing a line takes dozens of times its size in memory, so a longer one is only named.
const LONGEST_SHOWN: usize = 64 << 10;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_from_windows_read_like_clean_ones() {
        let wide: Vec<u8> = "\u{feff}a = 'é'\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [&wide, "\u{feff}a = 'é'\r\n".as_bytes()] {
            assert_eq!(Source::decode("a.toml", saved).unwrap().text(), "a = 'é'\n");
        }
    }

    #[test]
    fn other_encodings_are_refused_with_their_line() {
        let error = Source::decode("a.toml", b"a = 1\nb = 'caf\xe9'\n").unwrap_err().to_string();
        assert!(error.contains("a.toml:2:9") && error.contains("save the file as UTF-8"), "{error}");
        assert!(!error.contains("caf"), "{error}");
    }

    #[test]
    fn nul_bytes_are_blamed_on_the_encoding() {
        let utf16: Vec<u8> = "a = 1\n".encode_utf16().flat_map(u16::to_be_bytes).collect();
        let utf32: Vec<u8> = "\u{feff}a = 1\n".chars().flat_map(|it| u32::from(it).to_le_bytes()).collect();
        for saved in [utf16, utf32] {
            let error = Source::decode("a.toml", &saved).unwrap_err().to_string();
            assert!(error.contains("probably UTF-16 or UTF-32") && error.contains("a.toml:1:1"), "{error}");
        }
    }

    #[test]
    fn a_masked_line_keeps_its_column_and_its_mark() {
        let source = Source::new("a.toml", "users.ada = 'pw', b");
        let said = source.diagnose(&Spanned::new((), 18..19).error("no")).to_string();
        assert_eq!(
            said,
            format!("no\n --> a.toml:1:19\n  |\n1 | users.ada = 'REDACTED', REDACTED\n  | {:24}^^^^^^^^", "")
        );
    }

    #[test]
    fn an_error_inside_a_string_is_marked_past_its_escapes() {
        let source = Source::new("a.toml", r#"when = "x eq \"a\" adn y""#);
        let error = Spanned::new((), 7..25).error("no").within(9..12);
        let expected =
            "no\n --> a.toml:1:20\n  |\n1 | when = \"x eq \\\"a\\\" adn y\"\n  |                    ^^^";
        assert_eq!(source.diagnose(&error).to_string(), expected);
    }
}
