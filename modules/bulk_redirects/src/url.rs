//! Sources and targets, as they are written and as they are sent.

use crate::Redirect;
use phasegate_http_head::{
    host,
    path::{self, encode, normalize},
};
use phasegate_module::prelude::*;

/// A source or a target, in its parts. Each is empty if it is not written.
pub(crate) struct Parts<'a> {
    scheme: &'a str,
    authority: &'a str,
    /// Without the star of a prefix.
    path: &'a str,
    pub(crate) is_prefix: bool,
    pub(crate) query: &'a str,
}

impl<'a> Parts<'a> {
    pub(crate) fn of(url: &'a str) -> Self {
        let url = url.split_once('#').map_or(url, |(url, _)| url);
        let (url, query) = url.split_once('?').unwrap_or((url, ""));
        let (scheme, rest) =
            url.split_once("://").filter(|(scheme, _)| !scheme.contains('/')).unwrap_or(("", url));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let is_prefix = path.ends_with("/*");
        Self { scheme, authority, path: &path[..path.len() - usize::from(is_prefix)], is_prefix, query }
    }

    /// The host as a request has it, unless it is no valid one.
    pub(crate) fn host(&self) -> Option<String> {
        let mut normal = String::new();
        let is_valid =
            self.authority.is_empty() || host::normalize(self.authority.as_bytes(), &mut normal).is_ok();
        is_valid.then_some(normal)
    }

    /// The path as a request has it.
    pub(crate) fn normal_path(&self) -> String {
        let mut normal = String::new();
        normalize(if self.path.is_empty() { "/" } else { self.path }, &mut normal);
        normal
    }

    /// Whether it names a port that a client would not use unasked.
    pub(crate) fn has_port(&self) -> bool {
        let port = self.authority.rsplit_once(':').map(|(_, port)| port).filter(|port| !port.ends_with(']'));
        port.is_some_and(|port| !matches!(port, "80" | "443"))
    }

    fn check(&self, written: &str) -> Result<(), &'static str> {
        let is_http = ["http", "https"].iter().any(|known| known.eq_ignore_ascii_case(self.scheme));
        Err(match () {
            () if written.len() > MAX_BYTES => "is over the limit of 4096 bytes",
            () if written.contains(|c: char| c.is_control()) => {
                "has a line break or another control character"
            }
            () if !self.scheme.is_empty() && !is_http => "needs the scheme http or https",
            () if self.authority.contains('*') || self.path.contains('*') => {
                "has a star, which may only end the path, as in /old/*; write %2A for a real one"
            }
            () if self.authority.is_empty()
                && (is_http || !written.starts_with('/') || written.starts_with("//")) =>
            {
                "must start with one / or with a host"
            }
            () if self.host().is_none() => "has no valid host",
            () => return Ok(()),
        })
    }
}

pub(crate) fn source(written: &str) -> Result<Parts<'_>, String> {
    let parts = Parts::of(written);
    let is_bare_name = parts.scheme.is_empty()
        && !parts.authority.is_empty()
        && (!parts.authority.contains('.') || (parts.path.is_empty() && !parts.is_prefix));
    let checked = parts.check(written).and(match () {
        () if is_bare_name => {
            Err("is neither a path, which starts with /, nor a URL such as shop.example/old")
        }
        () if written.contains('#') => Err("can never match: browsers do not send what follows a #"),
        () if parts.has_port() => Err("has a port, but rows match the host alone"),
        () if parts.is_prefix && !parts.query.is_empty() => Err("has both a star and a query"),
        () => Ok(()),
    });
    checked.map(|()| parts).map_err(|why| format!("the source {written:?} {why}"))
}

pub(crate) fn check_target(written: &str, source: &Parts) -> Result<(), String> {
    let parts = Parts::of(written);
    let checked = parts.check(written).and(match () {
        () if parts.scheme.is_empty() && !parts.authority.is_empty() => {
            Err("must start with / or with https://")
        }
        () if parts.is_prefix && !source.is_prefix => Err("ends in /*, but its source does not"),
        () => Ok(()),
    });
    checked.map_err(|why| format!("the target {written:?} {why}"))
}

/// Appends `text`, with what cannot stand in a URL escaped. Browsers read a backslash as a slash.
pub(crate) fn push_escaped(text: &str, out: &mut String) {
    let is_kept = |byte: u8| byte.is_ascii_graphic() && !matches!(byte, b'\\' | b'"' | b'<' | b'>');
    path::push_escaped(text.as_bytes(), is_kept, out);
}

/// `rest`, the end of the request's normal path, in the client's own spelling: `a%2Fb;v=1` names something else
/// than `a/b`. It starts with no slash.
pub(crate) fn rest_as_sent(rest: &str, cx: &Cx<Redirect>) -> String {
    let prefix = &cx.get(Path)[..cx.get(Path).len() - rest.len()];
    let sent = cx.get(RawPath);
    let has_normal_form = |raw: &str, expected: &str| {
        let mut normal = String::new();
        normalize(raw, &mut normal);
        normal == expected
    };
    let is_boundary = |&slash: &usize| {
        has_normal_form(&sent[..=slash], prefix)
            && has_normal_form(&sent[slash..], &cx.get(Path)[prefix.len() - 1..])
            && !sent[slash + 1..].starts_with(['/', '\\'])
            && !sent[slash + 1..]
                .split('/')
                .any(|segment| segment.replace("%2e", ".").replace("%2E", ".") == "..")
    };
    let mut out = String::new();
    let slashes = prefix.matches('/').count();
    match sent.match_indices('/').map(|(at, _)| at).nth(slashes.saturating_sub(1)).filter(is_boundary) {
        Some(slash) => push_escaped(&sent[slash + 1..], &mut out),
        None => encode(rest, &mut out),
    }
    out
}

/// `target` with `rest` for its star, and `query` after its own. `rest` starts with no slash, so the target's host or
/// single slash stays what it is.
pub(crate) fn location(target: &str, rest: &str, query: &str) -> String {
    let (url, fragment) = target.split_at(target.find('#').unwrap_or(target.len()));
    let (path, own_query) = url.split_once('?').unwrap_or((url, ""));
    let mut out = String::from(path.strip_suffix('*').unwrap_or(path));
    if path.ends_with('*') {
        out.push_str(rest);
    }
    for (part, mark) in [own_query, query].into_iter().filter(|part| !part.is_empty()).zip(['?', '&']) {
        out.push(mark);
        push_escaped(part, &mut out);
    }
    out + fragment
}

/// Whether `location` is the whole URL of this very request.
pub(crate) fn leads_back(location: &str, cx: &Cx<Redirect>) -> bool {
    let to = Parts::of(location);
    to.scheme.eq_ignore_ascii_case(if cx.get(Secure) { "https" } else { "http" })
        && !to.has_port()
        && to.host().is_some_and(|host| host == cx.get(Host))
        && to.query == cx.get(Query)
        && to.normal_path() == cx.get(Path)
}

const MAX_BYTES: usize = 4096;
