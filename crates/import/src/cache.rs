//! `proxy_cache` and its settings.

use crate::{
    condition::{Condition, string},
    scope::Scope,
    syntax::Directive,
    table::{Reason, Served},
    toml, value,
    zone::Zone,
};

/// A rule of the `cache` module.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Cache {
    pub(crate) keys: String,
    pub(crate) bypass: Condition,
    /// The name of NGINX's cache, and the bytes that it may hold.
    store: (String, u64),
}

pub(crate) fn switch<'a>(scope: &Scope<'a>) -> Option<&'a Directive> {
    scope.get("proxy_cache").filter(|line| line.arg(0) != "off")
}

pub(crate) fn add(scope: &Scope, served: &mut Served) -> Result<(), Reason> {
    let Some(line) = switch(scope) else { return Ok(()) };
    let name = format!("keys_zone={}:", line.arg(0));
    let path =
        scope.http().children("proxy_cache_path").find(|it| it.args.iter().any(|arg| arg.starts_with(&name)));
    let path = path.ok_or_else(|| Reason::new(line, "no proxy_cache_path has this name"))?;
    let setting = |key| path.args.iter().find_map(|arg| arg.strip_prefix(key));
    let has_other_methods = |it: &&Directive| it.args.iter().any(|name| name != "GET" && name != "HEAD");
    if let Some(line) =
        scope.get("proxy_cache_purge").or(scope.get("proxy_cache_methods").filter(has_other_methods))
    {
        return Err(Reason::new(line, "it has no exact translation"));
    }

    let ignored = scope.list(&["proxy_ignore_headers"]);
    let ignores = |name| ignored.iter().flat_map(|it| &it.args).any(|it| it.eq_ignore_ascii_case(name));
    let lifetime = match (ignores("cache-control"), ignores("expires")) {
        (false, false) => "default_lifetime",
        (true, true) => "force_lifetime",
        _ => return Err(Reason::new(ignored[0], "Cache-Control and Expires can only be ignored together")),
    };
    let mut keys = String::from("obey_clients = false\n");
    let mut lifetimes = lifetimes(scope)?;
    if ignores("expires") && !lifetimes.iter().any(|(status, _)| *status == "any") {
        lifetimes.push(("any", 0));
    }
    if !lifetimes.is_empty() {
        let pairs: Vec<_> =
            lifetimes.iter().map(|(status, time)| format!("{status} = \"{time}s\"")).collect();
        keys += &format!("{lifetime} = {{ {} }}\n", pairs.join(", "));
    }
    if let Some(stale) = scope.get("proxy_cache_use_stale").filter(|it| !it.has("off")) {
        let window = setting("inactive=").and_then(value::seconds).unwrap_or(600);
        if stale.has("updating") {
            keys += &format!("stale_while_revalidate = \"{window}s\"\n");
        }
        if stale
            .args
            .iter()
            .any(|cause| matches!(&**cause, "error" | "timeout") || cause.starts_with("http_5"))
        {
            keys += &format!("stale_if_error = \"{window}s\"\n");
        }
        let why = format!(
            "for {window} s after its lifetime; refreshed in the background; any 500, 502, 503 or 504 is an error, and no 4xx"
        );
        served.notes.push(Reason::new(stale, &why));
    }
    if let Some(wait) = scope.get("proxy_cache_lock_timeout").and_then(|it| value::milliseconds(it.arg(0))) {
        keys += &format!("max_wait = \"{wait}ms\"\n");
    }
    keys += &key(scope, served)?;

    let mut bypass = Vec::new();
    for line in [scope.list(&["proxy_cache_bypass"]), scope.list(&["proxy_no_cache"])].concat() {
        for word in line.args.iter().flat_map(|arg| arg.strip_prefix('$').unwrap_or("?").split('$')) {
            let why = "only $cookie_, $arg_ and $http_ variables are translated";
            bypass.push(is_present(word).ok_or_else(|| Reason::new(line, why))?);
        }
        served
            .notes
            .push(Reason::new(line, "with any value, even 0, the request is neither looked up nor stored"));
    }
    let size = setting("max_size=").and_then(value::bytes).unwrap_or(256 << 20);
    served.cache = Some(Cache { keys, bypass: Condition::any(bypass), store: (name, size) });
    served.notes.push(Reason::new(line, DIFFERENCES));
    Ok(())
}

/// In NGINX the first line that has the status counts, so none after `any` does.
fn lifetimes<'a>(scope: &Scope<'a>) -> Result<Vec<(&'a str, u64)>, Reason> {
    let mut found: Vec<(&str, u64)> = Vec::new();
    for line in scope.list(&["proxy_cache_valid"]) {
        let (mut statuses, inexact) = (line.words(), || Reason::new(line, "it has no exact translation"));
        let time = statuses.pop().and_then(value::seconds).ok_or_else(inexact)?;
        for status in if statuses.is_empty() { vec!["200", "301", "302"] } else { statuses } {
            if status != "any" && !status.parse().is_ok_and(|code: u16| (200..600).contains(&code)) {
                return Err(inexact());
            }
            let is_never_stored = NEVER_STORED.split(' ').any(|it| it == status);
            if !is_never_stored && !found.iter().any(|(known, _)| *known == status || *known == "any") {
                found.push((status, time));
            }
        }
    }
    Ok(found)
}

/// Our key always has the scheme, the host and the path. Whatever else NGINX's has must be in it too.
fn key(scope: &Scope, served: &mut Served) -> Result<String, Reason> {
    let Some(line) = scope.get("proxy_cache_key") else { return Ok("key = { cookies = [] }\n".into()) };
    let (mut has_query, mut headers, mut cookies) = (false, Vec::new(), Vec::new());
    let edited = scope.list(&["proxy_set_header"]);
    let is_edited = |name: &str| edited.iter().any(|it| it.arg(0).eq_ignore_ascii_case(name));
    for piece in line.arg(0).split('$').skip(1) {
        let name =
            piece.trim_start_matches('{').split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next();
        let name = name.unwrap_or("");
        match (name, name.split_once('_').filter(|(_, rest)| !rest.is_empty())) {
            ("request_uri" | "args" | "query_string", _) => has_query = true,
            ("scheme" | "host" | "proxy_host" | "server_name" | "request_method" | "uri" | "is_args", _) => {}
            ("http_host", _) => {}
            (_, Some(("http", header))) if !is_edited(&header.replace('_', "-")) => {
                headers.push(header.replace('_', "-"));
            }
            (_, Some(("cookie", cookie))) if !is_edited("cookie") => {
                let is_exact = format!(r#"len(http.request.cookies["{cookie}"]) eq 1"#);
                let is_malformed =
                    is_present(name).unwrap_or(Condition::ALWAYS).and(!Condition::Other(is_exact));
                served.exceptions.push((
                    is_malformed,
                    Reason::new(line, "cookies that are repeated or in another letter case"),
                ));
                cookies.push(cookie.to_owned());
            }
            _ => return Err(Reason::new(line, &format!("${name} cannot be in our key"))),
        }
    }
    let query = if has_query { "as_sent" } else { "ignored" };
    let (headers, cookies) = (toml::list(&headers), toml::list(&cookies));
    Ok(format!("key = {{ query = \"{query}\", headers = {headers}, cookies = {cookies} }}\n"))
}

/// Holds at least wherever the variable has a value. NGINX finds cookies and arguments in any letter case.
fn is_present(variable: &str) -> Option<Condition> {
    let is_name = variable.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let when = match variable.split_once('_').filter(|_| is_name)? {
        ("cookie", name) => format!(r#"http.cookie matches "(?i)(^|[;, ]){name} *=""#),
        ("arg", name) => format!(r#"raw.http.request.uri.query matches "(?i)(^|&){name}=""#),
        ("http", name) => format!("len(http.request.headers[{}]) ge 0", string(&name.replace('_', "-"))),
        _ => return None,
    };
    Condition::Other(when).if_valid()
}

/// The `[cache]` table. NGINX's sizes are for a disk, and ours is memory.
pub(crate) fn table(zones: &[Zone]) -> String {
    let served = zones.iter().flat_map(|zone| zone.table.served());
    let stores: std::collections::BTreeSet<_> =
        served.filter_map(|(_, it)| Some(&it.cache.as_ref()?.store)).collect();
    let size = stores.iter().map(|(_, size)| *size).reduce(u64::saturating_add);
    size.map_or(String::new(), |size| {
        format!("\n[cache]\nsize = {}\n", toml::size(size.clamp(16 << 20, 1 << 30)))
    })
}

const NEVER_STORED: &str = "206 304 400 401 406 407 408 411 412 413 415 416 417 421 425 426 428 429 431";

const DIFFERENCES: &str = "CDN-Cache-Control and Surrogate-Control are obeyed too; the \
    cache is memory, of at most 1GiB, for bodies of up to 8MiB; answers get Age and Cache-Status; the first request \
    stores, concurrent misses wait, and stale pages are revalidated; private, Set-Cookie and answers to credentials are never shared";
