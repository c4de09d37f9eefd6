//! The `[etcd]` table, checked.

use std::time::Duration;

use phasegate_net::Peer;

/// How to reach etcd, and which of its keys are meant.
#[derive(Clone)]
pub struct EtcdSettings {
    /// Equal for settings that are alike, their files included.
    pub id: u128,
    /// At least one.
    pub endpoints: Vec<Peer>,
    /// Not empty.
    pub prefix: String,
    /// A user and a password.
    pub login: Option<(String, String)>,
    pub timeout: Duration,
}
