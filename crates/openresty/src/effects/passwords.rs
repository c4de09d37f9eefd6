//! Slow password hashes, within the proxy's limits. A browser sends its password with every request, so a
//! success is remembered. A failure never is.

use std::{
    cell::RefCell,
    rc::Rc,
    time::{Duration, Instant},
};

use aws_lc_rs::digest::{SHA256, digest};
use phasegate_module::effect::{Failed, Verify};

use super::{
    Effects,
    job::{Job, Permit, Permits},
};
use crate::config::Site;

/// One zone's.
#[derive(Default)]
pub(super) struct Passwords {
    waiting: Permits<256>,
    turn: Permits<1>,
    /// By the digest of a hash and its password, with the time until which that counts.
    successes: RefCell<foldhash::HashMap<Vec<u8>, Instant>>,
}

pub(crate) struct Check {
    site: Rc<Site>,
    tag: Option<Vec<u8>>,
    place: Option<Permit>,
    job: Job<bool>,
}

impl Check {
    pub(super) fn new(ask: Verify, site: Rc<Site>) -> Self {
        let tag = match &ask {
            Verify::Password { hash, password } => {
                let both = [&hash.len().to_le_bytes(), hash.as_bytes(), password].concat();
                Some(digest(&SHA256, &both).as_ref().to_vec())
            }
            _ => None,
        };
        let place = site.allowance.passwords.waiting.take();
        Self { site, tag, place, job: Job::new(move || phasegate_services::verify(&ask)) }
    }

    pub(super) fn pause(&self) -> Duration {
        self.job.pause()
    }

    pub(super) fn poll(&mut self, effects: &Effects) -> Option<Result<bool, Failed>> {
        let (zone, now) = (&self.site.allowance.passwords, Instant::now());
        let mut successes = zone.successes.borrow_mut();
        if self.tag.as_ref().and_then(|tag| successes.get(tag)).is_some_and(|until| now < *until) {
            return Some(Ok(true));
        } else if self.place.is_none() {
            return Some(Err(Failed::Refused));
        } else if self.job.in_line_for().is_some_and(|waited| waited > MAX_WAIT) {
            return Some(Err(Failed::TimedOut));
        }
        let holds = self.job.poll(|| zone.turn.take().zip(effects.verifiers.take()))?;
        if let Some(tag) = self.tag.take().filter(|_| holds == Some(true)) {
            if successes.len() >= MAX_SUCCESSES {
                let oldest = successes.values().min().copied();
                successes.retain(|_, until| now < *until && Some(*until) != oldest);
            }
            successes.insert(tag, now + REMEMBER_FOR);
        }
        Some(holds.ok_or(Failed::Refused))
    }
}

const MAX_WAIT: Duration = Duration::from_secs(10);
const MAX_SUCCESSES: usize = 4096;
const REMEMBER_FOR: Duration = Duration::from_secs(600);
