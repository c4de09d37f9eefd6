//! HTTP and TLS on the wire, against the real binary.

mod addresses;
mod bodies;
mod body_rules;
mod connections;
mod headers;
pub(crate) mod io;
mod large;
mod lists;
mod paths;
pub(crate) mod peer;
mod protection;
mod retries;
mod rig;
mod same_target;
mod signed_in;
mod spliced;
mod tls;
mod vouching;
