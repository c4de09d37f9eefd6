//! The hosts that NGINX treats alike, and the requests of theirs that go to it.

use phasegate_http_head::claims;

use crate::{
    compression,
    condition::Condition,
    hosts::Port,
    locations,
    scope::Scope,
    syntax::Directive,
    table::{Reason, Table},
    toml,
};

pub(crate) struct Zone {
    pub(crate) name: String,
    pub(crate) hosts: Vec<String>,
    pub(crate) table: Table,
}

/// One zone for each combination of servers that a host leads to on the ports.
pub(crate) fn zones(http: &Directive, ports: &[Port]) -> Vec<Zone> {
    let mut groups: Vec<(Vec<Option<usize>>, Vec<String>)> = Vec::new();
    for host in ports.iter().flat_map(|port| &port.names).map(String::as_str).chain(["*"]) {
        let servers: Vec<_> = ports.iter().map(|port| port.resolve(host)).collect();
        match groups.iter_mut().find(|(other, _)| *other == servers) {
            Some((_, hosts)) if hosts.iter().any(|known| known == host) => {}
            Some((_, hosts)) => hosts.push(host.into()),
            None => groups.push((servers, vec![host.into()])),
        }
    }
    let mut zones: Vec<Zone> = Vec::new();
    for (servers, hosts) in groups {
        let name = toml::fresh_name(&hosts[0], zones.iter().map(|zone| &zone.name));
        zones.push(Zone { name, hosts, table: table(http, ports, &servers) });
    }
    zones
}

fn table(http: &Directive, ports: &[Port], chosen: &[Option<usize>]) -> Table {
    let server = |at: usize| Some(ports[at].servers.get(chosen[at]?)?.0);
    let is_shared = ports.len() == 1
        || (ports.iter().all(Port::is_usual)
            && server(0).zip(server(1)).is_some_and(|(plain, tls)| {
                let names_port = |it: &Directive| it.args.iter().any(|arg| arg.contains("server_port"));
                std::ptr::eq(plain, tls)
                    && !plain.descendants().into_iter().chain(&http.block).any(names_port)
            }));
    let mut table = Table::default();
    if let Some(issuer) = http.children("acme_issuer").next() {
        let challenges = Condition::Prefix("/.well-known/acme-challenge/".into());
        table.push(challenges, issuer, Err(Reason::new(issuer, "NGINX answers its own challenges")));
    }
    for (at, port) in ports.iter().enumerate().take(if is_shared { 1 } else { 2 }) {
        let when = match port.is_tls {
            _ if is_shared => Condition::ALWAYS,
            true => Condition::Tls,
            false => !Condition::Tls,
        };
        match (server(at), port.open_name()) {
            (Some(server), _) => {
                locations::add_server(&mut table, &Scope { port, blocks: vec![http, server] }, &when)
            }
            (None, Some(name)) => {
                table.push(
                    when,
                    name,
                    Err(Reason::new(name, "NGINX matches hosts that have no plainer name")),
                );
            }
            (None, None) => table.push(when, http, Err(Reason::new(http, "no server listens without ssl"))),
        }
    }
    compression::unify(&mut table);
    table
}

impl Zone {
    /// The parts of `legacy_when`, any of which sends a request to NGINX.
    pub(crate) fn legacy_clauses(&self) -> Vec<Condition> {
        let served: Vec<_> = self.table.served().map(|(at, _)| at).collect();
        let mut clauses: Vec<_> = unusual().map(|(when, _)| when).into();
        let legacy = (0..self.table.entries.len()).filter(|at| !served.contains(at));
        clauses.extend(legacy.map(|at| self.table.select(&[at], &served)));

        let mut exceptions: Vec<(&Condition, Vec<usize>)> = Vec::new();
        for (at, entry) in self.table.served() {
            for (when, _) in &entry.exceptions {
                match exceptions.iter_mut().find(|(known, _)| *known == when) {
                    Some((_, holders)) => holders.push(at),
                    None => exceptions.push((when, vec![at])),
                }
            }
        }
        for (when, holders) in exceptions {
            let others: Vec<_> = served.iter().copied().filter(|at| !holders.contains(at)).collect();
            clauses.push(when.and(self.table.select(&holders, &others)));
        }
        clauses.retain(|clause| *clause != Condition::NEVER);
        clauses
    }
}

/// Requests that the two proxies read or pass on differently, whatever the config.
pub(crate) fn unusual() -> [(Condition, &'static str); 4] {
    UNUSUAL.map(|(when, what)| (Condition::other(when.replace("CLAIMS", &claims::pattern())), what))
}

/// `CLAIMS` stands for the headers that Phasegate removes and NGINX passes on.
const UNUSUAL: [(&str, &str); 4] = [
    (
        r#"(not raw.http.request.uri.path matches r"^/([\w/.~!$&'()*+,=:@-]|%20|(?i:%[CD][0-9A-F]|%E[0-9A-F]%[89AB][0-9A-F])%[89ABab][0-9A-Fa-f])*$" or raw.http.request.uri.path matches r"//|/\.\.?(/|$)" or http.request.uri.path contains "%")"#,
        "paths with a dot segment, // ; \\ or an escape other than of a space or a letter beyond ASCII",
    ),
    (
        r#"(http.request.uri.query matches r"[^\w/.~!$&'()*+,;=:@?%\[\]-]" or ends_with(raw.http.request.uri, "?") or http.host eq "" or not http.request.method in {"GET" "HEAD" "POST" "PUT" "PATCH" "DELETE" "OPTIONS"})"#,
        "unusual methods, a missing host, and queries that are empty or have unescaped specials",
    ),
    (
        r#"(any(http.request.headers.names[*] matches r"[^a-z0-9-]|CLAIMS|^(phasegate-credentials|via|max-forwards|te|proxy-connection|http2-settings)$") or len(http.request.headers["connection"]) ge 0 and not all(http.request.headers["connection"][*] matches r"(?i)^((close|keep-alive|upgrade)[, ]*)+$") or len(http.request.headers["user-agent"]) gt 1 or len(http.request.headers["referer"]) gt 1)"#,
        "requests with forwarding headers such as CF-Connecting-IP, hop-by-hop headers, or a header name with an underscore",
    ),
    (
        r#"(len(http.request.headers["transfer-encoding"]) ge 0 or http.request.version eq "HTTP/2" and not http.request.method in {"GET" "HEAD" "OPTIONS"} and not len(http.request.headers["content-length"]) ge 0)"#,
        "bodies of unknown length, which NGINX collects before it passes them on",
    ),
];
