//! The request of uWSGI's own protocol: one packet of variables, and then the body as it is.
//!
//! The response is HTTP/1, and the server closes the connection after it.

use phasegate_http_head::Version;

use crate::{Call, TooLarge, call::Format};

/// Appends the packet for `call`, and returns the size of its variables. On an error nothing is appended.
pub fn write_request(call: &Call<'_>, out: &mut Vec<u8>) -> Result<usize, TooLarge> {
    let start = out.len();
    out.extend_from_slice(&[WSGI, 0, 0, 0]);
    let variables_start = out.len();
    call.write_variables::<Packet>(out);
    // A size that wrapped around would make the rest of the headers pass for the body, or for variables.
    let Ok(size) = u16::try_from(out.len() - variables_start) else {
        out.truncate(start);
        return Err(TooLarge);
    };
    out[start + 1..start + 3].copy_from_slice(&size.to_le_bytes());
    Ok(size.into())
}

/// Each name and each value follows its length. A length that does not fit makes the whole packet too large.
struct Packet;

impl Format for Packet {
    const CAN_UPGRADE: bool = true;

    /// uWSGI starts its status line with this, and frames the response by it.
    fn protocol(_: Version) -> &'static str {
        "HTTP/1.1"
    }

    #[inline]
    fn before_name(name_length: usize, _: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&(name_length as u16).to_le_bytes());
    }

    #[inline]
    fn before_value(value_length: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(&(value_length as u16).to_le_bytes());
    }
}

/// The first modifier, which chooses the server's plugin.
const WSGI: u8 = 0;
