//! FastCGI and uwsgi, without IO: the protocols by which a web server calls PHP, Python and Ruby applications.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! Both carry a request as the variables of CGI (RFC 3875). Which script a path names is left to the caller, since
//! that takes the disk. Every length has a limit, and input may arrive split at any point.
//!
//! ```
//! use phasegate_gateway::fastcgi::ResponseDecoder;
//! use phasegate_http_head::ResponseHead;
//! use phasegate_http1::{Decoded, Limits};
//!
//! let input = b"\x01\x06\0\x01\0\x0f\0\0Status: 404\n\nno\x01\x03\0\x01\0\x08\0\0\0\0\0\0\0\0\0\0";
//! let mut decoder = ResponseDecoder::new("GET", Limits::default());
//! let mut head = ResponseHead::default();
//! let (used, _length) = decoder.head(input, &mut head)?;
//! assert_eq!(head.status, 404);
//!
//! let rest = &input[used..];
//! assert_eq!(decoder.body(rest)?, (2, Decoded::Data(0..2)));
//! assert_eq!(decoder.body(&rest[2..])?, (16, Decoded::End));
//! # Ok::<(), phasegate_gateway::Error>(())
//! ```
//!
//! The parts: a [`Call`] gives the variables of a request, which [`fastcgi`] or [`uwsgi`] writes. [`fastcgi`] also
//! reads the response. That of uwsgi is HTTP/1, and is left to `phasegate-http1`.

#![forbid(unsafe_code)]

mod call;
mod cgi_head;
mod error;
pub mod fastcgi;
pub mod uwsgi;

pub use call::{Call, Script};
pub use error::{Error, TooLarge};
