//! The head of a request or response, in the one form that every part of Phasegate shares.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! A head is the bytes as received plus a list of offsets into them. An edit appends to the bytes and
//! changes the list, so the original is never lost and untouched lines are written out in runs. Heads
//! are cleared and reused: a warm one does not allocate. Parsing is left to `phasegate-http1`.
//!
//! ```
//! use phasegate_http_head::Headers;
//!
//! let mut headers = Headers::default();
//! headers.append("X-CSRF-TOKEN", "1");
//! headers.append("Connection", "close");
//!
//! let mut out = Vec::new();
//! headers.write_end_to_end(&mut out);
//! assert_eq!(out, b"X-CSRF-TOKEN: 1\r\n");
//! ```
//!
//! The parts: [`RequestHead`] and [`ResponseHead`] hold [`Headers`], in which [`Known`] names are found
//! without comparing text. [`host`] and [`path`] define the normal forms that rules see, and [`claims`] names
//! the headers that a client must not write. [`Capabilities`] say what a protocol can carry.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod capabilities;
pub mod claims;
mod headers;
pub mod host;
mod known;
mod message;
pub mod path;
pub mod syntax;

pub use capabilities::{Capabilities, Trailers};
pub use headers::{Header, Headers, SavedLines};
pub use known::Known;
pub use message::{Length, RequestHead, ResponseHead, Version, reason_phrase};
