//! QUIC's connection ids: four bytes of generation, two of worker, and eight random ones.
//!
//! Processes of different builds read each other's, so the first six bytes and the length cannot change.

use std::time::Duration;

use phasegate_net::random;
use quinn_proto::{ConnectionId, ConnectionIdGenerator};

/// Who has issued an id.
#[derive(Clone, Copy)]
pub(crate) struct Issuer {
    pub(crate) generation: u32,
    pub(crate) worker: u16,
}

impl Issuer {
    /// That of the id which `packet` is sent to (RFC 8999 §5). A client's first packets have an id of its own choice, which
    /// names a living generation only by a rare chance, and then harmlessly.
    pub(crate) fn of(packet: &[u8]) -> Option<Self> {
        let id = match packet {
            [first, id @ ..] if first & LONG_HEADER == 0 => id,
            [_, _, _, _, _, LENGTH, id @ ..] => id,
            _ => return None,
        };
        let (generation, rest) = id.split_first_chunk()?;
        Some(Self {
            generation: u32::from_be_bytes(*generation),
            worker: u16::from_be_bytes(*rest.first_chunk()?),
        })
    }
}

impl ConnectionIdGenerator for Issuer {
    fn generate_cid(&mut self) -> ConnectionId {
        ConnectionId::new(
            &[&self.generation.to_be_bytes()[..], &self.worker.to_be_bytes(), &random::<8>()].concat(),
        )
    }

    fn cid_len(&self) -> usize {
        LENGTH.into()
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

const LENGTH: u8 = 14;
const LONG_HEADER: u8 = 0x80;
