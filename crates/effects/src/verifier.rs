//! The `Verify` effect: checks passwords and signatures off the worker.

use std::{sync::Arc, time::Duration};

use phasegate_host_services::{KnownPasswords, PasswordTag};
use phasegate_module::effect::{Failed, Verify};
use phasegate_telemetry::log;
use tokio::{
    sync::{Mutex, Semaphore},
    time::{Instant, timeout_at},
};

use crate::per_zone::PerZone;

/// Performs one worker's `Verify` effects.
///
/// A slow hash runs on another thread, one at a time, and zones take turns.
#[derive(Default)]
pub struct Verifier {
    zones: PerZone<ZoneChecks>,
    thread: Arc<Mutex<()>>,
}

struct ZoneChecks {
    room: Semaphore,
    /// Held by the zone's one check that is running, or is in line for the thread.
    turn: Mutex<()>,
    known: KnownPasswords,
}

impl Default for ZoneChecks {
    fn default() -> Self {
        Self { room: Semaphore::new(MAX_WAITING), turn: Mutex::default(), known: KnownPasswords::default() }
    }
}

impl Verifier {
    pub async fn verify(&self, zone: &str, ask: Verify) -> Result<bool, Failed> {
        let Some(tag) = PasswordTag::of(&ask) else { return Ok(phasegate_host_services::verify(&ask)) };
        let checked = self.verify_slowly(&self.zones.get(zone), tag, ask).await;
        checked
            .inspect_err(|_| log::warn(format_args!("zone {zone:?}: too many passwords wait to be checked")))
    }

    /// Forgets old successes.
    pub fn sweep(&self) {
        let now = Instant::now().into_std();
        self.zones.retain(|zone| zone.known.sweep(now));
    }

    async fn verify_slowly(&self, zone: &ZoneChecks, tag: PasswordTag, ask: Verify) -> Result<bool, Failed> {
        let is_known = || zone.known.contains(tag, Instant::now().into_std());
        if is_known() {
            return Ok(true);
        }
        let _place = zone.room.try_acquire().map_err(|_| Failed::Refused)?;
        let deadline = Instant::now() + MAX_WAIT;
        let _turn = timeout_at(deadline, zone.turn.lock()).await.map_err(|_| Failed::TimedOut)?;
        // The requests of one page come together, and the first has done the work for all.
        if is_known() {
            return Ok(true);
        }
        let thread = timeout_at(deadline, self.thread.clone().lock_owned()).await;
        let thread = thread.map_err(|_| Failed::TimedOut)?;
        let check = tokio::task::spawn_blocking(move || {
            // The hash runs on if its request is dropped, so the lock goes with it.
            let _thread = thread;
            phasegate_host_services::verify(&ask)
        });
        let holds = check.await.map_err(|_| Failed::Refused)?;
        if holds {
            zone.known.insert(tag, Instant::now().into_std());
        }
        Ok(holds)
    }
}

/// For each zone and worker: two HTTP/2 connections' worth.
const MAX_WAITING: usize = 256;
const MAX_WAIT: Duration = Duration::from_secs(10);

#[cfg(test)]
mod tests {
    use std::{
        pin::Pin,
        task::{Context, Poll, Waker},
    };

    use super::*;

    type Check<'a> = Pin<Box<dyn Future<Output = Result<bool, Failed>> + 'a>>;

    fn check<'a>(verifier: &'a Verifier, zone: &'a str, password: &str) -> Check<'a> {
        let hash = "$apr1$k7LUsicA$fTn0THmAOTqC4vpQVHjn9/".into();
        Box::pin(verifier.verify(zone, Verify::Password { hash, password: password.into() }))
    }

    fn poll(check: &mut Check<'_>) -> Poll<Result<bool, Failed>> {
        check.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    }

    #[tokio::test]
    async fn only_a_success_in_the_same_zone_needs_no_thread() {
        let verifier = Verifier::default();
        assert_eq!(check(&verifier, "a", "sesame").await, Ok(true));
        assert_eq!(check(&verifier, "a", "barley").await, Ok(false));
        let _busy = verifier.thread.lock().await;
        assert_eq!(poll(&mut check(&verifier, "a", "sesame")), Poll::Ready(Ok(true)));
        assert_eq!(poll(&mut check(&verifier, "a", "barley")), Poll::Pending);
        assert_eq!(poll(&mut check(&verifier, "b", "sesame")), Poll::Pending);
    }

    #[tokio::test]
    async fn a_full_zone_is_refused_at_once_and_another_waits_for_one_of_its_checks() {
        let verifier = Verifier::default();
        let busy = verifier.thread.lock().await;
        let mut crowd: Vec<_> = (0..MAX_WAITING).map(|_| check(&verifier, "a", "barley")).collect();
        for waiting in &mut crowd {
            // Tokio would make a task yield after so many locks.
            tokio::task::yield_now().await;
            assert_eq!(poll(waiting), Poll::Pending);
        }
        assert_eq!(check(&verifier, "a", "barley").await, Err(Failed::Refused));
        let mut other = check(&verifier, "b", "sesame");
        assert_eq!(poll(&mut other), Poll::Pending);
        drop(busy);
        assert_eq!(crowd.remove(0).await, Ok(false));
        assert_eq!(poll(&mut crowd[0]), Poll::Pending);
        assert_eq!(other.await, Ok(true));
    }
}
