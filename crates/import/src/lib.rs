//! Translates an NGINX config into one for Phasegate in front of that NGINX.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! What cannot be translated exactly is left to NGINX, by `legacy_when` or a legacy zone. `docs/guides/import.md` says
//! what "exactly" covers.
//!
//! ```no_run
//! use phasegate_import::{Options, import};
//!
//! let imported = import("/etc/nginx/nginx.conf".as_ref(), &Options::new(":80", "127.0.0.1:8081"))?;
//! print!("{}", imported.config);
//! eprint!("{}", imported.report);
//! # Ok::<(), phasegate_import::Error>(())
//! ```
//!
//! The parts, in order: `syntax` reads the files, `hosts` and `zone` find each host's servers, and `locations`
//! unrolls a server into a `table`, whose entries `script`, `answer` and `proxy` fill in, with `files`, `logins`,
//! `cache`, `compression` and `variables`. `emit` writes the table as rules. `streams` and `services` translate
//! what is outside of zones, and `report` says what is left.

#![forbid(unsafe_code)]

mod answer;
mod cache;
mod changes;
mod compression;
mod condition;
mod emit;
mod error_page;
mod files;
mod hosts;
mod limits;
mod listeners;
mod locations;
mod logins;
mod pcre;
mod proxy;
mod reentry;
mod report;
mod scope;
mod script;
mod services;
mod streams;
mod syntax;
mod table;
mod toml;
mod traffic;
mod upstream;
mod value;
mod variables;
mod zone;

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::{
    condition::Condition,
    hosts::Port,
    syntax::{Directive, Place, Reader},
    table::{Reason, Table},
    traffic::Traffic,
};

/// Where the two proxies will listen.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Phasegate's address for plain HTTP.
    pub listen: String,
    /// NGINX's new address for plain HTTP.
    pub legacy: String,
    /// The same two for TLS. Without them, NGINX keeps its TLS port.
    pub tls: Option<(String, String)>,
    /// A log by which to rank what stays on NGINX.
    pub access_log: Option<PathBuf>,
    /// Whether `limit_req` becomes the nearest sliding window, rather than stay on NGINX.
    pub approximate_limits: bool,
    /// Whether the servers of the `stream` block move to Phasegate, with their ports.
    pub streams: bool,
}

impl Options {
    /// For plain HTTP alone.
    pub fn new(listen: &str, legacy: &str) -> Self {
        Self {
            listen: listen.into(),
            legacy: legacy.into(),
            tls: None,
            access_log: None,
            approximate_limits: false,
            streams: false,
        }
    }
}

/// The result of [`import`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The text of a `phasegate.toml`.
    pub config: String,
    /// For the operator.
    pub report: String,
}

/// Why there is no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The config or the log cannot be opened or read.
    #[error("cannot read {}: {source}", path.display())]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },
    /// An address in the [`Options`] is not one.
    #[error(r#"{0:?} is not an address; write it like "127.0.0.1:8081", ":80" or "unix:/run/nginx.sock""#)]
    Address(String),
    /// The config is wrong, or over a limit. The text starts with the file and line.
    #[error("{0}")]
    Invalid(String),
    /// No line of the access log has a request.
    #[error("{}: this log has no request that can be read; {}", .0.display(), phasegate_recordings::FORMATS)]
    NotALog(PathBuf),
}

impl Error {
    fn at(place: &Place, message: impl std::fmt::Display) -> Self {
        Self::Invalid(format!("{place}: {message}"))
    }
}

/// Translates the config at `path`, which may also be a file of bare `server` or `location` blocks.
pub fn import(path: &Path, options: &Options) -> Result<Imported, Error> {
    let mut addresses = vec![(options.listen.as_str(), listeners::legacy_address(&options.legacy)?)];
    if let Some((listen, legacy)) = &options.tls {
        addresses.push((listen, listeners::legacy_address(legacy)?));
    }
    let mut reader = Reader::new(path);
    let mut file = reader.read(path)?;
    let stream = file.block.iter().position(|it| it.name == "stream").map(|at| file.block.remove(at));
    let has_http = file.descendants().iter().any(|it| it.name == "server" || it.name == "location");
    if let Some(stream) = stream.as_ref().filter(|_| !has_http) {
        return streams_alone(stream, options);
    }
    let http = http_block(file)?;
    let ports = addresses.iter().enumerate().map(|(at, (listen, legacy))| {
        Port::find(&http, at > 0, (listen, legacy), &reader.folder, options.approximate_limits)
    });
    let mut ports = ports.collect::<Result<Vec<_>, _>>()?;
    // NGINX can name its own port in a redirect or none, and off the usual ports both are wrong.
    let is_relative = ports.iter().any(Port::is_moved) && !ports.iter().all(Port::is_usual);
    ports.iter_mut().for_each(|port| port.redirects_relatively = is_relative);
    let mut config = listeners::write(&http, &ports, addresses.iter().map(|(listen, _)| *listen))?;

    let (mut zones, mut upstreams, mut written) = (zone::zones(&http, &ports), Vec::new(), String::new());
    for zone in &mut zones {
        written += &emit::zone(zone, &mut upstreams).or_else(|why| {
            let text = format!("the zone {} is too large to translate: {why}", zone.name);
            let reason = Reason { place: zone.table.entries[0].place.clone(), text };
            zone.table = Table::default();
            zone.table.push(Condition::ALWAYS, &http, Err(reason));
            emit::zone(zone, &mut upstreams).map_err(Error::Invalid)
        })?;
    }
    let streams = stream.map(|it| streams::translate(&it, options.streams, &zones, &mut upstreams));
    let streams = streams.unwrap_or_default();
    let acme = ports.get(1).map(|port| services::acme(&http, port)).transpose()?.flatten();
    let (tables, notes): (String, Vec<_>) = acme.into_iter().chain(services::tracing(&http)).unzip();
    config += &(tables + &cache::table(&zones) + &emit::upstreams(&upstreams) + &written + &streams.config);
    let traffic =
        options.access_log.as_ref().map(|log| Traffic::read(log, &zones, ports.len() > 1)).transpose()?;
    let report = report::write(&http, &ports, &zones, &notes, traffic.as_ref()) + &report::streams(&streams);
    Ok(Imported { config, report })
}

/// For a config without HTTP servers, which needs no way to NGINX.
fn streams_alone(stream: &Directive, options: &Options) -> Result<Imported, Error> {
    let mut upstreams = Vec::new();
    let streams = streams::translate(stream, options.streams, &[], &mut upstreams);
    let report = report::streams(&streams);
    if streams.moved.is_empty() {
        return Err(Error::at(&stream.place, format!("no server is translated\n{}", report.trim_end())));
    }
    Ok(Imported { config: format!("version = 1\n{}{}", emit::upstreams(&upstreams), streams.config), report })
}

/// The `http` block, or what stands for it in a fragment.
fn http_block(mut file: Directive) -> Result<Directive, Error> {
    if let Some(at) = file.block.iter().position(|directive| directive.name == "http") {
        file = file.block.swap_remove(at);
    } else if file.children("server").next().is_none() && file.children("location").next().is_some() {
        let (outer, block) = file.block.drain(..).partition(|directive| directive.name == "upstream");
        let server = Directive { name: "server".into(), block, ..file.clone() };
        file.block = outer;
        file.block.push(server);
    }
    if file.children("server").next().is_none() {
        let message = match file.children("include").next() {
            Some(include) => format!("no server is defined, and `{include}` cannot be read"),
            None => "no server or location is defined".into(),
        };
        return Err(Error::at(&file.place, message));
    }
    Ok(file)
}
