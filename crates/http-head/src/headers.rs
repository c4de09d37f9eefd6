//! Header lines as offsets into the received bytes, so that an edit copies nothing else.

use alloc::vec::Vec;
use core::{fmt, ops::Range};

use crate::{Known, claims};

/// Header lines in their order and spelling. Lookups ignore letter case.
///
/// Callers pass valid names and values only (see [`crate::syntax`]); nothing is checked again here.
#[derive(Clone, Default)]
pub struct Headers {
    bytes: Vec<u8>,
    received: usize,
    lines: Vec<Line>,
    /// The lines as of [`Self::checkpoint`].
    saved: Vec<Line>,
    /// A bit for each [`Known`] name that may be present, so that most lookups end at once.
    seen: u32,
}

/// The lines that some [`Headers`] had at one time.
#[derive(Default)]
pub struct SavedLines(Vec<Line>);

/// One header, borrowed.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Header<'a> {
    /// The name as it was spelled.
    pub name: &'a [u8],
    /// The value without surrounding white space.
    pub value: &'a [u8],
    /// Set if the proxy acts on this name.
    pub known: Option<Known>,
}

/// Offsets into `bytes`. The value is always followed by CRLF.
#[derive(Clone, Copy)]
struct Line {
    start: u32,
    name_end: u32,
    value_start: u32,
    value_end: u32,
    known: Option<Known>,
}

impl Headers {
    /// Forgets everything and keeps the memory.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.lines.clear();
        self.saved.clear();
        self.received = 0;
        self.seen = 0;
    }

    /// Starts over with a head as it came off the wire; [`Self::index`] then marks its lines.
    pub fn receive(&mut self, head: &[u8]) {
        self.clear();
        self.bytes.extend_from_slice(head);
        self.received = head.len();
    }

    /// Becomes a copy of `other` in the memory that it has.
    #[inline]
    pub fn copy_from(&mut self, other: &Self) {
        self.bytes.clone_from(&other.bytes);
        self.lines.clone_from(&other.lines);
        self.saved.clone_from(&other.saved);
        self.received = other.received;
        self.seen = other.seen;
    }

    /// Marks one line of the received head.
    #[inline]
    pub fn index(&mut self, name: Range<usize>, value: Range<usize>) {
        if self.bytes.get(value.end..value.end + 2) == Some(b"\r\n") {
            let known = Known::find(&self.bytes[name.clone()]);
            return self.push(name, value, known);
        }
        self.index_copy(name, value);
    }

    /// A bare LF or trailing blanks: write a clean copy, so that the next parser cannot disagree with ours.
    #[cold]
    fn index_copy(&mut self, name: Range<usize>, value: Range<usize>) {
        let start = self.bytes.len();
        self.bytes.extend_from_within(name);
        let known = Known::find(&self.bytes[start..]);
        self.finish_line(start, known, |bytes| bytes.extend_from_within(value));
    }

    /// The head as received, start line included, whatever was edited since.
    pub fn received(&self) -> &[u8] {
        &self.bytes[..self.received]
    }

    /// Remembers the lines as they are now, for a head that did not come as bytes.
    pub fn checkpoint(&mut self) {
        self.saved.clone_from(&self.lines);
    }

    /// Undoes every edit since [`Self::checkpoint`].
    pub fn roll_back(&mut self) {
        self.lines.clone_from(&self.saved);
        self.seen = u32::MAX;
    }

    /// Remembers the lines as they are now, in the memory that `saved` has.
    #[inline]
    pub fn save(&self, saved: &mut SavedLines) {
        saved.0.clone_from(&self.lines);
    }

    /// Undoes every edit since [`Self::save`]. These headers must not have been cleared since.
    pub fn restore(&mut self, saved: &SavedLines) {
        self.lines.clone_from(&saved.0);
        self.seen = u32::MAX;
    }

    /// The memory held, for pools that should not keep a rare large head.
    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }

    /// The number of lines.
    pub fn len(&self) -> usize {
        self.lines.len()
    }

    /// Whether there are no lines.
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Every line, in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Header<'_>> + Clone {
        self.lines.iter().map(|line| Header {
            name: line.name(&self.bytes),
            value: line.value(&self.bytes),
            known: line.known,
        })
    }

    /// The first value of `name`.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.all(name).next()
    }

    /// Every value of `name`, one for each line.
    pub fn all(&self, name: &str) -> impl Iterator<Item = &[u8]> + Clone {
        let named = move |line: &&Line| line.is_named(&self.bytes, name.as_bytes());
        self.lines.iter().filter(named).map(|line| line.value(&self.bytes))
    }

    /// Every value of a known header, one for each line.
    #[inline]
    pub fn known(&self, name: Known) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
        let lines = if self.seen & name.bit() == 0 { &[] } else { &self.lines[..] };
        lines.iter().filter(move |line| line.known == Some(name)).map(|line| line.value(&self.bytes))
    }

    /// The first value of a known header.
    #[inline]
    pub fn first(&self, name: Known) -> Option<&[u8]> {
        self.known(name).next()
    }

    /// Whether a known header is present.
    #[inline]
    pub fn has(&self, name: Known) -> bool {
        self.first(name).is_some()
    }

    /// The comma-separated items of a known header over all its lines, without empty ones.
    #[inline]
    pub fn list(&self, name: Known) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
        self.known(name).flat_map(items)
    }

    /// Whether a known header lists `token`, in any letter case.
    #[inline]
    pub fn lists(&self, name: Known, token: &str) -> bool {
        let is_token = |item: &[u8]| item.eq_ignore_ascii_case(token.as_bytes());
        self.known(name)
            .any(|value| if value == KEEP_ALIVE { is_token(value) } else { items(value).any(is_token) })
    }

    /// Adds a line at the end.
    pub fn append(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(name.as_ref());
        self.finish_line(start, Known::find(name.as_ref()), |bytes| bytes.extend_from_slice(value.as_ref()));
    }

    /// Adds the line at `position` in `other`, which is quicker than adding its name and value.
    #[doc(hidden)]
    pub fn append_from(&mut self, other: &Self, position: usize) {
        let line = other.lines[position];
        if other.bytes[line.name_end as usize..line.value_start as usize] != *b": " {
            return self.append(line.name(&other.bytes), line.value(&other.bytes));
        }
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&other.bytes[line.start as usize..line.value_end as usize + 2]);
        let name_end = start + (line.name_end - line.start) as usize;
        self.push(start..name_end, name_end + 2..self.bytes.len() - 2, line.known);
    }

    /// Replaces every line of `name` with one.
    pub fn set(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.remove(name);
        self.append(name, value);
    }

    /// Replaces every line of a known header with one.
    #[inline(always)]
    pub fn set_known(&mut self, name: Known, value: impl AsRef<[u8]>) {
        self.remove_known(name);
        let start = self.bytes.len();
        self.bytes.extend_from_slice(name.name().as_bytes());
        self.finish_line(start, Some(name), |bytes| bytes.extend_from_slice(value.as_ref()));
    }

    /// Replaces every line of `name` with one that has the first value of `source`, if there is one.
    pub fn copy_known(&mut self, name: Known, source: Known) {
        self.remove_known(name);
        let Some(from) = self.lines.iter().find(|line| line.known == Some(source)).copied() else { return };
        let start = self.bytes.len();
        self.bytes.extend_from_slice(name.name().as_bytes());
        self.finish_line(start, Some(name), |bytes| bytes.extend_from_within(from.value_range()));
    }

    /// Replaces the lines of `name` with one: their values and then `last`, joined by `separator`.
    #[inline]
    pub fn join_known(&mut self, name: Known, separator: &str, last: Option<&[u8]>) {
        if let Some(only) = last.filter(|_| self.seen & name.bit() == 0) {
            return self.set_known(name, only);
        }
        let start = self.bytes.len();
        self.bytes.extend_from_slice(name.name().as_bytes());
        let lines = core::mem::take(&mut self.lines);

        self.bytes.extend_from_slice(b": ");
        let value_start = self.bytes.len();
        let separate = |bytes: &mut Vec<u8>| {
            if bytes.len() > value_start {
                bytes.extend_from_slice(separator.as_bytes());
            }
        };
        for line in lines.iter().filter(|line| line.known == Some(name) && !line.value_range().is_empty()) {
            separate(&mut self.bytes);
            self.bytes.extend_from_within(line.value_range());
        }
        if let Some(last) = last {
            separate(&mut self.bytes);
            self.bytes.extend_from_slice(last);
        }
        let value = value_start..self.bytes.len();
        self.bytes.extend_from_slice(b"\r\n");
        self.lines = lines;
        self.remove_known(name);
        self.push(start..value_start - 2, value, Some(name));
    }

    /// Removes every line of `name`.
    pub fn remove(&mut self, name: &str) {
        self.lines.retain(|line| !line.is_named(&self.bytes, name.as_bytes()));
    }

    /// Removes every line that a server [could take](claims::is_same_variable) for one of `name`.
    pub fn remove_lookalikes(&mut self, name: &str) {
        self.lines.retain(|line| !claims::is_same_variable(line.name(&self.bytes), name.as_bytes()));
    }

    /// Removes every line of a known header.
    #[inline]
    pub fn remove_known(&mut self, name: Known) {
        if self.seen & name.bit() != 0 {
            self.lines.retain(|line| line.known != Some(name));
            self.seen &= !name.bit();
        }
    }

    /// Keeps the lines that `keep` accepts.
    pub fn retain(&mut self, mut keep: impl FnMut(Header<'_>) -> bool) {
        let bytes = &self.bytes;
        self.lines.retain(|line| {
            keep(Header { name: line.name(bytes), value: line.value(bytes), known: line.known })
        });
    }

    /// A point in time. Lines that are added or set from now on come after it.
    pub fn mark(&self) -> usize {
        self.bytes.len()
    }

    /// Like [`Self::retain`], but lines that came after `mark` all stay.
    pub fn retain_before(&mut self, mark: usize, mut keep: impl FnMut(&[u8]) -> bool) {
        self.lines.retain(|line| line.start as usize >= mark || keep(line.name(&self.bytes)));
    }

    /// Removes the headers that `Connection` names (RFC 9110 §7.6.1). It cannot name away the framing or the
    /// host, and the fixed hop-by-hop headers stay readable until the head is written.
    pub fn remove_connection_options(&mut self) {
        let is_header = |item: &&[u8]| {
            !["keep-alive", "close", "upgrade"]
                .iter()
                .any(|plain| item.eq_ignore_ascii_case(plain.as_bytes()))
        };
        if !self
            .known(Known::Connection)
            .any(|value| value != KEEP_ALIVE && items(value).any(|item| is_header(&item)))
        {
            return;
        }
        let named: Vec<Vec<u8>> =
            self.list(Known::Connection).filter(is_header).map(<[u8]>::to_vec).collect();
        self.retain(|header| {
            let kept =
                |known: Known| known.is_hop_by_hop() || matches!(known, Known::Host | Known::ContentLength);
            header.known.is_some_and(kept) || !named.iter().any(|name| name.eq_ignore_ascii_case(header.name))
        });
    }

    /// Writes every line but the hop-by-hop ones in HTTP/1 form, without the closing blank line.
    pub fn write_end_to_end(&self, out: &mut Vec<u8>) {
        self.write_without(Known::is_hop_by_hop, out);
    }

    /// Writes the lines in HTTP/1 form, but for the known ones that `is_left_out`.
    #[doc(hidden)]
    #[inline]
    pub fn write_without(&self, is_left_out: impl Fn(Known) -> bool, out: &mut Vec<u8>) {
        let mut run = 0..0;
        for line in self.lines.iter().filter(|line| !line.known.is_some_and(&is_left_out)) {
            if line.start as usize != run.end {
                out.extend_from_slice(&self.bytes[run.clone()]);
                run.start = line.start as usize;
            }
            run.end = line.value_end as usize + 2;
        }
        out.extend_from_slice(&self.bytes[run]);
    }

    /// The lines that may pass as trailers. A header that the proxy acts on must not come again after the
    /// body, where an origin might merge it with the one that was checked (RFC 9110 §6.5.1).
    pub fn as_trailers(&self) -> impl Iterator<Item = Header<'_>> {
        self.iter().filter(|header| header.known.is_none() && !claims::is_claim(header.name))
    }

    #[inline]
    fn finish_line(&mut self, start: usize, known: Option<Known>, write_value: impl FnOnce(&mut Vec<u8>)) {
        let name_end = self.bytes.len();
        self.bytes.extend_from_slice(b": ");
        write_value(&mut self.bytes);
        let value = name_end + 2..self.bytes.len();
        self.bytes.extend_from_slice(b"\r\n");
        self.push(start..name_end, value, known);
    }

    #[inline]
    fn push(&mut self, name: Range<usize>, value: Range<usize>, known: Option<Known>) {
        self.seen |= known.map_or(0, Known::bit);
        self.lines.push(Line {
            start: name.start as u32,
            name_end: name.end as u32,
            value_start: value.start as u32,
            value_end: value.end as u32,
            known,
        });
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = alloc::string::String::from_utf8_lossy;
        f.debug_map().entries(self.iter().map(|header| (text(header.name), text(header.value)))).finish()
    }
}

impl Line {
    #[inline]
    fn name<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.start as usize..self.name_end as usize]
    }

    #[inline]
    fn value<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.value_range()]
    }

    #[inline]
    fn value_range(&self) -> Range<usize> {
        self.value_start as usize..self.value_end as usize
    }

    #[inline]
    fn is_named(&self, bytes: &[u8], name: &[u8]) -> bool {
        (self.name_end - self.start) as usize == name.len() && self.name(bytes).eq_ignore_ascii_case(name)
    }
}

/// The value of nearly every `Connection` header, which is not worth taking apart.
const KEEP_ALIVE: &[u8] = b"keep-alive";

#[inline]
fn items(value: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

#[cfg(test)]
mod tests {
    use alloc::string::String;

    use super::*;

    fn headers(lines: &[(&str, &str)]) -> Headers {
        let mut headers = Headers::default();
        lines.iter().for_each(|(name, value)| headers.append(name, value));
        headers
    }

    fn written(headers: &Headers) -> String {
        let mut out = Vec::new();
        headers.write_end_to_end(&mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn edits_leave_the_received_bytes_alone() {
        let mut headers = Headers::default();
        headers.receive(b"A:1\r\nB: 2 \n");
        headers.index(0..1, 2..3);
        headers.index(5..6, 8..9);
        assert_eq!(written(&headers), "A:1\r\nB: 2\r\n");
        headers.set("a", "3");
        assert_eq!(written(&headers), "B: 2\r\na: 3\r\n");
        assert_eq!(headers.received(), b"A:1\r\nB: 2 \n");
    }

    #[test]
    fn connection_cannot_name_away_the_host_or_the_length() {
        let mut headers = headers(&[
            ("Connection", "keep-alive, x-hop, Host, Content-Length"),
            ("Host", "a"),
            ("X-Hop", "1"),
            ("Content-Length", "0"),
        ]);
        headers.remove_connection_options();
        assert_eq!(written(&headers), "Host: a\r\nContent-Length: 0\r\n");
    }

    #[test]
    fn joining_makes_one_line() {
        let mut headers = headers(&[("cookie", "a=1"), ("x", "y"), ("cookie", ""), ("cookie", "b=2")]);
        headers.join_known(Known::Cookie, "; ", None);
        headers.join_known(Known::Via, ", ", Some(b"1.1 p"));
        assert_eq!(written(&headers), "x: y\r\nCookie: a=1; b=2\r\nVia: 1.1 p\r\n");
    }
}
