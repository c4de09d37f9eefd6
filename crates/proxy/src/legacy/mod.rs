//! The proxy that Phasegate replaces: which requests go to it, over what connection, and how its answers are
//! compared with ours. `request::fallback` carries a request there.

mod compare;
mod connect;
mod loops;
mod mismatches;

pub(crate) use compare::{Answer, Comparison, Difference, Verdict};
pub(crate) use connect::Route;
pub use loops::LoopGuard;
pub(crate) use loops::Watched;
pub use mismatches::{MismatchLog, Mismatches};
