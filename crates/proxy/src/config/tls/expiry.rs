//! When certificates expire.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use yasna::{ASN1Result, BERReader, tags::TAG_UTCTIME};

use crate::config::files::NamedFiles;

/// For each file of certificates, by its path as written: when the first of them expires, in Unix seconds.
#[derive(Clone, Default)]
pub(crate) struct Expiries(pub(crate) BTreeMap<String, u64>);

impl Expiries {
    pub(in crate::config) fn of(files: &NamedFiles) -> Self {
        let mut expiries = Self::default();
        files.iter().for_each(|(path, file)| expiries.add_file(path, &super::pem_text(&file.bytes)));
        expiries
    }

    /// Takes note of the certificates in `pem`, if it has any.
    pub(in crate::config) fn add_file(&mut self, path: &str, pem: &str) {
        let certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).map_while(Result::ok);
        certificates.flat_map(|it| validity(&it)).for_each(|(_, expires_at)| self.add(path, expires_at));
    }

    pub(in crate::config) fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(path, expires_at)| self.add(path, *expires_at));
    }

    /// A sentence on each file that holds a certificate which has expired by `now`.
    pub(crate) fn warnings(&self, now: u64) -> impl Iterator<Item = String> {
        self.0.iter().filter(move |(_, expires_at)| **expires_at < now).map(|(path, expires_at)| {
            let time = Timestamp::from_second(*expires_at as i64).unwrap_or(Timestamp::MAX);
            format!("a certificate in {path:?} expired at {time}; renew or remove it")
        })
    }

    fn add(&mut self, path: &str, expires_at: u64) {
        let first = self.0.entry(path.into()).or_insert(expires_at);
        *first = expires_at.min(*first);
    }
}

/// `notBefore` and `notAfter` (RFC 5280 §4.1), which webpki reads but does not give out.
pub(crate) fn validity(certificate: &[u8]) -> ASN1Result<(u64, u64)> {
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
