//! The codecs and cryptography that modules direct, and the rules for keeping what they fetch and verify.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! They need `std` and native code, which modules may not have, but they do no IO. Every host therefore offers
//! the same ones, with the same results.

#![forbid(unsafe_code)]

mod compress;
mod compute;
mod decompress;
mod kept;
mod passwords;
mod verify;

pub use compress::{Compressor, Seat};
pub use compute::compute;
pub use decompress::Decompressor;
pub use kept::Kept;
pub use passwords::{KnownPasswords, PasswordTag};
pub use verify::{is_slow, verify};
