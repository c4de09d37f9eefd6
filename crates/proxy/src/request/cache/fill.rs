//! Reads a response into the cache.

use std::{
    cell::Cell,
    future::poll_fn,
    io,
    rc::Rc,
    sync::Arc,
    task::{Context, Waker},
    time::Duration,
};

use phasegate_cache_store::{Body, Entry, Fetch, Outcome};
use phasegate_net::{Broken, Piece, unix_time};
use tokio::time::{Instant, timeout_at};

use super::{passing::Passing, stored::StoredBody};
use crate::{request::content::Content, worker::Worker};

/// Reads a response into the store at the upstream's speed. It is a task of its own, so the client that caused it
/// may read slowly or leave, and holds up nobody.
pub(crate) struct Fill {
    fetch: Rc<Fetch>,
    entry: Arc<Entry>,
    rest: Rest,
}

/// What follows a body that broke off, for the client that caused the fill.
pub(crate) type Rest = Rc<Cell<Option<Stop>>>;

pub(crate) enum Stop {
    /// It does not fit. This is the first piece that did not, and the source of the others.
    TooLarge(Vec<u8>, Box<Content>),
    Broken(Broken),
}

enum Step {
    More,
    TooLarge(Vec<u8>),
    Ended,
}

impl Fill {
    /// Fills the body of `entry` from `content`, whose upstream may pause for up to `patience`.
    pub(crate) fn start(fetch: Fetch, entry: Arc<Entry>, content: Content, patience: Duration) -> Rest {
        match entry.body.length() {
            _ if !entry.freshness.can_be_shared() => fetch.refuse_to_share(unix_time()),
            Some(_) => fetch.announce(Outcome::Shared(entry.clone())),
            None => fetch.announce(Outcome::Streaming(entry.clone())),
        }
        let rest = Rest::default();
        let mut task =
            Box::pin(Self { fetch: fetch.into(), entry, rest: rest.clone() }.run(content, patience));
        // A small body has come with its head. It needs no task, and leaves in one write with the head.
        if task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            tokio::task::spawn_local(task);
        }
        rest
    }

    async fn run(self, mut content: Content, patience: Duration) {
        let mut hold_until = self.entry.body.length().is_none().then(|| Instant::now() + STREAM_HOLD);
        let mut give_up_at = Instant::now() + patience;
        let stop = loop {
            let step = poll_fn(|cx| content.source().poll_piece(cx).map_ok(|piece| self.take(piece)));
            match timeout_at(hold_until.map_or(give_up_at, |at| at.min(give_up_at)), step).await {
                Ok(Ok(Step::More)) => give_up_at = Instant::now() + patience,
                Ok(Ok(Step::Ended)) => {
                    self.fetch.store(&self.entry);
                    return Worker::current().map_or((), |worker| content.release(&worker.pools));
                }
                Ok(Ok(Step::TooLarge(piece))) => {
                    self.fetch.refuse_to_share(unix_time());
                    let rest = self.go_on_in_slices(&piece, content);
                    break Stop::TooLarge(piece, rest.into());
                }
                Ok(Err(broken)) => break Stop::Broken(broken),
                Err(_) if hold_until.take().is_some() => self.fetch.refuse_to_share(unix_time()),
                Err(_) => break Stop::Broken(io::Error::from(io::ErrorKind::TimedOut).into()),
            }
        };
        self.rest.set(Some(stop));
    }

    /// Has the disk take a body that `piece` has made too large for the memory, while its client takes `content`.
    fn go_on_in_slices(&self, piece: &[u8], content: Content) -> Content {
        let disk = Worker::current().and_then(|worker| worker.shared.cache.disk().cloned());
        let disk = disk.filter(|disk| {
            disk.is_open() && self.entry.body.length().is_none() && self.fetch.claim_cutting()
        });
        let Some(mut cutter) = disk.and_then(|disk| disk.cutter(&self.fetch.key(), None)) else {
            return content;
        };
        self.entry.body.with_arrived(|start| cutter.push(start));
        cutter.push(piece);
        let mut passing = Passing::new(content, 0..u64::MAX, Some(cutter));
        let mut entry = Entry::clone(&self.entry);
        // The start of its body must not stay in memory meanwhile.
        entry.body = Body::empty().into();
        passing.store_at_end(self.fetch.clone(), entry);
        StoredBody::passing(passing)
    }

    fn take(&self, piece: Piece<'_>) -> Step {
        match piece {
            Piece::Data(data) if self.fetch.append(&self.entry.body, data) => Step::More,
            Piece::Data(data) => Step::TooLarge(data.to_vec()),
            Piece::End(trailers) => {
                self.entry.body.finish(trailers);
                Step::Ended
            }
        }
    }
}

impl Drop for Fill {
    fn drop(&mut self) {
        self.entry.body.break_off();
    }
}

/// A body of unknown length may outgrow the limit, so those who wait cannot read along. If it takes longer than
/// this it is a stream, and they fetch their own.
const STREAM_HOLD: Duration = Duration::from_secs(1);
