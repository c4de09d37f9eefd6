//! Passes the entries in memory to a successor, after it has taken over. Each leaves as it is sent, so that the two
//! processes together hold the cache once.
//!
//! An entry is a byte that says whether it was used lately, its record's length in eight bytes, and the record.

use std::{
    io::{self, Read, Write},
    sync::{
        Arc,
        atomic::Ordering::{Relaxed, SeqCst},
        mpsc::{Receiver, sync_channel},
    },
};

use super::{Purge, Sieve, Store, Stored, Url, books::Books};
use crate::{key::url_of, lock, record::Record};

/// The arguments of [`Store::invalidate`]: the zone, the host and the target.
pub type Invalidation = [String; 3];

impl Store {
    /// Ends its use, since a successor hears of purges from now on. The disk passes to that one once it has
    /// written what is waiting.
    ///
    /// Requests that are still under way here may change what the successor has stored. They come out of the
    /// channel, until [`Self::end_invalidations`].
    pub fn retire(&self) -> Receiver<Invalidation> {
        let (sender, invalidations) = sync_channel(MAX_INVALIDATIONS);
        *lock(&self.0.successor) = Some(sender);
        self.0.is_retired.store(true, SeqCst);
        self.0.disk.iter().for_each(|disk| disk.close());
        invalidations
    }

    /// Closes the channel of [`Self::retire`].
    pub fn end_invalidations(&self) {
        *lock(&self.0.successor) = None;
    }

    /// If so, no request may be looked up.
    #[inline]
    pub fn is_retired(&self) -> bool {
        self.0.is_retired.load(SeqCst)
    }

    /// Writes out and removes every entry, those that were used lately first.
    pub fn bequeath(&self, heir: &mut impl Write) -> io::Result<()> {
        let mut outcome = Ok(());
        for only_used in [true, false] {
            for zone in self.zones() {
                self.in_batches(&zone, |mut batch| {
                    batch.retain(|stored| !only_used || stored.was_used.load(Relaxed));
                    for stored in batch {
                        if outcome.is_ok() {
                            outcome = send(&stored, heir);
                        }
                        lock(&self.0.books).remove(&stored, &self.0.index);
                    }
                });
            }
        }
        outcome.and_then(|()| heir.flush())
    }

    /// Begins to remember purges, for [`Self::inherit`]. Call it before the first request.
    pub fn expect_inheritance(&self) {
        lock(&self.0.books).void_inheritance = Some(Default::default());
    }

    /// Reads what [`Self::bequeath`] writes, and returns how many entries it has stored.
    pub fn inherit(&self, from: &mut impl Read) -> io::Result<u64> {
        let mut stored = 0;
        let outcome = loop {
            match receive(from) {
                Ok(Some((record, was_used))) if !self.is_retired() => {
                    stored += u64::from(self.take_in(record, was_used).is_some());
                }
                ending => break ending.map(|_| stored),
            }
        };
        lock(&self.0.books).void_inheritance = None;
        outcome
    }

    fn take_in(&self, Record { key, entry, .. }: Record, was_used: bool) -> Option<()> {
        let mut books = lock(&self.0.books);
        let is_void = books.void_inheritance.as_ref()?.get(url_of(&key)[0]).is_some_and(|sieves| {
            let url = Url::new(&key, entry.received_path.as_deref());
            sieves.iter().any(|sieve| sieve.covers(&entry, &url))
        });
        if is_void || (entry.body.slices().is_some() && self.disk().is_none()) {
            return None;
        }
        self.0.adopt(&mut books, &key, &Arc::new(entry), was_used)
    }
}

impl Books {
    /// Keeps out what `sieves` cover, if a predecessor's entries are still arriving.
    pub(super) fn void_inherited(&mut self, zone: &str, sieves: impl FnOnce() -> Vec<Sieve>) {
        let Some(by_zone) = &mut self.void_inheritance else { return };
        let known = by_zone.entry(zone.into()).or_default();
        known.extend(sieves());
        if known.len() > MAX_SIEVES {
            *known = vec![Sieve::new(&Purge::Everything)];
        }
    }
}

fn send(stored: &Stored, heir: &mut impl Write) -> io::Result<()> {
    let body = stored.body.bytes();
    let trailer = Record::trailer(&stored.key, stored, 0)?;
    heir.write_all(&[stored.was_used.load(Relaxed).into()])?;
    heir.write_all(&((body.len() + trailer.len()) as u64).to_le_bytes())?;
    heir.write_all(&body)?;
    heir.write_all(&trailer)
}

/// `None` at the end.
fn receive(from: &mut impl Read) -> io::Result<Option<(Record, bool)>> {
    let mut start = [0; 9];
    match from.read_exact(&mut start) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        read => read?,
    }
    let [was_used, length @ ..] = start;
    let length = u64::from_le_bytes(length);
    let unreadable = || io::Error::other("an entry is cut short, or has another version of the format");
    if length > MAX_RECORD {
        return Err(unreadable());
    }
    let mut bytes = Vec::with_capacity(length as usize);
    from.take(length).read_to_end(&mut bytes)?;
    let record = (bytes.len() as u64 == length).then(|| Record::read(bytes)).flatten();
    Ok(Some((record.ok_or_else(unreadable)?, was_used != 0)))
}

const MAX_INVALIDATIONS: usize = 16_384;
/// For each zone. With more, the rest of its entries are left out.
const MAX_SIEVES: usize = 4096;
/// The largest `max_object_size`, and room for a head.
const MAX_RECORD: u64 = (1 << 30) + (16 << 20);
