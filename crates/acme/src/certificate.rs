//! A certificate from the authority, and when it is due for renewal.

use std::sync::Arc;

use phasegate_net::{PROVIDER, validity};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
use serde::{Deserialize, Serialize, Serializer};

/// A certificate with its key, known to belong together. Times are seconds since the Unix epoch.
#[derive(Deserialize)]
#[serde(try_from = "Issued")]
pub(crate) struct Certificate {
    pub(crate) issued: Issued,
    pub(crate) certified: Arc<CertifiedKey>,
    /// Never after `expires_at`.
    pub(crate) renew_at: u64,
    pub(crate) expires_at: u64,
}

/// A certificate as it is stored.
#[derive(Deserialize, Serialize)]
pub(crate) struct Issued {
    /// The authority that it came from.
    pub(crate) directory: String,
    pub(crate) obtained_at: u64,
    /// PEM, leaf first.
    pub(crate) chain: String,
    /// PEM.
    pub(crate) key: String,
}

impl Certificate {
    pub(crate) fn is_for(&self, name: &str) -> bool {
        let leaf = self.certified.cert.first().and_then(|leaf| webpki::EndEntityCert::try_from(leaf).ok());
        leaf.is_some_and(|leaf| leaf.valid_dns_names().any(|own| own.eq_ignore_ascii_case(name)))
    }
}

impl TryFrom<Issued> for Certificate {
    type Error = String;

    fn try_from(issued: Issued) -> Result<Self, String> {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(issued.chain.as_bytes()).collect();
        let chain = chain.map_err(|error| format!("the chain is not valid PEM: {error}"))?;
        let (starts_at, expires_at) =
            chain.first().and_then(|leaf| validity(leaf).ok()).ok_or("the chain has no certificate")?;
        let key =
            PrivateKeyDer::from_pem_slice(issued.key.as_bytes()).map_err(|_| "the key is not valid PEM")?;
        let certified = CertifiedKey::from_der(chain, key, &PROVIDER).map_err(|error| error.to_string())?;
        // Authorities date certificates back. From that date, a short-lived one could be due as it arrives.
        let renew_at = expires_at - expires_at.saturating_sub(starts_at.max(issued.obtained_at)) / 3;
        Ok(Self { issued, certified: Arc::new(certified), renew_at, expires_at })
    }
}

impl Serialize for Certificate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.issued.serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyPair, date_time_ymd};

    use super::*;

    const DAY: u64 = 86_400;
    const START_OF_2049: u64 = 2_493_072_000;

    /// Valid for 390 days, across the year in which X.509 changes its way of writing times.
    fn issued(obtained_at: u64) -> Issued {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new(["a.example".into()]).unwrap();
        params.not_before = date_time_ymd(2049, 1, 1);
        params.not_after = date_time_ymd(2050, 1, 26);
        let chain = params.self_signed(&key).unwrap().pem();
        Issued { directory: String::new(), obtained_at, chain, key: key.serialize_pem() }
    }

    #[test]
    fn renewal_is_due_after_two_thirds_of_the_time_that_we_have_it() {
        let days = |obtained_at| {
            let certificate = Certificate::try_from(issued(obtained_at)).unwrap();
            [certificate.renew_at, certificate.expires_at].map(|time| (time - START_OF_2049) / DAY)
        };
        assert_eq!(days(0), [260, 390]);
        assert_eq!(days(START_OF_2049 + 300 * DAY), [360, 390]);
        assert_eq!(days(u64::MAX), [390, 390]);
    }

    #[test]
    fn a_certificate_must_fit_its_key_and_its_name() {
        assert!(Certificate::try_from(Issued { key: issued(0).key, ..issued(0) }).is_err());
        assert!(Certificate::try_from(Issued { chain: String::new(), ..issued(0) }).is_err());
        let certificate = Certificate::try_from(issued(0)).unwrap();
        assert_eq!(["a.example", "b.example"].map(|name| certificate.is_for(name)), [true, false]);
    }
}
