//! The `[redis]` table, checked.

use std::time::Duration;

use phasegate_engine::Sharing;
use phasegate_net::Peer;
use redis::RedisConnectionInfo;

/// Where shared counts are added up.
pub struct RedisSettings {
    /// Equal for settings that connect alike, their files included.
    pub id: u128,
    pub peer: Peer,
    pub login: RedisConnectionInfo,
    pub prefix: String,
    pub sync_interval: Duration,
    pub sharing: Sharing,
}
