//! Logs, metrics and traces. A worker only writes to its own memory here; other threads add up and do the IO.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! - [`log`] has the messages for the operator, and [`AccessLog`] a line for each request.
//! - [`WorkerMetrics`] are one worker's counts. A scrape adds them up as [`Samples`], whose names are the [`Family`] list.
//! - [`Trace`] passes trace context on, and the [`Exporter`] sends spans.

#![expect(missing_docs, reason = "internal: an item has a comment where its name does not say it all")]

mod access_log;
pub mod log;
mod metrics;
mod reason;
mod samples;
mod trace;

pub use access_log::{AccessEntry, AccessLog, LogFile, LogFormat, LogTarget, ServerUsed, UpstreamTimes};
pub use metrics::{Counter, TcpOutcome, Traffic, WorkerMetrics};
pub use reason::Reason;
pub use samples::{Family, Samples};
pub use trace::{Call, Exporter, Trace, Tracing};

#[cfg(feature = "fuzzing")]
pub use trace::fuzzing;
