//! What a process may use, and who gives way when that runs short.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! - [`memory`] and [`descriptors`] are measured, not added up, so nothing escapes them. Both belong to the whole
//!   process, and so are statics.
//! - Each connection and each HTTP/2 stream has a [`Hold`]. While a [`Resource`] is short, [`Holders`] weighs every newcomer
//!   against the address and the zone that hold the most, and one of the two gives way.
//! - A [`Usage`] bounds one kind of memory, such as the encoders', and a [`Shed`] counts what was given up.

#![expect(missing_docs, reason = "internal: an item has a comment where its name does not say it all")]

pub mod descriptors;
mod hold;
mod holders;
mod machine;
pub mod memory;
mod shed;
mod usage;

pub use hold::{Eviction, Hold, Holding, Table};
pub use holders::{Admission, Holders};
pub use shed::{Resource, Shed};
pub use usage::{Claim, Usage};
