//! `auth_basic`, `auth_jwt` and `auth_request`.

use std::{collections::BTreeSet, fs, path::PathBuf};

use phasegate_module::{
    HeaderName,
    config::{Spanned, Url},
    effect::PasswordHash,
};

use crate::{
    locations::{self, Kind},
    scope::Scope,
    syntax::Directive,
    table::Reason,
    toml::{self, quote},
    value,
};

/// A rule of one of the three modules.
#[derive(Clone)]
pub(crate) struct Login {
    pub(crate) module: &'static str,
    pub(crate) keys: String,
    /// The headers, in lower case, that it gives the upstream in place of `proxy_set_header`.
    pub(crate) identity: Vec<String>,
    pub(crate) notes: Vec<Reason>,
}

pub(crate) const SWITCHES: [&str; 3] = ["auth_basic", "auth_jwt", "auth_request"];

/// All that a request must pass.
pub(crate) fn translate(scope: &Scope) -> Result<Vec<Login>, Reason> {
    let lines = SWITCHES.iter().filter_map(|name| scope.get(name)).filter(|line| line.arg(0) != "off");
    let logins = lines.map(|line| {
        let refusals: &[_] = if line.name == "auth_request" { &["401", "403", "500"] } else { &["401"] };
        if let Some(page) =
            scope.list(&["error_page"]).iter().find(|it| refusals.iter().any(|code| it.has(code)))
        {
            return Err(Reason::new(page, "NGINX makes the page for a refused login"));
        } else if line.arg(0).contains(|c: char| c == '$' || c.is_control()) {
            return Err(Reason::new(line, "only plain text is translated here"));
        }
        let mut login = match line.name.as_str() {
            "auth_basic" => basic(scope, line),
            "auth_jwt" => jwt(scope, line),
            _ => forward(scope, line),
        }?;
        if !login.identity.is_empty() {
            let why = format!("a client's own {} is removed in the whole zone", login.identity.join(", "));
            login.notes.push(Reason::new(line, &why));
        }
        Ok(login)
    });
    logins.collect()
}

/// The `proxy_set_header` lines whose value `is_wanted`, and whose header a module may vouch for.
fn passed<'a>(scope: &Scope<'a>, is_wanted: impl Fn(&Directive) -> bool) -> Vec<&'a Directive> {
    let is_free = |line: &Directive| {
        let name = line.arg(0).parse::<HeaderName>();
        let is_ours = ["x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-request-id", "via"];
        name.is_ok_and(|name| HeaderName::for_identity(&Spanned::new(name, 0..0)).is_ok())
            && !is_ours.contains(&&*line.arg(0).to_ascii_lowercase())
    };
    scope.list(&["proxy_set_header"]).into_iter().filter(|line| is_wanted(line) && is_free(line)).collect()
}

fn names(lines: &[&Directive]) -> Vec<String> {
    lines.iter().map(|line| line.arg(0).to_ascii_lowercase()).collect()
}

/// The path that `line` names, and the text of that file.
fn read(scope: &Scope, line: &Directive) -> Result<(PathBuf, String), Reason> {
    let path = scope.port.folder.join(line.arg(0));
    let is_fit = fs::metadata(&path).is_ok_and(|file| file.is_file() && file.len() <= MAX_FILE_BYTES);
    let text = (is_fit && !line.arg(0).contains('$')).then(|| fs::read_to_string(&path).ok()).flatten();
    Ok((path, text.ok_or_else(|| Reason::new(line, "this is no readable text file of up to 16 MiB"))?))
}

fn basic(scope: &Scope, line: &Directive) -> Result<Login, Reason> {
    let file = scope.get("auth_basic_user_file").ok_or_else(|| Reason::new(line, "it has no user file"))?;
    let ((path, text), mut users) = (read(scope, file)?, BTreeSet::new());
    for (number, row) in (1..).zip(text.lines()).filter(|(_, row)| !row.is_empty() && !row.starts_with('#')) {
        // We would overlook blanks and a BOM, and so let in a user whom NGINX does not find.
        let mut fields = row.split(':');
        let (name, hash) = (fields.next().unwrap_or(""), fields.next().unwrap_or(""));
        let is_plain = (1..=255).contains(&name.len())
            && name.trim() == name
            && !row.contains(|c: char| c.is_control() || c == '\u{feff}');
        if !is_plain || !users.insert(name) || PasswordHash::parse(hash).is_err() {
            let why = format!("line {number} has an odd or repeated name, or a hash that is not supported");
            return Err(Reason::new(file, &why));
        }
    }
    if users.is_empty() {
        return Err(Reason::new(file, "it has no users"));
    }
    let mut keys =
        format!("realm = {}\nusers_file = {}\n", quote(line.arg(0)), quote(&path.to_string_lossy()));
    let mut headers = passed(scope, |it| it.arg(1) == "$remote_user");
    headers.truncate(1);
    keys.extend(headers.iter().map(|header| format!("user_header = {}\n", quote(header.arg(0)))));
    let why = "the challenge names a charset";
    Ok(Login { module: "basic_auth", keys, identity: names(&headers), notes: vec![Reason::new(file, why)] })
}

fn jwt(scope: &Scope, line: &Directive) -> Result<Login, Reason> {
    let mut keys = match (&scope.list(&["auth_jwt_key_file"])[..], &scope.list(&["auth_jwt_key_request"])[..])
    {
        ([file], []) => format!("keys_file = {}\n", quote(&read(scope, file)?.0.to_string_lossy())),
        ([], [request]) => format!("jwks_url = {}\n", quote(&service(scope, request, &[])?)),
        _ => return Err(Reason::new(line, "only one key file or key request is translated")),
    };
    let is_name =
        |name: &&str| !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    match line.arg(1).strip_prefix("token=$cookie_").filter(is_name) {
        Some(cookie) => keys += &format!("cookie = {}\n", quote(cookie)),
        None if line.args.len() == 1 => {}
        None => return Err(Reason::new(line, "only a bearer token or a cookie is translated")),
    }
    let leeway = scope.get("auth_jwt_leeway").filter(|it| !matches!(it.arg(0), "0" | "0s"));
    let leeway = leeway.map_or(Some(0), |it| value::milliseconds(it.arg(0)).filter(|time| *time <= 600_000));
    let leeway = leeway.ok_or_else(|| Reason::new(line, "only a leeway of up to 10m is translated"))?;
    keys += &format!(
        "realm = {}\nleeway = \"{}s\"\naudiences = [\"*\"]\nrequire_exp = false\n",
        quote(line.arg(0)),
        leeway / 1000
    );
    let claim = |it: &Directive| it.arg(1).strip_prefix("$jwt_claim_").filter(is_name).map(quote);
    let headers = passed(scope, |it| claim(it).is_some());
    let pairs: Vec<_> =
        headers.iter().filter_map(|it| Some(format!("{} = {}", quote(it.arg(0)), claim(it)?))).collect();
    keys += &format!("claim_headers = {{ {} }}\n", pairs.join(", "));
    let why = "the challenge has other words; weak keys are refused; a withdrawn key works for a few \
        seconds, or if fetched, for 5 minutes, and an hour more while its server fails";
    Ok(Login { module: "jwt", keys, identity: names(&headers), notes: vec![Reason::new(line, why)] })
}

fn forward(scope: &Scope, line: &Directive) -> Result<Login, Reason> {
    let url = service(scope, line, ALWAYS_SENT)?;
    let settings = scope.list(&["auth_request_set"]);
    if let Some(setting) = settings.iter().find(|it| crate::script::is_built_in(it.arg(0))) {
        return Err(Reason::new(setting, "it has no exact translation"));
    }
    let headers = passed(scope, |header| {
        let source = format!("$upstream_http_{}", header.arg(0).replace('-', "_"));
        let setting = settings.iter().rfind(|it| it.arg(0) == header.arg(1));
        setting.is_some_and(|it| it.arg(1).eq_ignore_ascii_case(&source))
    });
    let keys = format!(
        "url = {}\nrequest_headers = [\"*\"]\nupstream_headers = {}\ntimeout = \"30s\"\n",
        quote(&url),
        toml::list(headers.iter().map(|header| &header.args[0])),
    );
    let why = "the service gets our X-Forwarded-* and X-Original-URI, no Range or If-*, and 30 s; the client gets \
        its whole 401, 403 or redirect, and 502 or 503 in place of 500";
    Ok(Login { module: "forward_auth", keys, identity: names(&headers), notes: vec![Reason::new(line, why)] })
}

/// The URL that a subrequest for the path of `line` goes to. We can send it no headers but `sent`.
fn service(from: &Scope, line: &Directive, sent: &[(&str, &str)]) -> Result<String, Reason> {
    let path = line.arg(0);
    let inexact =
        || Reason::new(line, "only a location of this very path that just passes requests on is translated");
    let named = |kind| from.server().children("location").find(|it| locations::parse(it) == (kind, path));
    let has_regex =
        from.server().children("location").any(|it| matches!(locations::parse(it).0, Kind::Regex { .. }));
    let location = named(Kind::Exact)
        .or(named(Kind::Prefix { stops_regexes: true }))
        .or(named(Kind::Prefix { stops_regexes: false }).filter(|_| !has_regex))
        .ok_or_else(inexact)?;
    let is_plain = |it: &Directive| {
        PLAIN.split(' ').any(|name| name == it.name) || (it.name == "proxy_method" && it.has("GET"))
    };
    let pass = location.children("proxy_pass").next().ok_or_else(inexact)?;
    if !location.block.iter().all(is_plain) || from.server().children("rewrite").next().is_some() {
        return Err(inexact());
    }
    let scope = Scope { port: from.port, blocks: vec![from.http(), from.server(), location] };
    for header in scope.list(&["proxy_set_header"]) {
        let (name, value) = (header.arg(0).to_ascii_lowercase(), header.arg(1));
        if !matches!(&*name, "connection" | "content-length") && !sent.contains(&(&name, value)) {
            return Err(Reason::new(
                header,
                "the service may decide by this header, which we cannot send it",
            ));
        }
    }
    let rest = pass.arg(0).split_once("://").map_or("", |(_, rest)| rest);
    let url = if rest.contains('/') { pass.arg(0).to_owned() } else { format!("{}{path}", pass.arg(0)) };
    let host = rest.split('/').next().unwrap_or("");
    let is_group = from.http().children("upstream").any(|group| group.arg(0).eq_ignore_ascii_case(host));
    if is_group || url.contains('$') || host.starts_with("unix:") || url.parse::<Url>().is_err() {
        return Err(Reason::new(pass, "a service needs a plain URL with one host"));
    }
    Ok(url)
}

const PLAIN: &str = "internal proxy_pass proxy_pass_request_body proxy_set_header proxy_http_version \
    proxy_connect_timeout proxy_read_timeout proxy_send_timeout proxy_ssl_server_name proxy_cache proxy_cache_valid access_log";

/// Requests that bring an `X-Forwarded-For` go to NGINX.
const ALWAYS_SENT: &[(&str, &str)] = &[
    ("x-original-uri", "$request_uri"),
    ("x-forwarded-method", "$request_method"),
    ("x-forwarded-proto", "$scheme"),
    ("x-forwarded-host", "$http_host"),
    ("x-forwarded-for", "$remote_addr"),
    ("x-forwarded-for", "$proxy_add_x_forwarded_for"),
];

const MAX_FILE_BYTES: u64 = 16 << 20;
