//! The cryptography that TLS and its neighbours share.

use std::sync::{Arc, LazyLock};

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use yasna::{ASN1Result, BERReader, tags::TAG_UTCTIME};

/// Every TLS config is built on this.
pub static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));

/// Bytes from the system's generator.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    PROVIDER.secure_random.fill(&mut bytes).expect("aws-lc aborts rather than fail to give random bytes");
    bytes
}

/// `notBefore` and `notAfter` (RFC 5280 §4.1), which webpki reads but does not give out.
pub fn validity(certificate: &[u8]) -> ASN1Result<(u64, u64)> {
    let items = |der: &[u8]| yasna::parse_der(der, |list| list.collect_sequence_of(|item| item.read_der()));
    let signed = items(items(certificate)?.first().map_or(&[], Vec::as_slice))?;
    // It follows the serial number, the algorithm and the issuer. Version 1 has no field for the version.
    let times = signed.iter().skip_while(|field| field.starts_with(&[VERSION_TAG])).nth(3);
    yasna::parse_der(times.map_or(&[], Vec::as_slice), |validity| {
        validity.read_sequence(|times| Ok((time(times.next())?, time(times.next())?)))
    })
}

fn time(reader: BERReader<'_, '_>) -> ASN1Result<u64> {
    let time = match reader.lookahead_tag()? {
        TAG_UTCTIME => *reader.read_utctime()?.datetime(),
        _ => *reader.read_generalized_time()?.datetime(),
    };
    Ok(time.unix_timestamp().try_into().unwrap_or(0))
}

const VERSION_TAG: u8 = 0xa0;
