//! Slow password hashes, within the proxy's limits.

use std::{
    rc::Rc,
    time::{Duration, Instant},
};

use phasegate_host_services::PasswordTag;
use phasegate_module::effect::{Failed, Verify};

use super::{Effects, job::Job};
use crate::{allowance::Permit, config::Site};

pub(crate) struct Check {
    site: Rc<Site>,
    tag: Option<PasswordTag>,
    place: Option<Permit>,
    job: Job<bool>,
}

impl Check {
    pub(super) fn new(ask: Verify, site: Rc<Site>) -> Self {
        let tag = PasswordTag::of(&ask);
        let place = site.allowance.passwords.waiting.take();
        Self { site, tag, place, job: Job::new(move || phasegate_host_services::verify(&ask)) }
    }

    pub(super) fn pause(&self) -> Duration {
        self.job.pause()
    }

    pub(super) fn poll(&mut self, effects: &Effects) -> Option<Result<bool, Failed>> {
        let (zone, now) = (&self.site.allowance.passwords, Instant::now());
        if self.tag.is_some_and(|tag| zone.known.contains(tag, now)) {
            return Some(Ok(true));
        } else if self.place.is_none() {
            return Some(Err(Failed::Refused));
        } else if self.job.in_line_for().is_some_and(|waited| waited > MAX_WAIT) {
            return Some(Err(Failed::TimedOut));
        }
        let holds = self.job.poll(|| zone.turn.take().zip(effects.verifiers.take()))?;
        if let Some(tag) = self.tag.take().filter(|_| holds == Some(true)) {
            zone.known.insert(tag, now);
        }
        Some(holds.ok_or(Failed::Refused))
    }
}

const MAX_WAIT: Duration = Duration::from_secs(10);
