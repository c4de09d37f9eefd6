//! Carries purges to the other machines through etcd.
//!
//! Each is a key that lasts a day, so a machine that was down catches up. The key `latest` stays, and tells one that
//! was away for longer whether it has missed any.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    io,
    pin::pin,
    rc::Weak,
    sync::Arc,
    time::Duration,
};

use phasegate_cache_store::{FleetMark, Warming};
use phasegate_fleet::{Changes, EtcdSettings, Follower, Keys, MAX_VALUE_SIZE};
use phasegate_net::{random, unix_time};
use phasegate_telemetry::log;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::purge::PurgesByZone;
use crate::Server;

#[derive(Default)]
pub(super) struct Purges {
    /// With the id of its settings.
    follower: RefCell<Option<(u128, JoinSet<()>)>>,
    pub(super) mark: Cell<Option<FleetMark>>,
    /// The keys that this process has written, and has no need to apply again.
    own: RefCell<HashSet<Vec<u8>>>,
    /// Has misses wait a moment for the disk, which is hidden until it knows what was purged while no process ran.
    catching_up: RefCell<Option<Warming>>,
}

impl Server {
    pub(super) fn await_fleet_purges(&self) {
        let may_be_behind = self.store().disk().is_some() && self.cache.fleet.mark.get().is_none();
        if may_be_behind && self.settings().fleet_purges.is_some() {
            self.cache.fleet.catching_up.replace(Some(self.store().warming()));
            self.hide_disk(true);
        }
    }

    fn hide_disk(&self, is_hidden: bool) {
        self.store().disk().inspect(|disk| disk.hide(is_hidden));
    }

    /// For a successor. Without one, that too hides the disk until it has caught up.
    pub(super) fn mark_to_pass_on(&self) -> Option<FleetMark> {
        self.cache.fleet.mark.get().filter(|_| self.store().disk().is_none_or(|disk| !disk.is_hidden()))
    }

    /// Starts, replaces or ends the task that applies the fleet's purges.
    pub(crate) fn follow_purges(&self, etcd: Option<&Arc<EtcdSettings>>) {
        if self.settings().fleet_purges.is_none() {
            self.hide_disk(false);
        }
        let follower = &self.cache.fleet.follower;
        if etcd.map(|etcd| etcd.id) != follower.borrow().as_ref().map(|(id, _)| *id) {
            follower.replace(etcd.map(|etcd| {
                let mut task = JoinSet::new();
                let catching_up = self.cache.fleet.catching_up.take();
                task.spawn_local(follow(self.cache.server.clone(), etcd.clone(), catching_up));
                (etcd.id, task)
            }));
        }
    }

    /// Returns once etcd has `purges`, if there is a fleet.
    pub(super) async fn tell_fleet(&self, purges: &PurgesByZone) -> Result<(), String> {
        let Some(etcd) = self.settings().fleet_purges.clone().filter(|_| !purges.is_empty()) else {
            return Ok(());
        };
        let key = format!("{:032x}", u128::from_le_bytes(random()));
        let mut own = self.cache.fleet.own.take();
        if own.len() >= MAX_OWN {
            own.clear();
        }
        own.insert(key.clone().into());
        self.cache.fleet.own.replace(own);
        publish(&Keys::new(etcd.clone()), &key, purges).await.map_err(|error| {
            format!(
                "the purge holds on this machine only, as etcd did not take it: {error}; purge again when etcd answers, \
                 and lets this proxy write under {:?}",
                etcd.prefix
            )
        })
    }

    /// Applies those of `changes` that are new. They add up to `revision`.
    async fn apply_fleet_purges(&self, changes: Changes, revision: u64) {
        // A lower revision is that of an etcd which was restored or replaced.
        let mark = self.cache.fleet.mark.get().filter(|mark| mark.revision <= revision);
        let was_long_away =
            mark.is_some_and(|mark| unix_time().saturating_sub(mark.heard_at) > KEPT_FOR - 2 * BEAT);
        let mut purges = PurgesByZone::new();
        for change in changes.list {
            let is_new = mark.is_none_or(|mark| change.revision > mark.revision);
            let Some(value) = change.value.filter(|_| is_new) else { continue };
            if change.key == LATEST.as_bytes() {
                if was_long_away {
                    log::warn(format_args!(
                        "emptying the cache, since it may have missed purges of the fleet"
                    ));
                    self.empty_cache().await;
                }
            } else if !self.cache.fleet.own.borrow_mut().remove(&change.key) {
                match serde_json::from_slice::<PurgesByZone>(&value) {
                    Ok(more) => {
                        more.into_iter().for_each(|(zone, list)| purges.entry(zone).or_default().extend(list))
                    }
                    Err(error) => {
                        let key = String::from_utf8_lossy(&change.key);
                        log::warn(format_args!("etcd's purge {key:?} is ignored: {error}"));
                    }
                }
            }
        }
        if !purges.is_empty() {
            _ = self.purge_here(purges).await.inspect_err(|error| log::warn(format_args!("{error}")));
        }
        self.set_fleet_mark(revision);
    }

    fn set_fleet_mark(&self, revision: u64) {
        let mark = FleetMark { revision, heard_at: unix_time() };
        self.cache.fleet.mark.set(Some(mark));
        self.store().disk().inspect(|disk| disk.set_fleet_mark(mark));
    }

    /// After a cold start, only the disk knows how far its files have followed.
    async fn read_fleet_mark(&self) {
        let Some(disk) = self.store().disk().filter(|_| self.cache.fleet.mark.get().is_none()) else {
            return;
        };
        let is_open = async {
            while !disk.is_open() {
                sleep(Duration::from_millis(2)).await;
            }
        };
        _ = timeout(DISK_PATIENCE, is_open).await;
        self.cache.fleet.mark.set(disk.fleet_mark());
    }
}

async fn publish(keys: &Keys, key: &str, purges: &PurgesByZone) -> io::Result<()> {
    let value = serde_json::to_vec(purges)?;
    if value.len() > MAX_VALUE_SIZE {
        return Err(io::Error::other("it is over the limit of 1 MiB"));
    }
    keys.put(LATEST, key.as_bytes(), None).await?;
    keys.put(key, &value, Some(&keys.lease(KEPT_FOR).await?)).await
}

async fn follow(server: Weak<Server>, etcd: Arc<EtcdSettings>, mut catching_up: Option<Warming>) {
    if let Some(server) = server.upgrade() {
        server.read_fleet_mark().await;
    }
    let mut follower = Follower::new(etcd.clone());
    let mut has_warned = false;
    loop {
        let news = {
            let revision = follower.revision();
            let mut next = pin!(follower.next());
            loop {
                match (timeout(BEAT, &mut next).await, server.upgrade().zip(revision)) {
                    (Ok(news), _) => break news,
                    // A session that has not failed has missed nothing.
                    (Err(_), Some((server, revision))) => server.set_fleet_mark(revision),
                    (Err(_), None) => {}
                }
            }
        };
        let Some(server) = server.upgrade() else { return };
        match news {
            Ok(changes) => {
                server.apply_fleet_purges(changes, follower.revision().unwrap_or(0)).await;
                server.hide_disk(false);
                has_warned = false;
            }
            Err(error) if !has_warned => {
                log::warn(format_args!("cannot follow the fleet's purges under {:?}: {error}", etcd.prefix));
                has_warned = true;
            }
            Err(_) => {}
        }
        drop(catching_up.take());
    }
}

const LATEST: &str = "latest";
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
/// How often a quiet session is noted in the mark.
const BEAT: Duration = Duration::from_secs(600);
const DISK_PATIENCE: Duration = Duration::from_secs(1);
const MAX_OWN: usize = 4096;
