//! Follows the keys under a prefix in etcd. It knows nothing of zones: `config::mirror` takes it from there.
//!
//! Every session begins with a whole listing, and then watches from that revision. A delete that was compacted
//! away, a member that lags and a cluster that was restored from a backup thus need no case of their own.

#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod gateway;
mod keys;
mod messages;
mod session;
mod settings;

use std::{io, sync::Arc};

pub use keys::{Keys, Lease};
use phasegate_net::{Peer, backoff};
use session::Session;
pub use settings::EtcdSettings;

/// Keeps a session with one endpoint after another.
pub struct Follower {
    settings: Arc<EtcdSettings>,
    session: Option<Session>,
    endpoint: usize,
    /// Since a session last proved itself.
    failures: usize,
    is_endpoint_spent: bool,
}

/// News from etcd.
#[derive(Default)]
pub struct Changes {
    /// Whether keys that are not listed have gone.
    pub is_whole: bool,
    /// Of two for one key, the later counts.
    pub list: Vec<Change>,
}

pub struct Change {
    /// Without the prefix.
    pub key: Vec<u8>,
    /// `None` if it was deleted. It is cut one byte past [`MAX_VALUE_SIZE`].
    pub value: Option<Vec<u8>>,
    pub revision: u64,
}

impl Follower {
    pub fn new(settings: Arc<EtcdSettings>) -> Self {
        Self { settings, session: None, endpoint: 0, failures: 0, is_endpoint_spent: false }
    }

    /// Waits for news. After an error the next call tries the next endpoint, with a pause after each round.
    pub async fn next(&mut self) -> io::Result<Changes> {
        let outcome = match &mut self.session {
            Some(session) => session.next().await,
            None => self.connect().await,
        };
        if outcome.is_err() {
            let has_lasted = self.session.take().is_some_and(|session| session.has_lasted());
            self.failures = if has_lasted { 1 } else { self.failures + 1 };
            self.is_endpoint_spent = true;
        }
        outcome
    }

    /// The endpoint that the last news or error came from.
    pub fn endpoint(&self) -> &Peer {
        &self.settings.endpoints[self.endpoint]
    }

    /// The revision that the news so far add up to, while there is a session.
    pub fn revision(&self) -> Option<u64> {
        self.session.as_ref().map(Session::revision)
    }

    async fn connect(&mut self) -> io::Result<Changes> {
        let endpoints = self.settings.endpoints.len();
        if std::mem::take(&mut self.is_endpoint_spent) {
            self.endpoint = (self.endpoint + 1) % endpoints;
            if self.failures.is_multiple_of(endpoints) {
                tokio::time::sleep(backoff((self.failures / endpoints).try_into().unwrap_or(u32::MAX))).await;
            }
        }
        let (session, listing) = Session::open(self.settings.clone(), self.endpoint().clone()).await?;
        self.session = Some(session);
        Ok(listing)
    }
}

/// Of one zone.
pub const MAX_VALUE_SIZE: usize = 1 << 20;
