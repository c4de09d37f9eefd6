//! The misses that an nginx.conf sends to the upstream as they came, and whose responses it does not store.

use std::{
    hash::BuildHasher,
    sync::{
        OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use phasegate_module::host::{Admission, Exchange};

use super::Store;
use crate::{Key, Why};

impl Store {
    /// Counts a miss of `key`. If it is to pass by, the request gets back the conditions and range that were withheld.
    ///
    /// One that `has_waited_in_vain` for another's fetch leaves the storing to that.
    pub fn lets_pass(&self, key: &Key, exchange: &mut Exchange, why: Why, has_waited_in_vain: bool) -> bool {
        if !exchange.is_drafted {
            return false;
        }
        let draft = exchange.draft.get_mut();
        let terms = &mut draft.cache_terms;
        terms.has_passed_by = match terms.admission {
            _ if has_waited_in_vain => true,
            _ if terms.refreshes => false,
            Admission::Never => true,
            Admission::AtUse(least @ 2..) if why == Why::UriMiss => {
                self.0.uses.count(self.0.index.hasher.hash_one(&key.0)) < least
            }
            Admission::AtUse(_) => false,
        };
        if terms.has_passed_by {
            // The client's own request stands in the draft meanwhile.
            let headers = &mut exchange.request.headers;
            terms.withheld.drain(..).for_each(|at| headers.append_from(&draft.request.headers, at));
        }
        terms.has_passed_by
    }
}

/// How often keys have missed. A slot has 24 bits of a key's hash, and its count in the other 8.
///
/// A key that comes to another's slot takes it over. So the table never grows, and a count is at worst too low.
#[derive(Default)]
pub(super) struct Uses(OnceLock<Box<[AtomicU32]>>);

impl Uses {
    fn count(&self, hash: u64) -> u8 {
        let slots = self.0.get_or_init(|| (0..SLOTS).map(|_| AtomicU32::new(0)).collect());
        let slot = &slots[hash as usize % SLOTS];
        let mark = (hash >> 32) as u32 & !0xff;
        let known = slot.load(Relaxed);
        let count = if known & !0xff == mark { (known as u8).saturating_add(1) } else { 1 };
        slot.store(mark | u32::from(count), Relaxed);
        count
    }
}

const SLOTS: usize = 1 << 18;
