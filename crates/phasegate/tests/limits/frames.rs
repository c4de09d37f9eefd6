//! An HTTP/2 client that sends whatever frames it is told to.

use std::io::{ErrorKind, Read, Write};

use phasegate_testbed::{Connection, Proxy, limit::KIB};

/// A client that writes its own frames, since a library would keep to the limits.
pub(crate) struct Frames(Connection);

impl Frames {
    pub(crate) fn open(proxy: &Proxy) -> Self {
        let mut client = Self(proxy.connect());
        client.0.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        client.send(SETTINGS, 0, 0, &[]).send(WINDOW_UPDATE, 0, 0, &[1, 0, 0, 0]);
        assert_eq!(client.frame().unwrap().0, SETTINGS);
        client.send(SETTINGS, 1, 0, &[]);
        client
    }

    /// The proxy may have closed.
    pub(crate) fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) -> &mut Self {
        let length = (payload.len() as u32).to_be_bytes();
        _ = self
            .0
            .stream()
            .write_all(&[&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat());
        self
    }

    pub(crate) fn get(&mut self, stream: u32, host: &str, headers: &[(&str, &str)]) -> &mut Self {
        // `GET`, `http`, `/` and the name `:authority` are in HPACK's static table.
        let mut block = [&[0x82, 0x86, 0x84, 0x01][..], &literal(host)].concat();
        headers
            .iter()
            .for_each(|(name, value)| block.extend([vec![0], literal(name), literal(value)].concat()));
        let last = (block.len() - 1) / (16 * KIB);
        for (at, part) in block.chunks(16 * KIB).enumerate() {
            let (kind, end_stream) = if at == 0 { (HEADERS, 1) } else { (CONTINUATION, 0) };
            self.send(kind, end_stream | if at == last { 4 } else { 0 }, stream, part);
        }
        self
    }

    /// A `POST` whose body is still to come.
    pub(crate) fn post(&mut self, stream: u32, host: &str) -> &mut Self {
        self.send(HEADERS, 4, stream, &[&[0x83, 0x86, 0x84, 0x01][..], &literal(host)].concat())
    }

    /// Returns once the proxy has read all that was sent.
    pub(crate) fn ping(&mut self) {
        self.send(PING, 0, 0, &[0; 8]);
        let mut kinds = std::iter::from_fn(|| self.frame()).map(|(kind, _)| kind);
        assert_eq!(kinds.find(|kind| [PING, GOAWAY].contains(kind)), Some(PING));
    }

    /// The next body, reset or end of the connection, the last two with their codes.
    pub(crate) fn next(&mut self) -> String {
        loop {
            match self.frame() {
                Some((DATA, body)) if !body.is_empty() => return format!("body: {}", body.escape_ascii()),
                Some((RST_STREAM, code)) => return format!("RST_STREAM: {}", code[3]),
                Some((GOAWAY, payload)) => return format!("GOAWAY: {}", payload[7]),
                Some(_) => {}
                None => return "closed".into(),
            }
        }
    }

    fn frame(&mut self) -> Option<(u8, Vec<u8>)> {
        let mut head = [0; 9];
        match self.0.stream().read_exact(&mut head) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => return None,
            read => read.expect("no frame came"),
        }
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        self.0.stream().read_exact(&mut payload).unwrap();
        Some((head[3], payload))
    }
}

/// RFC 7541 §5.2.
fn literal(text: &str) -> Vec<u8> {
    let mut length = vec![text.len().min(127) as u8];
    let mut rest = text.len().checked_sub(127);
    while let Some(number) = rest {
        rest = Some(number >> 7).filter(|&more| more > 0);
        length.push(number as u8 & 127 | if rest.is_some() { 128 } else { 0 });
    }
    [&length, text.as_bytes()].concat()
}

pub(crate) fn streams(count: usize) -> impl Iterator<Item = u32> {
    (1..).step_by(2).take(count)
}

pub(crate) const DATA: u8 = 0;
const HEADERS: u8 = 1;
pub(crate) const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;
