//! Reads a response at the upstream's speed while its client lags, so that the upstream is free for others.

use std::{
    io,
    task::{Context, Poll},
};

use phasegate_budget::memory;
use phasegate_net::{Broken, Piece, Sink, Source, Spool, Unwatched};
use phasegate_upstream::Pools;
use std::cell::OnceCell;
use tokio::time::Instant;

use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::PollSemaphore;

use super::content::Content;
use crate::worker::Worker;

/// The rest of a response: what the spool holds, and then what the upstream has not given yet.
pub(super) struct ReadAhead<'a> {
    spool: Spool,
    /// `None` once it has ended or broken off.
    content: Option<Content>,
    /// The client learns of it when it has had all that came before.
    broken: Option<Broken>,
    pools: &'a Pools,
    /// When the upstream was let go.
    released_at: &'a OnceCell<Instant>,
    writers: PollSemaphore,
    /// Held from reading a piece until the disk has it.
    permit: Option<OwnedSemaphorePermit>,
}

impl<'a> ReadAhead<'a> {
    pub(super) fn new(
        content: Content,
        spool: Spool,
        worker: &'a Worker,
        released_at: &'a OnceCell<Instant>,
    ) -> Self {
        let writers = PollSemaphore::new(worker.spool_writers.clone());
        Self {
            spool,
            content: Some(content),
            broken: None,
            pools: &worker.pools,
            released_at,
            writers,
            permit: None,
        }
    }

    /// Takes all that the upstream has now. When the spool has no room, the upstream waits for the client.
    pub(super) fn fill(&mut self, cx: &mut Context<'_>) {
        if let Some(content) = &mut self.content {
            content.source().limit_pieces(if memory::is_tight() { 16 * 1024 } else { usize::MAX });
        }
        while let Poll::Ready(flushed) = self.spool.poll_flush(cx) {
            self.permit = None;
            let Some(content) = self.content.as_mut().filter(|_| flushed.is_ok()) else { return };
            let Poll::Ready(permit) = self.writers.poll_acquire(cx) else { return };
            let Poll::Ready(piece) = content.source().poll_piece(cx) else { return };
            self.permit = permit;
            let has_ended = piece.and_then(|piece| match piece {
                Piece::Data(data) => self.spool.send_data(data).map(|()| false),
                Piece::End(trailers) => self.spool.send_end(trailers).map(|()| true),
            });
            match has_ended {
                Ok(false) => {}
                Ok(true) => self.release(),
                Err(broken) => {
                    self.broken = Some(broken);
                    self.content = None;
                }
            }
        }
    }

    /// Call whenever [`Self::fill`] is not, so that it keeps no other download from the disk.
    pub(super) fn pause(&mut self) {
        self.permit = None;
        self.writers = self.writers.clone();
    }

    pub(super) fn release(&mut self) {
        if let Some(content) = self.content.take() {
            content.release(self.pools);
            self.released_at.get_or_init(Instant::now);
        }
    }
}

impl Source for ReadAhead<'_> {
    fn limit_pieces(&mut self, most: usize) {
        self.spool.limit_pieces(most);
        self.content.iter_mut().for_each(|content| content.source().limit_pieces(most));
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        // Otherwise the spool could turn out to be empty only below, where nothing would wake this task.
        std::task::ready!(self.spool.poll_readable(cx))?;
        if self.spool.clear_if_read() {
            if let Some(content) = &mut self.content {
                return content.source().poll_piece(cx);
            }
            if let Some(broken) = self.broken.take() {
                return Poll::Ready(Err(broken));
            }
        }
        self.spool.poll_piece(cx)
    }

    fn splice_to(&mut self, sink: Unwatched<'_>, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        match self.content.as_mut().filter(|_| self.spool.clear_if_read()) {
            Some(content) => content.source().splice_to(sink, cx),
            None => Poll::Ready(Ok(0)),
        }
    }
}
