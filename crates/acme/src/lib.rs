//! Certificates by ACME (RFC 8555), one for each name.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! Workers only read the [`Keyring`]. A thread of its own runs the `schedule`, which takes each name that is due
//! through an `order` with the `account`, over `http`. Every step that must not be repeated is in the `store`
//! first, so the thread can be stopped at any wait, and the next process goes on from there. `dns` writes the records for DNS-01, and a
//! `fleet` shares its orders through etcd.

#![expect(missing_docs, reason = "internal: an item has a comment where its name does not say it all")]

mod account;
mod certificate;
mod dns;
mod failure;
mod fleet;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod http;
mod keyring;
mod order;
mod pace;
mod proof;
mod schedule;
mod service;
mod settings;
mod store;

pub use dns::{Dns, DnsProvider, TsigAlgorithm, Updates};
pub use keyring::Keyring;
pub use service::Acme;
pub use settings::{AcmeNames, AcmeSettings, ChallengeKind, Demand};
