//! The `[nginx]` table: an nginx.conf, and the listeners, keys, upstreams and logs that it calls for.

mod tls;
mod upstreams;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use foldhash::HashMap;
use phasegate_config_reader::{Diagnostic, Node, Source};
use phasegate_module::{
    Text,
    config::{ConfigError, Spanned},
    host::Link,
};
use phasegate_net::TlsClient;
use phasegate_nginx_conf::{Conf, Kind, ListenAddress, LogPlace, Process, Socket};
use phasegate_restart::Address;
use phasegate_telemetry::{LogFile, LogTarget};
use serde::Deserialize;

use super::listeners::{Listener, Protocols, TcpRoute, Tuning, claim_address};
use crate::source::Files;

/// The keys of `[nginx]`.
#[derive(Deserialize)]
pub(super) struct NginxConfig {
    conf: Spanned<String>,
    /// NGINX's `-p`.
    prefix: Option<Spanned<String>>,
    /// The config of the NGINX behind us, which each load brings up to date.
    copy: Option<Spanned<String>>,
    /// Unless given, we listen wherever the file does. Otherwise only for these of its addresses, each at the one beside it.
    listen: Option<BTreeMap<Spanned<String>, Spanned<String>>>,
}

/// The file as it was last read. Only a reload reads it again; a key that changes on disk does not.
pub struct NginxFile {
    pub conf: Arc<Conf>,
    pub path: PathBuf,
    /// `nginx.copy`
    pub copy: Option<PathBuf>,
    /// One for each of [`Conf::logs`], once the server has opened them.
    pub logs: OnceLock<Vec<Arc<LogFile>>>,
}

pub struct NginxSettings {
    pub file: Arc<NginxFile>,
    /// Whether we listen wherever the file does.
    pub is_in_place: bool,
    /// By the names of our listeners, the positions of their addresses.
    listeners: HashMap<Text, usize>,
    /// For each server, and then for each of `stream`. `None` for one that has no TLS.
    tls: Vec<Option<Arc<tls::ServerTls>>>,
    groups: Vec<upstreams::SharedGroup>,
    /// For each transport.
    tls_clients: Vec<TlsClient>,
    workers: usize,
}

impl NginxFile {
    /// One for each of [`Conf::logs`].
    pub fn log_targets(&self) -> impl Iterator<Item = LogTarget> {
        self.conf.logs.iter().map(|place| match place {
            // Under systemd it is a socket, which cannot be opened by its name.
            LogPlace::File(path) if path == "/dev/stdout" => LogTarget::Stdout,
            LogPlace::File(path) => LogTarget::File(path.clone()),
            LogPlace::Stderr => LogTarget::Stderr,
            LogPlace::Syslog(server) => LogTarget::Syslog(server.clone()),
        })
    }

    /// `None` if the main file, whose top table is `root`, has no `[nginx]`.
    pub(crate) fn read(
        main: &Source,
        root: Node<'_>,
        files: &Files,
    ) -> Result<Option<Arc<Self>>, Diagnostic> {
        let Some(table) = root.child("nginx") else { return Ok(None) };
        let config: NginxConfig = table.read().map_err(|error| main.diagnose(&error))?;
        let prefix = config.prefix.map(|prefix| files.path("").join(&*prefix));
        let (path, copy) = (files.path(&*config.conf), config.copy.map(|copy| files.path(&*copy)));
        let conf =
            Conf::load(&path, prefix.as_deref()).map_err(|error| Diagnostic::new(error.to_string()))?;

        let has_legacy = root.child("legacy").is_some();
        let stopping: Vec<_> =
            conf.unsupported().filter(|it| !has_legacy || it.kind == Kind::Blocks).collect();
        if stopping.is_empty() {
            return Ok(Some(Arc::new(Self { conf: conf.into(), path, copy, logs: OnceLock::new() })));
        }
        let lines: String = stopping.iter().map(|finding| format!("\n  {finding}")).collect();
        let advice = match stopping.iter().any(|it| it.kind == Kind::Blocks) {
            true => "those that concern TLS or a listener cannot be left to an NGINX behind Phasegate either",
            false => {
                "correct those that `nginx -t` refuses too; remove the others, or keep NGINX behind Phasegate for these alone; `phasegate import` writes both configs"
            }
        };
        Err(Diagnostic::new(format!("{} has directives that need NGINX:{lines}\n{advice}", *config.conf)))
    }
}

impl NginxConfig {
    /// Adds its listeners to `listeners`, `sockets` and `tuning`.
    pub(super) fn listeners(
        &self,
        conf: &Conf,
        files: &Files,
        listeners: &mut Vec<Listener>,
        sockets: &mut Vec<phasegate_restart::Listener>,
        tuning: &mut BTreeMap<String, Tuning>,
    ) -> Result<(), ConfigError> {
        for (at, ours) in self.places(conf, files, sockets)? {
            let address = &conf.addresses[at];
            let (name, is_udp) = (address.socket.to_string(), address.socket.is_udp());
            if let Some(other) =
                sockets.iter().find(|other| other.name == name || (other.address == ours && !ours.any_port()))
            {
                return Err(ConfigError::new(format!(
                    "{}: the listener {:?} already has this address",
                    address.place, other.name
                )));
            }
            let mut socket = phasegate_restart::Listener::new(&name, ours);
            // As in NGINX, its folder decides who may connect.
            socket.is_open_to_all = matches!(address.socket, Socket::Unix(_));
            sockets.push(socket);
            tuning.insert(name.clone(), Tuning { reuse_port: address.reuses_port, ..Tuning::default() });
            listeners.push(Listener {
                name: name.into(),
                protocols: Protocols {
                    http1: true,
                    http2: address.has_http2,
                    http3: is_udp && !address.is_stream,
                },
                proxy_protocol: false,
                tls: None,
                tcp: address.is_stream.then_some(TcpRoute { reads_sni: false, is_udp, zone: None }),
                nginx: Some(at),
            });
        }
        Ok(())
    }

    /// The addresses of the file that we listen for, each with where we do.
    fn places(
        &self,
        conf: &Conf,
        files: &Files,
        taken: &[phasegate_restart::Listener],
    ) -> Result<Vec<(usize, Address)>, ConfigError> {
        let Some(moved) = &self.listen else {
            let own = conf.addresses.iter().enumerate().filter(|(at, address)| address.bound_by == *at);
            let in_place = |(at, address): (usize, &ListenAddress)| match &address.socket {
                Socket::Tcp(address) => (at, Address::Tcp(*address)),
                Socket::Udp(address) => (at, Address::Udp(*address)),
                Socket::Unix(path) => (at, Address::Unix(path.clone())),
            };
            return Ok(own.map(in_place).collect());
        };
        let place = |(theirs, ours): (&Spanned<String>, _)| {
            let at = address_in(conf, theirs)
                .ok_or_else(|| theirs.error("no server of the file listens there"))?;
            Ok((at, claim_address(ours, conf.addresses[at].socket.is_udp(), files, taken)?))
        };
        moved.iter().map(place).collect()
    }
}

/// The position of the address that is written as `listen` would have it.
pub(super) fn address_in(conf: &Conf, written: &str) -> Option<usize> {
    let socket = Socket::read(written)?;
    conf.addresses.iter().position(|address| address.socket == socket)
}

impl NginxSettings {
    pub(super) fn new(
        file: Arc<NginxFile>,
        listeners: &[Listener],
        fixed: &super::Fixed,
        files: &Files,
    ) -> Result<Self, ConfigError> {
        let conf = &file.conf;
        let is_ours = |address: &ListenAddress| {
            let place = conf.addresses[address.bound_by].socket.to_string();
            fixed.sockets.iter().any(|socket| socket.address.to_string() == place.trim_start_matches("unix:"))
        };
        Ok(Self {
            is_in_place: conf.addresses.iter().all(is_ours),
            listeners: listeners
                .iter()
                .filter_map(|listener| Some((listener.name.clone(), listener.nginx?)))
                .collect(),
            tls: tls::of_servers(conf, files)?,
            groups: conf.groups.iter().map(upstreams::SharedGroup::of).collect(),
            tls_clients: conf
                .transports
                .iter()
                .map(|it| tls::of_transport(&it.tls, files))
                .collect::<Result<_, _>>()?,
            workers: fixed.workers,
            file,
        })
    }

    #[inline]
    pub fn conf(&self) -> &Arc<Conf> {
        &self.file.conf
    }

    /// What the directives outside of any block say.
    pub fn process(&self) -> &Process {
        &self.conf().process
    }

    /// The Unix sockets of the file, if we listen on them.
    pub fn socket_files(&self) -> impl Iterator<Item = &Path> {
        self.conf().addresses.iter().filter_map(|address| match &address.socket {
            Socket::Unix(path) if self.is_in_place => Some(&**path),
            _ => None,
        })
    }

    /// The position of the address that a connection has reached. `None` if NGINX would not have taken it.
    #[inline]
    pub fn address_of(&self, link: &Link) -> Option<usize> {
        let at = *self.listeners.get(&link.listener)?;
        let address = &self.conf().addresses[at];
        let Some(local) = link.local.map(|local| local.ip()) else { return Some(at) };
        if local != local.to_canonical()
            && !address.takes_ipv4
            && address.socket.on_ip().is_some_and(|own| own.is_ipv6())
        {
            return None;
        }
        Some(
            address
                .narrower
                .iter()
                .find(|(ip, _)| *ip == local.to_canonical())
                .map_or(at, |(_, narrower)| *narrower),
        )
    }

    /// The listener that takes the connections of the address at `at`.
    pub fn listener_of(&self, at: usize) -> Option<&Text> {
        let named = |at| self.listeners.iter().find(|(_, own)| **own == at).map(|(name, _)| name);
        named(at).or_else(|| named(self.conf().addresses[at].bound_by))
    }
}
