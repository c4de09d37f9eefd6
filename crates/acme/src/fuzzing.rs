//! The fuzz target for issued certificates.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::certificate::{Certificate, Issued};

/// The input is an Ed25519 key and its certificate, both in DER. It is due before it expires, and reads the same
/// from the store.
pub fn certificate(input: &[u8]) -> bool {
    let Some((key, leaf)) = input.split_at_checked(KEY_LENGTH) else { return false };
    let pem = |kind: &str, der: &[u8]| {
        format!("-----BEGIN {kind}-----\n{}\n-----END {kind}-----\n", BASE64_STANDARD.encode(der))
    };
    let chain = pem("CERTIFICATE", leaf);
    let key = pem("PRIVATE KEY", key);
    let issued = Issued { directory: String::new(), obtained_at: 1_700_000_000, chain, key };
    let Ok(read) = Certificate::try_from(issued) else { return false };
    assert!(read.renew_at <= read.expires_at);
    let stored: Certificate = serde_json::from_slice(&serde_json::to_vec(&read).unwrap()).unwrap();
    assert_eq!((stored.renew_at, stored.expires_at), (read.renew_at, read.expires_at));
    read.is_for("shop.example")
}

const KEY_LENGTH: usize = 48;
