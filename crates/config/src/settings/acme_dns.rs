//! The `[acme.dns]` table.

use std::time::Duration;

use phasegate_acme::{Dns, DnsProvider, TsigAlgorithm, Updates};
use phasegate_module::config::{ConfigError, Spanned, TimeSpan, Url};
use phasegate_net::Peer;
use rustix::fs::{Access, access};
use serde::Deserialize;

use super::acme::read_base64;
use crate::source::Files;

#[derive(Deserialize)]
pub(super) struct DnsConfig {
    /// The primary server, for updates by RFC 2136. Its port is 53, unless given.
    server: Option<Spanned<String>>,
    key_name: Option<Spanned<String>>,
    /// Holds the TSIG secret in base64.
    key_file: Option<Spanned<String>>,
    /// `hmac-sha256`, unless given.
    key_algorithm: Option<TsigAlgorithm>,
    /// In place of `server`: a program's path, and its first arguments.
    command: Option<Spanned<Vec<String>>>,
    /// The DNS zones that may be written to.
    #[serde(default)]
    zones: Vec<Spanned<String>>,
    /// From writing a record to having it validated: 60 s, unless given.
    wait: Option<Spanned<TimeSpan>>,
}

impl DnsConfig {
    pub(super) fn build(&self, files: &Files) -> Result<Dns, ConfigError> {
        if let Some(wait) = self.wait.as_ref().filter(|wait| wait.0 > Duration::from_secs(3600)) {
            return Err(wait.error(r#"it is at most "1h""#));
        }
        let has_key = self.key_name.is_some() || self.key_file.is_some() || self.key_algorithm.is_some();
        let provider = match (&self.server, &self.command) {
            (Some(server), None) => DnsProvider::Updates(self.updates(server, files)?),
            (None, Some(command)) if has_key => {
                return Err(command.error(r#"a key is only for a "server"; a command brings its own"#));
            }
            (None, Some(command)) => program(command, files)?,
            _ => return Err(ConfigError::new(r#"give either "server" or "command""#)),
        };
        let zones = self.zones.iter().map(dns_name).collect::<Result<_, _>>()?;
        Ok(Dns { provider, zones, wait: self.wait.as_ref().map_or(Duration::from_secs(60), |wait| wait.0) })
    }

    fn updates(&self, server: &Spanned<String>, files: &Files) -> Result<Updates, ConfigError> {
        let (Some(key_name), Some(key_file), [_, ..]) = (&self.key_name, &self.key_file, &self.zones[..])
        else {
            return Err(server.error(r#"a server needs "zones", "key_name" and "key_file""#));
        };
        let has_port = server.rsplit(']').next().is_some_and(|end| end.contains(':'));
        let url = format!("http://{}{}", server.trim(), if has_port { "" } else { ":53" }).parse::<Url>();
        let url = url
            .ok()
            .filter(|url| url.target() == "/")
            .ok_or_else(|| server.error(r#"write it like "ns1.example" or "10.0.0.53:53""#))?;
        Ok(Updates {
            server: Peer { host: url.host().into(), port: url.port(), tls: None },
            key_name: dns_name(key_name)?,
            algorithm: self.key_algorithm.unwrap_or_default(),
            secret: read_base64(key_file, files)?,
        })
    }
}

fn program(command: &Spanned<Vec<String>>, files: &Files) -> Result<DnsProvider, ConfigError> {
    let [written, args @ ..] = &command[..] else {
        return Err(command.error("list a program's path, and any arguments"));
    };
    let path = std::path::absolute(files.path(written)).map_err(|error| command.error(error))?;
    access(&path, Access::EXEC_OK)
        .map_err(|error| command.error(format!("cannot run {}: {error}", path.display())))?;
    Ok(DnsProvider::Command(path, args.into()))
}

fn dns_name(written: &Spanned<String>) -> Result<String, ConfigError> {
    let name = written.trim().trim_end_matches('.').to_ascii_lowercase();
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    if name.len() > 253 || !name.split('.').all(is_label) {
        return Err(written.error(format!(r#"{:?} is not a DNS name such as "shop.example""#, **written)));
    }
    Ok(name)
}
