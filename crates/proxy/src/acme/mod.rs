//! Certificates by ACME (RFC 8555), one for each name.
//!
//! Workers only read the [`Keyring`]. A thread of its own runs the `schedule`, which takes each name that is due
//! through an `order` with the `account`, over `http`. Every step that must not be repeated is in the `store`
//! first, so the thread can be stopped at any wait, and the next process goes on from there.

mod account;
mod certificate;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;
mod http;
mod keyring;
mod order;
mod schedule;
mod store;

use std::{
    cell::{Cell, RefCell},
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use arc_swap::ArcSwap;
pub(crate) use keyring::Keyring;
use serde_json::{Value, json};
use store::Store;
use tokio::{
    runtime::LocalOptions,
    sync::{mpsc, oneshot},
};

use crate::{
    config::Config,
    observe::{Family, Samples, log},
    request::unix_time,
};

/// The main thread's hold on the ACME thread, which runs only in the generation that accepts connections: that
/// is the one which the authority's validation reaches.
pub(crate) struct Acme {
    config: Arc<ArcSwap<Config>>,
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
    pub(crate) fn new(config: Arc<ArcSwap<Config>>, keyring: Arc<Keyring>) -> Self {
        let first = config.load_full();
        let store = Store::under(&first.settings.fixed.state_dir);
        for name in first.acme_names.keys() {
            // What cannot be read is due, and is reported when its turn comes.
            if let Some(certificate) = store.read_name(name).ok().and_then(|record| record?.certificate) {
                keyring.hold(name, certificate);
            }
        }
        Self { config, keyring, store, is_accepting: false.into(), thread: RefCell::default() }
    }

    /// Call before accepting: an authority may be on its way to validate an order of the last process.
    pub(crate) fn resume(&self) {
        self.is_accepting.set(true);
        let config = self.config.load();
        if config.settings.acme.is_some() && self.thread.borrow().is_none() {
            for (name, order) in self.store.open_orders() {
                if let Some(proof) = order.proof.filter(|_| config.acme_names.contains_key(&*name)) {
                    _ = self.keyring.publish(&name, &proof);
                }
            }
        }
        self.follow_config();
    }

    /// Call when the config has changed.
    pub(crate) fn follow_config(&self) {
        let mut thread = self.thread.borrow_mut();
        match &*thread {
            Some(thread) => _ = thread.changes.try_send(()),
            None if self.is_accepting.get() && self.config.load().settings.acme.is_some() => {
                *thread = self
                    .spawn()
                    .inspect_err(|error| log::error(format_args!("ACME cannot start: {error}")))
                    .ok();
            }
            None => {}
        }
    }

    /// Stops ordering, without waiting for the authority. The keyring serves on.
    pub(crate) async fn pause(&self) {
        self.is_accepting.set(false);
        if let Some(Thread { changes, stopped }) = self.thread.take() {
            drop(changes);
            _ = stopped.await;
        }
    }

    pub(crate) fn add_counters(&self, samples: &mut Samples) {
        samples.add(Family::AcmeOrders, &[("result", "issued")], self.keyring.issued.load(Relaxed));
        samples.add(Family::AcmeOrders, &[("result", "failed")], self.keyring.failed.load(Relaxed));
    }

    pub(crate) fn add_gauges(&self, samples: &mut Samples) {
        let (names, now) = (self.config.load().acme_names.clone(), unix_time().as_secs());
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
    pub(crate) fn status(&self) -> Value {
        let (config, now) = (self.config.load(), unix_time().as_secs());
        let (mut missing, mut due) = (Vec::new(), Vec::new());
        for name in config.acme_names.keys() {
            match self.keyring.certificate(name) {
                Some(held) if now < held.renew_at => {}
                Some(held) if now < held.expires_at => due.push(&**name),
                _ => missing.push(&**name),
            }
        }
        let names = config.acme_names.len();
        let valid = names - missing.len();
        missing.truncate(NAMES_IN_STATUS);
        due.truncate(NAMES_IN_STATUS);
        let status = json!({ "names": names, "valid": valid, "missing": missing, "due": due });
        if config.settings.acme.is_some() { status } else { Value::Null }
    }

    fn spawn(&self) -> io::Result<Thread> {
        let ((changes, changed), (stopping, stopped)) = (mpsc::channel(1), oneshot::channel());
        let (config, keyring, store) = (self.config.clone(), self.keyring.clone(), self.store.clone());
        std::thread::Builder::new().name("acme".into()).spawn(move || {
            let _stopping = stopping;
            match tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build_local(LocalOptions::default())
            {
                Ok(runtime) => {
                    runtime.block_on(schedule::run(config, keyring, store, changed));
                    runtime.shutdown_background();
                }
                Err(error) => log::error(format_args!("ACME cannot start: {error}")),
            }
        })?;
        Ok(Thread { changes, stopped })
    }
}

/// Why a name got no certificate this time.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Authority(#[from] instant_acme::Error),
    #[error(transparent)]
    Store(#[from] store::StoreError),
    #[error("cannot make a key or a request: {0}")]
    Key(#[from] rcgen::Error),
    #[error("the certificate that was issued is unusable: {0}")]
    Unusable(String),
    #[error("the authority does not offer the challenge that was to be used")]
    NoChallenge,
    #[error("the order is invalid: {0}")]
    Invalid(String),
    #[error("the order took too long")]
    TimedOut,
    #[error("the ACME client panicked")]
    Panicked,
}

const NAMES_IN_STATUS: usize = 100;
