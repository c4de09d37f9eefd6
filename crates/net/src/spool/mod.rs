//! Holds a body for a side that is not ready for it: in memory, and then in a file without a name.
//!
//! Its bytes lie in three places, in this order: the file, a write that is under way, and the tail in memory. The disk
//! is written on the blocking pool, so no worker waits for it. When there is no room, flushing fails and nothing is
//! lost: all that was sent can still be read.

mod room;
#[cfg(test)]
mod tests;

use std::{
    fs::File,
    io, mem,
    ops::Range,
    os::unix::fs::FileExt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use phasegate_budget::{Claim, descriptors, memory};
use phasegate_http_head::Headers;
use room::close_apart;
pub use room::{SpoolLimits, SpoolUsage};
use rustix::fs::{FallocateFlags, fallocate};
use tokio::task::{JoinHandle, spawn_blocking};

use crate::{
    file_reader::FileReader,
    side::{Broken, Piece, Sink, Source},
};

/// A [`Sink`] that keeps a body, and a [`Source`] that gives it again.
pub struct Spool {
    direction: Direction,
    limits: Arc<SpoolLimits>,
    file: Option<Arc<File>>,
    /// The part of the body that the file holds. What is before it has been read, and given back.
    on_disk: Range<u64>,
    writing: Option<JoinHandle<Written>>,
    tail: Vec<u8>,
    /// The tail may not stay in memory.
    is_tail_due: bool,
    /// Set at the end, to the trailers if there were any.
    end: Option<Option<Headers>>,
    /// How much has been read.
    position: u64,
    reader: FileReader,
    /// Why the disk takes no more.
    failure: Option<SpoolError>,
    memory: Claim,
    disk: Claim,
}

/// Whose body a [`Spool`] holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// It is kept whole, so that it can be sent again.
    Upload,
    /// Only what has not been read is kept. A download can do without a spool, so it leaves half of the disk to uploads.
    Download,
}

/// Why a [`Spool`] takes no more.
#[derive(Debug, thiserror::Error)]
pub enum SpoolError {
    #[error("spool.disk_size is used up")]
    OverBudget,
    #[error("cannot write to spool.folder: {0}")]
    Disk(io::Error),
}

struct Written {
    bytes: Vec<u8>,
    file: io::Result<Arc<File>>,
}

impl Spool {
    pub fn new(direction: Direction, limits: &Arc<SpoolLimits>, usage: &SpoolUsage) -> Self {
        Self {
            direction,
            limits: limits.clone(),
            file: None,
            on_disk: 0..0,
            writing: None,
            tail: Vec::new(),
            is_tail_due: false,
            end: None,
            position: 0,
            reader: FileReader::default(),
            failure: None,
            memory: usage.memory.claim(),
            disk: usage.disk.claim(),
        }
    }

    /// Whether an upload of `length` could fit, if it had all the room to itself.
    pub fn could_hold(&self, length: u64) -> bool {
        length <= self.limits.disk.max(self.limits.memory.min(MAX_IN_MEMORY as u64))
    }

    /// Why the last flush failed.
    pub fn take_failure(&mut self) -> Option<SpoolError> {
        self.failure.take()
    }

    pub fn trailers(&self) -> Option<&Headers> {
        self.end.as_ref()?.as_ref()
    }

    /// Reads an upload from its start again.
    pub fn rewind(&mut self) {
        self.position = 0;
        self.reader = FileReader::default();
    }

    /// Waits for a write that the reader has caught up with. That may hold nothing but what has been read.
    pub fn poll_readable(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if self.position >= self.on_disk.end { self.poll_written(cx) } else { Poll::Ready(Ok(())) }
    }

    /// Gives up its memory and its file if all that it holds has been read, and returns whether that is so.
    pub fn clear_if_read(&mut self) -> bool {
        let is_read = self.writing.is_none() && self.position == self.on_disk.end + self.tail.len() as u64;
        if is_read && self.position > 0 {
            self.close_file();
            self.rewind();
            self.on_disk = 0..0;
            self.tail = Vec::new();
            self.is_tail_due = false;
            self.failure = None;
        }
        is_read
    }

    fn may_keep_in_memory(&mut self) -> bool {
        // A download that has met the disk will wait long, and keeps nothing in memory.
        (self.tail.len() <= ALWAYS_IN_MEMORY
            && !(self.direction == Direction::Download && self.file.is_some()))
            || (self.direction == Direction::Upload
                && self.tail.len() <= MAX_IN_MEMORY
                && !memory::is_tight()
                && self.memory.resize(self.tail.capacity() as u64, self.limits.memory))
    }

    fn start_writing(&mut self) -> Result<(), SpoolError> {
        let (start, limit, own_limit) = match self.direction {
            Direction::Upload => (0, self.limits.disk, u64::MAX),
            Direction::Download => {
                let read = self.position.min(self.on_disk.end);
                (read - read % GIVEN_BACK_AT_ONCE, self.limits.disk / 2, MAX_DOWNLOAD)
            }
        };
        let offset = self.on_disk.end;
        let size = offset + self.tail.len() as u64 - start;
        if size > own_limit || !self.disk.resize(size, limit) {
            return Err(SpoolError::OverBudget);
        }
        let unneeded = mem::replace(&mut self.on_disk.start, start)..start;
        let bytes = mem::take(&mut self.tail);
        let file = self.file.clone();
        let limits = self.limits.clone();
        self.is_tail_due = false;
        self.writing = Some(spawn_blocking(move || {
            let file =
                file.map_or_else(|| limits.create_file().and_then(descriptors::admit).map(Arc::new), Ok);
            let file = file.and_then(|file| write(&file, &bytes, offset, unneeded).map(|()| file));
            Written { bytes, file }
        }));
        Ok(())
    }

    /// Ready when no write is under way.
    fn poll_written(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Some(writing) = &mut self.writing else { return Poll::Ready(Ok(())) };
        let written = ready!(Pin::new(writing).poll(cx));
        self.writing = None;
        let Written { mut bytes, file } = written?;
        match file {
            Ok(file) => {
                self.file = Some(file);
                self.on_disk.end += bytes.len() as u64;
                self.memory.resize(0, 0);
            }
            Err(error) => {
                bytes.append(&mut self.tail);
                self.tail = bytes;
                self.is_tail_due = true;
                self.failure = Some(SpoolError::Disk(error));
            }
        }
        Poll::Ready(Ok(()))
    }

    fn close_file(&mut self) {
        if let Some(file) = self.file.take() {
            close_apart(file, self.disk.take());
        }
        self.disk.resize(0, 0);
    }
}

fn write(file: &File, bytes: &[u8], offset: u64, unneeded: Range<u64>) -> io::Result<()> {
    if !unneeded.is_empty() {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        fallocate(file, flags, unneeded.start, unneeded.end - unneeded.start)?;
    }
    file.write_all_at(bytes, offset)
}

impl Sink for Spool {
    fn send_data(&mut self, data: &[u8]) -> Result<(), Broken> {
        self.tail.extend_from_slice(data);
        self.is_tail_due = !self.may_keep_in_memory();
        Ok(())
    }

    fn send_end(&mut self, trailers: Option<&Headers>) -> Result<(), Broken> {
        self.end = Some(trailers.cloned());
        Ok(())
    }

    fn backlog(&self) -> usize {
        if self.is_tail_due || self.writing.is_some() { usize::MAX } else { 0 }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        loop {
            ready!(self.poll_written(cx))?;
            if !self.is_tail_due {
                return Poll::Ready(Ok(()));
            }
            // The budget is worth asking again. A disk that has failed is not.
            if !matches!(self.failure, Some(SpoolError::Disk(_))) {
                self.failure = self.start_writing().err();
            }
            if self.failure.is_some() {
                return Poll::Ready(Err(io::Error::from(io::ErrorKind::StorageFull).into()));
            }
        }
    }
}

impl Source for Spool {
    fn limit_pieces(&mut self, most: usize) {
        self.reader.limit_pieces(most);
    }

    /// Pending without a waker if it has no more yet, since the task that reads it also fills it.
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        ready!(self.poll_readable(cx))?;
        let piece = match self.file.as_ref().filter(|_| self.position < self.on_disk.end) {
            Some(file) => match ready!(self.reader.poll_read(cx, file, self.position..self.on_disk.end))? {
                [] => return Poll::Ready(Err(Broken::Invalid("the spool's file has shrunk"))),
                piece => piece,
            },
            None => {
                let rest = &self.tail[(self.position - self.on_disk.end) as usize..];
                &rest[..rest.len().min(self.reader.piece_size())]
            }
        };
        self.position += piece.len() as u64;
        match (piece, &self.end) {
            ([], Some(trailers)) => Poll::Ready(Ok(Piece::End(trailers.as_ref()))),
            ([], None) => Poll::Pending,
            _ => Poll::Ready(Ok(Piece::Data(piece))),
        }
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.close_file();
    }
}

/// As much as a connection's own buffer, and so outside of the budget.
const ALWAYS_IN_MEMORY: usize = 16 * 1024;
/// For one upload. Most forms and API calls never meet the disk.
const MAX_IN_MEMORY: usize = 256 * 1024;
/// How far one download may be ahead of its client.
const MAX_DOWNLOAD: u64 = 1 << 30;
const GIVEN_BACK_AT_ONCE: u64 = 1 << 20;
