//! What a block does with a request that it has taken.

use crate::{
    cache, compression,
    condition::Condition,
    files, limits,
    locations::{self, Kind},
    logins::{self, Login},
    proxy,
    scope::Scope,
    syntax::Directive,
    table::{Action, AddedHeader, Reason, Rewrite, Served, Table},
    value, variables,
};

/// Adds the requests that get past the script: the access check, then the upstream.
pub(crate) fn add_content(table: &mut Table, scope: &Scope, when: &Condition, rewrite: Option<Rewrite>) {
    let location = scope.own();
    let gates = scope.check().and_then(|()| Ok((Access::new(scope)?, limits::translate(scope)?)));
    let (Access { denied, exempt, logins }, limits) = match gates {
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
    let content = |asked: &[Login]| {
        let mut served = match location.children("proxy_pass").next() {
            Some(pass) => proxy::translate(scope, pass, rewrite.clone(), &logins),
            None if rewrite.is_some() => Err(Reason::new(location, "it serves files after a rewrite")),
            None => files::translate(scope),
        }?;
        served.notes.extend(asked.iter().flat_map(|login| login.notes.clone()));
        Ok(Served { limits: limits.clone(), logins: asked.into(), ..served })
    };
    if exempt != Condition::NEVER {
        table.push(when.and(exempt), location, content(&[]));
    }
    table.push(when.clone(), location, content(&logins));
}

/// Who gets in.
struct Access {
    denied: Condition,
    /// Those who need no login.
    exempt: Condition,
    logins: Vec<Login>,
}

impl Access {
    fn new(scope: &Scope) -> Result<Self, Reason> {
        let (rules, logins) = (scope.list(&["allow", "deny"]), logins::translate(scope)?);
        match (scope.set_to("satisfy", "any"), &logins[..]) {
            (None, _) | (_, []) => {
                Ok(Self { denied: decided(&rules, "deny")?, exempt: Condition::NEVER, logins })
            }
            (_, [only]) if only.module != "forward_auth" && only.identity.is_empty() => {
                Ok(Self { denied: Condition::NEVER, exempt: decided(&rules, "allow")?, logins })
            }
            (Some(line), _) => Err(Reason::new(
                line,
                "only addresses with a password or a token that sets no header are translated",
            )),
        }
    }
}

/// The clients whose first rule among `allow` and `deny` is a `verdict`.
pub(crate) fn decided(rules: &[&Directive], verdict: &str) -> Result<Condition, Reason> {
    let mut decided = Condition::NEVER;
    if let Some(run) = rules.chunk_by(|a, b| a.name == b.name).nth(32) {
        return Err(Reason::new(run[0], "allow and deny alternate over 32 times"));
    }
    for run in rules.chunk_by(|a, b| a.name == b.name).rev() {
        let networks = run.iter().filter(|rule| !rule.has("all")).map(|rule| {
            let network = variables::network(rule.arg(0)).map(|network| network.to_string());
            network.ok_or_else(|| Reason::new(rule, "this is not an IP address"))
        });
        let networks = networks.collect::<Result<Vec<_>, _>>()?;
        let listed =
            if networks.len() == run.len() { Condition::Addresses(networks) } else { Condition::ALWAYS };
        decided =
            if run[0].name == verdict { Condition::any([listed, decided]) } else { (!listed).and(decided) };
    }
    Ok(decided)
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
            let conditional = r#"any(starts_with(http.request.headers.names[*], "if-"))"#;
            let mut exceptions =
                vec![(Condition::other(conditional), Reason::new(step, "conditional requests"))];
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
    types(scope)
        .filter(|(known, _)| known.eq_ignore_ascii_case(extension))
        .last()
        .map(|(_, name)| name.into())
}

/// Each extension, in lower case, with its type. Of two for one extension, the last counts.
pub(crate) fn types<'a>(scope: &Scope<'a>) -> impl Iterator<Item = (String, &'a str)> {
    let tables = scope.list(&["types"]);
    let built_in = [("html", "text/html"), ("gif", "image/gif"), ("jpg", "image/jpeg")];
    let built_in = built_in.into_iter().take(if tables.is_empty() { 3 } else { 0 });
    let lines = tables.into_iter().flat_map(|table| &table.block);
    let listed = lines.flat_map(|line| line.args.iter().map(|it| (it.as_str(), line.name.as_str())));
    built_in.chain(listed).map(|(extension, name)| (extension.to_ascii_lowercase(), name))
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
    let shape =
        to.replace("{{scheme}}", "http").replace("{{hostname}}", "host").replace("{{raw_path}}", "/path");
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
    let mut served = Served {
        action,
        rewrite: None,
        added: added_headers(scope)?,
        limits: Vec::new(),
        logins: Vec::new(),
        cache: None,
        compression: None,
        expires: None,
        notes: Vec::new(),
        body_limit: limit,
        exceptions,
    };
    for line in scope.list(&["add_header"]) {
        served.notes.extend(why_left_out(scope, line).map(|why| Reason::new(line, why)));
    }
    add_expires(scope, &mut served)?;
    compression::add(scope, &mut served)?;
    Ok(served)
}

fn add_expires(scope: &Scope, served: &mut Served) -> Result<(), Reason> {
    let Some(line) = scope.get("expires").filter(|line| line.arg(0) != "off") else { return Ok(()) };
    let dated =
        |control, date| format!("set = {{ Cache-Control = \"{control}\", Expires = \"{date} GMT\" }}\n");
    served.expires = Some(match line.words()[..] {
        ["max"] => dated("max-age=315360000", "Thu, 31 Dec 2037 23:55:55"),
        ["epoch"] => dated("no-cache", "Thu, 01 Jan 1970 00:00:01"),
        _ => {
            let time =
                value::seconds(line.arg(0).trim_start_matches(['+', '-'])).filter(|_| line.args.len() == 1);
            let time = time.ok_or_else(|| Reason::new(line, "only a fixed time is translated"))?;
            let is_past = time > 0 && line.arg(0).starts_with('-');
            let control = if is_past { "no-cache".into() } else { format!("max-age={time}") };
            served.notes.push(Reason::new(line, "Cache-Control is sent, and no Expires, which it overrides"));
            format!("remove = [\"expires\"]\nset = {{ Cache-Control = \"{control}\" }}\n")
        }
    });
    Ok(())
}

/// For an `add_header` that we do without.
fn why_left_out(scope: &Scope, line: &Directive) -> Option<&'static str> {
    let is_empty = || scope.own().children("return").next().is_some_and(|step| step.arg(0) == "204");
    match line.arg(1) {
        "$upstream_cache_status" if cache::switch(scope).is_some() => {
            Some("it is not sent; read Cache-Status")
        }
        "0" if line.arg(0).eq_ignore_ascii_case("content-length") && is_empty() => {
            Some("a 204 is sent without it")
        }
        _ => None,
    }
}

pub(crate) fn added_headers(scope: &Scope) -> Result<Vec<AddedHeader>, Reason> {
    // Without a cache, its status is empty, and NGINX sends no empty header.
    let is_sent = |line: &&Directive| {
        !is_status_line(line)
            && line.arg(1) != "$upstream_cache_status"
            && why_left_out(scope, line).is_none()
    };
    let lines = scope.list(&["add_header"]).into_iter().filter(is_sent).map(|line| {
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

/// The exception for paths that NGINX escapes in its own way when it rewrites them.
pub(crate) fn unless_simple_path(step: &Directive) -> (Condition, Reason) {
    let is_special = Condition::other(r#"raw.http.request.uri.path matches r"[^\w/.~-]|/\.""#);
    (is_special, Reason::new(step, "paths with escapes, punctuation or a leading dot"))
}

/// 1000 TiB, since `max_body_size` cannot be zero.
const NO_BODY_LIMIT: u64 = 1000 << 40;
