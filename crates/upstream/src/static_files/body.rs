//! Reads a folder's response body, a piece at a time.

use std::{
    fs::{File, Metadata},
    io::{self, IoSliceMut},
    mem,
    ops::Range,
    os::unix::fs::FileExt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::SystemTime,
};

use phasegate_http_head::Length;
use phasegate_net::{Broken, Piece, Source};
use rustix::io::{ReadWriteFlags, preadv2};
use tokio::task::{JoinHandle, spawn_blocking};

/// The body of a folder's response: part of a file, or a line of text. It holds one buffer.
#[derive(Default)]
pub struct FileBody {
    file: Option<Arc<File>>,
    /// What is left to give, of the file or else of the buffer.
    rest: Range<u64>,
    buffer: Vec<u8>,
    /// When the file was last written to, if the body takes more than one read.
    written: Option<SystemTime>,
    /// A read that waits for the disk, and has the buffer.
    reading: Option<JoinHandle<(Vec<u8>, io::Result<usize>)>>,
}

impl FileBody {
    pub(super) fn of_file(file: File, metadata: &Metadata, range: Range<u64>) -> Self {
        let written = metadata.modified().ok().filter(|_| range.end - range.start > PIECE);
        Self { file: Some(file.into()), rest: range, written, ..Self::default() }
    }

    pub(super) fn of_text(text: String) -> Self {
        Self { rest: 0..text.len() as u64, buffer: text.into(), ..Self::default() }
    }

    pub fn length(&self) -> Length {
        if self.rest.is_empty() { Length::Empty } else { Length::Exact(self.rest.end - self.rest.start) }
    }

    fn was_overwritten(&self) -> bool {
        let now = |file: &File| file.metadata().and_then(|metadata| metadata.modified()).ok();
        self.file.as_deref().zip(self.written).is_some_and(|(file, written)| now(file) != Some(written))
    }

    /// Fills the start of the buffer.
    fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        let Some(file) = &self.file else { return Poll::Ready(Ok(self.buffer.len())) };
        let offset = self.rest.start;
        let reading = match &mut self.reading {
            Some(reading) => reading,
            None => {
                self.buffer.resize((self.rest.end - offset).min(PIECE) as usize, 0);
                // It fails if the bytes are not in memory, or if the file system cannot tell. Linux 5.9 and 5.10
                // may also give zero for that.
                let buffers = &mut [IoSliceMut::new(&mut self.buffer)];
                if let Ok(read @ 1..) = preadv2(file, buffers, offset, ReadWriteFlags::NOWAIT) {
                    return Poll::Ready(Ok(read));
                }
                let file = file.clone();
                let mut buffer = mem::take(&mut self.buffer);
                self.reading.insert(spawn_blocking(move || {
                    let read = file.read_at(&mut buffer, offset);
                    (buffer, read)
                }))
            }
        };
        let done = ready!(Pin::new(reading).poll(cx));
        self.reading = None;
        let (buffer, read) = done?;
        self.buffer = buffer;
        Poll::Ready(read)
    }
}

impl Source for FileBody {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        if self.rest.is_empty() {
            return Poll::Ready(Ok(Piece::End(None)));
        }
        Poll::Ready(match ready!(self.poll_read(cx))? {
            0 => Err(Broken::Invalid("the file shrank while it was being sent")),
            // Without its last piece, no client takes a mix of two versions for the file.
            read if self.rest.start + read as u64 == self.rest.end && self.was_overwritten() => {
                Err(Broken::Invalid("the file changed while it was being sent"))
            }
            read => {
                self.rest.start += read as u64;
                Ok(Piece::Data(&self.buffer[..read]))
            }
        })
    }
}

const PIECE: u64 = 64 * 1024;
