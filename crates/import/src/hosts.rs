//! Which server takes a request: by the address that it came to, then by its host.

use std::{cell::RefCell, collections::HashMap, path::PathBuf};

use crate::{Error, syntax::Directive};

/// One address that NGINX listens on, and that Phasegate takes over.
pub(crate) struct Port<'a> {
    pub(crate) is_tls: bool,
    /// The port that clients connect to.
    pub(crate) number: u16,
    pub(crate) legacy: &'a str,
    /// Whether NGINX already listens on the legacy address.
    pub(crate) is_behind_us: bool,
    pub(crate) approximates_limits: bool,
    /// Whether the report has NGINX set `absolute_redirect off`, which the config must then match.
    pub(crate) redirects_relatively: bool,
    pub(crate) folder: &'a std::path::Path,
    /// The roots that have been searched, each with a link that leads out of it.
    pub(crate) folders: RefCell<HashMap<String, Option<PathBuf>>>,
    /// Whether `otel_trace` has become `[tracing]`.
    pub(crate) is_traced: bool,
    /// With the `listen` lines that put each here; a server without any is on port 80.
    pub(crate) servers: Vec<(&'a Directive, Vec<&'a Directive>)>,
    /// Exact and `*.` names in the order written, with their positions in `servers`.
    pub(crate) names: Vec<String>,
    holders: HashMap<String, usize>,
    /// A regex or a name that ends in `*`, which any host without a better match might meet.
    open_name: Option<&'a Directive>,
}

/// A host, empty for every address, and a port.
type Address = (String, u16);

impl<'a> Port<'a> {
    pub(crate) fn find(
        http: &'a Directive,
        is_tls: bool,
        (listen, legacy): (&str, &'a str),
        folder: &'a std::path::Path,
        approximates_limits: bool,
    ) -> Result<Self, Error> {
        let listens: Vec<_> = http.children("server").flat_map(listens).collect();
        let is_secure = |address: &Address| {
            listens.iter().any(|(_, at, line)| at == address && line.is_some_and(|line| line.has("ssl")))
        };
        let (public, behind) = (address(listen), address(legacy));
        let rank = |at: &&Address| {
            let usual = if is_tls { 443 } else { 80 };
            (**at != behind, **at != public, at.1 != public.1, at.1 != usual, !at.0.is_empty())
        };
        let chosen =
            listens.iter().map(|(_, at, _)| at).filter(|at| is_secure(at) == is_tls).min_by_key(rank);
        if chosen.is_none() && is_tls {
            return Err(Error::at(&http.place, "no server listens with ssl; leave out --listen-tls"));
        }
        let is_behind_us = chosen == Some(&behind) && behind != public;
        let number = chosen.filter(|_| !is_behind_us).unwrap_or(&public).1;
        let mut servers: Vec<(&Directive, Vec<_>)> = Vec::new();
        for (server, _, line) in listens.iter().filter(|(_, at, _)| Some(at) == chosen) {
            match servers.last_mut().filter(|(last, _)| std::ptr::eq(*last, *server)) {
                Some((_, lines)) => lines.extend(line),
                None => servers.push((server, line.iter().copied().collect())),
            }
        }
        let (names, holders, open_name) = Default::default();
        let mut port = Self {
            is_tls,
            number,
            legacy,
            is_behind_us,
            approximates_limits,
            redirects_relatively: false,
            folder,
            folders: RefCell::default(),
            is_traced: crate::services::tracing(http).is_some(),
            servers,
            names,
            holders,
            open_name,
        };
        port.index_names();
        Ok(port)
    }

    /// Of two servers with one name, the first has it.
    fn index_names(&mut self) {
        for (at, (server, _)) in self.servers.iter().enumerate() {
            for line in server.children("server_name") {
                for name in line.args.iter().map(|name| name.to_ascii_lowercase()) {
                    if name.starts_with(['~', '$']) || name.ends_with('*') {
                        self.open_name.get_or_insert(line);
                        continue;
                    }
                    let names = match name.strip_prefix('.') {
                        Some(domain) => vec![domain.to_owned(), format!("*{name}")],
                        None => vec![name],
                    };
                    for name in names.into_iter().filter(|name| is_host(name)) {
                        self.holders.entry(name.clone()).or_insert(at);
                        self.names.push(name);
                    }
                }
            }
        }
    }

    pub(crate) fn default_server(&self) -> usize {
        let is_default = |line: &&Directive| line.has("default_server") || line.has("default");
        self.servers.iter().position(|(_, lines)| lines.iter().any(is_default)).unwrap_or(0)
    }

    /// The position of the server for an entry of a zone's `hosts`, or nothing if it cannot be told.
    pub(crate) fn resolve(&self, host: &str) -> Option<usize> {
        let mut wildcards = host.match_indices('.').map(|(dot, _)| format!("*{}", &host[dot..]));
        let named = self.holders.get(host).or_else(|| wildcards.find_map(|name| self.holders.get(&name)));
        named.copied().or_else(|| self.open_name.is_none().then(|| self.default_server()))
    }

    pub(crate) fn open_name(&self) -> Option<&'a Directive> {
        self.open_name
    }

    /// Whether NGINX listens on another port than clients connect to, once it is behind us.
    pub(crate) fn is_moved(&self) -> bool {
        address(self.legacy).1 != self.number
    }

    pub(crate) fn is_usual(&self) -> bool {
        self.number == if self.is_tls { 443 } else { 80 }
    }
}

/// `_` is by custom a name that no client sends, and zones refuse it.
pub(crate) fn is_host(name: &str) -> bool {
    let (name, mut normal) = (name.strip_prefix("*.").unwrap_or(name), String::new());
    phasegate_http_head::host::normalize(name.as_bytes(), &mut normal).is_ok()
        && normal == name
        && !matches!(name, "" | "_")
}

fn listens(server: &Directive) -> Vec<(&Directive, Address, Option<&Directive>)> {
    let lines = server.children("listen").filter(|line| !line.has("quic"));
    let found: Vec<_> = lines.map(|line| (server, address(line.arg(0)), Some(line))).collect();
    if found.is_empty() { vec![(server, (String::new(), 80), None)] } else { found }
}

/// The wildcard addresses of IPv4 and IPv6 count as one.
pub(crate) fn address(text: &str) -> Address {
    let split = text.rsplit_once(':').filter(|_| !text.starts_with("unix:")).or(Some(("", text)));
    let (host, port) = split.and_then(|(host, port)| Some((host, port.parse().ok()?))).unwrap_or((text, 80));
    let host = match host {
        "*" | "0.0.0.0" | "[::]" => "",
        "localhost" => "127.0.0.1",
        other => other,
    };
    (host.into(), if text.starts_with("unix:") { 0 } else { port })
}
