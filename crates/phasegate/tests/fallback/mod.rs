//! Requests that go to the legacy proxy, against the real binary.

mod addresses;
mod decisions;
mod failures;
mod identity;
mod nginx;
mod odd;
mod reasons;
mod required;
mod rig;
mod same_bytes;
mod streams;
mod tls;
mod translation;
