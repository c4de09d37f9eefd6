//! What a new process prints, kept to explain its failure.

use std::io::{self, PipeWriter};

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

/// Keeps the first and the last 8 KiB of a pipe: a list of errors starts with its cause, and a log ends with it.
pub(crate) struct Output<'a> {
    pipe: Receiver,
    echo: Echo<'a>,
    kept: Vec<u8>,
    skipped: usize,
}

/// Is shown each part as it comes.
pub(crate) type Echo<'a> = &'a dyn Fn(&[u8]);

impl<'a> Output<'a> {
    pub(crate) fn new(echo: Echo<'a>) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        Ok((
            Self { pipe: Receiver::from_owned_fd(reader.into())?, echo, kept: Vec::new(), skipped: 0 },
            writer,
        ))
    }

    /// Runs `work` while reading the pipe, so that the writer never blocks on it.
    pub(crate) async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let read = async {
            let mut buffer = vec![0; HALF];
            while let Ok(length @ 1..) = self.pipe.read(&mut buffer).await {
                self.keep(&buffer[..length]);
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            result = work => result,
            never = read => never,
        }
    }

    /// Reads what is left in the pipe, and returns the text.
    pub(crate) fn finish(mut self) -> String {
        let mut buffer = vec![0; HALF];
        for _ in 0..LARGEST_PIPE / HALF {
            let Ok(length @ 1..) = rustix::io::read(&self.pipe, &mut buffer[..]) else { break };
            self.keep(&buffer[..length]);
        }
        if self.skipped > 0 {
            self.kept.splice(HALF..HALF, format!("\n[{} bytes left out]\n", self.skipped).into_bytes());
        }
        String::from_utf8_lossy(&self.kept).trim_end().to_owned()
    }

    fn keep(&mut self, bytes: &[u8]) {
        (self.echo)(bytes);
        self.kept.extend_from_slice(bytes);
        if let Some(excess) = self.kept.len().checked_sub(2 * HALF) {
            self.kept.drain(HALF..HALF + excess);
            self.skipped += excess;
        }
    }
}

const HALF: usize = 8 << 10;
const LARGEST_PIPE: usize = 1 << 20;
