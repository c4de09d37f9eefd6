//! A client's HTTP/3 connection, on quinn's QUIC without its runtime: all of a connection stays on one worker, and takes no lock.
//!
//! The worker's `endpoint` admits a connection, whose `handshake` is that of TLS on TCP. A task drives the `connection`, and each
//! `stream` has another.

mod connection;
mod endpoint;
mod handshake;
mod stream;

pub(crate) use endpoint::Endpoint;
