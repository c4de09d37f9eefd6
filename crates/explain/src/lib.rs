//! What `phasegate explain` and `diff` stand on.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! A request's handling is a function of the config and its [`Inputs`]. [`Offline`] computes it without IO, through
//! the proxy's own parser and entry. A running proxy records the same inputs for a [`Capture`], and both describe the
//! result in one way: as a [`Fate`], and for keeping as an [`Outcome`]. [`Places`] finds the line of each rule.

mod offline;
mod places;

pub use offline::{Explanation, Offline};
pub use places::{Places, Rule};

pub use phasegate_proxy::{
    Action, Assumptions, Capture, Effect, EffectResult, Failure, Fate, Forwarded, Inputs, Message, Octets,
    Outcome, Tls,
};
