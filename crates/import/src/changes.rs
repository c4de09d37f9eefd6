//! The lines to change in NGINX's config, so that it behaves behind Phasegate as it did alone.

use std::net::IpAddr;

use crate::{
    hosts::{self, Port},
    syntax::Directive,
};

/// The section of the report. `-` removes a directive, and `+` adds one there, or within the block that opens there.
pub(crate) fn describe(http: &Directive, all_ports: &[Port]) -> String {
    let ports: Vec<_> = all_ports.iter().filter(|port| !port.is_behind_us).collect();
    let reach = Reach::new(http, ports.iter().copied());

    let mut out = String::new();
    let mut section = |why: &str, lines: String| {
        if !lines.is_empty() {
            out += &format!("\n  {why}\n{lines}");
        }
    };
    for port in &ports {
        let why = match port.is_tls {
            false => "Free the public port, and take the client's address from the PROXY protocol:",
            true => {
                "Keep TLS on the way to NGINX. Over plain HTTP $scheme is \"http\", and HTTPS redirects loop:"
            }
        };
        section(why, listens(port));
    }
    let mut sources: Vec<_> = ports.iter().map(|port| source(port.legacy)).collect();
    sources.dedup();
    let has_own = |server: &&Directive| reach.is_all && server.children("set_real_ip_from").next().is_some();
    let trusting = reach.blocks.iter().copied().chain(reach.servers.iter().copied().filter(has_own));
    let trust = trusting
        .flat_map(|block| sources.iter().map(|source| add(block, &format!("set_real_ip_from {source}"))));
    section(
        "Use that address. Otherwise every client is Phasegate: loopback allow-lists open, and rate limits merge:",
        trust.collect::<String>() + &reach.setting("real_ip_header", "proxy_protocol"),
    );
    let why = "Keep the new port out of the redirects that NGINX makes:";
    if all_ports.iter().any(|port| port.redirects_relatively) {
        section(why, Reach::new(http, all_ports.iter()).setting("absolute_redirect", "off"));
    } else if ports.iter().any(|port| port.is_moved()) {
        section(why, reach.setting("port_in_redirect", "off"));
    }
    let names_address = |it: &&Directive| {
        it.args.iter().any(|arg| arg.contains("server_port") || arg.contains("server_addr"))
    };
    let users = http.descendants().into_iter().filter(names_address);
    section(
        "$server_port and $server_addr will be NGINX's new ones. Write the public ones in their place:",
        users.map(|it| format!("    {}  ! {it};\n", it.place)).collect(),
    );
    out
}

/// The servers on some ports, and the blocks in which a setting reaches just those.
struct Reach<'a> {
    servers: Vec<&'a Directive>,
    blocks: Vec<&'a Directive>,
    is_all: bool,
}

impl<'a> Reach<'a> {
    fn new(http: &'a Directive, ports: impl Iterator<Item = &'a Port<'a>>) -> Self {
        let mut servers: Vec<&Directive> = Vec::new();
        for (server, _) in ports.flat_map(|port| &port.servers) {
            if !servers.iter().any(|known| std::ptr::eq(*known, *server)) {
                servers.push(server);
            }
        }
        // A setting in `http` would also change the servers that stay on other ports.
        let is_all = http.name == "http" && servers.len() == http.children("server").count();
        Self { blocks: if is_all { vec![http] } else { servers.clone() }, servers, is_all }
    }

    /// The changes after which `name` has `value` throughout.
    fn setting(&self, name: &str, value: &str) -> String {
        let within = self.blocks.iter().flat_map(|block| block.descendants());
        let wrong = within.filter(|it| it.name == name && it.arg(0) != value);
        let lacks = |block: &&&Directive| block.children(name).next().is_none();
        let is_needed = self.servers.iter().any(|server| lacks(&server));
        let unset = self.blocks.iter().filter(|block| is_needed && lacks(block));
        let line = format!("{name} {value}");
        wrong.map(|it| remove(it) + &add(it, &line)).chain(unset.map(|block| add(block, &line))).collect()
    }
}

fn listens(port: &Port) -> String {
    let servers = port.servers.iter().map(|(server, lines)| {
        let is_default = lines.iter().any(|line| line.has("default_server") || line.has("default"));
        let flags = [(port.is_tls, " ssl"), (is_default, " default_server")];
        let flags: String = flags.iter().filter(|(is_on, _)| *is_on).map(|(_, flag)| *flag).collect();
        let new =
            add(lines.first().unwrap_or(server), &format!("listen {}{flags} proxy_protocol", port.legacy));
        lines.iter().map(|line| remove(line)).collect::<String>() + &new
    });
    servers.collect()
}

/// Where Phasegate's connections to `legacy` come from.
fn source(legacy: &str) -> &'static str {
    match hosts::address(legacy).0.trim_matches(['[', ']']).parse::<IpAddr>() {
        _ if legacy.starts_with("unix:") => "unix:",
        Ok(IpAddr::V4(address)) if address.is_loopback() => "127.0.0.1",
        Ok(IpAddr::V6(address)) if address.is_loopback() => "::1",
        _ => "ADDRESS_OF_PHASEGATE",
    }
}

fn remove(directive: &Directive) -> String {
    format!("    {}  - {directive};\n", directive.place)
}

fn add(beside: &Directive, line: &str) -> String {
    format!("    {}  + {line};\n", beside.place)
}
