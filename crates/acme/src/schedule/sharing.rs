//! The schedule's part in a fleet: taking turns with the other machines, and exchanging certificates with them.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    rc::Rc,
    sync::Arc,
};

use phasegate_fleet::{Change, Changes};
use phasegate_module::Text;
use phasegate_net::unix_time;
use phasegate_telemetry::log;
use tokio::{sync::mpsc, task::JoinSet};

use super::{Outcome, Schedule, is_due};
use crate::{
    AcmeSettings, ChallengeKind,
    fleet::{Claim, Fleet, LOCKS, NAMES, PROOFS},
    order::Desk,
    store::{self, NameRecord},
};

#[derive(Default)]
pub(super) struct Sharing {
    pub(super) fleet: Option<Rc<Fleet>>,
    /// The names that another machine is ordering, and those that etcd could not be asked about, with when to ask again.
    put_off: BTreeMap<Text, u64>,
    /// The names of which the fleet may not know our record.
    unshared: BTreeSet<Text>,
    /// Each gives its name back if it has failed.
    writes: JoinSet<Option<Text>>,
}

impl Sharing {
    pub(super) fn is_put_off(&self, name: &Text, now: u64) -> bool {
        self.put_off.get(name).is_some_and(|&until| now < until)
    }

    pub(super) fn put_off(&mut self, name: Text) {
        self.put_off.insert(name, unix_time().as_secs() + SECONDS_PUT_OFF);
    }

    /// Tells the fleet of `record`, and then gives up the `claim` on its name.
    pub(super) fn share(&mut self, name: Text, record: NameRecord, claim: Option<Claim>) {
        let Some(fleet) = self.fleet.clone() else { return };
        self.writes.spawn_local(async move {
            if let Err(error) = fleet.share(&name, record).await {
                log::warn(format_args!("ACME: cannot give the fleet the certificate for {name}: {error}"));
                return Some(name);
            }
            claim?.release().await;
            None
        });
    }
}

impl Schedule {
    /// Follows the config, and writes a few of the records that the fleet lacks.
    pub(super) fn tend_fleet(&mut self, settings: Option<&AcmeSettings>, news: &mpsc::Sender<Changes>) {
        let sharing = &mut self.sharing;
        let wanted = settings.and_then(|settings| settings.fleet.as_ref());
        if wanted.map(|it| it.id) != sharing.fleet.as_ref().map(|it| it.id) {
            *sharing = Sharing {
                fleet: wanted.map(|it| Fleet::join(it, news.clone()).into()),
                ..Sharing::default()
            };
        }
        let now = unix_time().as_secs();
        sharing.put_off.retain(|_, until| now < *until);
        while let Some(ended) = sharing.writes.try_join_next() {
            if let Ok(Some(name)) = ended {
                sharing.unshared.insert(name.clone());
                sharing.put_off(name);
            }
        }
        let room = WRITES_AT_ONCE.saturating_sub(sharing.writes.len());
        let next: Vec<_> =
            sharing.unshared.extract_if(.., |name| !sharing.put_off.contains_key(name)).take(room).collect();
        for (name, record) in next.iter().filter_map(|name| self.records.get_key_value(name)) {
            sharing.share(name.clone(), record.clone(), None);
        }
    }

    pub(super) fn hear(&mut self, changes: Changes, settings: &AcmeSettings) {
        // A cluster that has never been written to lists nothing, and does not call that whole.
        if changes.is_whole || changes.list.is_empty() {
            let held = self.records.iter().filter(|(_, record)| record.certificate.is_some());
            self.sharing.unshared.extend(held.map(|(name, _)| name.clone()));
        }
        for Change { key, value, .. } in changes.list {
            let key = String::from_utf8_lossy(&key);
            let name_after = |kind: &str| Some(self.names.get_key_value(key.strip_prefix(kind)?)?.0.clone());
            if let Some((name, value)) = name_after(NAMES).zip(value.as_ref()) {
                match NameRecord::decode(value, &name) {
                    Ok(theirs) => self.take_from_fleet(&name, theirs),
                    Err(why) => log::warn(format_args!("ACME: etcd's value for {name} is corrupt: {why}")),
                }
            } else if let Some(name) = key.strip_prefix(PROOFS) {
                // The name may be a new tenant's that has yet to arrive here.
                match value.and_then(|value| store::decode(&value).ok()) {
                    Some(proof) => _ = self.desk.keyring.publish(name, &proof),
                    None => self.desk.keyring.withdraw(name),
                }
            } else if key.starts_with(LOCKS) && value.is_some() && !changes.is_whole {
                // The authority's allowance is for the fleet's account, whoever orders.
                self.desk
                    .store
                    .pace(&settings.directory)
                    .count_order(unix_time().as_secs(), settings.orders_per_hour);
            }
        }
    }

    /// It is kept on disk too, so that a start needs no etcd.
    pub(super) fn take_from_fleet(&mut self, name: &Text, theirs: NameRecord) {
        let Some(ours) = self.records.get(name).cloned() else { return };
        if !ours.has_news_for(&theirs) {
            self.sharing.unshared.remove(name);
        }
        if theirs.has_news_for(&ours) {
            let record = ours.merged(theirs);
            if let Err(error) = self.desk.store.write_name(name, &record) {
                log::error(format_args!("ACME: {error}"));
            }
            self.adopt(name, record);
        }
    }
}

/// Orders for `name`, unless another machine is doing so or has done so.
pub(super) async fn order_for_fleet(
    fleet: Rc<Fleet>,
    desk: &Desk,
    settings: &Arc<AcmeSettings>,
    name: &Text,
    challenge: ChallengeKind,
) -> io::Result<Outcome> {
    let is_settled = |record: &NameRecord| !is_due(record, settings, unix_time().as_secs());
    // Asking first spares the lock, which counts as an order.
    if let Some(known) = Some(fleet.record(name).await?).filter(is_settled) {
        return Ok(Outcome::Known(known));
    }
    let Some(claim) = fleet.clone().claim(name).await? else { return Ok(Outcome::PutOff) };
    if let Some(known) = Some(fleet.record(name).await?).filter(is_settled) {
        claim.release().await;
        return Ok(Outcome::Known(known));
    }
    fleet.share_account(&desk.store, &settings.directory).await?;
    let obtained = claim.during(super::obtain_in_time(desk, settings, name, challenge, Some(&claim))).await;
    // The order may have registered it. If this fails, the next order tries again.
    _ = fleet.share_account(&desk.store, &settings.directory).await;
    Ok(Outcome::Ordered(obtained, Some(claim)))
}

const SECONDS_PUT_OFF: u64 = 10;
const WRITES_AT_ONCE: usize = 50;
