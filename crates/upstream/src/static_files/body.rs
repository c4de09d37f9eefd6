//! Gives a folder's response body, a piece at a time.

use std::{
    fs::File,
    io, mem,
    ops::Range,
    task::{Context, Poll, ready},
    time::SystemTime,
};

use phasegate_http_head::Length;
use phasegate_net::{Broken, FileReader, Piece, Source, Unwatched};

use super::selected::Bytes;

/// The body of a folder's response: text, and ranges of one file.
#[derive(Default)]
pub struct FileBody {
    file: Option<Bytes>,
    current: Part,
    /// The last one first.
    later: Vec<Part>,
    /// The text that was given last.
    given: String,
    reader: FileReader,
    /// When the file was last written to.
    written: Option<SystemTime>,
    /// Some of the file has been given, which the rest must belong to.
    has_begun: bool,
}

/// Some text, and then a range of the file. Either may be empty.
#[derive(Default)]
pub(super) struct Part {
    pub(super) text: String,
    pub(super) range: Range<u64>,
}

impl FileBody {
    pub(super) fn of_file(
        file: Bytes,
        written: Option<SystemTime>,
        current: Part,
        mut later: Vec<Part>,
    ) -> Self {
        later.reverse();
        Self { file: Some(file), current, later, written, ..Self::default() }
    }

    pub(super) fn of_text(text: String) -> Self {
        Self { current: Part { text, range: 0..0 }, ..Self::default() }
    }

    pub(super) fn size(&self) -> u64 {
        let parts = self.later.iter().chain([&self.current]);
        parts.map(|part| part.text.len() as u64 + part.range.end - part.range.start).sum()
    }

    pub fn length(&self) -> Length {
        Some(self.size()).filter(|&size| size > 0).map_or(Length::Empty, Length::Exact)
    }
}

impl Source for FileBody {
    fn limit_pieces(&mut self, most: usize) {
        self.reader.limit_pieces(most);
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        if self.current.text.is_empty() && self.current.range.is_empty() {
            self.current = self.later.pop().unwrap_or_default();
        }
        let Part { text, range } = &mut self.current;
        if !text.is_empty() {
            self.given = mem::take(text);
            return Poll::Ready(Ok(Piece::Data(self.given.as_bytes())));
        }
        let file = match self.file.as_ref().filter(|_| !range.is_empty()) {
            Some(Bytes::Open(file)) => file,
            Some(Bytes::Read(bytes)) => {
                let Range { start, end } = mem::take(range);
                return Poll::Ready(Ok(Piece::Data(&bytes[start as usize..end as usize])));
            }
            None => return Poll::Ready(Ok(Piece::End(None))),
        };
        let piece = ready!(self.reader.poll_read(cx, file, range.clone()))?;
        range.start += piece.len() as u64;
        let has_begun = mem::replace(&mut self.has_begun, true);
        Poll::Ready(match piece {
            [] => Err(Broken::Invalid("the file shrank while it was being sent")),
            // Without its last piece, no client takes a mix of two versions for the file.
            _ if range.is_empty() && has_begun && was_overwritten(file, self.written) => {
                Err(Broken::Invalid("the file changed while it was being sent"))
            }
            _ => Ok(Piece::Data(piece)),
        })
    }

    fn splice_to(&mut self, sink: Unwatched<'_>, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let Part { text, range } = &mut self.current;
        let Some(Bytes::Open(file)) = self.file.as_ref().filter(|_| text.is_empty()) else {
            return Poll::Ready(Ok(0));
        };
        let next = range.start..range.end.min(range.start + sink.room_for_file().min(SENT_AT_ONCE));
        let would_mix = || next.end == range.end && self.has_begun && was_overwritten(file, self.written);
        if next.is_empty() || !self.reader.can_leave_to_kernel(file, &next) || would_mix() {
            return Poll::Ready(Ok(0));
        }
        let length = ready!(sink.poll_send_file(cx, file, next));
        range.start += length as u64;
        self.has_begun = true;
        Poll::Ready(Ok(length))
    }
}

fn was_overwritten(file: &File, written: Option<SystemTime>) -> bool {
    file.metadata().and_then(|metadata| metadata.modified()).ok() != written
}

/// By one `sendfile`.
const SENT_AT_ONCE: u64 = 2 << 20;
