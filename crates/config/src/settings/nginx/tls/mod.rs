//! Each server's side of TLS. `client` has that of each `proxy_pass`.
//!
//! As in NGINX, a handshake succeeds with any certificate whose key the client holds. The certificate is judged afterwards, also
//! when a session is resumed, and the server then answers by that verdict.

mod client;
mod keys;
mod offer;
mod sessions;
mod trust;

use std::sync::{Arc, Mutex, PoisonError};

pub(super) use client::of_transport;
use foldhash::HashMap;
use keys::{Keys, key_pair};
use offer::narrowed;
use phasegate_module::{config::ConfigError, host::ClientCertificate};
use phasegate_nginx_conf::{Conf, ListenAddress, NamedFile, Tls};
use rustls::{Error, ServerConfig, server::WebPkiClientVerifier, sign::CertifiedKey};
use sessions::Sessions;
use trust::ClientTrust;

use super::NginxSettings;
use crate::source::{Files, digest};

pub(super) struct ServerTls {
    settings: Arc<Tls>,
    keys: Arc<Keys>,
    trust: Option<Arc<ClientTrust>>,
    /// By the position of the address, and whether HTTP/2 is offered.
    configs: Mutex<HashMap<(usize, bool), Arc<ServerConfig>>>,
}

/// How to shake hands with one client.
pub struct Handshake {
    pub config: Arc<ServerConfig>,
    trust: Option<Arc<ClientTrust>>,
}

impl Handshake {
    /// Stands for the authorities that the client's certificate is checked against. Zero if it is asked for none.
    pub fn client_check(&self) -> u128 {
        self.trust.as_ref().map_or(0, |trust| trust.id)
    }

    /// `chain` is what the client has sent.
    pub fn judge(&self, chain: &[impl AsRef<[u8]>]) -> Option<Box<ClientCertificate>> {
        self.trust.as_ref()?.judge(chain).map(Box::new)
    }
}

impl NginxSettings {
    /// For a client that asks for `server_name` at the address at `at`. `None` refuses it.
    pub fn handshake(&self, at: usize, server_name: &str) -> Option<Handshake> {
        let conf = self.conf();
        let address = &conf.addresses[at];
        let named =
            Some(server_name).filter(|name| !name.is_empty()).and_then(|name| address.named_server(name));
        let default = self.tls[default_server(conf, address)].as_ref()?;
        let own = named.map_or(Some(default), |server| self.tls[server].as_ref())?;
        if own.settings.rejects_handshake {
            return None;
        }
        let has_http2 = !address.is_stream
            && (address.has_http2
                || conf.servers[named.unwrap_or(address.default_server)].scope().client.has_http2);
        let mut configs = own.configs.lock().unwrap_or_else(PoisonError::into_inner);
        let config = match configs.get(&(at, has_http2)) {
            Some(config) => config.clone(),
            None => {
                let mut config = own.config(default).ok()?;
                config.alpn_protocols = match (address.is_stream, has_http2) {
                    (true, _) => own.settings.protocols.iter().map(|name| name.as_bytes().into()).collect(),
                    (false, true) => ["h2", "http/1.1", "http/1.0"].map(Into::into).into(),
                    (false, false) => ["http/1.1", "http/1.0"].map(Into::into).into(),
                };
                configs.entry((at, has_http2)).or_insert(config.into()).clone()
            }
        };
        Some(Handshake { config, trust: own.trust.clone() })
    }

    /// The `client_check` of the handshake that the server at `server` demands.
    #[inline]
    pub fn client_check(&self, server: usize) -> u128 {
        self.tls[server].as_ref().and_then(|tls| tls.trust.as_ref()).map_or(0, |trust| trust.id)
    }
}

/// Its position among all servers, of which those of `stream` come last.
fn default_server(conf: &Conf, address: &ListenAddress) -> usize {
    address.default_server + if address.is_stream { conf.servers.len() } else { 0 }
}

impl ServerTls {
    /// NGINX settles much of a handshake by the `default` server of the address, before it knows the name.
    fn config(&self, default: &Self) -> Result<ServerConfig, Error> {
        let (provider, versions) = narrowed(&offer::common(&self.settings.offer, &default.settings.offer));
        let verifier = match &self.trust {
            Some(trust) => trust.clone(),
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let keys = if self.keys.0.is_empty() { &default.keys } else { &self.keys };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions)?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(keys.clone());
        config.ignore_client_order = self.settings.prefers_own_order;
        let sessions = Arc::new(Sessions {
            context: digest((self.trust.as_ref().map(|trust| trust.id), keys.0.first().map(|key| &key.cert))),
            lifetime: default.settings.session_timeout,
            has_tickets: self.settings.has_tickets && default.settings.has_tickets,
            has_cache: default.settings.has_session_cache,
        });
        config.ticketer = sessions.clone();
        config.session_storage = sessions;
        Ok(config)
    }
}

/// Servers with equal settings share one.
pub(super) fn of_servers(conf: &Conf, files: &Files) -> Result<Vec<Option<Arc<ServerTls>>>, ConfigError> {
    let mut by_settings = HashMap::<&Tls, Arc<ServerTls>>::default();
    let mut by_files = HashMap::<(&NamedFile, &NamedFile), Arc<CertifiedKey>>::default();
    let mut all = Vec::new();
    for server in conf.servers.iter().chain(&conf.streams) {
        let settings = &server.scope().tls;
        if !server.has_tls || by_settings.contains_key(&**settings) {
            all.push(by_settings.get(&**settings).filter(|_| server.has_tls).cloned());
            continue;
        }
        if let Some(alone) = settings.certificates.get(settings.keys.len()) {
            return Err(ConfigError::new(format!(
                "{}: this certificate has no ssl_certificate_key",
                alone.place
            )));
        }
        let mut keys = Vec::new();
        for (cert, key) in settings.certificates.iter().zip(&settings.keys) {
            keys.push(match by_files.get(&(cert, key)) {
                Some(known) => known.clone(),
                None => by_files
                    .entry((cert, key))
                    .or_insert(key_pair(cert, key, settings.passwords.as_ref(), files)?.into())
                    .clone(),
            });
        }
        let place = &conf.lines[server.line].0;
        let trust = ClientTrust::of(settings, files)
            .map_err(|error| ConfigError::new(format!("{place}: {error}")))?;
        let tls = Arc::new(ServerTls {
            settings: settings.clone(),
            keys: Keys(keys).into(),
            trust: trust.map(Arc::new),
            configs: Mutex::default(),
        });
        by_settings.insert(settings, tls.clone());
        all.push(Some(tls));
    }
    for address in conf.addresses.iter().filter(|address| address.has_tls) {
        if all[default_server(conf, address)]
            .as_ref()
            .is_none_or(|tls| tls.keys.0.is_empty() && !tls.settings.rejects_handshake)
        {
            return Err(ConfigError::new(format!(
                "{}: the default server of this address has no ssl_certificate",
                address.place
            )));
        }
    }
    Ok(all)
}
