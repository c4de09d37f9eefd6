//! The codecs and cryptography that modules direct.
//!
//! They need `std` and native code, which modules may not have, but they do no IO. Every host therefore offers
//! the same ones, with the same results.

#![forbid(unsafe_code)]

mod compress;
mod verify;

pub use compress::Compressor;
pub use verify::{is_slow, verify};
