//! An upstream's `retry_on`, `passive_health` and `health_check`.

use phasegate_config_reader::{Bounded, Timeout, seconds};
use phasegate_module::{HeaderValue, Text, config::StatusCode};
use serde::{Deserialize, Deserializer, de::Error};

/// What sends an idempotent request to another server, beside a connection that fails.
#[derive(Default, Deserialize)]
#[serde(from = "Vec<Cause>")]
pub struct RetryOn {
    pub statuses: Vec<u16>,
    pub timeout: bool,
}

/// One entry of `retry_on`.
#[derive(Deserialize)]
#[serde(try_from = "Written")]
enum Cause {
    Status(u16),
    Timeout,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = r#"expected a status from 400 to 599, or "timeout""#)]
enum Written {
    Number(i64),
    Word(String),
}

impl TryFrom<Written> for Cause {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        let status = match written {
            Written::Word(word) if word.trim().eq_ignore_ascii_case("timeout") => return Ok(Self::Timeout),
            Written::Word(word) => word.trim().parse().ok(),
            Written::Number(number) => number.try_into().ok(),
        };
        let advice =
            r#"expected a status from 400 to 599, or "timeout"; a failed connection is always retried"#;
        status.filter(|status| (400..600).contains(status)).map(Self::Status).ok_or(advice)
    }
}

impl From<Vec<Cause>> for RetryOn {
    fn from(causes: Vec<Cause>) -> Self {
        let mut retry_on = Self::default();
        for cause in causes {
            match cause {
                Cause::Status(status) if retry_on.statuses.contains(&status) => {}
                Cause::Status(status) => retry_on.statuses.push(status),
                Cause::Timeout => retry_on.timeout = true,
            }
        }
        retry_on
    }
}

#[derive(Clone, Deserialize)]
#[serde(default)]
pub struct PassiveHealth {
    /// Failed requests in a row that eject a server. Zero turns ejection off.
    pub(crate) failures: u32,
    pub(crate) eject_for: Timeout,
}

impl PassiveHealth {
    pub fn new(failures: u32, eject_for: std::time::Duration) -> Self {
        Self { failures, eject_for: Timeout(eject_for) }
    }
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
    /// The server's own, unless given.
    port: Option<Bounded<1, 65_535>>,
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
            port: None,
            interval,
            timeout,
            failures: Bounded(2),
            passes: Bounded(2),
            statuses: Vec::new(),
        }
    }
}

impl HealthCheck {
    pub fn port(&self) -> Option<u16> {
        self.port.map(|port| port.get() as u16)
    }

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
