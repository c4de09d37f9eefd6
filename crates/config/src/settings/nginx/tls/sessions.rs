//! Lets a client resume its session: by a ticket that it keeps, or from `ssl_session_cache`.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use phasegate_net::uptime;
use rustls::server::{ProducesTickets, ServerSessionMemoryCache, StoresServerSessions};

use crate::settings::tls::TICKETER;

/// One server's use of the keys and the cache that the process has.
#[derive(Debug)]
pub(super) struct Sessions {
    /// A session resumes only under the same. One from a server that asks for no certificate would have none.
    pub(super) context: u128,
    pub(super) lifetime: Duration,
    pub(super) has_tickets: bool,
    pub(super) has_cache: bool,
}

impl Sessions {
    fn stamp(&self, session: &[u8]) -> Vec<u8> {
        let expires = (uptime() + self.lifetime).as_millis() as u64;
        [&self.context.to_be_bytes()[..], &expires.to_be_bytes(), session].concat()
    }

    fn unstamp(&self, stamped: &[u8]) -> Option<Vec<u8>> {
        let (expires, session) = stamped.strip_prefix(&self.context.to_be_bytes())?.split_first_chunk()?;
        (uptime() < Duration::from_millis(u64::from_be_bytes(*expires))).then(|| session.into())
    }
}

impl ProducesTickets for Sessions {
    fn enabled(&self) -> bool {
        self.has_tickets
    }

    fn lifetime(&self) -> u32 {
        TICKETER.as_ref().map_or(0, |keys| keys.lifetime()).min(self.lifetime.as_secs() as u32)
    }

    fn encrypt(&self, session: &[u8]) -> Option<Vec<u8>> {
        TICKETER.as_ref().ok()?.encrypt(&self.stamp(session))
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.unstamp(&TICKETER.as_ref().ok().filter(|_| self.has_tickets)?.decrypt(ticket)?)
    }
}

impl StoresServerSessions for Sessions {
    fn put(&self, id: Vec<u8>, session: Vec<u8>) -> bool {
        self.has_cache && session.len() <= MAX_SESSION && CACHE.put(id, self.stamp(&session))
    }

    fn get(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.unstamp(&self.has_cache.then(|| CACHE.get(id))??)
    }

    fn take(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.unstamp(&self.has_cache.then(|| CACHE.take(id))??)
    }

    fn can_cache(&self) -> bool {
        self.has_cache
    }
}

static CACHE: LazyLock<Arc<ServerSessionMemoryCache>> =
    LazyLock::new(|| ServerSessionMemoryCache::new(20_000));
/// One is larger only by the certificates that its client has sent.
const MAX_SESSION: usize = 4096;
