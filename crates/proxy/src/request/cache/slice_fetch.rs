//! Asks the upstream for one slice of a stored response, and makes sure that it is of the same version.

use std::{future::poll_fn, io, ops::Range, rc::Rc, sync::Arc, time::Duration};

use phasegate_cache_store::{ContentRange, Entry, SliceFetch, is_same_version, judge, strong_validator};
use phasegate_http_head::{Headers, Length, ResponseHead};
use phasegate_module::host::Exchange;
use phasegate_net::{Broken, Piece, unix_time};
use phasegate_telemetry::log;
use tokio::{sync::oneshot, task::spawn_local, time::timeout};

use super::{errand::Errand, miss::Lookup, passing::Passing};
use crate::{
    request::{Request, content::Content},
    worker::Worker,
};

/// Repeats one client's request for the slices that are missing.
pub(super) struct SliceOrigin {
    pub(super) errand: Errand,
    pub(super) lookup: Lookup,
    pub(super) entry: Arc<Entry>,
    pub(super) exchange: Exchange,
}

/// What came of asking for a part.
pub(super) enum Answer {
    /// The slice that was claimed is being filled.
    Filling,
    /// The part is in this body, which is for the one client: it holds more or less than a slice, or is private.
    Own(Box<Passing>),
    /// The upstream has another version now. The entry has been discarded.
    Changed,
    Failed(Broken),
}

impl SliceOrigin {
    /// Asks for `part` in a task of its own, which fills `claim` even if the client leaves.
    pub(super) fn ask(
        self: &Rc<Self>,
        part: Range<u64>,
        claim: Option<SliceFetch>,
    ) -> oneshot::Receiver<Answer> {
        let (answer, answered) = oneshot::channel();
        let origin = self.clone();
        spawn_local(async move {
            match origin.request(&part).await {
                Ok(reply)
                    if reply.part == part
                        && reply.may_be_shared
                        && let Some(claim) = claim =>
                {
                    _ = answer.send(Answer::Filling);
                    fill(claim, reply.content, origin.errand.upstream.idle_timeout).await;
                }
                Ok(reply) => _ = answer.send(Answer::Own(origin.pass(reply))),
                Err(refusal) => _ = answer.send(refusal),
            }
        });
        answered
    }

    async fn request(&self, part: &Range<u64>) -> Result<Reply, Answer> {
        let Self { errand, lookup, entry, .. } = self;
        let mut run = errand.worker.take_run();
        run.exchange.clone_from(&self.exchange);
        run.exchange.response.reset(0);
        let headers = &mut run.exchange.request.headers;
        ask_only_for(Some(part), headers);
        // The body is not encoded. An upstream that compresses without saying so would give this client another.
        if !entry.varies_by("accept-encoding") {
            headers.remove("accept-encoding");
        }
        strong_validator(&entry.head).into_iter().for_each(|validator| headers.set("If-Range", validator));
        let content =
            errand.run(&mut run, async |request: &mut Request<'_>| request.forward(&errand.upstream).await);
        let content = content.await.map_err(|fault| failed(format!("cannot fetch a slice: {fault}")))?;

        let response = &mut run.exchange.response;
        let range = whole_head(response, &content);
        if !matches!(response.status, 200 | 301 | 302 | 307 | 308 | 404 | 410 | 416) {
            return Err(failed(format!("answered the request for a slice with {}", response.status)));
        }
        if !is_same_version(&entry.head, response) {
            errand.worker.shared.cache.discard(&lookup.key, entry);
            let path = self.exchange.request.raw_path();
            log::info(format_args!(
                "zone {:?}: {path} has changed, so its slices are dropped",
                &*errand.zone.name
            ));
            return Err(Answer::Changed);
        }
        let sent = range.map_or(0..entry.body.length().unwrap_or(0), |range| range.part);
        if !sent.contains(&part.start) {
            return Err(failed("answered the request for a slice with another range".into()));
        }
        let now = unix_time();
        let may_be_shared = !lookup.wishes.no_store
            && judge(response, &lookup.wishes.without_cookie(), lookup.cache.policy(), now, now).is_some();
        Ok(Reply { content, part: sent, may_be_shared })
    }

    /// An upstream that ignores the range sends the whole, of which the disk takes what it lacks.
    fn pass(&self, reply: Reply) -> Box<Passing> {
        let disk = self.errand.worker.shared.cache.disk();
        let slices =
            self.entry.body.slices().filter(|it| reply.may_be_shared && reply.part == (0..it.length));
        let cutter = disk.zip(slices).and_then(|(disk, slices)| disk.cutter(&self.lookup.key, Some(slices)));
        Passing::new(reply.content, reply.part, cutter)
    }
}

/// A response of the stored version.
struct Reply {
    content: Content,
    part: Range<u64>,
    may_be_shared: bool,
}

/// Replaces a client's conditions and range with `part`, or with nothing.
pub(super) fn ask_only_for(part: Option<&Range<u64>>, headers: &mut Headers) {
    for name in ["if-none-match", "if-modified-since", "if-range", "range"] {
        headers.remove(name);
    }
    if let Some(part) = part {
        headers.append("Range", format!("bytes={}-{}", part.start, part.end - 1));
    }
}

/// If `response` is a well-formed 206, makes it the head of the whole body, and returns what `content` has of that.
pub(super) fn whole_head(response: &mut ResponseHead, content: &Content) -> Option<ContentRange> {
    let agrees = |range: &ContentRange| {
        content.length == Length::Unknown
            || content.length == Length::Exact(range.part.end - range.part.start)
    };
    ContentRange::of(response).filter(agrees).inspect(|range| range.make_whole(response))
}

/// Reads a slice at the upstream's speed, which may pause for up to `patience`.
pub(super) async fn fill(claim: SliceFetch, mut content: Content, patience: Duration) {
    enum Step {
        More,
        Ended,
        Failed,
    }
    let take = |piece: Result<Piece<'_>, Broken>| match piece {
        Ok(Piece::Data(data)) if claim.is_wanted() && claim.append(data) => Step::More,
        Ok(Piece::End(_)) => Step::Ended,
        _ => Step::Failed,
    };
    loop {
        match timeout(patience, poll_fn(|cx| content.source().poll_piece(cx).map(take))).await {
            Ok(Step::More) => {}
            Ok(Step::Ended) => break,
            Ok(Step::Failed) | Err(_) => return,
        }
    }
    claim.finish();
    if let Some(worker) = Worker::current() {
        content.release(&worker.pools);
    }
}

fn failed(why: String) -> Answer {
    Answer::Failed(io::Error::other(why).into())
}
