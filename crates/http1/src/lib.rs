//! HTTP/1 framing by RFC 9112, without IO. One codec serves clients and upstreams, so the two sides of the proxy
//! cannot disagree on where a message ends.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! `httparse` reads the lines of a head; this crate decides what they mean for framing, and refuses whatever two
//! parsers might read differently. Every length has a limit, and input may arrive split at any point.
//!
//! ```
//! use phasegate_http_head::RequestHead;
//! use phasegate_http1::{BodyDecoder, Decoded, HeadParser, Limits};
//!
//! let input = b"POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n";
//! let mut head = RequestHead::default();
//! let parsed = HeadParser::new(Limits::default()).request(input, &mut head)?.expect("the head is whole");
//!
//! let mut body = BodyDecoder::new(parsed.framing, Limits::default());
//! let rest = &input[parsed.length..];
//! assert_eq!(body.decode(rest)?, (5, Decoded::Data(3..5)));
//! assert_eq!(body.decode(&rest[5..])?, (7, Decoded::End));
//! # Ok::<(), phasegate_http1::Error>(())
//! ```
//!
//! The parts: [`HeadParser`] gives a [`Framing`], by which [`BodyDecoder`] reads and [`BodyEncoder`] writes.
//! [`write_request`] and [`write_response`] write heads.

#![forbid(unsafe_code)]

mod decode;
mod encode;
mod error;
mod framing;
mod malformed;
mod parse;

pub use decode::{BodyDecoder, Decoded};
pub use encode::{
    BodyEncoder, Persistence, write_received, write_request, write_request_as_it_is, write_response,
};
pub use error::Error;
pub use framing::Framing;
pub use parse::{HeadParser, Limits, Parsed, keeps_alive};
