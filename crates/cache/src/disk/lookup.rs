//! Reads the entry for a request from its file.

use std::io::{self, ErrorKind};

use phasegate_http_head::RequestHead;

use super::{
    Disk, DiskEvent, Patience, State, WouldWait,
    folder::{Folder, read_exact},
    name::Name,
    queue::Job,
};
use crate::{Entry, entry::variant, record::Record};

pub(crate) struct Found {
    pub(crate) place: Place,
    pub(crate) record: Record,
    /// The bytes of other entries that the disk has been asked for since this one.
    pub(crate) idle_for: u64,
}

/// Where and when a file was read.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    name: Name,
    lifts: u64,
}

/// What is under an entry's name.
pub(super) enum Contents {
    Entry(Box<Record>),
    Missing,
    Damaged,
}

impl Disk {
    /// The first variant of a key says by which headers they differ, and so what the name of another is.
    pub(crate) fn find(
        &self,
        key: &[u8],
        request: &RequestHead,
        patience: Patience,
    ) -> Result<Option<Found>, WouldWait> {
        let name = Name::of(key);
        let found = match self.load(name, key, patience)? {
            Some(first) if !first.record.entry.fits(request) => {
                let other =
                    self.load(name.of_variant(&variant(&first.record.entry.vary, request)), key, patience)?;
                other.filter(|other| other.record.entry.fits(request))
            }
            first => first,
        };
        Ok(found.inspect(|_| self.note(DiskEvent::Read)))
    }

    /// Whether nothing has voided or removed `entry` since it was read from `place`.
    pub(crate) fn still_holds(&self, place: Place, key: &[u8], entry: &Entry, last_purge: u64) -> bool {
        self.read().still_holds(place, key, entry, last_purge)
    }

    fn load(&self, name: Name, key: &[u8], patience: Patience) -> Result<Option<Found>, WouldWait> {
        let state = self.read();
        let Some(folder) = state.folder.as_ref().filter(|_| state.shows(name) && !self.is_hidden()).cloned()
        else {
            return Ok(None);
        };
        let size = state.index.get(name).map(|slot| slot.size).filter(|_| patience == Patience::None);
        let place = Place { name, lifts: state.ledger.lifts };
        drop(state);

        let record = match read_entry(&folder, name, size, patience) {
            Ok(Contents::Entry(record)) => *record,
            Ok(Contents::Missing) => {
                // Somebody has deleted it.
                if self.read().index.get(name).is_some() {
                    self.queue.add_removal(Job::Remove(name));
                }
                return Ok(None);
            }
            // It may only have been replaced by one of another size.
            _ if patience == Patience::None => return Err(WouldWait),
            Ok(Contents::Damaged) => {
                self.reject(name);
                return Ok(None);
            }
            Err(error) => {
                self.fail("read a file", &error);
                return Ok(None);
            }
        };
        let state = self.read();
        if *record.key != *key || !state.still_holds(place, key, &record.entry, record.last_purge) {
            return Ok(None);
        }
        let idle_for = state.index.touch(name).map_or(u64::MAX, |(_, idle_for)| idle_for);
        Ok(Some(Found { place, record, idle_for }))
    }
}

impl State {
    fn still_holds(&self, Place { name, lifts }: Place, key: &[u8], entry: &Entry, last_purge: u64) -> bool {
        lifts == self.ledger.lifts
            && self.shows(name)
            && !self.ledger.voids(name.zone, key, entry, last_purge)
    }

    fn shows(&self, name: Name) -> bool {
        self.index.may_hold(name) && (self.doomed.is_empty() || !self.doomed.contains_key(&name.url_only()))
    }
}

/// Without `size`, it asks the system for that.
pub(super) fn read_entry(
    folder: &Folder,
    name: Name,
    size: Option<u32>,
    patience: Patience,
) -> io::Result<Contents> {
    let Some(file) = folder.open_file(name, patience)? else { return Ok(Contents::Missing) };
    let size = match size {
        Some(size) => size.into(),
        None => file.metadata()?.len(),
    };
    if size > MAX_ENTRY_FILE {
        return Ok(Contents::Damaged);
    }
    let mut bytes = vec![0; size as usize];
    match read_exact(&file, &mut bytes, 0, patience) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(Contents::Damaged),
        read => read.map(|()| Record::read(bytes).map_or(Contents::Damaged, |it| Contents::Entry(it.into()))),
    }
}

/// Far more than a key, a head and a small body take.
pub(super) const MAX_ENTRY_FILE: u64 = 8 << 20;
