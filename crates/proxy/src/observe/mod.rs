//! Metrics and logs. A worker only ever writes to its own memory here; other threads add up and do the IO.

mod access_format;
mod access_log;
pub(crate) mod log;
mod metrics;
mod samples;

pub(crate) use access_format::{AccessEntry, LogFormat};
pub(crate) use access_log::{AccessLog, LogTarget};
pub(crate) use metrics::{Counter, WorkerMetrics};
pub(crate) use samples::{Family, Samples};
