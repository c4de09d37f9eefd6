//! Reads the SNI from a ClientHello, and leaves every byte in place for the upstream.

#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod offer;

use std::future::poll_fn;

pub use offer::{read, read_with_name};
use phasegate_http_head::host;
use phasegate_net::Wire;
use rustls::server::Acceptor;

/// Why there is no ClientHello to go by.
#[derive(Debug, thiserror::Error)]
pub enum NoHello {
    #[error("the client left before its ClientHello was complete")]
    ClientLeft,
    #[error("no ClientHello within header_timeout")]
    Late,
    #[error("the ClientHello is over its limit, which is at most 32 KiB")]
    TooLarge,
    #[error("not a ClientHello: {0}")]
    Invalid(String),
}

/// The name in normal form, or an empty one if the client gives none.
pub async fn server_name(client: &mut Wire) -> Result<String, NoHello> {
    let mut reader = Reader::default();
    loop {
        if let Some(name) = reader.read(client.input())? {
            return Ok(name);
        }
        if !matches!(poll_fn(|cx| client.poll_fill(cx)).await, Ok(1..)) {
            return Err(NoHello::ClientLeft);
        }
    }
}

#[derive(Default)]
struct Reader {
    acceptor: Acceptor,
    /// How much of the input the acceptor has had.
    seen: usize,
}

impl Reader {
    /// `input` is all that the client has sent so far. Gives `None` if more is needed.
    fn read(&mut self, input: &[u8]) -> Result<Option<String>, NoHello> {
        if input.first().is_some_and(|&kind| kind != HANDSHAKE_RECORD) {
            return Err(NoHello::Invalid("it does not begin like TLS".into()));
        }
        while self.seen < input.len() {
            if self.seen == MAX_HELLO {
                return Err(NoHello::TooLarge);
            }
            let mut fresh = &input[self.seen..input.len().min(MAX_HELLO)];
            match self.acceptor.read_tls(&mut fresh) {
                Ok(length @ 1..) => self.seen += length,
                // rustls has limits of its own on what it holds.
                _ => return Err(NoHello::TooLarge),
            }
            let accepted =
                self.acceptor.accept().map_err(|(error, _)| NoHello::Invalid(error.to_string()))?;
            if let Some(accepted) = accepted {
                let hello = accepted.client_hello();
                let mut name = String::new();
                return match host::normalize(hello.server_name().unwrap_or("").as_bytes(), &mut name) {
                    Ok(()) => Ok(Some(name)),
                    Err(_) => Err(NoHello::Invalid("its SNI is no host name".into())),
                };
            }
        }
        Ok(None)
    }
}

const HANDSHAKE_RECORD: u8 = 22;
/// With the headers of its records. A hello with post-quantum key shares has some 2 KiB.
const MAX_HELLO: usize = 32 * 1024;
