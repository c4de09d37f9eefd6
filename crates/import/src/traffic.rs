//! How many of an access log's requests each reason keeps on NGINX.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader},
    path::Path,
};

use phasegate_module::{host::Exchange, input::Facts};
use phasegate_rules::When;

use crate::{
    Error,
    condition::Condition,
    table::Reason,
    zone::{UNUSUAL, Zone},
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
        let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
        let tables: Vec<_> = zones.iter().map(compile).collect();
        let unusual = Condition::any(UNUSUAL.map(|(when, _)| Condition::other(when))).compile().ok();
        let largest = (0..zones.len()).rev().max_by_key(|&at| zones[at].table.entries.len()).unwrap_or(0);
        let mut traffic = Self { assumed_zone: zones[largest].name.clone(), ..Self::default() };
        let mut line = Vec::new();
        while traffic.requests + traffic.skipped < MAX_LINES {
            if !read_line(&mut file, &mut line).map_err(unreadable)? {
                break;
            }
            // Without its NULs, ASCII saved as UTF-16 reads like any other.
            line.retain(|&byte| !matches!(byte, 0 | 0xfe | 0xff));
            let text = String::from_utf8_lossy(&line);
            let text = text.trim_start_matches('\u{feff}').trim();
            let Some(mut exchange) = parse(text, has_tls) else {
                traffic.skipped += u64::from(!text.is_empty());
                continue;
            };
            let zone = if exchange.host.is_empty() {
                traffic.without_host += 1;
                exchange.host = zones[largest].hosts[0].replace('*', "any");
                largest
            } else {
                find_zone(zones, &exchange.host)
            };
            traffic.count(Facts::new(&exchange), &unusual, &tables[zone]);
        }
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

/// Reads up to a CR or an LF, keeps the start of a line that is too long, and says whether there was one.
fn read_line(file: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    loop {
        let buffered = file.fill_buf()?;
        let end = buffered.iter().position(|byte| matches!(byte, b'\r' | b'\n'));
        let length = end.map_or(buffered.len(), |end| end + 1);
        line.extend(buffered[..length].iter().take(MAX_LINE_BYTES - line.len()));
        file.consume(length);
        if end.is_some() || length == 0 {
            return Ok(!line.is_empty());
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

/// The common or combined format, with or without the host in front, or a line of JSON.
fn parse(line: &str, has_tls: bool) -> Option<Exchange> {
    let json: serde_json::Value = serde_json::from_str(line).unwrap_or_default();
    let field = |names: &[&str]| names.iter().find_map(|name| json[name].as_str());
    let mut quoted = line.split('"').filter(|_| json.is_null());
    let before: Vec<_> =
        quoted.next().unwrap_or("").split_whitespace().take_while(|it| !it.starts_with('[')).collect();
    let mut request = field(&["request"]).or(quoted.next()).unwrap_or("").split_whitespace();
    let method = request.next().or(field(&["method", "request_method"]))?;
    let target =
        request.next().or(field(&["target", "request_uri", "uri"])).filter(|it| it.starts_with('/'))?;
    let agent = field(&["user_agent", "http_user_agent"]).or(quoted.nth(3)).unwrap_or("");
    let has_host = before.len() > 3 && before[1].parse::<std::net::IpAddr>().is_ok();
    let host = field(&["host", "http_host"]).or(has_host.then(|| before[0])).unwrap_or("");
    let client = field(&["client_ip", "remote_addr"]).or(before.get(usize::from(has_host)).copied());

    let mut exchange = Exchange::default();
    (exchange.request.method, exchange.request.target) = (method.into(), target.into());
    phasegate_head::path::normalize(exchange.request.raw_path(), &mut exchange.path);
    _ = phasegate_head::host::normalize(host.as_bytes(), &mut exchange.host);
    exchange.client_ip = client.and_then(|client| client.parse().ok()).unwrap_or(exchange.client_ip);
    exchange.secure =
        has_tls && field(&["scheme"]).map_or(!host.ends_with(":80"), |scheme| scheme == "https");
    if !agent.contains(char::is_control) {
        exchange.request.headers.append("User-Agent", agent);
    }
    if agent.starts_with("Mozilla") {
        exchange.request.headers.append("Accept-Encoding", "gzip");
    }
    Some(exchange)
}

const MAX_LINES: u64 = 1_000_000;
const MAX_LINE_BYTES: usize = 64 << 10;
