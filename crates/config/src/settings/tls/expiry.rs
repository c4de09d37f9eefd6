//! When certificates expire.

use std::collections::BTreeMap;

use jiff::Timestamp;
use phasegate_net::validity;
use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::source::NamedFiles;

/// For each file of certificates, by its path as written: when the first of them expires, in Unix seconds.
#[derive(Clone, Default)]
pub struct Expiries(pub BTreeMap<String, u64>);

impl Expiries {
    pub(crate) fn of(files: &NamedFiles) -> Self {
        let mut expiries = Self::default();
        // The large ones are the databases of top-level modules.
        files
            .iter()
            .filter(|(_, named)| named.file.bytes.len() <= 4 << 20)
            .for_each(|(path, file)| expiries.add_file(path, &super::pem_text(&file.file.bytes)));
        expiries
    }

    /// Takes note of the certificates in `pem`, if it has any.
    pub(crate) fn add_file(&mut self, path: &str, pem: &str) {
        let certificates = CertificateDer::pem_slice_iter(pem.as_bytes()).map_while(Result::ok);
        certificates.flat_map(|it| validity(&it)).for_each(|(_, expires_at)| self.add(path, expires_at));
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(path, expires_at)| self.add(path, *expires_at));
    }

    /// A sentence on each file that holds a certificate which has expired by `now`.
    pub fn warnings(&self, now: u64) -> impl Iterator<Item = String> {
        self.0.iter().filter(move |(_, expires_at)| **expires_at < now).map(|(path, expires_at)| {
            let time = Timestamp::from_second(*expires_at as i64).unwrap_or(Timestamp::MAX);
            format!("a certificate in {path:?} expired at {time}; renew or remove it")
        })
    }

    pub(super) fn add(&mut self, path: &str, expires_at: u64) {
        let first = self.0.entry(path.into()).or_insert(expires_at);
        *first = expires_at.min(*first);
    }
}
