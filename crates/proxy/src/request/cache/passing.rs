//! A large body on its way from the upstream to one client, at that client's speed. The disk gets it in slices.

use std::{
    future::poll_fn,
    ops::Range,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use phasegate_cache_store::{Body, Cutter, Entry, Fetch};
use phasegate_module::Text;
use phasegate_net::{Broken, Piece, Source};
use tokio::{
    task::spawn_local,
    time::{Sleep, sleep, timeout},
};

use crate::{background::Ticket, request::content::Content, worker::Worker};

/// The client gets every byte, whatever becomes of the disk.
pub(crate) struct Passing {
    /// `None` only while it is dropped.
    content: Option<Content>,
    /// What of the whole body is still to come. Without a known length, it ends at `u64::MAX`.
    pub(super) rest: Range<u64>,
    storing: Storing,
    /// Runs while the disk is behind.
    disk_deadline: Option<Pin<Box<Sleep>>>,
    /// If it is to be read on when its client has had enough: for which zone, and with what patience.
    pub(super) outlasts_client: Option<(Text, Duration)>,
}

#[derive(Default)]
struct Storing {
    cutter: Option<Cutter>,
    /// An entry that is stored only once all of its slices are.
    entry: Option<(Rc<Fetch>, Entry)>,
}

impl Passing {
    /// `content` has the bytes `rest`. Without a cutter nothing is stored.
    pub(super) fn new(content: Content, rest: Range<u64>, cutter: Option<Cutter>) -> Box<Self> {
        let storing = Storing { cutter, entry: None };
        Box::new(Self { content: Some(content), rest, storing, disk_deadline: None, outlasts_client: None })
    }

    /// Stores `entry` with the slices as its body, if they all come.
    pub(super) fn store_at_end(&mut self, fetch: Rc<Fetch>, entry: Entry) {
        self.storing.entry = Some((fetch, entry));
    }

    /// Reads it for no client, for as long as it is being stored.
    pub(super) async fn finish(mut self: Box<Self>, patience: Duration) {
        while self.storing.cutter.is_some() {
            let step = poll_fn(|cx| self.poll_piece(cx).map(|piece| piece.is_ok()));
            if timeout(patience, step).await != Ok(true) {
                return;
            }
        }
    }

    /// A fast upstream would outrun the disk, and a body with a gap may be of no use. But no client waits for long.
    fn poll_disk(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Some(cutter) = &mut self.storing.cutter else { return Poll::Ready(()) };
        let is_behind = cutter.poll_room(cx).is_pending();
        if is_behind {
            ready!(
                self.disk_deadline.get_or_insert_with(|| Box::pin(sleep(DISK_PATIENCE))).as_mut().poll(cx)
            );
        }
        self.disk_deadline = None;
        if is_behind || (cutter.has_lost_any() && self.storing.entry.is_some()) {
            self.storing = Storing::default();
        }
        Poll::Ready(())
    }
}

impl Storing {
    fn finish(&mut self) {
        let Self { cutter, entry } = std::mem::take(self);
        if let Some(((fetch, mut entry), slices)) = entry.zip(cutter.and_then(Cutter::finish)) {
            entry.body = Body::in_slices(slices).into();
            fetch.store(&entry);
        }
    }
}

impl Source for Passing {
    fn limit_pieces(&mut self, most: usize) {
        self.content.iter_mut().for_each(|content| content.source().limit_pieces(most));
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        ready!(self.poll_disk(cx));
        let content = self.content.as_mut().ok_or(Broken::Closed)?;
        let piece = ready!(content.source().poll_piece(cx))?;
        match &piece {
            Piece::Data(data) if data.len() as u64 > self.rest.end - self.rest.start => {
                return Poll::Ready(Err(Broken::Invalid("sent more than its Content-Range")));
            }
            Piece::Data(data) => {
                self.rest.start += data.len() as u64;
                self.storing.cutter.iter_mut().for_each(|cutter| cutter.push(data));
                // A client may leave as soon as it has the last byte.
                if self.rest.is_empty() {
                    self.storing.finish();
                }
            }
            Piece::End(trailers) if self.rest.end == u64::MAX && trailers.is_none_or(|it| it.is_empty()) => {
                self.storing.finish();
            }
            Piece::End(_) => self.storing = Storing::default(),
        }
        Poll::Ready(Ok(piece))
    }
}

impl Drop for Passing {
    fn drop(&mut self) {
        let Some((mut content, worker)) = self.content.take().zip(Worker::current()) else { return };
        if let Some((zone, patience)) = self.outlasts_client.take().filter(|_| self.storing.cutter.is_some())
            && let Some(ticket) = Ticket::take(&zone, 0)
        {
            let mut rest = Self::new(content, self.rest.clone(), None);
            rest.storing = std::mem::take(&mut self.storing);
            spawn_local(async move {
                rest.finish(patience).await;
                drop(ticket);
            });
            return;
        }
        if self.rest.is_empty() {
            // Only a connection that has seen the end is used again.
            _ = content.source().poll_piece(&mut Context::from_waker(Waker::noop()));
        }
        content.release(&worker.pools);
    }
}

const DISK_PATIENCE: Duration = Duration::from_secs(1);
