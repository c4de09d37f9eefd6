//! The `[acme]` table. Nothing here reaches the network.

use std::sync::Arc;

use super::acme_dns::DnsConfig;
use crate::source::ReadSecret;
use crate::source::digest;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use instant_acme::ExternalAccountKey;
use phasegate_acme::{AcmeSettings, ChallengeKind};
use phasegate_config_reader::{Bounded, Timeout, seconds};
use phasegate_engine::{HostPattern, config::Source};
use phasegate_fleet::EtcdSettings;
use phasegate_module::{
    Text,
    config::{ConfigError, Spanned, Url},
};
use serde::Deserialize;

use super::{listeners::Listener, tls::client::UpstreamTlsConfig};
use crate::source::Files;

#[derive(Deserialize)]
pub(super) struct AcmeConfig {
    /// There is no default, so that nothing is asked of an authority that the operator did not name.
    directory: Spanned<Url>,
    accept_terms: Spanned<bool>,
    #[serde(default)]
    contact: Vec<Spanned<String>>,
    /// Authorities to trust for the directory's own certificate, in place of the system's.
    ca: Option<Spanned<String>>,
    external_account: Option<ExternalAccountConfig>,
    /// In place of the zones' exact hosts.
    names: Option<Spanned<Vec<Spanned<HostPattern>>>>,
    /// TLS-ALPN-01, and then HTTP-01 if a listener speaks plain HTTP, unless given.
    challenges: Option<Spanned<Vec<ChallengeKind>>>,
    /// 2 minutes keeps a name that always fails to five validations in its first hour, which Let's Encrypt allows.
    retry_after: Option<Spanned<Timeout>>,
    /// 100 is what Let's Encrypt allows an account.
    orders_per_hour: Option<Bounded<1, 1_000_000>>,
    dns: Option<Spanned<DnsConfig>>,
    /// The prefix in etcd under which the fleet shares its orders and its private keys. It shares none, unless given.
    etcd_prefix: Option<Spanned<String>>,
}

#[derive(Deserialize)]
struct ExternalAccountConfig {
    key_id: String,
    /// Holds the MAC key in base64, so that the config itself is no secret.
    key_file: Spanned<String>,
}

impl AcmeConfig {
    pub(crate) fn settings(
        config: Option<Spanned<Self>>,
        listeners: &[Listener],
        etcd: Option<&EtcdSettings>,
        files: &Files,
    ) -> Result<Option<Arc<AcmeSettings>>, ConfigError> {
        match (config, listeners.iter().find_map(|listener| listener.tls.as_ref()?.acme.as_ref())) {
            (None, None) => Ok(None),
            (None, Some(switch)) => {
                Err(switch.error("this needs an [acme] table with directory and accept_terms"))
            }
            (Some(unused), None) => {
                Err(unused.error("no listener would use these certificates; give one acme = true"))
            }
            (Some(config), Some(_)) => {
                let has_plain_http = listeners.iter().any(|it| it.tls.is_none() && it.tcp.is_none());
                let settings =
                    config.build(has_plain_http, etcd, files).map_err(|error| error.at(&config))?;
                Ok(Some(Arc::new(settings)))
            }
        }
    }

    fn build(
        &self,
        has_plain_http: bool,
        etcd: Option<&EtcdSettings>,
        files: &Files,
    ) -> Result<AcmeSettings, ConfigError> {
        if !self.directory.is_secure() {
            return Err(self.directory.error("an ACME directory's URL starts with https://"));
        }
        if !*self.accept_terms {
            return Err(self
                .accept_terms
                .error("an account needs the authority's terms of service accepted"));
        }
        if let Some(wait) = self.retry_after.as_ref().filter(|wait| wait.0.subsec_nanos() > 0) {
            return Err(wait.error(r#"write whole seconds, such as "90s" or "2m""#));
        }
        let challenges = match &self.challenges {
            Some(none) if none.is_empty() => {
                return Err(none.error(r#"list at least one of "tls-alpn-01", "http-01" and "dns-01""#));
            }
            Some(listed) if listed.contains(&ChallengeKind::Dns) && self.dns.is_none() => {
                return Err(listed.error(r#""dns-01" needs an [acme.dns] table"#));
            }
            Some(listed) => listed.to_vec(),
            None if has_plain_http => vec![ChallengeKind::TlsAlpn, ChallengeKind::Http],
            None => vec![ChallengeKind::TlsAlpn],
        };
        let mut settings = AcmeSettings {
            directory: self.directory.to_string(),
            contact: self.contact.iter().map(mailto).collect::<Result<_, _>>()?,
            tls: UpstreamTlsConfig::trusting(self.ca.clone()).build(files)?,
            external_account: self.external_account.as_ref().map(|it| it.build(files)).transpose()?,
            challenges,
            retry_after: self.retry_after.as_deref().unwrap_or(&seconds(120)).0,
            orders_per_hour: self.orders_per_hour.map_or(100, Bounded::get),
            names: None,
            dns: self.dns.as_ref().map(|dns| dns.build(files).map_err(|error| error.at(dns))).transpose()?,
            fleet: self.etcd_prefix.as_ref().map(|prefix| fleet_settings(prefix, etcd)).transpose()?,
        };
        settings.names = self.names.as_ref().map(|list| listed_names(list, &settings)).transpose()?;
        Ok(settings)
    }
}

fn fleet_settings(
    prefix: &Spanned<String>,
    etcd: Option<&EtcdSettings>,
) -> Result<Arc<EtcdSettings>, ConfigError> {
    let etcd = etcd.ok_or_else(|| prefix.error("this needs an [etcd] table"))?;
    if prefix.starts_with(&etcd.prefix) || etcd.prefix.starts_with(&**prefix) {
        return Err(prefix.error(format!(
            r#"this overlaps the zones' prefix {:?}; write one such as "/phasegate/acme/""#,
            etcd.prefix
        )));
    }
    Ok(Arc::new(EtcdSettings {
        id: digest((etcd.id, &**prefix)),
        prefix: prefix.to_string(),
        ..etcd.clone()
    }))
}

impl ExternalAccountConfig {
    fn build(&self, files: &Files) -> Result<ExternalAccountKey, ConfigError> {
        Ok(ExternalAccountKey::new(self.key_id.clone(), &read_base64(&self.key_file, files)?))
    }
}

/// Authorities hand a key out in either alphabet, with or without padding.
pub(super) fn read_base64(file: &Spanned<String>, files: &Files) -> Result<Vec<u8>, ConfigError> {
    let source = Source::decode("", &files.read(file)?)
        .map_err(|_| file.error("the file is not text; save it as UTF-8"))?;
    let text = source.text().trim().trim_end_matches('=').replace('+', "-").replace('/', "_");
    let key = BASE64_URL_SAFE_NO_PAD.decode(text).ok().filter(|key| !key.is_empty());
    key.ok_or_else(|| file.error(format!("{:?} should hold the key in base64, and nothing else", **file)))
}

fn mailto(written: &Spanned<String>) -> Result<String, ConfigError> {
    let address = written.trim().trim_start_matches("mailto:");
    let is_part = |part: &str| {
        !part.is_empty() && part.bytes().all(|it| it.is_ascii_graphic() && !b"@,?<>".contains(&it))
    };
    match address.split_once('@') {
        Some((user, domain)) if is_part(user) && is_part(domain) => Ok(format!("mailto:{address}")),
        _ => {
            Err(written
                .error(format!(r#"{:?} is not one email address, such as "ops@shop.example""#, **written)))
        }
    }
}

fn listed_names(
    list: &Spanned<Vec<Spanned<HostPattern>>>,
    settings: &AcmeSettings,
) -> Result<Vec<Text>, ConfigError> {
    if list.is_empty() {
        return Err(list.error("list at least one name, or leave the key out for the hosts of all zones"));
    }
    let checked = |host: &Spanned<HostPattern>| certifiable(host, settings).map_err(|why| host.error(why));
    list.iter().map(checked).collect()
}

/// The name, if an authority can validate it. Such a name is also safe as the name of a file.
pub(crate) fn certifiable(host: &HostPattern, settings: &AcmeSettings) -> Result<Text, &'static str> {
    let (name, whole) = match host {
        HostPattern::Exact(name) => (name, name.clone()),
        HostPattern::Below(name) => (name, host.to_string().into()),
        HostPattern::Any => return Err("no certificate is for every name"),
    };
    if settings.challenges_for(&whole).is_empty() {
        return Err(match settings.dns {
            Some(_) => "it needs the DNS-01 challenge, and is in none of acme.dns.zones",
            None => "a wildcard needs the DNS-01 challenge; add [acme.dns]",
        });
    }
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    match name.rsplit_once('.') {
        _ if name.len() > MAX_NAME => Err("it is over the limit of 240 characters"),
        Some((_, top)) if name.split('.').all(is_label) && !top.bytes().all(|byte| byte.is_ascii_digit()) => {
            Ok(whole)
        }
        _ => Err("only a full DNS name of letters, digits and hyphens can be validated"),
    }
}

/// With its ending, a file of that name must fit in 255 bytes.
const MAX_NAME: usize = 240;
