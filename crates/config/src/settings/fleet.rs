//! The `[etcd]` and `[redis]` tables.

use std::{sync::Arc, time::Duration};

use crate::source::ReadSecret;
use phasegate_config_reader::{Bounded, Timeout};
use phasegate_engine::{Sharing, config::Source};
use phasegate_fleet::{EtcdSettings, RedisSettings};
use phasegate_module::config::{ConfigError, Spanned, Url};
use phasegate_net::{Peer, TlsClient};
use redis::{ConnectionAddr, IntoConnectionInfo};
use serde::Deserialize;

use super::{paths::refuse_blank_path, tls::client::UpstreamTlsConfig};
use crate::source::{Files, Fingerprint, digest};

#[derive(Deserialize)]
pub(super) struct EtcdConfig {
    endpoints: Spanned<Vec<Spanned<Url>>>,
    prefix: Option<Spanned<String>>,
    /// Or `"off"`. By default it is a sibling of `prefix`.
    purge_prefix: Option<Spanned<String>>,
    tls: Option<UpstreamTlsConfig>,
    user: Option<Spanned<String>>,
    password_file: Option<Spanned<String>>,
    timeout: Option<Timeout>,
}

#[derive(Deserialize)]
pub(super) struct RedisConfig {
    url: Spanned<String>,
    prefix: Option<Spanned<String>>,
    tls: Option<UpstreamTlsConfig>,
    password_file: Option<Spanned<String>>,
    secret_file: Option<Spanned<String>>,
    sync_interval: Option<Spanned<Timeout>>,
    timeout: Option<Timeout>,
    burst: Option<Bounded<1, 1_000_000>>,
}

impl EtcdConfig {
    /// For the zones' keys, and for those of purges.
    pub(crate) fn build(
        self,
        files: &Files,
    ) -> Result<(Arc<EtcdSettings>, Option<Arc<EtcdSettings>>), ConfigError> {
        if !(1..=MAX_ENDPOINTS).contains(&self.endpoints.len()) {
            return Err(self.endpoints.error(format!("list from 1 to {MAX_ENDPOINTS} endpoints")));
        }
        let is_secure = self.endpoints[0].is_secure();
        let tls = tls(self.tls, is_secure, files, "https://").map_err(|error| error.at(&self.endpoints))?;
        let peer = |url: &Spanned<Url>| match () {
            () if url.target() != "/" => Err(url.error("an endpoint has no path; keys are chosen by prefix")),
            () if url.is_secure() != is_secure => {
                Err(url.error("use https:// for all endpoints, or for none"))
            }
            () => Ok(Peer { host: url.host().into(), port: url.port(), tls: tls.clone() }),
        };
        let endpoints: Vec<_> = self.endpoints.iter().map(peer).collect::<Result<_, _>>()?;
        let login = match (self.user, &self.password_file) {
            (Some(user), Some(file)) => Some((user.into_inner(), read_secret(file, files)?)),
            (Some(alone), None) => return Err(alone.error("a user needs a password_file")),
            (None, Some(alone)) => return Err(alone.error("a password_file needs a user")),
            (None, None) => None,
        };
        let prefix = prefix(self.prefix, "/phasegate/zones/")?;
        let timeout = self.timeout.map_or(Duration::from_secs(5), |timeout| timeout.0);
        let id = digest((&endpoints, &prefix, &login, timeout));
        let zones = EtcdSettings { id, endpoints, prefix, login, timeout };
        let purges = purge_prefix(self.purge_prefix, &zones.prefix)?
            .map(|prefix| Arc::new(EtcdSettings { id: digest((id, &prefix)), prefix, ..zones.clone() }));
        Ok((Arc::new(zones), purges))
    }
}

/// Fleets that share an etcd have different zones, and so by default different purges.
fn purge_prefix(written: Option<Spanned<String>>, of_zones: &str) -> Result<Option<String>, ConfigError> {
    let overlaps = |own: &str| own.starts_with(of_zones) || of_zones.starts_with(own);
    match written {
        Some(word) if word.eq_ignore_ascii_case("off") => Ok(None),
        Some(own) if overlaps(&own) => {
            Err(own.error(format!("this overlaps with the zones' prefix {of_zones:?}")))
        }
        None => {
            let sibling = format!("{}-purges/", of_zones.trim_end_matches('/'));
            let candidates = [sibling, format!("purges:{of_zones}/"), format!("/purges/{of_zones}/")];
            Ok(candidates.into_iter().find(|own| !overlaps(own)))
        }
        written => prefix(written, "/phasegate/zones-purges/").map(Some),
    }
}

impl RedisConfig {
    pub(crate) fn build(self, files: &Files) -> Result<Arc<RedisSettings>, ConfigError> {
        let url = &self.url;
        let malformed =
            || url.error(r#"write it like "redis://10.0.0.5:6379" or "rediss://user@redis.example/0""#);
        let info = url.trim().into_connection_info().map_err(|_| malformed())?;
        let (host, port, is_secure) = match info.addr() {
            _ if url.contains(['?', '#']) => return Err(malformed()),
            ConnectionAddr::Tcp(host, port) => (host.clone(), *port, false),
            ConnectionAddr::TcpTls { host, port, .. } => (host.clone(), *port, true),
            _ => return Err(malformed()),
        };
        let tls = tls(self.tls, is_secure, files, "rediss://").map_err(|error| error.at(url))?;
        let peer = Peer { host, port, tls };
        let login = info.redis_settings().clone().set_skip_set_lib_name();
        let login = match &self.password_file {
            _ if login.password().is_some() => return Err(url.error("put the password in a password_file")),
            Some(file) => login.set_password(read_secret(file, files)?),
            None if login.username().is_some() => return Err(url.error("a user needs a password_file")),
            None => login,
        };
        let prefix = prefix(self.prefix, "phasegate:")?;
        let secret = self.secret_file.map(|file| read_secret(&file, files)).transpose()?.unwrap_or_default();
        let sharing = Sharing {
            secret: Fingerprint::of(&[&prefix, &secret]).0.as_chunks().0[0],
            burst: self.burst.map_or(1, Bounded::get).into(),
            patience: self.timeout.map_or(Duration::from_millis(250), |timeout| timeout.0),
        };
        let sync_interval = match &self.sync_interval {
            Some(interval) if interval.0 > Duration::from_secs(1) => {
                return Err(interval.error(r#"it is at most "1s""#));
            }
            interval => interval.as_ref().map_or(Duration::from_millis(50), |interval| interval.0),
        };
        let id =
            digest((&peer, login.db(), login.username(), login.password(), &prefix, sync_interval, sharing));
        Ok(Arc::new(RedisSettings { id, peer, login, prefix, sync_interval, sharing }))
    }
}

fn tls(
    config: Option<UpstreamTlsConfig>,
    is_secure: bool,
    files: &Files,
    scheme: &str,
) -> Result<Option<TlsClient>, ConfigError> {
    match config {
        config if is_secure => config.unwrap_or_default().build(files).map(Some),
        Some(_) => Err(ConfigError::new(format!("tls has no use unless this starts with {scheme}"))),
        None => Ok(None),
    }
}

fn prefix(written: Option<Spanned<String>>, default: &str) -> Result<String, ConfigError> {
    match written {
        Some(prefix) if prefix.trim().is_empty() || prefix.len() > 256 => {
            Err(prefix.error(format!("a prefix has from 1 to 256 bytes, like {default:?}")))
        }
        written => Ok(written.map_or_else(|| default.into(), Spanned::into_inner)),
    }
}

/// A file's text without the white space around it. No error quotes it.
fn read_secret(file: &Spanned<String>, files: &Files) -> Result<String, ConfigError> {
    refuse_blank_path(file)?;
    let source = Source::decode("", &files.read(file)?)
        .map_err(|_| file.error("the file is not text; save it as UTF-8"))?;
    match source.text().trim() {
        "" => Err(file.error("the file is empty")),
        secret => Ok(secret.into()),
    }
}

const MAX_ENDPOINTS: usize = 16;
