//! Gives a body that is stored in slices, each from wherever it is: the disk, another's fetch, or the upstream.

use std::{
    future::poll_fn,
    io, mem,
    ops::Range,
    pin::Pin,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll, ready},
};

use phasegate_cache_store::{
    Body, BodyReader, Disk, OpenSlice, Patience, Read, Slice, SliceFile, SliceSet, WouldWait,
};
use phasegate_net::{Broken, Part, Piece, Source, Unwatched};
use tokio::sync::oneshot;

use super::{
    disk::wait_for_disk,
    passing::Passing,
    slice_fetch::{Answer, SliceOrigin},
};

/// If a slice cannot be had in the stored version, the body breaks off.
pub(super) struct SlicedBody {
    disk: Arc<Disk>,
    set: Arc<SliceSet>,
    /// `None` if nothing could prove a slice from the upstream to belong here.
    origin: Option<Rc<SliceOrigin>>,
    rest: Range<u64>,
    step: Step,
    /// Since the last byte came.
    failures: u8,
    piece_size: usize,
    buffer: Vec<u8>,
    /// The buffer has bytes that have left `rest`, and have not been given yet.
    has_piece: bool,
}

/// Where the next byte comes from.
enum Step {
    /// That is not known yet.
    Next,
    /// A file is being checked.
    Checking(Pin<Box<dyn Future<Output = Option<OpenSlice>>>>),
    /// With the slice that the request will fill.
    Asking(oneshot::Receiver<Answer>, Option<Arc<Slice>>),
    File(SliceFile),
    Memory(BodyReader, Option<Arc<Slice>>),
    /// The response that made the entry. It is left as soon as others have fetched further.
    FirstResponse(Box<Passing>),
    OwnResponse(Box<Passing>),
    Failed(Option<Broken>),
}

impl SlicedBody {
    /// Gives `part`, beginning with `first_response` if there is one.
    pub(super) fn new(
        disk: Arc<Disk>,
        set: SliceSet,
        origin: Option<SliceOrigin>,
        part: Range<u64>,
        first_response: Option<Box<Passing>>,
    ) -> Self {
        Self {
            step: first_response
                .filter(|_| part.start < set.slices.size)
                .map_or(Step::Next, Step::FirstResponse),
            disk,
            set: set.into(),
            origin: origin.map(Rc::new),
            rest: part,
            failures: 0,
            piece_size: MAX_PIECE,
            buffer: Vec::new(),
            has_piece: false,
        }
    }

    /// Returns whether it is likely to come whole. Before the head is sent, a failure can still be a miss.
    pub(super) async fn prepare(&mut self, is_resumable: bool) -> bool {
        let is_likely = match self.step {
            Step::FirstResponse(_) => return true,
            _ if is_resumable && self.origin.is_some() => self.is_still_current().await,
            _ => self.is_all_there().await,
        };
        let begun = poll_fn(|cx| {
            ready!(self.poll_open(cx))?;
            if matches!(self.step, Step::File(_)) { Poll::Ready(Ok(())) } else { self.poll_fill(cx) }
        });
        is_likely && begun.await.is_ok()
    }

    /// If stored slices come before a missing one, that is fetched first, which shows whether they are outdated.
    async fn is_still_current(&self) -> bool {
        let missing =
            self.set.slices.starts(&self.rest).take(LOOK_AHEAD).find(|&start| self.set.lacks(start));
        let missing = missing.filter(|&start| start > self.rest.start);
        let Some((start, origin)) = missing.zip(self.origin.as_ref()) else { return true };
        let Ok(claim) = self.set.claim(start) else { return true };
        !matches!(origin.ask(self.set.slices.around(start), Some(claim)).await, Ok(Answer::Changed))
    }

    async fn is_all_there(&self) -> bool {
        let starts = || self.set.slices.starts(&self.rest);
        if starts().take(64 * LOOK_AHEAD).any(|start| self.set.lacks(start)) {
            return false;
        }
        for start in starts().take(LOOK_AHEAD).filter(|&start| self.set.arriving(start).is_none()) {
            let opened = match self.set.open(start, Patience::None) {
                Ok(opened) => opened,
                Err(WouldWait) => self.open_elsewhere(start).await,
            };
            if opened.is_none() {
                return false;
            }
        }
        true
    }

    /// Ready once the step is one that has bytes.
    fn poll_open(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        loop {
            self.step = match &mut self.step {
                Step::Next => self.find_slice(),
                Step::Checking(checking) => {
                    let opened = ready!(checking.as_mut().poll(cx));
                    self.read_or_fetch(opened)
                }
                Step::Asking(answer, slice) => match (ready!(Pin::new(answer).poll(cx)), slice.take()) {
                    (Ok(Answer::Filling), Some(slice)) => self.read_arriving(slice),
                    (Ok(Answer::Own(passing)), _) => Step::OwnResponse(passing),
                    (Ok(Answer::Failed(broken)), _) => Step::Failed(Some(broken)),
                    (Ok(Answer::Changed), _) => Step::Failed(Some(CHANGED)),
                    _ => Step::Failed(None),
                },
                Step::Memory(_, Some(slice)) if slice.is_written() => Step::Next,
                Step::FirstResponse(passing)
                    if self.origin.is_some()
                        && passing.rest.start == self.rest.start
                        && self.set.has(self.rest.start) =>
                {
                    Step::Next
                }
                Step::Failed(broken) => return Poll::Ready(Err(broken.take().unwrap_or(Broken::Closed))),
                Step::File(_) | Step::Memory(..) | Step::FirstResponse(_) | Step::OwnResponse(_) => {
                    return Poll::Ready(Ok(()));
                }
            };
        }
    }

    fn find_slice(&mut self) -> Step {
        let at = self.rest.start;
        if let Some(slice) = self.set.arriving(at).filter(|slice| self.failures == 0 && !slice.is_written()) {
            return self.read_arriving(slice);
        }
        match self.set.open(at, Patience::None) {
            Ok(opened) => self.read_or_fetch(opened),
            Err(WouldWait) => Step::Checking(Box::pin(self.open_elsewhere(at))),
        }
    }

    fn open_elsewhere(&self, offset: u64) -> impl Future<Output = Option<OpenSlice>> + use<> {
        let set = self.set.clone();
        wait_for_disk(self.disk.clone(), move || set.open(offset, Patience::Wait).ok().flatten())
    }

    fn read_or_fetch(&mut self, opened: Option<OpenSlice>) -> Step {
        match opened {
            Some(OpenSlice::File(file)) => Step::File(file),
            Some(OpenSlice::Read(body)) => Step::Memory(self.reader_of(body), None),
            None => self.fetch(),
        }
    }

    /// After a failure it asks for itself, and only for what it still lacks.
    fn fetch(&mut self) -> Step {
        let Some(origin) = self.origin.as_ref().filter(|_| self.failures < MAX_FAILURES) else {
            return Step::Failed(Some(UNAVAILABLE));
        };
        let slice = self.set.slices.around(self.rest.start);
        if self.failures > 0 {
            return Step::Asking(origin.ask(self.rest.start..slice.end, None), None);
        }
        match self.set.claim(slice.start) {
            Ok(claim) => {
                let claimed = claim.slice();
                Step::Asking(origin.ask(slice, Some(claim)), Some(claimed))
            }
            Err(arriving) => self.read_arriving(arriving),
        }
    }

    fn read_arriving(&self, slice: Arc<Slice>) -> Step {
        Step::Memory(self.reader_of(slice.body.clone()), Some(slice))
    }

    fn reader_of(&self, body: Arc<Body>) -> BodyReader {
        BodyReader::new(body, self.in_slice())
    }

    /// What is wanted of the current slice, counted from its start.
    fn in_slice(&self) -> Range<u64> {
        let slice = self.set.slices.around(self.rest.start);
        self.rest.start - slice.start..self.rest.end.min(slice.end) - slice.start
    }

    /// Ready once the buffer has the next piece.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        while !self.has_piece {
            ready!(self.poll_open(cx))?;
            let wanted = self.in_slice();
            let has_more = match &mut self.step {
                Step::File(file) => {
                    self.buffer.resize((wanted.end - wanted.start).min(self.piece_size as u64) as usize, 0);
                    if !file.read(&mut self.buffer, wanted.start) {
                        self.check_again();
                        continue;
                    }
                    true
                }
                Step::Memory(reader, _) => {
                    self.buffer.clear();
                    reader.limit_pieces(self.piece_size);
                    if let Read::Data(data) = ready!(reader.poll(cx)) {
                        self.buffer.extend_from_slice(data);
                    }
                    !self.buffer.is_empty()
                }
                Step::FirstResponse(passing) | Step::OwnResponse(passing) => {
                    ready!(poll_part(passing, cx, &self.rest, self.piece_size, &mut self.buffer))
                }
                _ => false,
            };
            if has_more {
                self.has_piece = true;
                self.advance(self.buffer.len());
            } else {
                self.failures += 1;
                self.step = Step::Next;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn check_again(&mut self) {
        if let Step::File(file) = mem::replace(&mut self.step, Step::Next) {
            self.step = Step::Checking(Box::pin(wait_for_disk(self.disk.clone(), move || file.check())));
        }
    }

    fn advance(&mut self, bytes: usize) {
        self.failures = 0;
        self.rest.start += bytes as u64;
        let is_spent = match &self.step {
            Step::FirstResponse(passing) | Step::OwnResponse(passing) => passing.rest.is_empty(),
            _ => self.rest.start.is_multiple_of(self.set.slices.size),
        };
        if is_spent || self.rest.is_empty() {
            self.step = Step::Next;
        }
    }
}

/// Puts the next bytes of `wanted` in `buffer`, passing over those before. False if `passing` ends or breaks first.
fn poll_part(
    passing: &mut Passing,
    cx: &mut Context<'_>,
    wanted: &Range<u64>,
    piece_size: usize,
    buffer: &mut Vec<u8>,
) -> Poll<bool> {
    buffer.clear();
    while buffer.is_empty() {
        let start = passing.rest.start;
        passing.limit_pieces(if start < wanted.start { MAX_PIECE } else { piece_size });
        let Ok(Piece::Data(data)) = ready!(passing.poll_piece(cx)) else { return Poll::Ready(false) };
        buffer.extend_from_slice(Part::cut(data, start, wanted));
    }
    Poll::Ready(true)
}

impl Source for SlicedBody {
    fn seek(&mut self, part: &Range<u64>) -> bool {
        if !matches!(self.step, Step::FirstResponse(_)) {
            self.step = Step::Next;
        }
        self.rest = part.clone();
        self.has_piece = false;
        true
    }

    fn limit_pieces(&mut self, most: usize) {
        self.piece_size = most.min(MAX_PIECE);
        if !self.has_piece && self.buffer.capacity() / 2 > most {
            self.buffer = Vec::new();
        }
    }

    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        if self.rest.is_empty() && !self.has_piece {
            return Poll::Ready(Ok(Piece::End(None)));
        }
        ready!(self.poll_fill(cx))?;
        self.has_piece = false;
        Poll::Ready(Ok(Piece::Data(&self.buffer)))
    }

    fn splice_to(&mut self, sink: Unwatched<'_>, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if self.rest.is_empty() || self.has_piece || sink.room_for_file() == 0 {
            return Poll::Ready(Ok(0));
        }
        if matches!(self.step, Step::Next) {
            self.step = self.find_slice();
        }
        let mut next = self.in_slice();
        next.end = next.end.min(next.start.saturating_add(sink.room_for_file()));
        let Step::File(file) = &self.step else { return Poll::Ready(Ok(0)) };
        let Some(file) = file.ready_to_send(&next) else {
            self.check_again();
            return Poll::Ready(Ok(0));
        };
        let sent = ready!(sink.poll_send_file(cx, file, next));
        if sent > 0 {
            self.advance(sent);
        }
        Poll::Ready(Ok(sent))
    }
}

const CHANGED: Broken = Broken::Invalid("changed a response while its slices were being sent");
const UNAVAILABLE: Broken = Broken::Invalid("cannot give a slice that the cache has lost");
const MAX_FAILURES: u8 = 3;
const MAX_PIECE: usize = 64 * 1024;
/// How many slices are looked at before the head is sent.
const LOOK_AHEAD: usize = 64;
