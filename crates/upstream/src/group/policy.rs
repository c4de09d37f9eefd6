//! The `passive_health` and `health_check` tables of an upstream.

use phasegate_config_reader::{Bounded, Timeout, seconds};
use phasegate_module::{HeaderValue, Text, config::StatusCode};
use serde::{Deserialize, Deserializer, de::Error};

#[derive(Clone, Deserialize)]
#[serde(default)]
pub struct PassiveHealth {
    /// Failed requests in a row that eject a server. Zero turns ejection off.
    pub(crate) failures: u32,
    pub(crate) eject_for: Timeout,
}

impl Default for PassiveHealth {
    fn default() -> Self {
        Self { failures: 3, eject_for: seconds(10) }
    }
}

#[derive(Clone, Deserialize)]
#[serde(default)]
pub struct HealthCheck {
    #[serde(deserialize_with = "request_target")]
    pub(crate) path: Text,
    /// The server's own, unless given.
    pub(crate) host: Option<HeaderValue>,
    pub(crate) interval: Timeout,
    pub(crate) timeout: Timeout,
    /// Checks in a row that take a server out, and that bring it back.
    pub(crate) failures: Bounded<1, 1000>,
    pub(crate) passes: Bounded<1, 1000>,
    /// Any 2xx or 3xx, unless given.
    statuses: Vec<StatusCode>,
}

impl Default for HealthCheck {
    fn default() -> Self {
        let interval = seconds(5);
        let timeout = seconds(2);
        Self {
            path: "/".into(),
            host: None,
            interval,
            timeout,
            failures: Bounded(2),
            passes: Bounded(2),
            statuses: Vec::new(),
        }
    }
}

impl HealthCheck {
    pub(crate) fn accepts(&self, status: u16) -> bool {
        if self.statuses.is_empty() {
            status < 400
        } else {
            self.statuses.iter().any(|&listed| u16::from(listed) == status)
        }
    }
}

fn request_target<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Text, D::Error> {
    let path = Text::deserialize(deserializer)?;
    let is_valid = path.starts_with('/') && path.bytes().all(|byte| byte.is_ascii_graphic());
    if is_valid {
        Ok(path)
    } else {
        Err(D::Error::custom(format!(r#"{path:?} is not a path such as "/healthz""#)))
    }
}
