//! Public keys as `openssl` writes them.

use base64::{Engine, engine::general_purpose::STANDARD};
use phasegate_module::{effect::VerifyingKey, prelude::*};

use crate::keys::{self, Key, UNSUPPORTED};

/// Text around the blocks is a comment (RFC 7468 §2).
pub(crate) fn read_file(file: &DataFile) -> Result<Vec<Key>, ConfigError> {
    let mut lines = file.lines();
    let mut keys = Vec::new();
    while let Some((number, line)) = lines.next() {
        let Some(label) = line.strip_prefix("-----BEGIN ") else { continue };
        let body = lines.by_ref().map(|(_, line)| line).take_while(|line| !line.starts_with("-----END "));
        let der = STANDARD.decode(body.collect::<String>()).map_err(|_| "this block is not base64");
        let key = match label.trim_end_matches('-') {
            "PUBLIC KEY" => der.and_then(|der| key_info(&der)),
            "RSA PUBLIC KEY" => der.and_then(|der| rsa(&der)),
            "CERTIFICATE" => {
                Err("this is a certificate; get its key with `openssl x509 -pubkey -noout -in FILE`")
            }
            _ => Err(
                "this is not a public key; get that of a private one with `openssl pkey -pubout -in FILE`",
            ),
        };
        keys.push(Key::bare(key.map_err(|why| file.error(number, why))?));
    }
    Ok(keys)
}

/// A `SubjectPublicKeyInfo` of RFC 5280 §4.1.
fn key_info(mut der: &[u8]) -> Result<VerifyingKey, &'static str> {
    let mut info = take(&mut der, SEQUENCE)?;
    let mut algorithm = take(&mut info, SEQUENCE)?;
    let key = take(&mut info, BIT_STRING)?.strip_prefix(&[0]).ok_or(UNSUPPORTED)?;
    let curve = match take(&mut algorithm, OBJECT_ID)? {
        RSA => return rsa(key),
        ED25519 => "Ed25519",
        ELLIPTIC => match take(&mut algorithm, OBJECT_ID)? {
            P256 => "P-256",
            P384 => "P-384",
            P521 => "P-521",
            _ => return Err(UNSUPPORTED),
        },
        _ => return Err(UNSUPPORTED),
    };
    keys::point(curve, Bytes::copy_from_slice(key))
}

/// An `RSAPublicKey` of RFC 8017 §A.1.1.
fn rsa(mut der: &[u8]) -> Result<VerifyingKey, &'static str> {
    let mut numbers = take(&mut der, SEQUENCE)?;
    keys::rsa(take(&mut numbers, INTEGER)?, take(&mut numbers, INTEGER)?)
}

/// The contents of the first element, which must have `tag`.
fn take<'a>(der: &mut &'a [u8], tag: u8) -> Result<&'a [u8], &'static str> {
    let (length, rest) = match der.strip_prefix(&[tag]) {
        Some([short @ 0..=0x7f, rest @ ..] | [0x81, short, rest @ ..]) => (u16::from(*short), rest),
        Some([0x82, high, low, rest @ ..]) => (u16::from_be_bytes([*high, *low]), rest),
        _ => return Err(UNSUPPORTED),
    };
    let (contents, rest) = rest.split_at_checked(length.into()).ok_or(UNSUPPORTED)?;
    *der = rest;
    Ok(contents)
}

const INTEGER: u8 = 0x02;
const BIT_STRING: u8 = 0x03;
const OBJECT_ID: u8 = 0x06;
const SEQUENCE: u8 = 0x30;

const RSA: &[u8] = &[0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 0x01, 0x01, 0x01];
const ED25519: &[u8] = &[0x2b, 0x65, 0x70];
const ELLIPTIC: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x02, 0x01];
const P256: &[u8] = &[0x2a, 0x86, 0x48, 0xce, 0x3d, 0x03, 0x01, 0x07];
const P384: &[u8] = &[0x2b, 0x81, 0x04, 0x00, 0x22];
const P521: &[u8] = &[0x2b, 0x81, 0x04, 0x00, 0x23];
