//! `proxy_pass`, and what NGINX does to messages on their way through it.

use std::collections::BTreeMap;

use crate::{
    answer, cache,
    condition::Condition,
    error_page::{self, Page},
    locations::{self, Kind},
    logins::Login,
    scope::Scope,
    syntax::Directive,
    table::{Action, Reason, Rewrite, Served},
    upstream::Upstream,
    value,
    variables::{self, Split},
};

pub(crate) struct Proxy {
    pub(crate) upstreams: Split,
    /// By name in lower case: the name as written and its value, or nothing if it is removed.
    pub(crate) request_headers: BTreeMap<String, Option<(String, String)>>,
    pub(crate) hidden: Vec<String>,
    pub(crate) redirects: Vec<(String, String)>,
    pub(crate) pages: Vec<Page>,
}

pub(crate) fn translate(
    scope: &Scope,
    pass: &Directive,
    rewrite: Option<Rewrite>,
    logins: &[Login],
) -> Result<Served, Reason> {
    let Some(rest) = pass.arg(0).strip_prefix("http://") else {
        return Err(Reason::new(pass, "only http:// is translated"));
    };
    if let Some(line) = scope.own().children("try_files").next() {
        return Err(Reason::new(line, "it looks for a file before the upstream"));
    }
    let (target, uri) = split(rest);
    let (upstreams, note) = if rest.contains('$') {
        variables::split(scope, pass, rest).map(|(split, note)| (split, Some(note)))?
    } else {
        (Split { shares: vec![(Upstream::new(scope, pass, target)?, 1)], by: None }, None)
    };
    check_internal_redirects(scope)?;
    let host =
        if target.starts_with("unix:") { "localhost" } else { target.strip_suffix(":80").unwrap_or(target) };
    let prefix = locations::parse(scope.own());
    let mut exceptions = Vec::new();
    let rewrite = match rewrite {
        Some(rewrite) => {
            exceptions.push(answer::unless_simple_path(pass));
            Some(rewrite)
        }
        None => replace_prefix(pass, prefix, uri, &mut exceptions)?,
    };
    exceptions.push(upgrades(scope, pass));
    let proxy = Proxy {
        upstreams,
        request_headers: request_headers(scope, host, logins)?,
        hidden: hidden_headers(scope)?,
        redirects: redirects(scope)?,
        pages: error_page::translate(scope)?,
    };
    if note.is_some() && proxy.request_headers.values().flatten().any(|(_, value)| value.contains(host)) {
        return Err(Reason::new(pass, "a split needs a Host that is the same for all of its upstreams"));
    } else if !logins.is_empty() && proxy.hidden.iter().any(|name| name == "www-authenticate") {
        return Err(Reason::new(pass, "hiding WWW-Authenticate would hide our own challenge too"));
    }
    let mut served = answer::finish(scope, Action::Proxy(Box::new(proxy)))?;
    served.exceptions.extend(exceptions);
    served.notes.extend(note);
    cache::add(scope, &mut served)?;
    Ok(Served { rewrite, ..served })
}

/// What follows the scheme, as the upstream and the URI.
fn split(rest: &str) -> (&str, &str) {
    match rest.strip_prefix("unix:") {
        Some(socket) => {
            socket.split_once(':').map_or((rest, ""), |(path, uri)| (&rest[..path.len() + 5], uri))
        }
        None => rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len())),
    }
}

/// An upstream can send NGINX to an `internal` location with `X-Accel-Redirect`.
fn check_internal_redirects(scope: &Scope) -> Result<(), Reason> {
    let mut ignoring = scope.list(&["proxy_ignore_headers"]).into_iter();
    if let Some(line) =
        ignoring.find(|line| line.args.iter().any(|name| name.eq_ignore_ascii_case("x-accel-redirect")))
    {
        return Err(Reason::new(line, "Phasegate always obeys X-Accel-Redirect"));
    }
    let all = scope.server().descendants();
    let has_other_use = |path: &str| {
        let users = all.iter().copied().chain(&scope.http().block);
        let mut users = users.filter(|it| {
            matches!(it.name.as_str(), "error_page" | "auth_request" | "auth_jwt_key_request" | "mirror")
        });
        users.any(|user| user.has(path))
    };
    let mut internal =
        all.iter().filter(|it| it.name == "location" && it.children("internal").next().is_some());
    match internal.find(|location| !has_other_use(locations::parse(location).1)) {
        Some(location) => Err(Reason::new(location, "upstreams may send clients here with X-Accel-Redirect")),
        None => Ok(()),
    }
}

/// With a URI, `proxy_pass` puts it in place of the location's path.
fn replace_prefix(
    pass: &Directive,
    (kind, prefix): (Kind, &str),
    uri: &str,
    exceptions: &mut Vec<(Condition, Reason)>,
) -> Result<Option<Rewrite>, Reason> {
    if uri.is_empty() {
        return Ok(None);
    }
    let is_literal = matches!(kind, Kind::Exact | Kind::Prefix { .. });
    if !is_literal || ![prefix, uri].iter().all(|path| path.starts_with('/') && value::is_plain_path(path)) {
        return Err(Reason::new(pass, "its URI has no exact translation"));
    }
    let has_escape = Condition::other(r#"raw.http.request.uri.path contains "%""#);
    exceptions.push((has_escape, Reason::new(pass, "paths with escapes, which NGINX writes anew")));
    if uri.ends_with('/') && !prefix.ends_with('/') {
        let joins_oddly = Condition::any(["/", "."].map(|next| Condition::Prefix(format!("{prefix}{next}"))));
        exceptions.push((joins_oddly, Reason::new(pass, "paths that it gives a // or a leading dot")));
    }
    Ok((uri != prefix).then(|| Rewrite {
        prefix: Some(prefix.into()),
        path: uri.into(),
        ..Rewrite::default()
    }))
}

/// NGINX drops `Upgrade` unless told otherwise, and we pass it on.
fn upgrades(scope: &Scope, pass: &Directive) -> (Condition, Reason) {
    let lines = scope.list(&["proxy_set_header"]);
    let is_set = |name: &str, values: &[&str]| {
        let mut named = lines.iter().filter(|line| line.arg(0).eq_ignore_ascii_case(name));
        named.any(|line| values.iter().any(|value| line.arg(1).eq_ignore_ascii_case(value)))
    };
    let passes = is_set("upgrade", &["$http_upgrade"])
        && is_set("connection", &["upgrade", "$connection_upgrade", "$http_connection"])
        && scope.set_to("proxy_http_version", "1.1").is_some();
    let mut when = Condition::other(r#"len(http.request.headers["upgrade"]) ge 0"#);
    if passes {
        when = when.and(Condition::other(r#"lower(http.request.headers["upgrade"][0]) ne "websocket""#));
    }
    (
        when,
        Reason::new(pass, if passes { "upgrades other than to WebSocket" } else { "requests with Upgrade" }),
    )
}

fn request_headers(
    scope: &Scope,
    host: &str,
    logins: &[Login],
) -> Result<BTreeMap<String, Option<(String, String)>>, Reason> {
    let ours = ["via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-request-id"];
    let mut headers: BTreeMap<_, _> = ours.map(|name| (name.to_owned(), None)).into();
    headers.insert("host".into(), Some(("Host".to_owned(), host.to_owned())));
    let mut seen = Vec::new();
    for line in scope.list(&["proxy_set_header"]) {
        let name = line.arg(0).to_ascii_lowercase();
        let is_own_value = line.arg(1) == format!("$http_{}", name.replace('-', "_"));
        if seen.contains(&name) || (name == "host" && line.arg(1).is_empty()) {
            return Err(Reason::new(line, "the header would be sent twice, or not at all"));
        }
        seen.push(name.clone());
        match (name.as_str(), line.arg(1)) {
            ("connection", _) | ("upgrade", "$http_upgrade" | "") => {}
            // We already put the client's `Host` in both.
            ("host" | "x-forwarded-host", "$http_host") => _ = headers.remove(&name),
            _ if is_own_value || logins.iter().any(|login| login.identity.contains(&name)) => {}
            _ => {
                // Requests that bring an `X-Forwarded-For` go to NGINX.
                let more = [("proxy_host", host), ("proxy_add_x_forwarded_for", "{{ip}}")];
                let value = value::header(scope, line, &more)?;
                headers.insert(name, (!value.is_empty()).then(|| (line.arg(0).into(), value)));
            }
        }
    }
    Ok(headers)
}

/// Without the upstream's `Date`, the response gets ours.
fn hidden_headers(scope: &Scope) -> Result<Vec<String>, Reason> {
    let usual = "date server x-pad x-accel-buffering x-accel-charset x-accel-expires x-accel-limit-rate x-accel-redirect";
    let mut hidden: Vec<_> = usual.split(' ').map(String::from).collect();
    for line in scope.list(&["proxy_hide_header"]) {
        if line.arg(0).parse::<phasegate_module::HeaderName>().is_err() {
            return Err(Reason::new(line, "no module may remove this header"));
        }
        hidden.push(line.arg(0).to_ascii_lowercase());
    }
    let passed = scope.list(&["proxy_pass_header"]);
    hidden.retain(|name| !passed.iter().any(|line| line.arg(0).eq_ignore_ascii_case(name)));
    Ok(hidden)
}

fn redirects(scope: &Scope) -> Result<Vec<(String, String)>, Reason> {
    let mapping = |line: &Directive, from: &str, to: &str| {
        let to = value::template(scope, line, to, &[])?;
        let is_plain = value::is_plain_url(&to.replace("{{scheme}}", "").replace("{{hostname}}", ""));
        if !is_plain || from.is_empty() || from.starts_with('~') || from.contains('$') {
            return Err(Reason::new(line, "the mapping of redirects has no exact translation"));
        }
        Ok((from.to_owned(), value::absolute(scope, &to)))
    };
    let default_of = |block: &Directive| {
        let pass = block.children("proxy_pass").find(|pass| !pass.arg(0).contains('$'))?;
        let url = pass.arg(0);
        Some(match split(url.split_once("://")?.1) {
            (_, "") => mapping(pass, &format!("{url}/"), "/"),
            _ => mapping(pass, url, locations::parse(block).1),
        })
    };
    // A nested location inherits the mappings as they were worked out for the outer one, even the default.
    let Some(owner) = scope.blocks.iter().rfind(|block| block.children("proxy_redirect").next().is_some())
    else {
        return scope.blocks.iter().find_map(|block| default_of(block)).into_iter().collect();
    };
    let mappings = owner.children("proxy_redirect").filter(|line| line.words() != ["off"]).map(|line| {
        let mapped = match line.words()[..] {
            ["default"] => default_of(owner),
            [from, to] => Some(mapping(line, from, to)),
            _ => None,
        };
        mapped.unwrap_or_else(|| Err(Reason::new(line, "it has no exact translation")))
    });
    mappings.collect()
}
