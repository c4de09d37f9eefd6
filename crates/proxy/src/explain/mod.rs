//! What `phasegate explain`, `capture` and `diff` stand on.
//!
//! A request's handling is a function of the config and its [`Inputs`]. [`Offline`] computes it without IO,
//! through the proxy's own parser and entry. A running proxy records the same inputs for a [`Capture`], and both
//! describe the result in one way: as a [`Fate`], and for keeping as an [`Outcome`].

mod capture;
mod connection;
mod effects;
mod fate;
mod inputs;
mod offline;
mod places;
mod texts;
mod traps;
mod world;

pub use capture::Capture;
pub use effects::{Assumptions, Effect, EffectResult};
pub use fate::{Action, Fate, Forwarded, Outcome};
pub use inputs::{Failure, Inputs, Message, Octets, Tls};
pub use offline::{Explanation, Offline};
pub use places::{Places, Rule};
pub use traps::CaptureCommand;
pub(crate) use traps::{Traps, hand_in, obey};
