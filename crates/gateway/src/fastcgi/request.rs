//! The records of a FastCGI request.

use phasegate_http_head::Version;

use super::records::{BEGIN_REQUEST, HEADER_SIZE, PARAMS, STDIN, header};
use crate::{Call, TooLarge, call::Format};

/// What the server does with the connection after its response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Afterwards {
    /// It closes it.
    Close,
    /// It waits for another request.
    KeepOpen,
}

/// Appends all that comes before the body. On an error nothing is appended.
///
/// The variables take one record. The specification would let them run on into another, but php-fpm does not.
pub fn write_request(call: &Call<'_>, afterwards: Afterwards, out: &mut Vec<u8>) -> Result<(), TooLarge> {
    let start = out.len();
    let flags = u8::from(afterwards == Afterwards::KeepOpen);
    out.extend_from_slice(&header(BEGIN_REQUEST, 8));
    out.extend_from_slice(&[0, RESPONDER, flags, 0, 0, 0, 0, 0]);

    let place_of_header = out.len()..out.len() + HEADER_SIZE;
    out.resize(place_of_header.end, 0);
    call.write_variables::<Pairs>(out);
    let Ok(length) = u16::try_from(out.len() - place_of_header.end) else {
        out.truncate(start);
        return Err(TooLarge);
    };
    out[place_of_header].copy_from_slice(&header(PARAMS, length));
    out.extend_from_slice(&header(PARAMS, 0));
    Ok(())
}

/// Appends a piece of the body. An empty one writes nothing, since an empty record would end the body.
pub fn write_body(data: &[u8], out: &mut Vec<u8>) {
    for content in data.chunks(u16::MAX.into()) {
        out.extend_from_slice(&header(STDIN, content.len() as u16));
        out.extend_from_slice(content);
    }
}

/// Ends the body. A request without one needs this too.
pub fn write_end(out: &mut Vec<u8>) {
    out.extend_from_slice(&header(STDIN, 0));
}

/// Name-value pairs (§3.4): both lengths, and then both texts.
struct Pairs;

impl Format for Pairs {
    const CAN_UPGRADE: bool = false;

    fn protocol(version: Version) -> &'static str {
        // RFC 3875 §4.1.16 asks for a minor version.
        match version {
            Version::Http2 => "HTTP/2.0",
            Version::Http3 => "HTTP/3.0",
            other => other.as_str(),
        }
    }

    #[inline]
    fn before_name(name_length: usize, value_length: usize, out: &mut Vec<u8>) {
        for length in [name_length, value_length] {
            match length {
                ..128 => out.push(length as u8),
                _ => out.extend_from_slice(&(length as u32 | 1 << 31).to_be_bytes()),
            }
        }
    }

    #[inline]
    fn before_value(_: usize, _: &mut Vec<u8>) {}
}

const RESPONDER: u8 = 1;
