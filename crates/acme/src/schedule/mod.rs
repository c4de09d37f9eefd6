//! Which name is ordered when. It goes by the wall clock, looked at once a second, so that a suspended machine or
//! a corrected clock needs no special care.

mod sharing;

use std::{
    collections::BTreeMap,
    fs::File,
    rc::Rc,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use crate::{ChallengeKind, fleet::Claim};
use jiff::Timestamp;
use phasegate_module::Text;
use phasegate_net::{Current, unix_time};
use phasegate_telemetry::log;
use sharing::Sharing;
use tokio::{
    sync::mpsc,
    task::{self, JoinSet},
    time::{sleep, timeout},
};

use crate::{
    account::Accounts,
    certificate::Certificate,
    failure::Failure,
    keyring::Keyring,
    order::{Desk, leaves_order_open},
    settings::{AcmeNames, AcmeSettings, Demand},
    store::{NameRecord, Store, or_set_aside},
};

/// Keeps the certificates of the config's names current, until `changed` closes.
pub(crate) async fn run(
    demand: Current<Demand>,
    keyring: Arc<Keyring>,
    store: Store,
    mut changed: mpsc::Receiver<()>,
) {
    let mut schedule = Schedule {
        desk: Rc::new(Desk { accounts: Accounts::default(), keyring, store }),
        names: Arc::default(),
        records: BTreeMap::new(),
        orders: JoinSet::new(),
        ordering: BTreeMap::new(),
        lock: None,
        sharing: Sharing::default(),
    };
    let (news, mut heard) = mpsc::channel(1);
    loop {
        let Demand { settings, names } = demand();
        schedule.follow(names);
        schedule.tend_fleet(settings.as_deref(), &news);
        settings.iter().for_each(|settings| schedule.start_due(settings));
        tokio::select! {
            biased;
            change = changed.recv() => if change.is_none() { break },
            Some(ended) = schedule.orders.join_next_with_id() => schedule.end(ended),
            Some(changes) = heard.recv() => if let Some(settings) = &settings {
                schedule.hear(changes, settings);
            },
            () = sleep(Duration::from_secs(1)) => {}
        }
    }
    // A certificate that has arrived is stored, and the rest stay open for the next process.
    schedule.orders.abort_all();
    while let Some(ended) = schedule.orders.join_next_with_id().await {
        schedule.end(ended);
    }
}

struct Schedule {
    desk: Rc<Desk>,
    names: Arc<AcmeNames>,
    /// One for each of `names`.
    records: BTreeMap<Text, NameRecord>,
    orders: JoinSet<Outcome>,
    /// The names of `orders`, with their tasks and their records as they began.
    ordering: BTreeMap<Text, (task::Id, NameRecord, Duration)>,
    /// Held while there are orders.
    lock: Option<File>,
    sharing: Sharing,
}

/// How a name's turn has ended.
enum Outcome {
    /// With the fleet's leave to order, if it has one.
    Ordered(Result<Certificate, Failure>, Option<Claim>),
    /// Another machine has seen to it.
    Known(NameRecord),
    /// Another machine is ordering, or etcd cannot be asked.
    PutOff,
}

impl Schedule {
    fn follow(&mut self, names: Arc<AcmeNames>) {
        if Arc::ptr_eq(&self.names, &names) {
            return;
        }
        self.records.retain(|name, _| names.contains_key(name));
        self.desk.keyring.keep_only(|name| names.contains_key(name));
        for name in names.keys() {
            if !self.records.contains_key(name) {
                // What cannot be read is due, and is reported when its turn comes.
                let stored = self.desk.store.read_name(name).ok().flatten();
                self.adopt(name, stored.unwrap_or_default());
            }
        }
        self.names = names;
    }

    fn adopt(&mut self, name: &Text, record: NameRecord) {
        record.certificate.iter().for_each(|certificate| self.desk.keyring.hold(name, certificate.clone()));
        self.records.insert(name.clone(), record);
    }

    /// Names that have not failed go first, of those the renewals, and then each zone's first name, second name
    /// and so on. So neither a name that fails nor a zone with many keeps the others waiting.
    fn start_due(&mut self, settings: &Arc<AcmeSettings>) {
        let now = unix_time().as_secs();
        let pace = self.desk.store.pace(&settings.directory);
        let waiting = self
            .records
            .iter()
            .filter(|(name, _)| !self.ordering.contains_key(*name) && !self.sharing.is_put_off(name, now));
        let mut due: Vec<_> = waiting
            .filter(|(_, record)| is_due(record, settings, now))
            .map(|(name, it)| {
                (it.failures, it.certificate.is_none(), self.names.get(name).copied(), name.clone())
            })
            .collect();
        due.sort_unstable();
        for (failures, .., name) in due {
            // An order for a host that does not answer takes long, so those that have failed leave room.
            let at_once = if failures == 0 { ORDERS_AT_ONCE } else { ORDERS_AT_ONCE / 2 };
            if self.ordering.len() >= at_once || !pace.allows_order(now) {
                break;
            }
            match self.start(&name, settings, now) {
                Ok(Turn::Taken) => {}
                Ok(Turn::Locked) => break,
                Err(failure) => {
                    let record = self.records.get(&name).cloned().unwrap_or_default();
                    let record = self.failed(&name, record, &failure, settings.retry_after);
                    self.adopt(&name, record);
                }
            }
        }
        if self.ordering.is_empty() {
            self.lock = None;
        }
    }

    /// Nothing is ordered unless the store works: a certificate that is not kept would be ordered at every start.
    fn start(&mut self, name: &Text, settings: &Arc<AcmeSettings>, now: u64) -> Result<Turn, Failure> {
        if self.lock.is_none() {
            let Some(lock) = self.desk.store.lock()? else { return Ok(Turn::Locked) };
            self.lock = Some(lock);
        }
        // Another process may have dealt with it since it was read.
        let known = self.records.get(name).cloned().unwrap_or_default();
        let stored = or_set_aside(self.desk.store.read_name(name))?;
        let record = stored.unwrap_or_default().merged(known);
        self.adopt(name, record.clone());
        if is_due(&record, settings, now) {
            let challenges = settings.challenges_for(name);
            let challenge =
                *challenges.iter().cycle().nth(record.failures as usize).ok_or(Failure::NoChallenge)?;
            let fleet = self.sharing.fleet.clone();
            if fleet.is_none() {
                self.desk.store.pace(&settings.directory).count_order(now, settings.orders_per_hour);
            }
            let desk = self.desk.clone();
            let own_settings = settings.clone();
            let own_name = name.clone();
            let task = self.orders.spawn_local(async move {
                let Some(fleet) = fleet else {
                    return Outcome::Ordered(
                        obtain_in_time(&desk, &own_settings, &own_name, challenge, None).await,
                        None,
                    );
                };
                sharing::order_for_fleet(fleet, &desk, &own_settings, &own_name, challenge)
                    .await
                    .unwrap_or_else(|error| {
                        log::warn(format_args!("ACME: the order for {own_name} waits for etcd: {error}"));
                        Outcome::PutOff
                    })
            });
            self.ordering.insert(name.clone(), (task.id(), record, settings.retry_after));
        }
        Ok(Turn::Taken)
    }

    fn end(&mut self, ended: Result<(task::Id, Outcome), task::JoinError>) {
        let (id, outcome) = match ended {
            Err(error) if error.is_cancelled() => return,
            ended => {
                ended.unwrap_or_else(|error| (error.id(), Outcome::Ordered(Err(Failure::Panicked), None)))
            }
        };
        let ours = self.ordering.extract_if(.., |_, (task, ..)| *task == id).next();
        let Some((name, (_, record, retry_after))) = ours else { return };
        let (outcome, claim) = match outcome {
            Outcome::Ordered(outcome, claim) => (outcome, claim),
            Outcome::Known(theirs) => {
                self.take_from_fleet(&name, theirs);
                // If ours is newer and due all the same, as one from another authority is, we must not ask at once again.
                return self.sharing.put_off(name);
            }
            Outcome::PutOff => return self.sharing.put_off(name),
        };
        let Desk { keyring, store, .. } = &*self.desk;
        keyring.withdraw(&name);
        let is_over = !outcome.as_ref().is_err_and(leaves_order_open);
        let (record, news) = match outcome {
            Ok(certificate) => {
                let news = format!(
                    "ACME: obtained a certificate for {name}, valid until {}",
                    time(certificate.expires_at)
                );
                (NameRecord { certificate: Some(Arc::new(certificate)), ..NameRecord::default() }, Some(news))
            }
            Err(failure) => (self.failed(&name, record, &failure, retry_after), None),
        };
        match store.write_name(&name, &record) {
            Ok(()) if is_over => store.remove_order(&name),
            Ok(()) => {}
            Err(error) => log::error(format_args!("ACME: {error}")),
        }
        if let Err(error) = store.write_paces() {
            log::error(format_args!("ACME: {error}"));
        }
        self.sharing.share(name.clone(), record.clone(), claim);
        if self.names.contains_key(&name) {
            self.adopt(&name, record);
        }
        if let Some(news) = news {
            self.desk.keyring.issued.fetch_add(1, Relaxed);
            log::info(format_args!("{news}"));
        }
    }

    fn failed(&self, name: &str, record: NameRecord, failure: &Failure, retry_after: Duration) -> NameRecord {
        let failures = record.failures.saturating_add(1);
        let failed_at = unix_time().as_secs();
        let next = time(failed_at + wait(retry_after, failures));
        self.desk.keyring.failed.fetch_add(1, Relaxed);
        log::warn(format_args!("ACME: no new certificate for {name}: {failure}; trying again at {next}"));
        NameRecord { failures, failed_at, ..record }
    }
}

async fn obtain_in_time(
    desk: &Desk,
    settings: &Arc<AcmeSettings>,
    name: &str,
    challenge: ChallengeKind,
    claim: Option<&Claim>,
) -> Result<Certificate, Failure> {
    let time = ORDER_TIMEOUT + settings.dns.as_ref().map_or(Duration::ZERO, |dns| dns.wait);
    timeout(time, desk.obtain(settings, name, challenge, claim)).await.unwrap_or(Err(Failure::TimedOut))
}

enum Turn {
    Taken,
    /// Another process is ordering.
    Locked,
}

/// A certificate from another authority, such as a staging one, serves only until it can be replaced.
fn is_due(record: &NameRecord, settings: &AcmeSettings, now: u64) -> bool {
    let is_current = |it: &Arc<Certificate>| now < it.renew_at && it.issued.directory == settings.directory;
    // A failure in the future means that the clock was wrong, and must not put off the next attempt for years.
    let is_waiting =
        now.checked_sub(record.failed_at).is_some_and(|it| it < wait(settings.retry_after, record.failures));
    !record.certificate.as_ref().is_some_and(is_current) && !is_waiting
}

/// In seconds, after this many failures in a row.
fn wait(first: Duration, failures: u32) -> u64 {
    let first = first.as_secs().max(1);
    failures.checked_sub(1).map_or(0, |doublings| (first << doublings.min(16)).min(LONGEST_WAIT.max(first)))
}

fn time(seconds: u64) -> Timestamp {
    seconds.try_into().ok().and_then(|seconds| Timestamp::from_second(seconds).ok()).unwrap_or(Timestamp::MAX)
}

const ORDERS_AT_ONCE: usize = 4;
const ORDER_TIMEOUT: Duration = Duration::from_secs(300);
/// Short enough for several attempts in the last third of a six-day certificate.
const LONGEST_WAIT: u64 = 6 * 3600;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_six_hours() {
        let waits = [0, 1, 2, 3, 8, 9, u32::MAX].map(|failures| wait(Duration::from_secs(120), failures));
        assert_eq!(waits, [0, 120, 240, 480, 15_360, 21_600, 21_600]);
        assert_eq!(wait(Duration::from_millis(1), 1), 1);
    }
}
