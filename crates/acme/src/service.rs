//! Starts, pauses and reports on the ACME thread.

use std::{
    cell::{Cell, RefCell},
    io,
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use phasegate_net::{Current, unix_time};
use phasegate_telemetry::{Family, Samples, log};
use serde_json::{Value, json};
use tokio::{
    runtime::LocalOptions,
    sync::{mpsc, oneshot},
};

use crate::{keyring::Keyring, settings::Demand, store::Store};

/// The main thread's hold on the ACME thread, which runs only in the generation that accepts connections: that
/// is the one which the authority's validation reaches.
pub struct Acme {
    demand: Current<Demand>,
    keyring: Arc<Keyring>,
    store: Store,
    is_accepting: Cell<bool>,
    thread: RefCell<Option<Thread>>,
}

struct Thread {
    /// A message says that the config has changed. Dropping this stops the thread.
    changes: mpsc::Sender<()>,
    /// Its sender is dropped once the thread can write no more.
    stopped: oneshot::Receiver<()>,
}

impl Acme {
    /// Puts the stored certificates on the keyring, so that the first handshake has them.
    pub fn new(demand: Current<Demand>, state_dir: &Path, keyring: Arc<Keyring>) -> Self {
        let store = Store::under(state_dir);
        for name in demand().names.keys() {
            // What cannot be read is due, and is reported when its turn comes.
            if let Some(certificate) = store.read_name(name).ok().and_then(|record| record?.certificate) {
                keyring.hold(name, certificate);
            }
        }
        Self { demand, keyring, store, is_accepting: false.into(), thread: RefCell::default() }
    }

    /// Call before accepting: an authority may be on its way to validate an order of the last process.
    pub fn resume(&self) {
        self.is_accepting.set(true);
        let demand = (self.demand)();
        if demand.settings.is_some() && self.thread.borrow().is_none() {
            for (name, order) in self.store.open_orders() {
                if let Some(proof) = order.proof.filter(|_| demand.names.contains_key(&*name)) {
                    _ = self.keyring.publish(&name, &proof);
                }
            }
        }
        self.follow_config();
    }

    /// Call when the config has changed.
    pub fn follow_config(&self) {
        let mut thread = self.thread.borrow_mut();
        match &*thread {
            Some(thread) => _ = thread.changes.try_send(()),
            None if self.is_accepting.get() && (self.demand)().settings.is_some() => {
                *thread = self
                    .spawn()
                    .inspect_err(|error| log::error(format_args!("ACME cannot start: {error}")))
                    .ok();
            }
            None => {}
        }
    }

    /// Stops ordering, without waiting for the authority. The keyring serves on.
    pub async fn pause(&self) {
        self.is_accepting.set(false);
        if let Some(Thread { changes, stopped }) = self.thread.take() {
            drop(changes);
            _ = stopped.await;
        }
    }

    pub fn add_counters(&self, samples: &mut Samples) {
        samples.add(Family::AcmeOrders, &[("result", "issued")], self.keyring.issued.load(Relaxed));
        samples.add(Family::AcmeOrders, &[("result", "failed")], self.keyring.failed.load(Relaxed));
    }

    pub fn add_gauges(&self, samples: &mut Samples) {
        let names = (self.demand)().names;
        let now = unix_time().as_secs();
        let held: Vec<_> = names.keys().filter_map(|name| self.keyring.certificate(name)).collect();
        let valid = held.iter().filter(|it| now < it.expires_at).count();
        let current = held.iter().filter(|it| now < it.renew_at).count();
        for (state, count) in
            [("current", current), ("due", valid - current), ("missing", names.len() - valid)]
        {
            samples.add(Family::AcmeCertificates, &[("state", state)], count as u64);
        }
        for name in names.keys() {
            if let Some(held) = self.keyring.certificate(name) {
                samples.add(
                    Family::CertificateExpiry,
                    &[("source", "acme"), ("name", name)],
                    held.expires_at,
                );
            }
        }
        if let Some(earliest) = held.iter().map(|it| it.expires_at).min() {
            samples.add(Family::AcmeEarliestExpiry, &[], earliest);
        }
    }

    /// What `status` shows; null without `[acme]`.
    pub fn status(&self) -> Value {
        let demand = (self.demand)();
        let now = unix_time().as_secs();
        let mut missing = Vec::new();
        let mut due = Vec::new();
        for name in demand.names.keys() {
            match self.keyring.certificate(name) {
                Some(held) if now < held.renew_at => {}
                Some(held) if now < held.expires_at => due.push(&**name),
                _ => missing.push(&**name),
            }
        }
        let names = demand.names.len();
        let valid = names - missing.len();
        missing.truncate(NAMES_IN_STATUS);
        due.truncate(NAMES_IN_STATUS);
        let status = json!({ "names": names, "valid": valid, "missing": missing, "due": due });
        if demand.settings.is_some() { status } else { Value::Null }
    }

    fn spawn(&self) -> io::Result<Thread> {
        let (changes, changed) = mpsc::channel(1);
        let (stopping, stopped) = oneshot::channel();
        let demand = self.demand.clone();
        let keyring = self.keyring.clone();
        let store = self.store.clone();
        std::thread::Builder::new().name("acme".into()).spawn(move || {
            let _stopping = stopping;
            match tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build_local(LocalOptions::default())
            {
                Ok(runtime) => {
                    runtime.block_on(crate::schedule::run(demand, keyring, store, changed));
                    runtime.shutdown_background();
                }
                Err(error) => log::error(format_args!("ACME cannot start: {error}")),
            }
        })?;
        Ok(Thread { changes, stopped })
    }
}

const NAMES_IN_STATUS: usize = 100;
