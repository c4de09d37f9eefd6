//! The versions, suites and groups that a handshake may agree to.

use std::sync::Arc;

use phasegate_net::PROVIDER;
use phasegate_nginx_conf::Offer;
use rustls::{
    CipherSuite, SupportedProtocolVersion,
    crypto::CryptoProvider,
    version::{TLS12, TLS13},
};

use crate::NginxSettings;

/// What both a server and the `first` of its address allow. Where they have nothing in common, it is what that one does.
pub(super) fn common(own: &Offer, first: &Offer) -> Offer {
    let common = |own: &Option<Vec<&'static str>>, first: &Option<Vec<&'static str>>| {
        let both =
            own.iter().flatten().filter(|name| first.as_ref().is_none_or(|first| first.contains(name)));
        Some(both.copied().collect::<Vec<_>>())
            .filter(|both| !both.is_empty() || own.as_ref().is_some_and(Vec::is_empty))
            .or(first.clone())
    };
    let mut offer = Offer {
        has_tls12: own.has_tls12 && first.has_tls12,
        has_tls13: own.has_tls13 && first.has_tls13,
        suites: common(&own.suites, &first.suites),
        groups: common(&own.groups, &first.groups),
    };
    offer.has_tls13 |= !offer.has_tls12;
    offer
}

/// Our cryptography, without what `offer` rules out.
pub(super) fn narrowed(offer: &Offer) -> (Arc<CryptoProvider>, Vec<&'static SupportedProtocolVersion>) {
    let mut provider = CryptoProvider::clone(&PROVIDER);
    if let Some(names) = &offer.suites {
        let rank = |suite: &rustls::SupportedCipherSuite| {
            names.iter().position(|name| *name == NginxSettings::suite_name(suite.suite()))
        };
        provider.cipher_suites.retain(|suite| suite.tls13().is_some() || rank(suite).is_some());
        provider.cipher_suites.sort_by_key(rank);
    }
    if let Some(names) = &offer.groups {
        provider.kx_groups.retain(|group| group.name().as_str().is_some_and(|name| names.contains(&name)));
    }
    let has_tls12 = offer.has_tls12 && offer.suites.as_ref().is_none_or(|suites| !suites.is_empty());
    let versions = [(has_tls12, &TLS12), (offer.has_tls13 || !has_tls12, &TLS13)];
    (provider.into(), versions.into_iter().filter(|(is_on, _)| *is_on).map(|(_, version)| version).collect())
}

impl NginxSettings {
    /// OpenSSL's name for a suite that we have.
    pub fn suite_name(suite: CipherSuite) -> &'static str {
        match suite {
            CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384 => "ECDHE-ECDSA-AES256-GCM-SHA384",
            CipherSuite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384 => "ECDHE-RSA-AES256-GCM-SHA384",
            CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256 => "ECDHE-ECDSA-CHACHA20-POLY1305",
            CipherSuite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256 => "ECDHE-RSA-CHACHA20-POLY1305",
            CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256 => "ECDHE-ECDSA-AES128-GCM-SHA256",
            CipherSuite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 => "ECDHE-RSA-AES128-GCM-SHA256",
            CipherSuite::TLS13_AES_256_GCM_SHA384 => "TLS_AES_256_GCM_SHA384",
            CipherSuite::TLS13_AES_128_GCM_SHA256 => "TLS_AES_128_GCM_SHA256",
            CipherSuite::TLS13_CHACHA20_POLY1305_SHA256 => "TLS_CHACHA20_POLY1305_SHA256",
            _ => "",
        }
    }
}
