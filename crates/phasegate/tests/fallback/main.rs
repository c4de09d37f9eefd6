//! Requests that go to the legacy proxy, against the real binary. `PHASEGATE_BINARY` names another build of it.

mod addresses;
mod decisions;
mod failures;
mod identity;
#[path = "../http/io.rs"]
mod io;
mod nginx;
mod odd;
#[path = "../http/peer.rs"]
#[expect(dead_code, reason = "only the client's half is needed here")]
mod peer;
mod reasons;
mod required;
mod rig;
mod same_bytes;
mod streams;
mod tls;
mod translation;
