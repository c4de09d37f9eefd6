//! The bounded log of the differences that shadow mode has found.

use std::{
    collections::VecDeque,
    fmt,
    sync::{Mutex, MutexGuard, PoisonError},
};

use phasegate_module::host::Exchange;
use phasegate_redact::without_arguments;
use serde::{Deserialize, Serialize};

use super::compare::Difference;

/// What shadow mode has found, shared by all workers.
#[derive(Default)]
pub struct Mismatches(Mutex<MismatchLog>);

/// Shadow mode's mismatches, bounded in size and free of credentials. `Display` gives a list for people.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct MismatchLog {
    /// The most frequent first.
    pub groups: Vec<Group>,
    /// Mismatches for which no group was left.
    pub ungrouped: u64,
    /// The newest last.
    pub recent: VecDeque<Mismatch>,
}

/// The mismatches with one cause in one zone.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Group {
    pub count: u64,
    pub latest: Mismatch,
}

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Mismatch {
    pub time: String,
    pub zone: String,
    pub kind: String,
    pub cause: String,
    /// Method, host and target.
    pub request: String,
    pub request_id: String,
    pub legacy: String,
    pub new: String,
}

impl Mismatches {
    /// Returns whether it is the first with its cause.
    pub fn record(&self, zone: &str, exchange: &Exchange, difference: &Difference) -> bool {
        let mismatch = Mismatch {
            time: format!("{:.0}", jiff::Timestamp::now()),
            zone: zone.into(),
            kind: difference.kind.into(),
            cause: shorten(&difference.cause),
            request: shorten(&format!(
                "{} {}{}",
                exchange.request.method,
                exchange.host,
                without_arguments(exchange.received_target())
            )),
            request_id: shorten(&exchange.id),
            legacy: shorten(&difference.legacy),
            new: shorten(&difference.new),
        };
        let mut log = self.lock();
        if log.recent.len() >= MAX_RECENT {
            log.recent.pop_front();
        }
        log.recent.push_back(mismatch.clone());
        let has_room = log.groups.len() < MAX_GROUPS;
        match log
            .groups
            .iter_mut()
            .find(|group| group.latest.zone == zone && group.latest.cause == mismatch.cause)
        {
            Some(group) => *group = Group { count: group.count + 1, latest: mismatch },
            None if has_room => {
                log.groups.push(Group { count: 1, latest: mismatch });
                return true;
            }
            None => log.ungrouped += 1,
        }
        false
    }

    pub fn snapshot(&self) -> MismatchLog {
        self.lock().clone().sorted()
    }

    /// Starts afresh. Every mismatch is either in the result or in the new log.
    pub fn take(&self) -> MismatchLog {
        std::mem::take(&mut *self.lock()).sorted()
    }

    pub fn replace(&self, log: MismatchLog) {
        *self.lock() = log;
    }

    fn lock(&self) -> MutexGuard<'_, MismatchLog> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl MismatchLog {
    fn sorted(mut self) -> Self {
        self.groups.sort_by_key(|group| std::cmp::Reverse(group.count));
        self
    }
}

impl fmt::Display for MismatchLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Group { count, latest } in &self.groups {
            writeln!(f, "{count} in zone {}: {}", latest.zone, latest.cause)?;
            writeln!(
                f,
                "  latest: {}\n  legacy: {}\n  new:    {}",
                latest.request, latest.legacy, latest.new
            )?;
        }
        match (self.groups.len(), self.ungrouped) {
            (0, _) => writeln!(f, "no mismatches"),
            (_, 0) => Ok(()),
            (_, rest) => writeln!(f, "{rest} more with other causes"),
        }
    }
}

/// Also keeps a terminal from acting on what a client or an origin wrote.
fn shorten(text: &str) -> String {
    text.chars()
        .take(MAX_TEXT)
        .map(|character| if character.is_control() { '\u{fffd}' } else { character })
        .collect()
}

const MAX_GROUPS: usize = 500;
const MAX_RECENT: usize = 200;
const MAX_TEXT: usize = 300;
