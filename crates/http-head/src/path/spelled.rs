//! A path to match against, which remembers how the client wrote each part of it.

use alloc::{string::String, vec, vec::Vec};
use core::ops::Range;

use super::decode_once;

/// A path that is decoded once, with its slashes merged and its literal `.` and `..` segments resolved.
pub struct Spelled {
    written: String,
    text: Vec<u8>,
    /// Where in `written` the first so many bytes of `text` end.
    ends: Vec<usize>,
}

/// What becomes of a segment's `;parameters`. An escaped semicolon starts none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parameters {
    /// They are a part of the segment's name.
    Kept,
    /// They are left out of the text, and go along with the name's last byte.
    Hidden,
}

impl Spelled {
    /// Reads the path as it stands in a URL.
    pub fn new(raw: &str, parameters: Parameters) -> Self {
        let written = without_dot_segments(raw);
        let mut text = Vec::with_capacity(written.len());
        let mut ends = vec![0];
        let mut end = 0;
        let mut is_parameter = false;
        for (byte, spelling) in decode_once(written.as_bytes()) {
            end += spelling.len();
            is_parameter =
                parameters == Parameters::Hidden && spelling != b"/" && (is_parameter || spelling == b";");
            if is_parameter {
                ends[text.len()] = end;
            } else if byte != b'/' || text.last() != Some(&b'/') {
                text.push(byte);
                ends.push(end);
            }
        }
        Self { written, text, ends }
    }

    /// What to match against. It need not be UTF-8.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    /// The client's bytes for that part of [`Self::text`]. `None` if the part cuts a character in two.
    pub fn written(&self, part: Range<usize>) -> Option<&str> {
        let end = if part.end == self.text.len() { self.written.len() } else { *self.ends.get(part.end)? };
        self.written.get(*self.ends.get(part.start)?..end)
    }
}

/// `raw` with its literal `.` and `..` segments resolved, which names the same thing (RFC 3986 §5.2.4).
pub fn without_dot_segments(raw: &str) -> String {
    kept_segments(raw.split('/')).join("/")
}

/// The first segment is the empty one before the leading slash, and stays.
pub(super) fn kept_segments<'a, S>(segments: impl Iterator<Item = &'a S>) -> Vec<&'a S>
where
    S: AsRef<[u8]> + ?Sized,
    &'a S: Default,
{
    let mut kept = Vec::new();
    let mut ends_in_dots = false;
    for segment in segments {
        ends_in_dots = matches!(segment.as_ref(), b"." | b"..");
        if !ends_in_dots {
            kept.push(segment);
        } else if segment.as_ref() == b".." && kept.len() > 1 {
            kept.pop();
        }
    }
    if ends_in_dots {
        kept.push(Default::default());
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_given_as_the_client_wrote_it() {
        let path = Spelled::new("/x/../%61pp//docs%3Bold;v=1/%2F", Parameters::Kept);
        assert_eq!(path.text(), b"/app/docs;old;v=1/");
        assert_eq!(path.written(5..path.text().len()), Some("/docs%3Bold;v=1/%2F"));

        let path = Spelled::new("/item/7;id=1/a%3Bb", Parameters::Hidden);
        assert_eq!(path.text(), b"/item/7/a;b");
        assert_eq!(path.written(6..7), Some("7;id=1"));
    }
}
