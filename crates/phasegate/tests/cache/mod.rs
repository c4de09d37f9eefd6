//! The cache on the wire, against the real binary.
//!
//! A response is made stale by the `Age` that it is sent with, so that no test sleeps.

mod concurrency;
mod config;
mod crashes;
mod disk;
mod fleet;
mod privacy;
mod purge;
mod restarts;
mod reuse;
mod rig;
mod slices;
mod stale;
mod tiers;
mod zone_rules;
