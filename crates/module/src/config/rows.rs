//! CSV as spreadsheets save it. The one `no_std` crate for it accepts a quote that never closes, which would
//! swallow the rest of a blocklist in silence.

use alloc::{borrow::Cow, string::String, vec::Vec};

use super::{ConfigError, DataFile};

/// One row of a table, from [`DataFile::rows`].
#[non_exhaustive]
pub struct Row<'a> {
    /// The line on which it starts, from 1.
    pub line: usize,
    /// Its cells, unquoted and trimmed. The last is not empty.
    pub cells: Vec<Cow<'a, str>>,
}

impl Row<'_> {
    /// The cell in `column`, from 0. It is empty if the row is shorter.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", |cell| cell)
    }

    /// In a header row, the title of `column` in lower case, with `_` between its words. `Old URL`, `old-url` and
    /// `oldUrl` all give `old_url`.
    pub fn title(&self, column: usize) -> String {
        let mut title = String::new();
        let mut previous = ' ';
        for character in self.cell(column).chars() {
            if character.is_alphanumeric() {
                let starts_word =
                    !previous.is_alphanumeric() || (previous.is_lowercase() && character.is_uppercase());
                if starts_word && !title.is_empty() {
                    title.push('_');
                }
                title.extend(character.to_lowercase());
            }
            previous = character;
        }
        title
    }

    /// In a header row, whether the title of `column` says that it is only for people to read, as `Notes` and
    /// `Added by` do. Any other column may change what a row means, so a reader must not pass over it unasked.
    pub fn is_note(&self, column: usize) -> bool {
        let title = self.title(column);
        let is_known = |word: &str| NOTE_WORDS.split_ascii_whitespace().any(|known| known == word);
        let is_for_people = |word: &str| {
            is_known(word) || word.strip_suffix('s').is_some_and(is_known) || word.parse::<u32>().is_ok()
        };
        // Data frames are saved with their row numbers first, under no title.
        if title.is_empty() {
            column == 0
        } else {
            title.starts_with("note") || title.split('_').all(is_for_people)
        }
    }
}

impl DataFile {
    /// The rows of a CSV file (RFC 4180), without empty ones and `#` comments. An error is the last item.
    ///
    /// Cells are separated by commas, semicolons or tabs: as a first line `sep=;` says, or else by the one that
    /// most of the first rows have.
    pub fn rows(&self) -> impl Iterator<Item = Result<Row<'_>, ConfigError>> {
        let (rest, line, separator) = match self.text.strip_prefix("sep=").map(str::as_bytes) {
            Some(&[separator @ (b',' | b';' | b'\t'), b'\n', ..]) => (&self.text[6..], 2, separator.into()),
            _ => (self.text(), 1, self.separator()),
        };
        let mut reader = Reader { rest, line, separator };
        core::iter::from_fn(move || {
            let row = reader.row().transpose()?;
            Some(row.map_err(|why| {
                reader.rest = "";
                self.error(reader.line, why)
            }))
        })
    }

    /// Of two that are equally common, the one that comes first.
    fn separator(&self) -> char {
        let unquoted = |(_, line): (usize, &str)| line.split('"').step_by(2).collect();
        let sample: Vec<String> = self.lines().take(20).map(unquoted).collect();
        let rank = |&separator: &char| {
            let places: Vec<usize> = sample.iter().filter_map(|line| line.find(separator)).collect();
            (
                places.len(),
                separator == '\t' && !places.is_empty(),
                core::cmp::Reverse(places.first().copied()),
            )
        };
        ['\t', ';', ','].into_iter().max_by_key(rank).unwrap_or(',')
    }
}

struct Reader<'a> {
    rest: &'a str,
    line: usize,
    separator: char,
}

impl<'a> Reader<'a> {
    fn row(&mut self) -> Result<Option<Row<'a>>, &'static str> {
        while !self.rest.is_empty() {
            if self.rest.trim_start_matches(' ').starts_with('#') {
                self.rest = self.rest.split_once(LINE_ENDS).map_or("", |(_, rest)| rest);
                self.line += 1;
                continue;
            }
            let mut row = Row { line: self.line, cells: Vec::new() };
            loop {
                if row.cells.len() == MAX_CELLS {
                    return Err("a row may have 16384 cells");
                }
                row.cells.push(self.cell()?);
                let mut rest = self.rest.chars();
                let end = rest.next();
                self.rest = rest.as_str();
                if end != Some(self.separator) {
                    break;
                }
            }
            self.line += 1;
            while row.cells.pop_if(|cell| cell.is_empty()).is_some() {}
            if !row.cells.is_empty() {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    /// Reads up to the next separator or line end.
    fn cell(&mut self) -> Result<Cow<'a, str>, &'static str> {
        let Some(quoted) = self.rest.trim_start_matches(' ').strip_prefix('"') else {
            return Ok(self.plain().into());
        };
        let mut length = 0;
        loop {
            length += quoted[length..].find('"').ok_or("the quote that opens here never closes")?;
            if !quoted[length + 1..].starts_with('"') {
                break;
            }
            length += 2;
        }
        let text = &quoted[..length];
        self.rest = &quoted[length + 1..];
        if !self.plain().is_empty() {
            return Err(r#"text follows a closing quote; within quotes, write a quote as """#);
        }
        self.line += text.matches(LINE_ENDS).count();
        Ok(if text.contains('"') { text.trim().replace("\"\"", "\"").into() } else { text.trim().into() })
    }

    fn plain(&mut self) -> &'a str {
        let is_end = |byte| matches!(byte, b'\n' | b'\r') || char::from(byte) == self.separator;
        let (text, rest) = self.rest.split_at(self.rest.bytes().position(is_end).unwrap_or(self.rest.len()));
        self.rest = rest;
        text.trim()
    }
}

/// The host has made LF of CRLF. Excel for the Mac ends lines with CR alone.
pub(super) const LINE_ENDS: [char; 2] = ['\n', '\r'];
/// As many as a spreadsheet has columns.
const MAX_CELLS: usize = 16_384;
/// A title that has only these words is that of a note.
const NOTE_WORDS: &str = "added asn at author by campaign category changed comment contact country created date \
    description detail edited extra first group hit id index info internal label last memo modified name note on org \
    organisation organization owner reason ref reference remark reported row seen source tag team ticket time \
    timestamp title unnamed updated who why";
