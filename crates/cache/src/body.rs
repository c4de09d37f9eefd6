//! A stored body, and its readers.

use std::{
    hash::{BuildHasher, RandomState},
    ops::Range,
    sync::{Arc, Mutex, OnceLock, atomic::AtomicBool},
    task::{Context, Poll},
};

use phasegate_http_head::Headers;

use crate::{
    Slices, lock,
    store::Reservation,
    wakers::{Ticket, Wakers},
};

/// A response's body. One fetch writes it, and any number of clients read it, each at its own speed.
///
/// Its memory counts against the cache's size until the last reader is gone, whether or not it is stored.
pub struct Body {
    /// Set at the end. From then on reading takes no lock.
    whole: OnceLock<Arc<Vec<u8>>>,
    growing: Mutex<Growing>,
    declared: Option<u64>,
    limit: u64,
    /// Drawn at random. It ties slices on disk to this very body, so that those of two responses never mix.
    pub(crate) version: u64,
    /// Set if its bytes are not here, but in slices of this size.
    slice_size: Option<u64>,
    /// The disk has been given it before.
    pub(crate) is_copied: AtomicBool,
}

struct Growing {
    bytes: Vec<u8>,
    reservation: Reservation,
    /// Set if it will never be whole, to the trailers if they are the only reason.
    stopped: Option<Option<Box<Headers>>>,
    readers: Wakers,
}

impl Body {
    pub(crate) fn new(declared: Option<u64>, limit: u64, reservation: Reservation) -> Self {
        let bytes = Vec::with_capacity(declared.unwrap_or(0) as usize);
        Self {
            whole: OnceLock::new(),
            growing: Growing { bytes, reservation, stopped: None, readers: Wakers::default() }.into(),
            declared,
            limit: declared.unwrap_or(limit),
            version: random(),
            slice_size: None,
            is_copied: false.into(),
        }
    }

    /// A whole body that counts against no size, until it is given a reservation to [hold](Self::hold).
    pub(crate) fn of(bytes: Arc<Vec<u8>>, version: u64) -> Self {
        let reservation = Reservation::default();
        Self {
            declared: Some(bytes.len() as u64),
            limit: 0,
            whole: bytes.into(),
            growing: Growing { bytes: Vec::new(), reservation, stopped: None, readers: Wakers::default() }
                .into(),
            version,
            slice_size: None,
            is_copied: true.into(),
        }
    }

    /// One without bytes.
    pub fn empty() -> Self {
        Self::of(Arc::default(), random())
    }

    /// Stands for a body that is on disk in `slices`, as far as anybody has asked for it.
    pub fn in_slices(slices: Slices) -> Self {
        Self {
            declared: Some(slices.length),
            slice_size: Some(slices.size),
            is_copied: false.into(),
            ..Self::of(Arc::default(), slices.version)
        }
    }

    /// Set if it is [in slices](Self::in_slices). A [`BodyReader`] then finds nothing in it.
    #[inline]
    pub fn slices(&self) -> Option<Slices> {
        Some(Slices { size: self.slice_size?, length: self.declared?, version: self.version })
    }

    /// What it has in memory, once it is whole.
    pub(crate) fn bytes(&self) -> Arc<Vec<u8>> {
        self.whole.get().cloned().unwrap_or_default()
    }

    pub(crate) fn hold(&self, reservation: Reservation) {
        lock(&self.growing).reservation = reservation;
    }

    /// Lends what has arrived of a body that is not whole.
    pub fn with_arrived(&self, read: impl FnOnce(&[u8])) {
        read(&lock(&self.growing).bytes);
    }

    /// Its length, if that was declared or it has ended.
    #[inline]
    pub fn length(&self) -> Option<u64> {
        self.declared.or_else(|| self.whole.get().map(|whole| whole.len() as u64))
    }

    /// Whether all of it has arrived.
    pub fn is_whole(&self) -> bool {
        self.whole.get().is_some()
    }

    /// Ends it, and returns whether it can be stored: it has the declared length, and no trailers.
    pub fn finish(&self, trailers: Option<&Headers>) -> bool {
        let mut growing = lock(&self.growing);
        let is_short = self.declared.is_some_and(|declared| declared != growing.bytes.len() as u64);
        let trailers = trailers.filter(|trailers| !trailers.is_empty());
        if is_short || trailers.is_some() {
            growing.stopped = Some(trailers.filter(|_| !is_short).cloned().map(Box::new));
        } else {
            let mut whole = std::mem::take(&mut growing.bytes);
            whole.shrink_to_fit();
            growing.reservation.shrink_to(whole.len() as u64);
            _ = self.whole.set(whole.into());
        }
        growing.readers.wake();
        self.is_whole()
    }

    /// Tells readers that no more will come, unless it has ended.
    pub fn break_off(&self) {
        let mut growing = lock(&self.growing);
        growing.stopped.get_or_insert(None);
        growing.readers.wake();
    }

    /// Adds `data`, unless that passes the limit or `reserve` has no more memory to give.
    pub(crate) fn append(&self, data: &[u8], reserve: impl FnOnce(u64) -> Option<Reservation>) -> bool {
        let (length, held) = {
            let growing = lock(&self.growing);
            (growing.bytes.len() as u64, growing.reservation.bytes())
        };
        let needed = length + data.len() as u64;
        if needed > self.limit {
            return false;
        }
        let more = (needed > held).then(|| reserve(needed.max(2 * held).min(self.limit) - held));
        let mut growing = lock(&self.growing);
        match more {
            Some(None) => return false,
            Some(Some(more)) => {
                growing.bytes.reserve_exact((held + more.bytes() - length) as usize);
                growing.reservation.absorb(more);
            }
            None => {}
        }
        growing.bytes.extend_from_slice(data);
        growing.readers.wake();
        true
    }
}

/// One client's way through a part of a [`Body`].
pub struct BodyReader {
    body: Arc<Body>,
    rest: Range<u64>,
    /// A piece of a body that still grows, and so may move.
    copy: Vec<u8>,
    trailers: Option<Box<Headers>>,
    ticket: Ticket,
    piece_size: u64,
}

/// What a [`BodyReader`] gives.
pub enum Read<'a> {
    /// The next piece.
    Data(&'a [u8]),
    /// The end, with any trailers.
    End(Option<&'a Headers>),
    /// All that there is has been given, and it was not the whole.
    BrokenOff,
}

impl BodyReader {
    /// Reads `part`, or as much of it as the body has.
    #[inline]
    pub fn new(body: Arc<Body>, part: Range<u64>) -> Self {
        Self { body, rest: part, copy: Vec::new(), trailers: None, ticket: None, piece_size: PIECE }
    }

    /// Reads `part` of the whole body from now on.
    pub fn seek(&mut self, part: Range<u64>) {
        self.rest = part;
    }

    /// Gives at most so many bytes at once, from now on.
    pub fn limit_pieces(&mut self, most: usize) {
        self.piece_size = PIECE.min(most as u64);
        self.copy.clear();
        self.copy.shrink_to(most);
    }

    /// Always poll it from the same task.
    #[inline]
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Read<'_>> {
        if self.rest.is_empty() {
            return Poll::Ready(Read::End(None));
        }
        if !self.body.is_whole() {
            let mut growing = lock(&self.body.growing);
            if !self.body.is_whole() {
                self.copy.clear();
                self.copy.extend_from_slice(take(&growing.bytes, &mut self.rest, self.piece_size));
                return match &growing.stopped {
                    _ if !self.copy.is_empty() => Poll::Ready(Read::Data(&self.copy)),
                    Some(None) => Poll::Ready(Read::BrokenOff),
                    Some(trailers) => {
                        self.trailers.clone_from(trailers);
                        Poll::Ready(Read::End(self.trailers.as_deref()))
                    }
                    None => {
                        growing.readers.add(&mut self.ticket, cx.waker());
                        Poll::Pending
                    }
                };
            }
        }
        Poll::Ready(
            match take(self.body.whole.get().map_or(&[], |whole| whole), &mut self.rest, self.piece_size) {
                [] => Read::End(None),
                piece => Read::Data(piece),
            },
        )
    }
}

#[inline]
fn take<'a>(bytes: &'a [u8], rest: &mut Range<u64>, most: u64) -> &'a [u8] {
    let end = rest.end.min(bytes.len() as u64).min(rest.start + most);
    let piece = bytes.get(rest.start as usize..end as usize).unwrap_or_default();
    rest.start += piece.len() as u64;
    piece
}

/// Unlike any that an earlier process has drawn.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(())
}

const PIECE: u64 = 64 * 1024;
