//! One connection's worth of following etcd: a listing, a watch, and the probes that prove the watch alive.

use std::{io, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use phasegate_net::{Peer, within};
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::{
    Change, Changes, MAX_VALUE_SIZE,
    gateway::{Gateway, Lines},
    messages::{EventKind, KeyValue, Page, WatchLine, Watched},
    settings::EtcdSettings,
};

/// A listing and the watch that follows it, on one member. It is of no use after an error.
pub(super) struct Session {
    settings: Arc<EtcdSettings>,
    gateway: Gateway,
    watch: Option<Lines>,
    /// Everything up to this has been reported.
    revision: u64,
    /// How many keys the prefix had at `revision`.
    keys: u64,
    /// The listing was that of a cluster which had never been written to.
    is_cluster_new: bool,
    opened_at: Instant,
    /// When a watch that stays silent comes under suspicion.
    check_at: Instant,
}

impl Session {
    pub(crate) async fn open(settings: Arc<EtcdSettings>, peer: Peer) -> io::Result<(Self, Changes)> {
        let gateway = Gateway::open(settings.clone(), peer).await?;
        let now = Instant::now();
        let mut session = Self {
            settings,
            gateway,
            watch: None,
            revision: 0,
            keys: 0,
            is_cluster_new: false,
            opened_at: now,
            check_at: now,
        };
        let listing = session.list_and_watch().await?;
        session.opened_at = Instant::now();
        Ok((session, listing))
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    pub(super) fn has_lasted(&self) -> bool {
        self.opened_at.elapsed() > PROBE_AFTER
    }

    /// Waits for changes, and gathers those that follow closely, since a load has a cost however small it is.
    pub(crate) async fn next(&mut self) -> io::Result<Changes> {
        let mut changes = Changes::default();
        let mut first_at = None;
        while first_at.is_none_or(|at: Instant| at.elapsed() < GATHER_AT_MOST) {
            let wait = if first_at.is_some() { GATHER_WITHIN } else { PROBE_AFTER };
            let watched = match timeout(wait, self.read_watch()).await {
                Ok(watched) => watched?,
                Err(_) if first_at.is_some() => break,
                Err(_) => {
                    self.probe().await?;
                    continue;
                }
            };
            if watched.compact_revision > 0 || self.is_cluster_new {
                return self.list_and_watch().await;
            }
            let reported = self.revision;
            for event in watched.events.into_iter().filter(|event| event.kv.mod_revision > reported) {
                self.revision = event.kv.mod_revision;
                self.keys = match event.kind {
                    EventKind::Put => self.keys + u64::from(event.kv.version == 1),
                    EventKind::Delete => self.keys.saturating_sub(1),
                };
                changes.list.extend(self.change(event.kv, event.kind));
                first_at.get_or_insert_with(Instant::now);
            }
        }
        Ok(changes)
    }

    async fn list_and_watch(&mut self) -> io::Result<Changes> {
        let mut from = self.settings.prefix.clone().into_bytes();
        let mut list = Vec::new();
        let mut revision = 0;
        let mut limit = PAGE_SIZE;
        loop {
            let key = BASE64_STANDARD.encode(&from);
            let range_end = self.range_end();
            // Revision 0 is the latest, and later pages show the same moment as the first.
            let range = json!({ "key": key, "range_end": range_end, "limit": limit, "revision": revision });
            let page: Page = match self.gateway.call(RANGE, &range).await {
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge && limit > 1 => {
                    limit = (limit / 8).max(1);
                    continue;
                }
                page => page?,
            };
            revision = if revision == 0 { page.header.revision } else { revision };
            let next = page.kvs.last().map(|last| [&last.key[..], b"\0"].concat());
            list.extend(page.kvs.into_iter().filter_map(|kv| self.change(kv, EventKind::Put)));
            match next.filter(|next| *next > from) {
                _ if !page.more => break,
                Some(next) => (from, limit) = (next, (limit * 2).min(PAGE_SIZE)),
                None => return Err(io::Error::other("its listing does not advance")),
            }
        }
        self.revision = revision;
        self.keys = list.len() as u64;
        self.is_cluster_new = revision == NEVER_WRITTEN;
        self.start_watch().await?;
        // A cluster that has lost its data must not take every zone down with it.
        Ok(Changes { is_whole: !self.is_cluster_new, list })
    }

    async fn start_watch(&mut self) -> io::Result<()> {
        // From a revision that has been reported, and not the next: a watch that starts at the very revision of a
        // compaction is accepted, but is not told of a delete in it.
        let key = BASE64_STANDARD.encode(&self.settings.prefix);
        let start = self.revision;
        let request = json!({ "key": key, "range_end": self.range_end(), "start_revision": start });
        self.watch = Some(self.gateway.stream("/v3/watch", &json!({ "create_request": request })).await?);
        within(self.settings.timeout, self.read_watch()).await.map(drop)
    }

    async fn read_watch(&mut self) -> io::Result<Watched> {
        let line: WatchLine = self.watch.as_mut().ok_or(io::ErrorKind::NotConnected)?.next().await?;
        self.check_at = Instant::now() + CHECK_AFTER;
        let ended = |why: &str| Err(io::Error::other(format!("it ended the watch: {why}")));
        match line.result {
            Some(watched) if watched.canceled && watched.compact_revision == 0 => {
                ended(&watched.cancel_reason)
            }
            Some(watched) => Ok(watched),
            None => ended(line.error["message"].as_str().unwrap_or("no reason given")),
        }
    }

    /// Tells a quiet prefix from a member that is gone or has no leader: a read needs a quorum.
    async fn probe(&mut self) -> io::Result<()> {
        let range = json!({ "key": BASE64_STANDARD.encode(&self.settings.prefix), "count_only": true });
        let latest = self.gateway.call::<Page>(RANGE, &range).await?.header.revision;
        if latest < self.revision {
            return Err(io::Error::other(format!("its revision fell from {} to {latest}", self.revision)));
        }
        if latest > self.revision && Instant::now() > self.check_at {
            self.check_watch().await?;
        }
        Ok(())
    }

    /// The cluster was written to, and the watch has said nothing: either the writes were to other keys, or the
    /// watch's own connection is dead. Only then is it replaced, since a compaction makes that cost a listing.
    ///
    /// Progress notifications cannot tell: etcd 3.4 sends one in ten minutes, and one that is asked for may overtake
    /// events.
    async fn check_watch(&mut self) -> io::Result<()> {
        let range = json!({
            "key": BASE64_STANDARD.encode(&self.settings.prefix),
            "range_end": self.range_end(),
            "min_mod_revision": self.revision + 1,
            "keys_only": true,
            "limit": 1,
        });
        let began = Instant::now();
        let newer: Page = self.gateway.call(RANGE, &range).await?;
        if !newer.kvs.is_empty() || newer.count != self.keys {
            return self.start_watch().await;
        }
        self.revision = self.revision.max(newer.header.revision);
        // etcd reads every key for the answer, so a large prefix is asked about less often.
        self.check_at = Instant::now() + (100 * began.elapsed()).clamp(CHECK_AFTER, 4 * CHECK_AFTER);
        Ok(())
    }

    fn change(
        &self,
        KeyValue { key, mut value, mod_revision, .. }: KeyValue,
        kind: EventKind,
    ) -> Option<Change> {
        value.truncate(MAX_VALUE_SIZE + 1);
        value.shrink_to_fit();
        let key = key.strip_prefix(self.settings.prefix.as_bytes())?.into();
        Some(Change { key, value: (kind == EventKind::Put).then_some(value), revision: mod_revision })
    }

    /// The first key past the prefix. No byte of UTF-8 is 255.
    fn range_end(&self) -> String {
        let mut end = self.settings.prefix.clone().into_bytes();
        end.last_mut().into_iter().for_each(|last| *last += 1);
        BASE64_STANDARD.encode(end)
    }
}

const RANGE: &str = "/v3/kv/range";
/// The revision of a new cluster.
const NEVER_WRITTEN: u64 = 1;
const PAGE_SIZE: u32 = 500;
const PROBE_AFTER: Duration = Duration::from_secs(2);
const CHECK_AFTER: Duration = Duration::from_secs(15);
const GATHER_WITHIN: Duration = Duration::from_millis(2);
const GATHER_AT_MOST: Duration = Duration::from_millis(50);
