//! Whatever gives a response: groups of servers, and folders of static files.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! The parts, in the order that a request meets them:
//!
//! - `group` has the [`Upstream`], which chooses a server, keeps connections to it, and tracks its health.
//! - `address` connects to one address of a server.
//! - `protocol` speaks to it. A new protocol is a variant of [`Protocol`] and a file there.
//! - `static_files` answers from a [`Folder`] in place of servers, and finds the script that a PHP site runs.
//! - `legacy` is the proxy that Phasegate replaces, and `private` has the connections that belong to one client.

#![expect(missing_docs, reason = "internal: an item has a comment where its name does not say it all")]

mod address;
pub mod group;
mod legacy;
mod private;
mod protocol;
mod static_files;

pub use address::{Address, Server, ServerUrl, SourceAddresses, handshake};
pub use group::{
    Balance, Begun, Connection, HashKey, Health, HealthCheck, Lease, Lifetime, Load, Member, NginxBalance,
    NginxMethod, NginxServer, OnDemand, PassiveHealth, Pools, ProxyVersion, RetryOn, Reuse, Slot, TcpLease,
    TcpUpstream, UdpLease, Upstream, UpstreamStats, watch,
};
pub use legacy::{ClientAddress, Legacy};
pub use private::PrivateConnections;
pub use protocol::{BodySample, GivesHead, Halves, Http1Upstream, Outgoing, Protocol, final_head, read_body};
pub use static_files::{
    Digests, FileBody, Folder, Found, Listing, NotRun, Opened, OwnFiles, Patience, Script, ScriptPattern,
    Scripts, Survey, Wanted, Watch, describe, is_script, list, look, name, plain,
};
