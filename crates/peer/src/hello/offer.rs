//! Reads what a client offers in its ClientHello (RFC 8446 §4.1.2). rustls does not tell which extensions it had.

use std::task::Poll;

use phasegate_module::input::Hello;

/// `records` are the bytes that the client has sent, with the whole of its hello.
pub fn read(records: &[u8]) -> Option<Hello> {
    let Poll::Ready(read) = read_with_name(records) else { return None };
    read.map(|(hello, _)| hello)
}

/// With the server's name as it is written. Pending until `records` have all of a hello, or surely have none.
pub fn read_with_name(records: &[u8]) -> Poll<Option<(Hello, Vec<u8>)>> {
    let mut message = Vec::new();
    let mut records = Reader(records);
    loop {
        if let Some(body) = message.get(1..).and_then(|rest| Reader(rest).block(3)) {
            return Poll::Ready(read_body(body));
        }
        if records.0.first().is_some_and(|&kind| kind != HANDSHAKE)
            || message.first().is_some_and(|&kind| kind != CLIENT_HELLO)
        {
            return Poll::Ready(None);
        }
        let Some(fragment) = records.take(3).and_then(|_| records.block(2)) else { return Poll::Pending };
        message.extend_from_slice(fragment.0);
    }
}

fn read_body(mut body: Reader<'_>) -> Option<(Hello, Vec<u8>)> {
    let mut hello = Hello::default();
    let mut name = Vec::new();
    hello.versions = Reader(body.take(2)?).numbers();
    let _random_and_session = (body.take(32)?, body.block(1)?);
    hello.ciphers = body.block(2)?.numbers();
    let _compression = body.block(1)?;
    let mut extensions = body.block(2).unwrap_or(Reader(&[]));
    while let Some(&[high, low]) = extensions.take(2) {
        let kind = u16::from_be_bytes([high, low]);
        let mut data = extensions.block(2)?;
        hello.extensions.push(kind);
        match kind {
            SERVER_NAME => {
                let mut list = data.block(2)?;
                name = list.take(1).and_then(|_kind| list.block(2))?.0.to_vec();
            }
            SUPPORTED_GROUPS => hello.groups = data.block(2)?.numbers(),
            SIGNATURE_ALGORITHMS => hello.signature_algorithms = data.block(2)?.numbers(),
            SUPPORTED_VERSIONS => hello.versions = data.block(1)?.numbers(),
            ALPN => {
                let mut names = data.block(2)?;
                hello.protocols =
                    std::iter::from_fn(|| Some(names.block(1)?.0.to_vec())).take(MAX_PROTOCOLS).collect();
            }
            _ => {}
        }
    }
    Some((hello, name))
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// What follows a length of `length_size` bytes.
    fn block(&mut self, length_size: usize) -> Option<Self> {
        let length = self.take(length_size)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
        self.take(length).map(Self)
    }

    fn numbers(self) -> Vec<u16> {
        self.0.as_chunks().0.iter().map(|&pair| u16::from_be_bytes(pair)).collect()
    }
}

const HANDSHAKE: u8 = 22;
const CLIENT_HELLO: u8 = 1;
const SERVER_NAME: u16 = 0;
const SUPPORTED_GROUPS: u16 = 10;
const SIGNATURE_ALGORITHMS: u16 = 13;
const ALPN: u16 = 16;
const SUPPORTED_VERSIONS: u16 = 43;
const MAX_PROTOCOLS: usize = 16;
