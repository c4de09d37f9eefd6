//! What the instances of a fleet share.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! - `etcd` brings zones: a [`Follower`] lists them, and then watches for [`Changes`].
//! - `shared_limits` adds up the counts of rate limits in Redis.

#![expect(missing_docs, reason = "internal: an item has a comment where its name does not say it all")]

mod etcd;
mod shared_limits;

pub use etcd::{Change, Changes, EtcdSettings, Follower, Keys, Lease, MAX_VALUE_SIZE};
pub use shared_limits::{Counting, RedisSettings, SharedLimits, start_sharing};

#[cfg(feature = "fuzzing")]
pub use etcd::fuzzing;
