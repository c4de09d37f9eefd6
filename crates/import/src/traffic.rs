//! How many of an access log's requests each reason keeps on NGINX.

use std::{collections::BTreeMap, fs::File, io, ops::ControlFlow, path::Path};

use phasegate_module::{host::Exchange, input::Facts};
use phasegate_recordings::{Options, Recorded};
use phasegate_rules::When;

use crate::{
    Error,
    condition::Condition,
    table::Reason,
    zone::{Zone, unusual},
};

#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) requests: u64,
    pub(crate) served: u64,
    pub(crate) unusual: u64,
    pub(crate) by_reason: BTreeMap<Reason, u64>,
    pub(crate) without_host: u64,
    pub(crate) skipped: u64,
    /// The zone that requests without a host are counted for.
    pub(crate) assumed_zone: String,
}

/// An entry of a zone's table: its condition, and its reasons in order.
type Compiled<'a> = (Option<When>, Vec<(Option<When>, &'a Reason)>);

impl Traffic {
    pub(crate) fn read(path: &Path, zones: &[Zone], has_tls: bool) -> Result<Self, Error> {
        let unreadable = |source| Error::Unreadable { path: path.into(), source };
        let file = File::open(path).map_err(unreadable)?;
        let tables: Vec<_> = zones.iter().map(compile).collect();
        let unusual = Condition::any(unusual().map(|(when, _)| when)).compile().ok();
        let largest = (0..zones.len()).rev().max_by_key(|&at| zones[at].table.entries.len()).unwrap_or(0);
        let mut traffic = Self { assumed_zone: zones[largest].name.clone(), ..Self::default() };
        let mut options = Options::default();
        options.unsafe_methods = true;
        let read = phasegate_recordings::read(file, options, |entry| {
            if traffic.requests + traffic.skipped == MAX_LINES {
                return ControlFlow::Break(());
            }
            let Some(mut exchange) = entry.request.ok().and_then(|request| exchange(request, has_tls)) else {
                traffic.skipped += 1;
                return ControlFlow::Continue(());
            };
            let zone = if exchange.host.is_empty() {
                traffic.without_host += 1;
                exchange.host = zones[largest].hosts[0].replace('*', "any");
                largest
            } else {
                find_zone(zones, &exchange.host)
            };
            traffic.count(Facts::new(&exchange), &unusual, &tables[zone]);
            ControlFlow::Continue(())
        });
        read.map_err(|error| unreadable(io::Error::other(error)))?;
        if traffic.requests == 0 {
            return Err(Error::NotALog(path.into()));
        }
        Ok(traffic)
    }

    fn count(&mut self, facts: Facts, unusual: &Option<When>, table: &[Compiled]) {
        let holds = |when: &Option<When>| when.as_ref().is_none_or(|when| when.holds(facts));
        self.requests += 1;
        let reasons = table.iter().find(|(when, _)| holds(when)).map(|(_, reasons)| reasons);
        match reasons.into_iter().flatten().find(|(when, _)| holds(when)) {
            Some((_, reason)) => *self.by_reason.entry(Reason::clone(reason)).or_default() += 1,
            None if holds(unusual) => self.unusual += 1,
            None => self.served += 1,
        }
    }
}

fn compile(zone: &Zone) -> Vec<Compiled<'_>> {
    let entries = zone.table.entries.iter().map(|entry| {
        let reasons = match &entry.outcome {
            Ok(served) => {
                served.exceptions.iter().map(|(when, reason)| (when.compile().ok(), reason)).collect()
            }
            Err(reason) => vec![(None, reason)],
        };
        (entry.when.compile().ok(), reasons)
    });
    entries.collect()
}

fn find_zone(zones: &[Zone], host: &str) -> usize {
    let wildcards = host.match_indices('.').map(|(dot, _)| format!("*{}", &host[dot..]));
    let mut names = [host.to_owned()].into_iter().chain(wildcards).chain(["*".into()]);
    names.find_map(|name| zones.iter().position(|zone| zone.hosts.contains(&name))).unwrap_or(0)
}

fn exchange(request: Recorded, has_tls: bool) -> Option<Exchange> {
    let host = request.url.authority.unwrap_or_default();
    let mut exchange = Exchange::default();
    exchange.request.method = request.method;
    exchange.request.target = String::from_utf8(request.url.target).ok().filter(|it| it.starts_with('/'))?;
    phasegate_http_head::path::normalize(exchange.request.raw_path(), &mut exchange.path);
    _ = phasegate_http_head::host::normalize(host.as_bytes(), &mut exchange.host);
    exchange.client_ip = request.client_ip.unwrap_or(exchange.client_ip);
    exchange.secure =
        has_tls && if request.names_scheme { request.url.secure } else { !host.ends_with(":80") };
    if let Some((_, agent)) = request.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("user-agent"))
    {
        exchange.request.headers.append("User-Agent", &*String::from_utf8_lossy(agent));
        if agent.starts_with(b"Mozilla") {
            exchange.request.headers.append("Accept-Encoding", "gzip");
        }
    }
    Some(exchange)
}

const MAX_LINES: u64 = 1_000_000;
