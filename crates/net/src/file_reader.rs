//! Reads a file without making the worker wait for the disk.

use std::{
    fs::File,
    io::{self, IoSliceMut},
    mem,
    ops::Range,
    os::unix::fs::FileExt,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use rustix::io::{ReadWriteFlags, preadv2};
use tokio::task::{JoinHandle, spawn_blocking};

/// Reads on the worker what the kernel has in memory, and the rest on the blocking pool. It holds one buffer.
#[derive(Default)]
pub struct FileReader {
    buffer: Vec<u8>,
    piece_size: Option<usize>,
    /// A read that waits for the disk, and has the buffer.
    reading: Option<JoinHandle<(Vec<u8>, io::Result<usize>)>>,
}

impl FileReader {
    /// The most that one read gives.
    pub fn piece_size(&self) -> usize {
        self.piece_size.unwrap_or(MAX_PIECE)
    }

    /// Its buffer shrinks with its pieces.
    pub fn limit_pieces(&mut self, most: usize) {
        self.piece_size = Some(most.min(MAX_PIECE));
        if self.buffer.capacity() / 2 > most {
            self.buffer = Vec::new();
        }
    }

    /// Gives the start of `range`, or nothing at the file's end. While it is pending, ask for the same start again.
    pub fn poll_read(
        &mut self,
        cx: &mut Context<'_>,
        file: &Arc<File>,
        range: Range<u64>,
    ) -> Poll<io::Result<&[u8]>> {
        let reading = match &mut self.reading {
            Some(reading) => reading,
            None => {
                self.buffer.resize((range.end - range.start).min(self.piece_size() as u64) as usize, 0);
                if let Some(read) = read_from_memory(file, &mut self.buffer, range.start) {
                    return Poll::Ready(Ok(&self.buffer[..read]));
                }
                let file = file.clone();
                let mut buffer = mem::take(&mut self.buffer);
                self.reading.insert(spawn_blocking(move || {
                    let read = file.read_at(&mut buffer, range.start);
                    (buffer, read)
                }))
            }
        };
        let done = ready!(Pin::new(reading).poll(cx));
        self.reading = None;
        let (buffer, read) = done?;
        self.buffer = buffer;
        Poll::Ready(read.map(|read| &self.buffer[..read]))
    }

    /// Whether the kernel may send `range` by itself: no read is under way, and both its ends are in memory. The kernel
    /// reads and evicts in order, so what lies between nearly always is too.
    pub fn can_leave_to_kernel(&self, file: &File, range: &Range<u64>) -> bool {
        let is_in_memory = |offset| read_from_memory(file, &mut [0], offset).is_some();
        self.reading.is_none() && is_in_memory(range.end - 1) && is_in_memory(range.start)
    }
}

/// Reads without waiting. `None` if the bytes are not in memory, or if the file system cannot tell. Linux 5.9 and 5.10 may give zero for that.
pub fn read_from_memory(file: &File, buffer: &mut [u8], offset: u64) -> Option<usize> {
    preadv2(file, &mut [IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT)
        .ok()
        .filter(|&read| read > 0)
}

const MAX_PIECE: usize = 64 * 1024;
