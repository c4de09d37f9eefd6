//! The frames that a server sends.

use phasegate_http_head::{Header, Headers, Known, ResponseHead};

use crate::{
    Limits,
    control::CONTROL,
    frames::{DATA, GOAWAY, HEADERS, SETTINGS, write_integer},
    qpack::{WITHOUT_DYNAMIC_TABLE, write_line},
};

/// The start of the server's control stream.
pub fn write_control_stream(limits: Limits, out: &mut Vec<u8>) {
    const MAX_FIELD_SECTION_SIZE: u64 = 6;
    const ENABLE_CONNECT_PROTOCOL: u64 = 8;
    write_integer(CONTROL, out);
    write_frame(SETTINGS, out, |out| {
        for number in [MAX_FIELD_SECTION_SIZE, limits.head_size as u64, ENABLE_CONNECT_PROTOCOL, 1] {
            write_integer(number, out);
        }
    });
}

/// Says that no request will be served from the stream `first_refused` on.
pub fn write_goaway(first_refused: u64, out: &mut Vec<u8>) {
    write_frame(GOAWAY, out, |out| write_integer(first_refused, out));
}

/// A GOAWAY with it asks for no new requests, and refuses none that is on its way (RFC 9114 §5.2).
pub const LAST_POSSIBLE_STREAM: u64 = (1 << 62) - 4;

/// Leaves out the headers that are for one hop.
pub fn write_response(head: &ResponseHead, out: &mut Vec<u8>) {
    let status = [100, 10, 1].map(|place| b'0' + (head.status / place % 10) as u8);
    write_block(
        Some(status),
        head.headers.iter().filter(|header| !header.known.is_some_and(Known::is_hop_by_hop)),
        out,
    );
}

/// Writes nothing if none of them may be a trailer.
pub fn write_trailers(trailers: &Headers, out: &mut Vec<u8>) {
    if trailers.as_trailers().next().is_some() {
        write_block(None, trailers.as_trailers(), out);
    }
}

/// A piece of a body.
pub fn write_data(data: &[u8], out: &mut Vec<u8>) {
    out.reserve(data.len() + 9);
    write_integer(DATA, out);
    write_integer(data.len() as u64, out);
    out.extend_from_slice(data);
}

fn write_block<'a>(status: Option<[u8; 3]>, headers: impl Iterator<Item = Header<'a>>, out: &mut Vec<u8>) {
    write_frame(HEADERS, out, |out| {
        out.extend(WITHOUT_DYNAMIC_TABLE);
        status.inspect(|status| write_line(b":status", status, out));
        headers.for_each(|header| write_line(header.name, header.value, out));
    });
}

fn write_frame(kind: u64, out: &mut Vec<u8>, write_payload: impl FnOnce(&mut Vec<u8>)) {
    write_integer(kind, out);
    let start = out.len();
    write_payload(out);
    let length = out.len() - start;
    write_integer(length as u64, out);
    out[start..].rotate_left(length);
}
