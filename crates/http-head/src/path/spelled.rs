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
    /// Each of the hidden parameters: the length of `text` before it, and where it is in `written`.
    hidden: Vec<(usize, Range<usize>)>,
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
    /// What stands in the text for `%2F`, which is a part of its segment. No admitted path has a NUL of its own.
    pub const ESCAPED_SLASH: u8 = 0;

    /// Reads the path as it stands in a URL. Within the first `fixed` bytes of the text, `%2F` counts as a slash.
    pub fn new(raw: &str, parameters: Parameters, fixed: usize) -> Self {
        let written = without_dot_segments(raw);
        let mut text = Vec::with_capacity(written.len());
        let mut ends = vec![0];
        let mut hidden: Vec<(usize, Range<usize>)> = Vec::new();
        let mut end = 0;
        let mut is_parameter = false;
        for (byte, spelling) in decode_once(written.as_bytes()) {
            if parameters == Parameters::Hidden && spelling == b";" && !is_parameter {
                is_parameter = true;
                hidden.push((text.len(), end..end));
            }
            is_parameter &= spelling != b"/";
            end += spelling.len();
            let stays_in_segment = byte == b'/' && spelling != b"/" && text.len() >= fixed;
            let byte = if stays_in_segment { Self::ESCAPED_SLASH } else { byte };
            if is_parameter && let Some((_, place)) = hidden.last_mut() {
                place.end = end;
                ends[text.len()] = end;
            } else if byte != b'/' || text.last() != Some(&b'/') {
                text.push(byte);
                ends.push(end);
            }
        }
        Self { written, text, ends, hidden }
    }

    /// The hidden parameters, as written, that go along with none of these `parts` of the text.
    pub fn parameters_outside(&self, parts: &[Range<usize>]) -> String {
        let is_inside = |after: usize| parts.iter().any(|part| part.start < after && after <= part.end);
        let outside = self.hidden.iter().filter(|(after, _)| !is_inside(*after));
        outside.filter_map(|(_, place)| self.written.get(place.clone())).collect()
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
        let path = Spelled::new("/x/../%61pp//docs%3Bold;v=1/%2F", Parameters::Kept, 0);
        assert_eq!(path.text(), b"/app/docs;old;v=1/\0");
        assert_eq!(path.written(5..path.text().len()), Some("/docs%3Bold;v=1/%2F"));

        let path = Spelled::new("/item/7;id=1/a%3Bb", Parameters::Hidden, 0);
        assert_eq!(path.text(), b"/item/7/a;b");
        assert_eq!(path.written(6..7), Some("7;id=1"));
        assert_eq!(path.parameters_outside(&[1..5, 7..9]), ";id=1");
        assert_eq!(path.parameters_outside(&[1..5, 6..7]), "");
    }
}
