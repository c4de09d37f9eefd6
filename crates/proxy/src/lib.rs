//! Client connections and the request path: it carries requests between sockets and the engine.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! The parts, in the order that a request meets them:
//!
//! - `client` accepts a connection on a `worker` thread, and speaks PROXY, TLS, HTTP/1 or HTTP/2 with the `peer`.
//! - `datagram` brings each datagram to the process and worker that it belongs to: for HTTP/3 in `client`, or for a UDP flow.
//! - `layers` lets a user's tower stack stand around the rest, which it sees as a `service`.
//! - `request` runs the phases, performs their effects (`fetch`, `verifier`, `own_effects`), gets the content, and sends it.
//!   `origins` has the servers that modules choose, and `background` the work that no client waits for.
//! - `legacy` has the connections to the proxy that Phasegate replaces, and compares its answers with ours.
//! - `capture` records live requests for `phasegate capture`.
//! - `tcp` screens and relays the connections and flows of listeners that do not speak HTTP.

#![expect(missing_docs, reason = "internal: an item has a comment where its name does not say it all")]

mod background;
mod capture;
mod chosen;
mod client;
mod datagram;
mod fetch;
mod layers;
mod legacy;
mod origins;
mod own_effects;
mod peer;
mod per_zone;
mod request;
mod service;
mod slow_lane;
pub mod tcp;
mod verifier;
mod worker;

pub use capture::{
    Action, Assumptions, Capture, CaptureCommand, Effect, EffectResult, Failure, Fate, Forwarded, Inputs,
    Message, Octets, Outcome, Texts, Tls, effects, obey_capture,
};
pub use client::run_worker;
pub use datagram::{Datagrams, Inheritance, Port, SavedFlow};
pub use layers::Layers;
pub use legacy::{LoopGuard, MismatchLog, Mismatches};
pub use own_effects::OwnEffects;
pub use peer::{Peer, Probe, TlsSession};
pub use request::{
    FolderAnswer, Gate, Relay, Surroundings, Upload, entry, forwarding, read_static_head, static_files,
};
pub use service::{Body, ClientAddress, RequestService};
pub use worker::{Accepted, Command, Dealing, ListenSocket, Shared, Via, WorkerHandle};

#[cfg(feature = "fuzzing")]
pub use tcp::fuzzing;

/// What a binary adds to the proxy beside its modules.
#[derive(Default)]
pub struct Extensions {
    pub layers: Layers,
    pub effects: OwnEffects,
}
