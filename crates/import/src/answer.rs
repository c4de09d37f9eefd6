//! What a block does with a request that it has taken.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::{
    condition::Condition,
    limits,
    locations::{self, Kind},
    proxy,
    scope::Scope,
    syntax::Directive,
    table::{Action, AddedHeader, Reason, Rewrite, Served, Table},
    value,
};

/// Adds the requests that get past the script: the access check, then the upstream.
pub(crate) fn add_content(table: &mut Table, scope: &Scope, when: &Condition, rewrite: Option<Rewrite>) {
    let location = scope.own();
    let gates = denied(scope).and_then(|denied| Ok((denied, limits::translate(scope)?)));
    let (denied, limits) = match gates {
        Ok(gates) => gates,
        Err(reason) => return table.push(when.clone(), location, Err(reason)),
    };
    // Other methods are handled by the block within, which has rules of its own.
    for except in location.children("limit_except") {
        let methods = except.args.iter().map(|method| method.to_ascii_uppercase());
        let methods: Vec<_> = methods.map(|method| crate::condition::string(&method)).collect();
        let listed = Condition::Other(format!("http.request.method in {{{}}}", methods.join(" ")));
        let others = !listed.if_valid().unwrap_or(Condition::NEVER);
        table.push(when.and(others), location, Err(Reason::new(except, "NGINX decides on other methods")));
    }
    table.push(when.and(denied), location, built_in(scope, 403, Action::Deny));
    let outcome = match location.children("proxy_pass").next() {
        Some(pass) => proxy::translate(scope, pass, rewrite).map(|served| Served { limits, ..served }),
        None => Err(Reason::new(location, "it serves files")),
    };
    table.push(when.clone(), location, outcome);
}

/// `allow` and `deny`: the first that has the client's address decides.
fn denied(scope: &Scope) -> Result<Condition, Reason> {
    let (rules, mut denied) = (scope.list(&["allow", "deny"]), Condition::NEVER);
    for run in rules.chunk_by(|a, b| a.name == b.name).rev() {
        let networks = run.iter().filter(|rule| !rule.has("all")).map(|rule| {
            let network = rule.arg(0).parse().or_else(|_| rule.arg(0).parse::<IpAddr>().map(IpNet::from));
            let network = network.map_err(|_| Reason::new(rule, "this is not an IP address"))?;
            Ok(network.trunc().to_string())
        });
        let networks = networks.collect::<Result<Vec<_>, _>>()?;
        let listed = match networks.len() == run.len() {
            true => Condition::Other(format!("ip.src in {{{}}}", networks.join(" "))),
            false => Condition::ALWAYS,
        };
        denied = if run[0].name == "deny" { Condition::any([listed, denied]) } else { (!listed).and(denied) };
        if rules.chunk_by(|a, b| a.name == b.name).nth(32).is_some() {
            return Err(Reason::new(run[0], "allow and deny alternate over 32 times"));
        }
    }
    Ok(denied)
}

pub(crate) fn returned(scope: &Scope, step: &Directive) -> Result<Served, Reason> {
    let (status, text) = match step.arg(0).parse::<u16>() {
        Ok(status) => (status, step.arg(1)),
        Err(_) => (302, step.arg(0)),
    };
    match status {
        301 | 302 | 303 | 307 | 308 => redirect(scope, step, text, status),
        ..200 | 205 | 206 | 304 | 408 | 444 | 494..=499 | 600.. => {
            Err(Reason::new(step, "NGINX gives this status a meaning of its own"))
        }
        400.. if text.is_empty() => built_in(scope, status, Action::Respond { status, body: None }),
        _ => {
            let mut exceptions = Vec::from_iter(compression(scope, status != 204)?);
            let conditional = r#"any(starts_with(http.request.headers.names[*], "if-"))"#;
            exceptions.push((Condition::other(conditional), Reason::new(step, "conditional requests")));
            let body = match status {
                204 => None,
                _ => Some((
                    content_type(scope, step, &mut exceptions)?,
                    value::template(scope, step, text, &[])?,
                )),
            };
            let mut served = finish(scope, Action::Respond { status, body })?;
            served.exceptions.extend(exceptions);
            Ok(served)
        }
    }
}

/// NGINX takes the type from the extension of the request's path.
fn content_type(
    scope: &Scope,
    step: &Directive,
    exceptions: &mut Vec<(Condition, Reason)>,
) -> Result<String, Reason> {
    let by_extension = match locations::parse(scope.own()) {
        (Kind::Exact, path) => type_of(scope, path),
        _ => {
            let has_extension = Condition::other(r#"http.request.uri.path matches r"\.[^/]*$""#);
            exceptions.push((has_extension, Reason::new(step, "paths whose extension decides the type")));
            None
        }
    };
    let found =
        by_extension.unwrap_or_else(|| scope.get("default_type").map_or("text/plain", |it| it.arg(0)).into());
    let is_valid = !found.is_empty() && found.parse::<phasegate_module::HeaderValue>().is_ok();
    if is_valid { Ok(found) } else { Err(Reason::new(step, "its answer has no valid type")) }
}

pub(crate) fn type_of(scope: &Scope, path: &str) -> Option<String> {
    let (_, extension) = path.rsplit('/').next()?.rsplit_once('.').filter(|(stem, _)| !stem.is_empty())?;
    let (extension, tables) = (extension.to_ascii_lowercase(), scope.list(&["types"]));
    let built_in = [("html", "text/html"), ("gif", "image/gif"), ("jpg", "image/jpeg")];
    if tables.is_empty() {
        return built_in.iter().find(|(known, _)| *known == extension).map(|(_, name)| String::from(*name));
    }
    tables
        .iter()
        .flat_map(|table| &table.block)
        .rfind(|line| line.has(&extension))
        .map(|line| line.name.clone())
}

pub(crate) fn redirect(scope: &Scope, step: &Directive, url: &str, status: u16) -> Result<Served, Reason> {
    let with_query = url.strip_suffix("$is_args$args").filter(|url| !url.contains('?'));
    let (url, tail) = match url.strip_suffix("$request_uri").filter(|url| !url.contains('?')) {
        Some(url) => (url, "{{raw_path}}"),
        None => (with_query.unwrap_or(url), ""),
    };
    let start = value::template(scope, step, url, &[])?;
    let to = match start.as_str() {
        "" => value::absolute(scope, "/").trim_end_matches('/').to_owned() + tail,
        _ => value::absolute(scope, &start) + tail,
    };
    // What the `redirects` module accepts, and writes as it stands.
    let shape = to.replace("{{scheme}}", "http").replace("{{host}}", "host").replace("{{raw_path}}", "/path");
    let rest = shape.strip_prefix("http://").or(shape.strip_prefix("https://"));
    let has_site = rest.is_some_and(|rest| rest.starts_with(char::is_alphanumeric));
    let is_path = shape.starts_with('/') && !shape.starts_with("//");
    if !(has_site || is_path) || !value::is_plain_url(&shape.replace(['%', '#'], "")) || shape.ends_with('?')
    {
        return Err(Reason::new(step, "the target has no exact translation"));
    }
    let preserve_query = with_query.is_some() || !tail.is_empty();
    built_in(scope, status, Action::Redirect { to, status, preserve_query })
}

/// A location that ends in a slash and passes requests on redirects its path without the slash.
pub(crate) fn add_slash(scope: &Scope, path: &str) -> Result<Served, Reason> {
    scope.check()?;
    if !value::is_plain_path(path) || path.contains('$') {
        return Err(Reason::new(scope.own(), "the redirect that adds the slash has no exact translation"));
    }
    redirect(scope, scope.own(), &format!("{path}$is_args$args"), 301)
}

/// An answer whose page NGINX would make itself, unless `error_page` names another.
fn built_in(scope: &Scope, status: u16, action: Action) -> Result<Served, Reason> {
    match scope.list(&["error_page"]).into_iter().find(|page| page.has(&status.to_string())) {
        Some(page) => Err(Reason::new(page, &format!("NGINX makes the page for {status}"))),
        None => finish(scope, action),
    }
}

/// Adds what holds for every answer of a block.
pub(crate) fn finish(scope: &Scope, action: Action) -> Result<Served, Reason> {
    scope.check()?;
    let mut exceptions = Vec::new();
    let setting = scope.get("client_max_body_size");
    let limit = setting.map_or(Some(1 << 20), |setting| value::bytes(setting.arg(0)));
    let limit = limit.ok_or_else(|| Reason::new(setting.unwrap_or(scope.own()), "this is not a size"))?;
    // The answer to a larger body is NGINX's to give.
    let limit = if limit == 0 { NO_BODY_LIMIT } else { limit.min(NO_BODY_LIMIT) };
    let (length, digits) = (r#"http.request.headers["content-length"][0]"#, limit.to_string().len());
    let is_over =
        format!(r#"(len({length}) gt {digits} or len({length}) eq {digits} and {length} gt "{limit}")"#);
    let reason = Reason::new(setting.unwrap_or(scope.server()), &format!("bodies over {limit} bytes"));
    if limit < NO_BODY_LIMIT {
        exceptions.push((Condition::Other(is_over), reason));
    }
    Ok(Served {
        action,
        rewrite: None,
        added: added_headers(scope)?,
        limits: Vec::new(),
        body_limit: limit,
        exceptions,
    })
}

pub(crate) fn added_headers(scope: &Scope) -> Result<Vec<AddedHeader>, Reason> {
    let lines = scope.list(&["add_header"]).into_iter().filter(|line| !is_status_line(line)).map(|line| {
        if ["etag", "last-modified"].iter().any(|name| line.arg(0).eq_ignore_ascii_case(name)) {
            return Err(Reason::new(line, "NGINX treats this header specially"));
        }
        let (name, always) = (line.arg(0).into(), line.arg(2) == "always");
        Ok(AddedHeader { name, value: value::header(scope, line, &[])?, always })
    });
    lines.filter(|line| !line.as_ref().is_ok_and(|line| line.value.is_empty())).collect()
}

/// The header by which NGINX tells shadow mode whether it reached an upstream. Clients do not get it.
pub(crate) const STATUS_HEADER: &str = "X-Upstream-Status";

pub(crate) fn is_status_line(line: &Directive) -> bool {
    line.name == "add_header"
        && line.arg(0).eq_ignore_ascii_case(STATUS_HEADER)
        && (line.arg(1), line.arg(2)) == ("$upstream_status", "always")
}

/// The exception for clients that NGINX would compress for.
pub(crate) fn compression(scope: &Scope, has_body: bool) -> Result<Option<(Condition, Reason)>, Reason> {
    let Some(gzip) = scope.set_to("gzip", "on").filter(|_| has_body) else { return Ok(None) };
    if let Some(vary) = scope.set_to("gzip_vary", "on") {
        return Err(Reason::new(vary, "with gzip on, it changes answers to all clients"));
    }
    let accepts =
        Condition::other(r#"any(lower(http.request.headers["accept-encoding"][*])[*] contains "gzip")"#);
    Ok(Some((accepts, Reason::new(gzip, "clients that accept gzip, which is every browser"))))
}

/// The exception for paths that NGINX escapes in its own way when it rewrites them.
pub(crate) fn unless_simple_path(step: &Directive) -> (Condition, Reason) {
    let is_special = Condition::other(r#"raw.http.request.uri.path matches r"[^\w/.~-]|/\.""#);
    (is_special, Reason::new(step, "paths with escapes, punctuation or a leading dot"))
}

/// 1000 TiB, since `max_body_size` cannot be zero.
const NO_BODY_LIMIT: u64 = 1000 << 40;
