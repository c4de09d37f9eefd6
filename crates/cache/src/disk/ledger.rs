//! The one file that is synced: the purges that files may not have caught up with.

use std::{
    collections::{BTreeMap, HashSet},
    io,
    time::Duration,
};

use phasegate_module::cache::QueryKey;
use serde::{Deserialize, Serialize};

use super::{Disk, DiskEvent, State, name::ZoneId};
use crate::{
    Entry, Purge, lock,
    record::{self, StoredQueryKey},
    store::{MAX_QUERY_KEYS, Sieve, Url},
};

#[derive(Default, Deserialize, Serialize)]
pub(super) struct Ledger {
    /// Names the folder whose files it speaks of.
    pub(super) era: u64,
    /// Purges are numbered, so that their order with entries depends on no clock.
    pub(super) last_purge: u64,
    /// For each zone, in the order of their numbers.
    bans: BTreeMap<ZoneId, Vec<Ban>>,
    /// The ways other than the default in which a zone's files hold a query. An unsafe request must find them all.
    query_keys: BTreeMap<ZoneId, Vec<StoredQueryKey>>,
    fleet_mark: Option<FleetMark>,
    /// The zones that the config had when it was last asked.
    #[serde(skip)]
    known_zones: Option<HashSet<ZoneId>>,
    #[serde(skip)]
    pub(super) is_unsaved: bool,
    /// How often bans have ended. A file that was read before that may have been void.
    #[serde(skip)]
    pub(super) lifts: u64,
}

/// A purge, which voids the entries that it covers if they were stored before it.
#[derive(Deserialize, Serialize)]
struct Ban {
    number: u64,
    sieve: Sieve,
}

/// How far a cache has followed the purges of its fleet.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub struct FleetMark {
    /// Of the last one that it has applied.
    pub revision: u64,
    /// When it was last known to miss none, since the Unix epoch.
    pub heard_at: Duration,
}

impl Ledger {
    /// `None` if it is damaged.
    pub(super) fn read(record: &[u8]) -> Option<Self> {
        record::open(record).map(|(_, ledger)| ledger)
    }

    pub(super) fn of(era: u64) -> Self {
        Self { era, ..Self::default() }
    }

    /// Takes over what the folder had, and puts this process's own purges after it.
    pub(super) fn follow(&mut self, stored: Self) {
        let own = std::mem::replace(self, stored);
        // Before a crash, entries may have been written after purges that never reached the ledger.
        self.last_purge = self.last_purge.max(own.last_purge) + (1 << 32);
        for (zone, bans) in own.bans {
            bans.into_iter().for_each(|ban| self.ban(zone, ban.sieve));
        }
        self.fleet_mark = own.fleet_mark.or(self.fleet_mark);
        self.known_zones = own.known_zones;
        self.lifts = own.lifts + 1;
        self.is_unsaved = true;
    }

    /// Whether a purge after the one numbered `last_purge` covers `entry`.
    pub(super) fn voids(&self, zone: ZoneId, key: &[u8], entry: &Entry, last_purge: u64) -> bool {
        let Some(bans) = self.bans.get(&zone) else { return false };
        let later = &bans[bans.partition_point(|ban| ban.number <= last_purge)..];
        !later.is_empty() && {
            let url = Url::new(key, entry.received_path.as_deref());
            later.iter().any(|ban| ban.sieve.covers(entry, &url))
        }
    }

    pub(super) fn ban_all(&mut self, zone: ZoneId) {
        self.ban(zone, Sieve::new(&Purge::Everything));
    }

    /// The zones that have bans, and whether each has so many or such wide ones that a sweep is due.
    pub(super) fn banned_zones(&self) -> impl Iterator<Item = (ZoneId, bool)> {
        let is_due =
            |bans: &[Ban]| bans.len() >= SWEEP_AT || bans.first().is_some_and(|ban| ban.sieve.covers_all());
        self.bans.iter().map(move |(&zone, bans)| (zone, is_due(bans)))
    }

    /// Call when no file is left that the zone's bans up to `number` void.
    pub(super) fn lift_bans(&mut self, zone: ZoneId, number: u64) {
        let Some(bans) = self.bans.get_mut(&zone) else { return };
        bans.retain(|ban| ban.number > number);
        self.lifts += 1;
        if bans.is_empty() {
            self.bans.remove(&zone);
        }
        self.is_unsaved = true;
    }

    pub(super) fn query_keys(&self, zone: ZoneId) -> Vec<QueryKey> {
        self.query_keys.get(&zone).into_iter().flatten().cloned().map(Into::into).collect()
    }

    pub(super) fn note_query_key(&mut self, zone: ZoneId, query_key: StoredQueryKey) {
        let known = self.query_keys.entry(zone).or_default();
        if !known.contains(&query_key) {
            known.drain(..known.len().saturating_sub(MAX_QUERY_KEYS - 1));
            known.push(query_key);
            self.is_unsaved = true;
        }
    }

    fn ban(&mut self, zone: ZoneId, sieve: Sieve) {
        self.last_purge += 1;
        self.is_unsaved = true;
        let bans = self.bans.entry(zone).or_default();
        let sieve = if bans.len() < MAX_BANS { sieve } else { Sieve::new(&Purge::Everything) };
        if sieve.covers_all() {
            bans.clear();
        }
        bans.push(Ban { number: self.last_purge, sieve });
    }
}

impl State {
    /// Voids the zones that the config lacks, of those in the index and of `others`.
    pub(super) fn ban_unknown(&mut self, others: impl Iterator<Item = ZoneId>) {
        let Some(known) = &self.ledger.known_zones else { return };
        let gone: HashSet<_> =
            others.chain(self.index.zones()).filter(|zone| !known.contains(zone)).collect();
        self.ledger.query_keys.retain(|zone, _| known.contains(zone));
        for zone in gone.into_iter().filter(|&zone| self.index.may_hold_zone(zone)) {
            self.ledger.ban_all(zone);
        }
    }
}

impl Disk {
    /// Voids the files of every zone that is not among `names`, since its name may go to another tenant.
    pub fn keep_only<'a>(&self, names: impl Iterator<Item = &'a str>) {
        let zones: HashSet<_> = names.map(|name| ZoneId::of(name.as_bytes())).collect();
        let state = &mut *self.write();
        let before = state.ledger.known_zones.replace(zones).into_iter().flatten();
        state.ban_unknown(before);
    }

    /// What was last set, also by an earlier process.
    pub fn fleet_mark(&self) -> Option<FleetMark> {
        self.read().ledger.fleet_mark
    }

    /// It is saved within a second, and never without the purges before it.
    pub fn set_fleet_mark(&self, mark: FleetMark) {
        let ledger = &mut self.write().ledger;
        ledger.fleet_mark = Some(mark);
        ledger.is_unsaved = true;
    }

    /// Voids the zone's entries that `sieves` cover, and returns whether it may have any. The caller holds the books' lock.
    pub(crate) fn ban(&self, zone: &str, sieves: &[Sieve]) -> bool {
        let zone = ZoneId::of(zone.as_bytes());
        let has_writes = self.queue.has_writes_of(zone);
        let mut state = self.write();
        let may_have_any = has_writes || state.index.may_hold_zone(zone) || self.has_strays();
        if may_have_any {
            sieves.iter().for_each(|sieve| state.ledger.ban(zone, sieve.clone()));
        }
        may_have_any
    }

    /// After `Ok`, no later process serves what has been banned so far.
    pub(crate) fn save_ledger(&self) -> io::Result<()> {
        let owns_ledger = lock(&self.owns_ledger);
        let mut state = self.write();
        let Some(folder) = state.folder.clone().filter(|_| *owns_ledger) else {
            return Err(io::Error::other(format!(
                "the folder {} is not open, as when it was just deleted or another proxy has it; the log says why. Purge again once it is",
                self.path.display()
            )));
        };
        state.ledger.is_unsaved = false;
        drop(state);
        let record = record::trailer(&[], &self.read().ledger);
        record.and_then(|record| self.as_owner(|| folder.write_ledger(&record))).or_else(|error| {
            self.write().ledger.is_unsaved = true;
            let what =
                format_args!("cannot save its purges: {error}; until it can, a restart empties the folder");
            self.complain(DiskEvent::Failed, what);
            self.as_owner(|| folder.remove_ledger())
        })
    }
}

/// A hit on an old entry is checked against all of its zone's bans.
const SWEEP_AT: usize = 256;
/// For each zone. With more, all of its files are void.
const MAX_BANS: usize = 16_384;
