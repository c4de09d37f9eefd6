//! What an operator relies on, tested against the real binary: upstreams, limits, fetches, metrics and logs.
//!
//! A timeout is tested from below by the clock, which a busy machine cannot upset. The only sleeps are those of
//! a peer that is slow on purpose.

mod balancing;
mod blocked_logs;
mod connections;
mod dns;
mod fetch;
mod health;
mod http2_client;
mod http2_limits;
mod http2_upstreams;
mod logs;
mod metrics;
pub(crate) mod plumbing;
mod pooling;
mod retries;
mod sizes;
mod slow_clients;
mod timeouts;
