//! `access_log` and `error_log`.

use std::{path::PathBuf, sync::Arc};

use crate::Template;

/// Where lines go.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LogPlace {
    File(PathBuf),
    Stderr,
    /// `HOST:PORT` or `unix:PATH`
    Syslog(String),
}

/// The first argument of either directive.
#[derive(Clone)]
pub struct LogOutput {
    /// One of [`Conf::logs`](crate::Conf::logs).
    pub place: usize,
    pub syslog: Option<Arc<Syslog>>,
}

/// What begins each message to syslog (RFC 3164).
pub struct Syslog {
    pub facility: u8,
    /// Of an access log's lines.
    pub severity: Level,
    pub tag: String,
    pub names_host: bool,
}

#[derive(Clone)]
pub struct AccessLog {
    pub output: LogOutput,
    pub format: Arc<LogFormat>,
    pub condition: Option<Template>,
}

pub struct LogFormat {
    pub template: Template,
    pub escaping: Escaping,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Escaping {
    Default,
    Json,
    None,
}

#[derive(Clone)]
pub struct ErrorLog {
    pub output: LogOutput,
    /// The least severe that it takes.
    pub level: Level,
}

/// The most severe first, with syslog's numbers.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Emergency,
    Alert,
    Critical,
    #[default]
    Error,
    Warning,
    Notice,
    Info,
    Debug,
}

impl Level {
    pub(crate) const BY_NAME: [(&str, Self); 8] = [
        ("emerg", Self::Emergency),
        ("alert", Self::Alert),
        ("crit", Self::Critical),
        ("error", Self::Error),
        ("warn", Self::Warning),
        ("notice", Self::Notice),
        ("info", Self::Info),
        ("debug", Self::Debug),
    ];

    pub fn name(self) -> &'static str {
        Self::BY_NAME[self as usize].0
    }

    /// The next that is less severe.
    pub fn milder(self) -> Self {
        Self::BY_NAME.get(self as usize + 1).map_or(self, |(_, level)| *level)
    }
}
