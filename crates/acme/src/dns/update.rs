//! One DNS UPDATE (RFC 2136) over TCP, signed with TSIG (RFC 8945).

use std::io;

use aws_lc_rs::hmac;
use phasegate_net::{Peer, random, unix_time};
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::Edit;

/// A zone's primary server, and the key that it takes updates with.
pub struct Updates {
    pub server: Peer,
    pub key_name: String,
    pub algorithm: TsigAlgorithm,
    pub secret: Vec<u8>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TsigAlgorithm {
    #[default]
    HmacSha256,
    HmacSha384,
    HmacSha512,
}

impl Updates {
    /// The answer's signature is not checked. A forged success would only make the validation fail.
    pub(super) async fn send(&self, edit: Edit, zone: &str, record: &str, value: &str) -> io::Result<()> {
        let message = self.signed(update(edit, zone, record, value));
        let mut stream = self.server.dial().await?;
        stream.write_all(&with_length(&message)).await?;
        let mut start = [0; 6];
        stream.read_exact(&mut start).await?;
        let [_, _, id @ .., _, flags] = start;
        let why = match flags & 15 {
            _ if id != message[..2] => "did not answer in DNS".into(),
            0 => return Ok(()),
            5 => format!("refuses the update; let the key {:?} write TXT records in {zone}", self.key_name),
            9 => format!(
                "does not accept the key {:?}, or our clock, or is not the primary of {zone}",
                self.key_name
            ),
            code => format!("answers with the error code {code}"),
        };
        Err(io::Error::other(format!("{} {why}", self.server)))
    }

    fn signed(&self, mut message: Vec<u8>) -> Vec<u8> {
        let (algorithm, hash) = match self.algorithm {
            TsigAlgorithm::HmacSha256 => ("hmac-sha256", hmac::HMAC_SHA256),
            TsigAlgorithm::HmacSha384 => ("hmac-sha384", hmac::HMAC_SHA384),
            TsigAlgorithm::HmacSha512 => ("hmac-sha512", hmac::HMAC_SHA512),
        };
        let key = name(&self.key_name);
        let class_and_ttl = numbers(&[CLASS_ANY, 0, 0]);
        let terms =
            [name(algorithm), unix_time().as_secs().to_be_bytes()[2..].into(), numbers(&[FUDGE_SECONDS])]
                .concat();
        let no_error = numbers(&[0, 0]);
        let covered = [&message[..], &key, &class_and_ttl, &terms, &no_error].concat();
        let mac = hmac::sign(&hmac::Key::new(hash, &self.secret), &covered);
        let data = [&terms[..], &with_length(mac.as_ref()), &message[..2], &no_error].concat();
        // The signature is the one additional record, and is not counted in what it covers.
        message[11] = 1;
        [message, key, numbers(&[TYPE_TSIG]), class_and_ttl, with_length(&data)].concat()
    }
}

fn update(edit: Edit, zone: &str, record: &str, value: &str) -> Vec<u8> {
    let header = numbers(&[u16::from_be_bytes(random()), OPCODE_UPDATE, 1, 0, 1, 0]);
    let class_and_ttl = if edit == Edit::Add { [CLASS_IN, 0, TTL_SECONDS] } else { [CLASS_NONE, 0, 0] };
    let zone = [name(zone), numbers(&[TYPE_SOA, CLASS_IN])].concat();
    [header, zone, name(record), numbers(&[TYPE_TXT]), numbers(&class_and_ttl), with_length(&label(value))]
        .concat()
}

/// The config has checked that each label has from 1 to 63 bytes.
fn name(text: &str) -> Vec<u8> {
    text.split('.').chain([""]).flat_map(label).collect()
}

fn label(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

fn numbers(values: &[u16]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_be_bytes()).collect()
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&numbers(&[bytes.len() as u16]), bytes].concat()
}

const OPCODE_UPDATE: u16 = 5 << 11;
const TYPE_SOA: u16 = 6;
const TYPE_TXT: u16 = 16;
const TYPE_TSIG: u16 = 250;
const CLASS_IN: u16 = 1;
const CLASS_NONE: u16 = 254;
const CLASS_ANY: u16 = 255;
const TTL_SECONDS: u16 = 60;
/// How far the server's clock may differ from ours.
const FUDGE_SECONDS: u16 = 300;
