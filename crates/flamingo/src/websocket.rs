//! WebSocket frames (RFC 6455), without extensions, for the client and the origin.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{message::Failure, wire::Wire};

pub(crate) const TEXT: u8 = 1;
pub(crate) const CLOSE: u8 = 8;
const PING: u8 = 9;
const PONG: u8 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Client,
    Server,
}

/// The `Sec-WebSocket-Accept` that answers `key`.
pub(crate) fn accept(key: &str) -> String {
    let sha1 = sha1_smol::Sha1::from(format!("{key}258EAFA5-E914-47DA-95CA-C5AB0DC85B11"));
    BASE64_STANDARD.encode(sha1.digest().bytes())
}

pub(crate) async fn send(wire: &mut Wire, role: Role, opcode: u8, payload: &[u8]) -> bool {
    let masked = if role == Role::Client { 0x80 } else { 0 };
    let mut frame = vec![0x80 | opcode];
    match payload.len() {
        length @ ..126 => frame.push(masked | length as u8),
        length @ ..65536 => frame.extend([&[masked | 126][..], &(length as u16).to_be_bytes()].concat()),
        length => frame.extend([&[masked | 127][..], &(length as u64).to_be_bytes()].concat()),
    }
    let mut mask = [0; 4];
    if role == Role::Client {
        fastrand::fill(&mut mask);
        frame.extend(mask);
    }
    frame.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask));
    wire.send(&frame).await
}

/// The next whole message or close frame, with its opcode. Pings are answered on the way.
pub(crate) async fn receive(wire: &mut Wire, role: Role, limit: usize) -> Result<(u8, Vec<u8>), Failure> {
    let (mut kind, mut message) = (0, Vec::new());
    loop {
        let start = wire.take(2).await?;
        let length = match start[1] & 0x7f {
            126 => big_endian(&wire.take(2).await?),
            127 => big_endian(&wire.take(8).await?),
            length => length.into(),
        };
        if length > limit.saturating_sub(message.len()) as u64 {
            return Err(Failure::Malformed("a WebSocket message is over the body limit".into()));
        }
        let mask = wire.take(if start[1] & 0x80 == 0 { 0 } else { 4 }).await?;
        let mut payload = wire.take(length as usize).await?;
        payload.iter_mut().zip(mask.iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
        match start[0] & 0x0f {
            PING => _ = send(wire, role, PONG, &payload).await,
            PONG => {}
            CLOSE => return Ok((CLOSE, payload.into())),
            opcode => {
                kind = kind.max(opcode);
                message.extend_from_slice(&payload);
                if start[0] & 0x80 != 0 {
                    return Ok((kind, message));
                }
            }
        }
    }
}

pub(crate) fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_accept_value_is_that_of_the_rfc() {
        assert_eq!(accept("dGhlIHNhbXBsZSBub25jZQ=="), "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
    }

    #[tokio::test]
    async fn fragments_are_joined_and_a_ping_between_them_is_answered() {
        let (near, far) = tokio::io::duplex(64);
        let (mut near, mut far) = (Wire::new(Box::new(near)), Wire::new(Box::new(far)));
        far.send(b"\x01\x03Hel\x89\x01!\x00\x00\x80\x02lo").await;
        assert_eq!(receive(&mut near, Role::Server, 5).await.unwrap(), (TEXT, b"Hello".into()));
        assert_eq!(&far.take(3).await.unwrap()[..], b"\x8a\x01!");
    }
}
