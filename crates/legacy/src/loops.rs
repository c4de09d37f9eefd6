//! Finds out that requests come back to us although they leave without a mark, as those to the legacy proxy do.
//!
//! A loop looks like many clients waiting for one slow URL: equal requests pile up, each on a new connection, and
//! none is answered. What tells them apart is cause. In a loop, nothing arrives while we hold the newest request
//! back, and the next one arrives as soon as we let it go. Clients cannot follow a pause of random length.

use std::{
    hash::BuildHasher,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use foldhash::HashMap;
use phasegate_http_head::RequestHead;
use tokio::time::Instant;

#[derive(Default)]
pub struct LoopGuard {
    /// By a hash of the method and the target's end, which stays when each round adds a prefix. An entry goes as soon as any of its requests is answered.
    piles: Mutex<HashMap<u64, Pile>>,
}

/// A request that is being watched. Drop it when the request has its answer, or has failed.
pub struct Watched<'a> {
    guard: &'a LoopGuard,
    key: u64,
}

impl LoopGuard {
    /// Returns when the request may go on, or `None` if it is part of a loop.
    pub async fn pass(&self, request: &RequestHead) -> Option<Watched<'_>> {
        let name = request.raw_path().rsplit('/').next();
        let key = self.lock().hasher().hash_one((&request.method, name, request.query()));
        let pause = Duration::from_millis(fastrand::u64(20..80));
        let verdict = self.lock().entry(key).or_default().arrive(Instant::now(), pause);
        let watched = Watched { guard: self, key };
        while let Verdict::Hold(until) = verdict
            && Instant::now() < until
            && self.lock().get(&key).is_some_and(|pile| pile.hold.is_some())
        {
            tokio::time::sleep_until(until.min(Instant::now() + Duration::from_millis(2))).await;
        }
        (verdict != Verdict::Loop).then_some(watched)
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<u64, Pile>> {
        self.piles.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        self.guard.lock().remove(&self.key);
    }
}

#[derive(Default)]
struct Pile {
    unanswered: u32,
    hold: Option<Hold>,
    evidence: u32,
}

#[derive(Clone, Copy)]
struct Hold {
    until: Instant,
    length: Duration,
    /// Nothing arrived in its second half. The first is left to other loops of the same request.
    was_quiet: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verdict {
    Go,
    Hold(Instant),
    Loop,
}

impl Pile {
    fn arrive(&mut self, now: Instant, next_length: Duration) -> Verdict {
        self.unanswered = self.unanswered.saturating_add(1);
        match &mut self.hold {
            _ if self.unanswered <= UNSUSPECTED => return Verdict::Go,
            Some(hold) if now < hold.until => {
                hold.was_quiet &= now + hold.length / 2 < hold.until;
                return Verdict::Hold(hold.until);
            }
            Some(hold) if hold.was_quiet && now < hold.until + hold.length / 4 => self.evidence += 1,
            _ => self.evidence = self.evidence.saturating_sub(3),
        }
        if self.evidence >= PROOF {
            return Verdict::Loop;
        }
        self.hold = Some(Hold { until: now + next_length, length: next_length, was_quiet: true });
        Verdict::Hold(now + next_length)
    }
}

const UNSUSPECTED: u32 = 24;
/// An independent client follows one pause in about four at best, and each miss costs three.
const PROOF: u32 = 14;

#[cfg(test)]
mod tests {
    use super::*;

    /// How many requests arrive before a loop is declared. `next` gives an arrival's time from the last one's
    /// time and verdict.
    fn arrivals_until_loop(mut next: impl FnMut(Instant, Verdict) -> Instant) -> Option<u32> {
        let mut pile = Pile::default();
        let mut now = Instant::now();
        let mut random = fastrand::Rng::with_seed(1);
        (1..20_000).find(|_| {
            let verdict = pile.arrive(now, Duration::from_millis(random.u64(20..80)));
            now = next(now, verdict);
            verdict == Verdict::Loop
        })
    }

    #[test]
    fn requests_that_follow_our_pauses_are_a_loop() {
        let after_release = |now, verdict| if let Verdict::Hold(until) = verdict { until } else { now } + Duration::from_millis(1);
        assert_eq!(arrivals_until_loop(after_release), Some(UNSUSPECTED + PROOF + 1));
    }

    #[test]
    fn clients_at_any_pace_are_not() {
        for millis in (1..120).step_by(3) {
            assert_eq!(
                arrivals_until_loop(|now, _| now + Duration::from_millis(millis)),
                None,
                "every {millis} ms"
            );
        }
    }
}
