//! FastCGI 1.0 in the responder role, with one request at a time on a connection.
//!
//! [`write_request`], [`write_body`] and [`write_end`] write a request's records. [`ResponseDecoder`] reads those of
//! the response.

mod records;
mod request;
mod response;

pub use request::{Afterwards, write_body, write_end, write_request};
pub use response::ResponseDecoder;
