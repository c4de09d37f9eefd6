//! `upstream` blocks, and the addresses in `proxy_pass`.

use phasegate_module::config::Url;

use crate::{scope::Scope, syntax::Directive, table::Reason, toml::quote, value};

/// One `[upstreams.NAME]`.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Upstream {
    /// What NGINX calls it. Two with different timeouts may share this.
    pub(crate) label: String,
    /// Its keys, as lines of TOML.
    pub(crate) keys: String,
}

impl Upstream {
    pub(crate) fn new(scope: &Scope, pass: &Directive, target: &str) -> Result<Self, Reason> {
        let mut keys = servers(scope.http(), pass, target, "http")?;
        let timeouts = [
            ("connect_timeout", "proxy_connect_timeout"),
            ("header_timeout", "proxy_read_timeout"),
            ("idle_timeout", "proxy_read_timeout"),
        ];
        for (key, name) in timeouts {
            let time = scope.get(name).map_or(Ok(60_000), |line| {
                value::milliseconds(line.arg(0))
                    .ok_or_else(|| Reason::new(line, "this time is not understood"))
            })?;
            let time = if time % 1000 == 0 { format!("{}s", time / 1000) } else { format!("{time}ms") };
            keys += &format!("{key} = \"{time}\"\n");
        }
        if scope.get("proxy_request_buffering").is_some_and(|line| line.has("off")) {
            keys += "buffer_requests = false\n";
        }
        match scope.get("proxy_next_upstream") {
            Some(line) if line.has("off") => keys += "retries = 0\n",
            Some(line) if line.args.iter().any(|cause| cause != "error" && cause != "timeout") => {
                return Err(Reason::new(line, "we never try another server after an answer"));
            }
            _ => {}
        }
        Ok(Self { label: target.into(), keys })
    }
}

/// The keys for `target`, which is an address or an `upstream` of the block `outer`.
pub(crate) fn servers(
    outer: &Directive,
    pass: &Directive,
    target: &str,
    scheme: &str,
) -> Result<String, Reason> {
    match outer.children("upstream").find(|group| group.arg(0).eq_ignore_ascii_case(target)) {
        Some(group) => group_keys(group, scheme),
        None => Ok(format!("servers = [{}]\n", url(pass, target, scheme)?)),
    }
}

fn group_keys(group: &Directive, scheme: &str) -> Result<String, Reason> {
    let (mut servers, mut balance) = (Vec::<(String, u32)>::new(), "");
    for line in &group.block {
        let inexact = || Reason::new(line, "it has no exact translation");
        match line.name.as_str() {
            "server" if line.has("down") => {}
            "server" => {
                let (url, mut weight) = (url(line, line.arg(0), scheme)?, 1);
                for parameter in line.args.iter().skip(1) {
                    match parameter.split_once('=').ok_or_else(inexact)? {
                        ("weight", number) => weight = number.parse().map_err(|_| inexact())?,
                        ("max_fails" | "fail_timeout", _) => {}
                        _ => return Err(inexact()),
                    }
                }
                if !(1..=1000).contains(&weight) || servers.iter().any(|(earlier, _)| *earlier == url) {
                    return Err(inexact());
                }
                servers.push((url, weight));
            }
            "least_conn" => balance = "balance = \"least_loaded\"\n",
            "ip_hash" | "hash" => {
                return Err(Reason::new(line, "our hash would move clients to other servers"));
            }
            name if name == "zone" || name.starts_with("keepalive") => {}
            _ => return Err(inexact()),
        }
    }
    if !(1..=1000).contains(&servers.len()) {
        return Err(Reason::new(group, "an upstream needs from 1 to 1,000 servers"));
    }
    let servers = servers.into_iter().map(|(url, weight)| match weight {
        1 => url,
        _ => format!("{{ url = {url}, weight = {weight} }}"),
    });
    Ok(format!("servers = [{}]\n{balance}", servers.collect::<Vec<_>>().join(", ")))
}

fn url(line: &Directive, address: &str, scheme: &str) -> Result<String, Reason> {
    let url = format!("http://{}", address.strip_suffix(":80").unwrap_or(address));
    match url.parse::<Url>() {
        _ if address.starts_with("unix:/") => Ok(quote(address)),
        Ok(parsed) if parsed.target() == "/" && !address.starts_with("unix:") && scheme == "http" => {
            Ok(quote(&url))
        }
        Ok(_)
            if scheme == "tcp"
                && address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok()) =>
        {
            Ok(quote(&format!("tcp://{address}")))
        }
        _ => Err(Reason::new(line, "this address is not understood")),
    }
}
