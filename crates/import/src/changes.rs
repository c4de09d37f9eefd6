//! The lines to change in NGINX's config, so that it behaves behind Phasegate as it did alone.

use std::net::IpAddr;

use crate::{
    hosts::{self, Port},
    syntax::Directive,
};

/// The section of the report. `-` removes a directive, and `+` adds one there, or within the block that opens there.
pub(crate) fn describe(http: &Directive, ports: &[Port]) -> String {
    let ports: Vec<_> = ports.iter().filter(|port| !port.is_behind_us).collect();
    let mut servers: Vec<&Directive> = Vec::new();
    for (server, _) in ports.iter().flat_map(|port| &port.servers) {
        if !servers.iter().any(|known| std::ptr::eq(*known, *server)) {
            servers.push(server);
        }
    }
    // A setting in `http` would also change the servers that stay on other ports.
    let is_all = http.name == "http" && servers.len() == http.children("server").count();
    let blocks = if is_all { vec![http] } else { servers.clone() };
    let within: Vec<_> = blocks.iter().flat_map(|block| block.descendants()).collect();
    let setting = |name: &str, value: &str| -> String {
        let wrong = within.iter().filter(|it| it.name == name && it.arg(0) != value);
        let unset = blocks.iter().filter(|block| block.children(name).next().is_none());
        let line = format!("{name} {value}");
        wrong.map(|it| remove(it) + &add(it, &line)).chain(unset.map(|block| add(block, &line))).collect()
    };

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
    let has_own = |server: &&Directive| is_all && server.children("set_real_ip_from").next().is_some();
    let trusting = blocks.iter().copied().chain(servers.iter().copied().filter(has_own));
    let trust = trusting
        .flat_map(|block| sources.iter().map(|source| add(block, &format!("set_real_ip_from {source}"))));
    section(
        "Use that address. Otherwise every client is Phasegate: loopback allow-lists open, and rate limits merge:",
        trust.collect::<String>() + &setting("real_ip_header", "proxy_protocol"),
    );
    let moved: Vec<_> = ports.iter().filter(|port| hosts::address(port.legacy).1 != port.number).collect();
    if !moved.is_empty() {
        let name =
            if ports.iter().all(|port| port.is_usual()) { "port_in_redirect" } else { "absolute_redirect" };
        section("Keep the new port out of the redirects that NGINX makes:", setting(name, "off"));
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
