//! The proxy that Phasegate replaces: which requests go to it, over what connection, and how its answers are
//! compared with ours. The proxy's `request::fallback` carries a request there.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.

#![expect(missing_docs, reason = "internal: an item has a comment where its name does not say it all")]

mod compare;
mod connect;
mod loops;
mod mismatches;

pub use compare::{Answer, Comparison, Difference, Verdict};
pub use connect::Route;
pub use loops::LoopGuard;
pub use loops::Watched;
pub use mismatches::{MismatchLog, Mismatches};
