//! `server.io`: io_uring or epoll.

use phasegate_module::config::ConfigError;
use serde::Deserialize;

/// `server.io`: how workers call the kernel for their sockets.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Io {
    /// io_uring where the kernel allows it.
    Auto,
    Epoll,
    #[serde(rename = "io_uring")]
    Uring,
}

impl Io {
    pub(super) fn from_environment() -> Result<Self, ConfigError> {
        let written = std::env::var_os(VARIABLE).unwrap_or_default();
        match &*written.to_string_lossy().to_ascii_lowercase() {
            "" | "auto" => Ok(Self::Auto),
            "epoll" => Ok(Self::Epoll),
            "io_uring" => Ok(Self::Uring),
            _ => Err(ConfigError::new(format!("{VARIABLE} is {written:?}; choose auto, epoll or io_uring"))),
        }
    }
}

const VARIABLE: &str = "PHASEGATE_IO";
