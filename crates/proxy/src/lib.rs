//! Client connections and the request path: it carries requests between sockets and the engine.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! The parts, in the order that a request meets them:
//!
//! - `client` accepts a connection on a `worker` thread, and speaks PROXY, TLS, and HTTP with the peer.
//! - `datagram` brings each datagram to the process and worker that it belongs to: for HTTP/3 in `client`, or for a UDP flow.
//! - `layers` lets a user's tower stack stand around the rest, which it sees as a `service`.
//! - `request` runs the phases, has their effects performed, gets the content, and sends it.
//!   `background` has the work that no client waits for.
//! - `tcp` screens and relays the connections and flows of listeners that do not speak HTTP.

#![expect(missing_docs, reason = "internal: an item has a comment where its name does not say it all")]

mod background;
mod client;
mod datagram;
mod layers;
mod request;
mod service;
mod slow_lane;
pub mod tcp;
mod worker;

use phasegate_captures as capture;
use phasegate_effects::{chosen, fetch, origins, own_effects, per_zone, verifier};
use phasegate_legacy as legacy;
use phasegate_peer as peer;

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

/// What a binary adds to the proxy beside its modules.
#[derive(Default)]
pub struct Extensions {
    pub layers: Layers,
    pub effects: OwnEffects,
}
