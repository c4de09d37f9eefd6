//! Remembers correct passwords for a while, so that a slow hash is not computed for every request.

use std::{
    cell::RefCell,
    hash::Hash,
    sync::LazyLock,
    time::{Duration, Instant},
};

use phasegate_module::effect::Verify;
use siphasher::sip128::{Hasher128, SipHasher24};

/// The slow password checks of one zone and worker that have held lately.
///
/// A browser sends its password with every request, so a success is remembered. A failure never is: each guess
/// costs the full time.
#[derive(Default)]
pub struct KnownPasswords(RefCell<foldhash::HashMap<PasswordTag, Instant>>);

impl KnownPasswords {
    /// Whether that check has held within the last ten minutes.
    pub fn contains(&self, tag: PasswordTag, now: Instant) -> bool {
        self.0.borrow().get(&tag).is_some_and(|until| now < *until)
    }

    /// Takes a check that has held. At the limit, the oldest is forgotten.
    pub fn insert(&self, tag: PasswordTag, now: Instant) {
        let mut known = self.0.borrow_mut();
        if known.len() >= MAX_KNOWN
            && let Some((&oldest, _)) = known.iter().min_by_key(|(_, until)| **until)
        {
            known.remove(&oldest);
        }
        known.insert(tag, now + REMEMBER_FOR);
    }

    /// Forgets what no longer counts, and returns whether anything is left.
    pub fn sweep(&self, now: Instant) -> bool {
        let mut known = self.0.borrow_mut();
        known.retain(|_, until| now < *until);
        !known.is_empty()
    }
}

/// What a check is remembered by: a keyed hash of the password and its hash, so a changed password counts at once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PasswordTag(u128);

impl PasswordTag {
    /// `None` for a check that is not [slow](crate::is_slow), and so is not worth remembering.
    pub fn of(ask: &Verify) -> Option<Self> {
        let Verify::Password { hash, password } = ask else { return None };
        crate::is_slow(ask).then(|| {
            let mut hasher = SipHasher24::new_with_key(&KEY);
            (hash, password).hash(&mut hasher);
            Self(hasher.finish128().as_u128())
        })
    }
}

static KEY: LazyLock<[u8; 16]> = LazyLock::new(|| {
    let mut key = [0; 16];
    aws_lc_rs::rand::fill(&mut key).expect("AWS-LC aborts rather than fail to give random bytes");
    key
});

const MAX_KNOWN: usize = 4096;
const REMEMBER_FOR: Duration = Duration::from_secs(600);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_success_counts_for_ten_minutes() {
        let known = KnownPasswords::default();
        let start = Instant::now();
        known.insert(PasswordTag(1), start);
        for (seconds, counts) in [(599, true), (600, false)] {
            let now = start + Duration::from_secs(seconds);
            assert_eq!((known.contains(PasswordTag(1), now), known.sweep(now)), (counts, counts));
        }
    }

    #[test]
    fn the_oldest_success_makes_room() {
        let known = KnownPasswords::default();
        let start = Instant::now();
        for number in 0..=MAX_KNOWN as u64 {
            known.insert(PasswordTag(number.into()), start + Duration::from_millis(number));
        }
        let tags = [0, 1, MAX_KNOWN as u128].map(PasswordTag);
        assert_eq!(tags.map(|tag| known.contains(tag, start)), [false, true, true]);
    }
}
