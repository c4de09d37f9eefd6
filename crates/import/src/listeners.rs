//! The top of the config: the listeners, and the way to NGINX.

use std::net::{IpAddr, SocketAddr};

use crate::{
    Error,
    answer::{STATUS_HEADER, is_status_line},
    hosts::Port,
    services,
    syntax::Directive,
    toml::{self, quote},
};

/// The address as both configs will have it.
pub(crate) fn legacy_address(written: &str) -> Result<String, Error> {
    let bare =
        written.trim().trim_start_matches("http://").trim_start_matches("https://").trim_end_matches('/');
    let address = if bare.starts_with(':') { format!("127.0.0.1{bare}") } else { bare.into() };
    let is_named = address.rsplit_once(':').is_some_and(|(host, port)| {
        port.parse::<u16>().is_ok()
            && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
    });
    if is_named || is_local(&address) { Ok(address) } else { Err(Error::Address(written.into())) }
}

fn is_local(address: &str) -> bool {
    let port = address.trim_start_matches("localhost").strip_prefix(':');
    address.parse::<SocketAddr>().is_ok()
        || port.is_some_and(|port| port.parse::<u16>().is_ok())
        || address
            .strip_prefix("unix:")
            .is_some_and(|path| !path.is_empty() && !path.contains(char::is_control))
}

pub(crate) fn write<'a>(
    http: &Directive,
    ports: &[Port],
    listens: impl Iterator<Item = &'a str>,
) -> Result<String, Error> {
    let mut out = format!(
        "# Imported from {}. The report names the lines that NGINX needs.\nversion = 1\n",
        http.place.file
    );
    // Proxies that NGINX trusts now reach us first.
    let all = http.descendants();
    let trusted = all.iter().filter(|it| it.name == "set_real_ip_from" && !ports[0].is_behind_us);
    let trusted = trusted.filter_map(|line| line.args.first());
    let trusted: Vec<_> =
        trusted.filter(|it| it.parse::<ipnet::IpNet>().is_ok() || it.parse::<IpAddr>().is_ok()).collect();
    if !trusted.is_empty() {
        out += &format!("\n[server]\ntrusted_proxies = {}\n", toml::list(trusted.iter().copied()));
    }
    for (port, listen) in ports.iter().zip(listens) {
        if !is_local(listen) {
            return Err(Error::Address(listen.into()));
        }
        let name = if port.is_tls { "https" } else { "http" };
        out += &format!("\n[[listeners]]\nname = \"{name}\"\naddress = {}\n", quote(listen));
        let mut lines = port.servers.iter().flat_map(|(_, lines)| lines);
        if !trusted.is_empty() && lines.any(|line| line.has("proxy_protocol")) {
            out += "proxy_protocol = true\n";
        }
        if port.is_tls {
            let (has_acme, files) = (services::acme(http, port)?.is_some(), certificates(http, port)?);
            if has_acme {
                out += "acme = true\n";
            } else if files.is_empty() {
                return Err(Error::at(&http.place, "no server has an ssl_certificate"));
            }
            if !files.is_empty() {
                out += &format!("certificates = [\n{files}]\n");
            }
        }
    }
    out +=
        &format!("\n[legacy]\naddress = {}\nclient_address = \"proxy_protocol\"\n", quote(ports[0].legacy));
    if all.iter().any(|line| is_status_line(line)) {
        out += &format!("upstream_status_header = \"{STATUS_HEADER}\"\n");
    }
    if let Some(port) = ports.get(1) {
        if port.legacy.starts_with("unix:") {
            return Err(Error::Invalid("--legacy-tls needs a host and a port".into()));
        }
        out += &format!("tls_address = {}\n", quote(&format!("https://{}", port.legacy)));
        out += "tls = { verify = false } # safe on loopback; across a network, give `ca` instead\n";
    }
    Ok(out)
}

/// The default server's come first, since they serve a client that names no host.
fn certificates(http: &Directive, port: &Port) -> Result<String, Error> {
    let mut lines = Vec::new();
    for (server, _) in port.servers.get(port.default_server()).into_iter().chain(&port.servers) {
        let files = |name: &'static str| {
            let block = if server.children(name).next().is_some() { server } else { http };
            block.children(name).map(|line| quote(&port.folder.join(line.arg(0)).to_string_lossy()))
        };
        for (cert, key) in files("ssl_certificate").zip(files("ssl_certificate_key")) {
            let line = format!("  {{ cert = {cert}, key = {key} }},\n");
            if line.contains("$acme_certificate") && server.children("acme_certificate").next().is_some() {
                continue;
            } else if line.contains('$') {
                return Err(Error::at(
                    &server.place,
                    "this server's certificate depends on a variable; leave out --listen-tls",
                ));
            } else if !lines.contains(&line) {
                lines.push(line);
            }
        }
    }
    Ok(lines.concat())
}
