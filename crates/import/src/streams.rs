//! The servers of the `stream` block, as TCP listeners.
//!
//! A connection cannot fall back, so a server moves as a whole, with its port, or not at all.

use std::{collections::BTreeMap, net::IpAddr};

use crate::{
    answer,
    condition::Condition,
    emit::{self, Upstreams},
    hosts,
    syntax::Directive,
    table::Reason,
    toml::{self, quote},
    upstream::{self, Upstream},
    value, variables,
    zone::Zone,
};

#[derive(Default)]
pub(crate) struct Streams {
    pub(crate) config: String,
    /// The servers that NGINX must give up.
    pub(crate) moved: Vec<Reason>,
    pub(crate) staying: Vec<Reason>,
}

/// A server, understood.
struct Relay {
    addresses: Vec<String>,
    denied: Condition,
    is_by_name: bool,
    /// Each upstream with its hosts. The one without any takes the rest.
    targets: Vec<(Upstream, Vec<String>)>,
}

pub(crate) fn translate(
    stream: &Directive,
    is_wanted: bool,
    zones: &[Zone],
    upstreams: &mut Upstreams,
) -> Streams {
    let (mut out, mut has_passthrough) = (Streams::default(), false);
    let mut names: Vec<_> = zones.iter().map(|zone| zone.name.clone()).collect();
    for server in stream.children("server") {
        let relay = relay(stream, server, zones).and_then(|relay| match relay.is_by_name {
            _ if !is_wanted => {
                Err(Reason::new(server, "--streams would move this stream server to Phasegate"))
            }
            true if has_passthrough => {
                Err(Reason::new(server, "a second server by SNI would share the first's hosts"))
            }
            _ => Ok(relay),
        });
        match relay {
            Ok(relay) => {
                has_passthrough |= relay.is_by_name;
                out.config += &relay.write(&mut names, upstreams);
                let (addresses, more) =
                    (relay.addresses.join(" and "), if relay.is_by_name { BY_NAME } else { "" });
                let why = format!("on {addresses}; a half-closed connection stays open{more}");
                out.moved.push(Reason::new(server, &why));
            }
            Err(reason) => out.staying.push(reason),
        }
    }
    out
}

fn relay(stream: &Directive, server: &Directive, zones: &[Zone]) -> Result<Relay, Reason> {
    let is_known = |it: &&Directive| KNOWN.split_whitespace().any(|name| name == it.name);
    if let Some(line) = server.block.iter().chain(&stream.block).find(|it| !is_known(it)) {
        return Err(Reason::new(line, "it has no exact translation"));
    }
    let get = |name| server.children(name).chain(stream.children(name)).next();
    let is_on = |name| get(name).is_some_and(|line| line.arg(0).eq_ignore_ascii_case("on"));
    let mut settings = String::from("protocol = \"tcp\"\n");
    for (key, name, usual) in
        [("connect", "proxy_connect_timeout", 60_000), ("idle", "proxy_timeout", 600_000)]
    {
        let time = get(name).map_or(Ok(usual), |line| {
            value::milliseconds(line.arg(0)).ok_or_else(|| Reason::new(line, "this time is not understood"))
        })?;
        settings += &format!("{key}_timeout = \"{time}ms\"\n");
    }
    if is_on("proxy_protocol") {
        settings += "proxy_protocol = \"v1\"\n";
    }
    let upstream = |line: &Directive, target: &str| {
        let keys = upstream::servers(stream, line, target, "tcp")? + &settings;
        Ok(Upstream { label: target.into(), keys })
    };
    let pass =
        server.children("proxy_pass").next().ok_or_else(|| Reason::new(server, "it has no proxy_pass"))?;
    let is_by_name = pass.arg(0).contains('$');
    let targets = if is_by_name {
        let map = variables::definition(stream, "map", pass.arg(0));
        let map = map.filter(|map| map.arg(0) == "$ssl_preread_server_name" && is_on("ssl_preread"));
        let map =
            map.ok_or_else(|| Reason::new(pass, "of variables, only a map of the SNI is translated"))?;
        let targets = by_name(map, zones)?.into_iter();
        targets.map(|((_, target), hosts)| Ok((upstream(map, target)?, hosts))).collect::<Result<_, _>>()?
    } else {
        vec![(upstream(pass, pass.arg(0))?, Vec::new())]
    };
    let rules = |block: &'_ Directive| block.block.iter().any(|it| it.name == "allow" || it.name == "deny");
    let block = if rules(server) { server } else { stream };
    let rules: Vec<_> = block.block.iter().filter(|it| it.name == "allow" || it.name == "deny").collect();
    Ok(Relay { addresses: addresses(server)?, denied: answer::decided(&rules, "deny")?, is_by_name, targets })
}

/// The hosts of each target, and apart from those, the default target.
fn by_name<'a>(map: &'a Directive, zones: &[Zone]) -> Result<BTreeMap<(bool, &'a str), Vec<String>>, Reason> {
    let (mut targets, mut has_wildcards) = (BTreeMap::<_, Vec<_>>::new(), false);
    for row in &map.block {
        let name = row.name.to_ascii_lowercase();
        let hosts = match name.strip_prefix('.') {
            _ if name == "hostnames" => {
                has_wildcards = true;
                continue;
            }
            _ if name == "default" => Vec::new(),
            Some(domain) if has_wildcards => vec![domain.into(), format!("*{name}")],
            _ => vec![name],
        };
        let is_plain = |host: &String| hosts::is_host(host) && (has_wildcards || !host.contains('*'));
        if !hosts.iter().all(is_plain) || row.arg(0).is_empty() || row.arg(0).contains('$') {
            return Err(Reason::new(row, "only plain names and addresses are translated"));
        }
        let covers = |wide: &str, host: &str| {
            wide == host || wide.strip_prefix("*.").is_some_and(|it| host.ends_with(it))
        };
        let mut served = zones.iter().flat_map(|zone| &zone.hosts);
        if served.any(|other| hosts.iter().any(|host| covers(host, other) || covers(other, host))) {
            return Err(Reason::new(row, "a host cannot have both an HTTP zone and a TCP zone"));
        }
        targets.entry((hosts.is_empty(), row.arg(0))).or_default().extend(hosts);
    }
    Ok(targets)
}

/// A bare port is IPv4 alone to NGINX, and both families to us.
fn addresses(server: &Directive) -> Result<Vec<String>, Reason> {
    let lines: Vec<_> = server.children("listen").collect();
    let mut found = Vec::new();
    for line in &lines {
        let ((host, port), is_v6) = (hosts::address(line.arg(0)), line.arg(0).starts_with("[::]"));
        let twin = |it: &&Directive| {
            hosts::address(it.arg(0)) == (String::new(), port) && it.arg(0).starts_with("[::]") != is_v6
        };
        let is_tuning = |word: &String| {
            word == "reuseport" || word.starts_with("backlog=") || word.starts_with("so_keepalive=")
        };
        let address = match host.as_str() {
            "" if lines.iter().any(twin) => Some(format!(":{port}")),
            "" if !is_v6 => Some(format!("0.0.0.0:{port}")),
            _ => host.trim_matches(['[', ']']).parse::<IpAddr>().ok().map(|_| format!("{host}:{port}")),
        };
        let address = address.filter(|_| line.args.iter().skip(1).all(is_tuning));
        let address = address.ok_or_else(|| Reason::new(line, "only plain TCP on one port is translated"))?;
        if !found.contains(&address) {
            found.push(address);
        }
    }
    if found.is_empty() { Err(Reason::new(server, "it has no listen")) } else { Ok(found) }
}

impl Relay {
    fn write(&self, names: &mut Vec<String>, upstreams: &mut Upstreams) -> String {
        let (mut zones, mut default) = (String::new(), String::new());
        for (upstream, hosts) in &self.targets {
            let name = toml::fresh_name(&format!("tcp_{}", upstream.label), names.iter());
            let upstream = emit::name_of(upstream, upstreams);
            zones += &format!("\n[zones.{name}]\nprotocol = \"tcp\"\nupstream = {upstream}\n");
            if hosts.is_empty() {
                default = format!("zone = \"{name}\"\n");
            } else {
                zones += &format!("hosts = {}\n", toml::list(hosts));
            }
            if self.denied != Condition::NEVER {
                let when = quote(&self.denied.to_string());
                zones += &format!(
                    "\n[[zones.{name}.modules.firewall.rules]]\nwhen = {when}\naction = \"block\"\n"
                );
            }
            names.push(name);
        }
        let protocol = if self.is_by_name { "tls_passthrough" } else { "tcp" };
        let listeners = self.addresses.iter().map(|address| {
            let name = toml::fresh_name(&format!("port_{}", hosts::address(address).1), names.iter());
            names.push(name.clone());
            format!("\n[[listeners]]\nname = \"{name}\"\naddress = \"{address}\"\nprotocol = \"{protocol}\"\n{default}")
        });
        listeners.collect::<String>() + &zones
    }
}

const KNOWN: &str = "server upstream map listen proxy_pass allow deny proxy_protocol ssl_preread proxy_timeout \
    proxy_connect_timeout access_log error_log log_format tcp_nodelay proxy_buffer_size proxy_socket_keepalive \
    proxy_half_close preread_buffer_size preread_timeout resolver resolver_timeout map_hash_bucket_size map_hash_max_size";

const BY_NAME: &str =
    "; what is not TLS is closed, and not sent to the default; HTTP requests for its hosts get 421";
