//! What outlasts the phase that asked for it: requests that nobody waits for, and places among the requests in flight.

use phasegate_module::effect::{Count, Counted, Fetch};

use super::Run;
use crate::{Counters, Place};

#[derive(Default)]
pub(super) struct Lasting {
    /// Each with whether the host has taken it.
    dispatches: Vec<(Dispatched, bool)>,
    places: Vec<Place>,
}

/// A request that nobody waits for.
#[derive(Clone, PartialEq)]
pub struct Dispatched {
    /// Who emitted it.
    pub module: &'static str,
    /// Whether that module is at the top level, and so the operator's.
    pub is_top_level: bool,
    /// The request.
    pub fetch: Fetch,
}

impl Run {
    /// The requests that modules have dispatched since the last call.
    #[inline]
    pub fn take_dispatches(&mut self) -> impl Iterator<Item = Dispatched> {
        let all = self.lasting.iter_mut().flat_map(|lasting| &mut lasting.dispatches);
        all.filter_map(|(it, is_taken)| (!std::mem::replace(is_taken, true)).then(|| it.clone()))
    }

    /// Whether [`Self::take_dispatches`] may have anything.
    #[inline]
    pub fn may_have_dispatches(&self) -> bool {
        self.lasting.is_some()
    }

    /// Performs a count of the requests in flight. This one is among them until [`Self::finish`].
    pub fn count_in_flight(
        &mut self,
        counters: &Counters,
        zone: &str,
        module: &str,
        count: &Count,
    ) -> Counted {
        let (counted, place) = counters.enter(zone, module, count);
        self.lasting.get_or_insert_default().places.extend(place);
        counted
    }

    /// Takes its places among the requests in flight, for a host that keeps them for longer.
    #[inline]
    pub fn take_places(&mut self) -> Vec<Place> {
        self.lasting.as_mut().map(|lasting| std::mem::take(&mut lasting.places)).unwrap_or_default()
    }

    pub(super) fn dispatch(&mut self, module: &'static str, fetch: Fetch) -> Result<(), String> {
        let new = Dispatched { module, is_top_level: self.is_at_top_level(), fetch };
        let dispatches = &mut self.lasting.get_or_insert_default().dispatches;
        let is_repeated =
            self.exchange.reentries > 0 && dispatches.iter().any(|(earlier, _)| *earlier == new);
        if is_repeated {
            return Ok(());
        }
        if dispatches.len() == MAX_DISPATCHES {
            return Err(format!("dispatched more than {MAX_DISPATCHES} requests for one"));
        }
        dispatches.push((new, false));
        Ok(())
    }
}

const MAX_DISPATCHES: usize = 16;
