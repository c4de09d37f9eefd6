//! What a config says, once each block has all that it inherits.

mod location;
mod log;
mod pass;
mod scope;
mod search;
mod server;
mod variables;

pub use location::*;
pub use log::*;
pub use pass::*;
pub use scope::*;
pub use search::Found;
pub use server::*;
pub use variables::*;

/// A directive's position in [`Conf::lines`](crate::Conf::lines).
pub type Line = usize;
