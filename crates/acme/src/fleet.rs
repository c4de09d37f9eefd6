//! Shares orders among the machines of a fleet, through etcd. One orders, any answers the challenge, and all serve the certificate.
//!
//! Under the prefix, `names/NAME` is what the file of that name holds, and `accounts/HASH` likewise. `locks/NAME` exists while a
//! machine orders, and `proofs/NAME` while it is being validated. Those two have a lease, so a machine that dies holds nobody up.

use std::{io, rc::Rc, sync::Arc, time::Duration};

use phasegate_fleet::{Changes, EtcdSettings, Follower, Keys, Lease};
use phasegate_module::Text;
use phasegate_telemetry::log;
use serde_json::Value;
use tokio::{sync::mpsc, task::JoinSet, time::sleep};

use crate::{
    proof::Proof,
    store::{self, NameRecord, Store},
};

pub(crate) struct Fleet {
    /// That of its settings.
    pub(crate) id: u128,
    keys: Keys,
    _following: JoinSet<()>,
}

/// The right to order for one name.
pub(crate) struct Claim {
    fleet: Rc<Fleet>,
    name: Text,
    lease: Lease,
}

impl Fleet {
    /// Sends every change under the prefix to `news`, beginning with a listing, until it is dropped.
    pub(crate) fn join(settings: &Arc<EtcdSettings>, news: mpsc::Sender<Changes>) -> Self {
        let mut following = JoinSet::new();
        following.spawn_local(follow(Follower::new(settings.clone()), news));
        Self { id: settings.id, keys: Keys::new(settings.clone()), _following: following }
    }

    /// `None` if another machine is ordering.
    pub(crate) async fn claim(self: Rc<Self>, name: &Text) -> io::Result<Option<Claim>> {
        let lease = self.keys.lease(LEASE).await?;
        let is_ours = self.keys.create(&format!("{LOCKS}{name}"), b"", Some(&lease)).await?;
        Ok(is_ours.then(|| Claim { fleet: self, name: name.clone(), lease }))
    }

    /// One that cannot be read counts as absent, and the next order replaces it.
    pub(crate) async fn record(&self, name: &str) -> io::Result<NameRecord> {
        let value = self.keys.get(&format!("{NAMES}{name}")).await?;
        Ok(value.and_then(|value| NameRecord::decode(&value, name).ok()).unwrap_or_default())
    }

    /// Tells the fleet whatever of `ours` it does not know.
    pub(crate) async fn share(&self, name: &str, ours: NameRecord) -> io::Result<()> {
        let known = self.record(name).await?;
        if !ours.has_news_for(&known) {
            return Ok(());
        }
        self.keys.put(&format!("{NAMES}{name}"), &known.merged(ours).encode(), None).await
    }

    /// Gives the fleet our account if it has none, or takes the fleet's if we have none. An external account's key often works only once.
    pub(crate) async fn share_account(&self, store: &Store, directory: &str) -> io::Result<()> {
        let path = store.account_path(directory);
        let key = format!("accounts/{}", path.file_stem().unwrap_or_default().display());
        if let Ok(Some(ours)) = store.read_account::<Value>(directory) {
            return self.keys.create(&key, &store::encode(&ours), None).await.map(drop);
        }
        match self.keys.get(&key).await?.and_then(|value| store::decode::<Value>(&value).ok()) {
            Some(theirs) if !path.exists() => {
                store.write_account(directory, &theirs).map_err(io::Error::other)
            }
            _ => Ok(()),
        }
    }
}

impl Claim {
    /// Has every machine answer the challenge, since the authority may reach any.
    pub(crate) async fn show(&self, proof: &Proof) -> io::Result<()> {
        self.fleet
            .keys
            .put(&format!("{PROOFS}{}", self.name), &store::encode(proof), Some(&self.lease))
            .await?;
        sleep(TIME_TO_SPREAD).await;
        Ok(())
    }

    /// Keeps the claim for as long as `work` takes. If etcd is lost meanwhile, at worst two machines order.
    pub(crate) async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        let renewing = async {
            loop {
                sleep(LEASE / 4).await;
                _ = self.fleet.keys.renew(&self.lease).await;
            }
        };
        tokio::select! {
            done = work => done,
            never = renewing => never,
        }
    }

    /// Call when the fleet has the outcome, so that the next to claim the name finds it.
    pub(crate) async fn release(self) {
        _ = self.fleet.keys.revoke(&self.lease).await;
    }
}

async fn follow(mut follower: Follower, news: mpsc::Sender<Changes>) {
    let mut has_warned = false;
    loop {
        match follower.next().await {
            Ok(changes) => {
                has_warned = false;
                _ = news.send(changes).await;
            }
            Err(error) if !std::mem::replace(&mut has_warned, true) => {
                log::warn(format_args!("ACME: cannot follow etcd at {}: {error}", follower.endpoint()));
            }
            Err(_) => {}
        }
    }
}

pub(crate) const NAMES: &str = "names/";
pub(crate) const LOCKS: &str = "locks/";
pub(crate) const PROOFS: &str = "proofs/";
const LEASE: Duration = Duration::from_secs(20);
/// A watch takes milliseconds. A machine that is later than this costs one failed validation.
const TIME_TO_SPREAD: Duration = Duration::from_secs(1);
