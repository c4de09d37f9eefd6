//! The formats that have one request on a line.

use std::time::Duration;

use jiff::Timestamp;
use phasegate_http_head::path::unhex;

use crate::{Recorded, Skip, Url, fields::Fields};

pub(crate) fn parse(line: &[u8]) -> Result<Recorded, Skip> {
    if line.starts_with(b"{") {
        json(line)
    } else if let Some(at) = line.windows(2).position(|it| it == b" \"")
        && let Some(end) = line[..at].iter().rposition(|&byte| byte == b']')
    {
        combined(&line[..end], &line[at + 1..])
    } else {
        listed(line)
    }
}

/// Whether a line starts a table of several columns. A URL may hold a comma, so its rows would pass for URLs.
pub(crate) fn starts_a_table(line: &[u8]) -> bool {
    let is_separator = |byte: &u8| b",;\t".contains(byte);
    let names_urls = |cell: &[u8]| {
        let cell = String::from_utf8_lossy(cell).to_ascii_lowercase();
        matches!(cell.trim_matches([' ', '"']), "url" | "uri" | "path" | "page" | "address" | "link")
    };
    match listed(line) {
        Ok(_) => line.last().is_some_and(is_separator),
        Err(_) => line.iter().any(is_separator) && line.split(is_separator).any(names_urls),
    }
}

/// `URL`, or `METHOD URL`.
fn listed(line: &[u8]) -> Result<Recorded, Skip> {
    let (method, url) = match words(line)[..] {
        [url] => (b"GET".to_vec(), url),
        [method, url] if method.iter().all(u8::is_ascii_alphabetic) => (method.to_ascii_uppercase(), url),
        _ => return Err(Skip::Unreadable),
    };
    // A spreadsheet quotes a cell that has a comma.
    let url = url.strip_prefix(b"\"").and_then(|url| url.strip_suffix(b"\"")).unwrap_or(url);
    Ok(Recorded::new(&method, Url::parse(url).map_err(|_| Skip::Unreadable)?.without_fragment()))
}

/// `[HOST] CLIENT - USER [TIME` and `"REQUEST" STATUS SIZE ["REFERER" "AGENT"]`; more may follow.
fn combined(before: &[u8], after: &[u8]) -> Result<Recorded, Skip> {
    let (request, rest) = quoted(after).ok_or(Skip::Unreadable)?;
    let mut recorded = request_line(&request)?;
    recorded.status = words(rest).first().and_then(|status| parsed(status));
    let written_time = before.rsplit(|&byte| byte == b'[').next().unwrap_or_default();
    recorded.time = str::from_utf8(written_time).ok().and_then(time);
    let before = words(before);
    recorded.client_ip = before.iter().take(2).rev().find_map(|word| parsed(word));
    // Apache's `vhost_combined` puts the host first.
    if let [host, client, ..] = before[..]
        && parsed::<std::net::IpAddr>(client).is_some()
    {
        recorded.url.authority = recorded.url.authority.or(Url::check_authority(host).ok());
    }
    if let Some((referer, rest)) = quoted(rest) {
        add_header(&mut recorded, "Referer", &referer);
        add_header(&mut recorded, "User-Agent", &quoted(rest).unwrap_or_default().0);
    }
    Ok(recorded)
}

/// Phasegate's own access log, or NGINX's with the names of its variables as keys.
fn json(line: &[u8]) -> Result<Recorded, Skip> {
    let fields: Fields = serde_json::from_slice(line).map_err(|_| Skip::Unreadable)?;
    let scheme = fields.first(&["scheme"]).unwrap_or_default();
    if scheme == b"tcp" {
        return Err(Skip::NotHttp);
    }
    let mut recorded = json_request(&fields)?;
    if let Some(host) = fields.first(&["http_host", "host"]) {
        recorded.url.authority = Some(Url::check_authority(host).map_err(|_| Skip::BadRequest)?);
    }
    recorded.names_scheme |= !scheme.is_empty();
    recorded.url.secure |= scheme.eq_ignore_ascii_case(b"https");
    recorded.client_ip = fields.first(&["client_ip", "remote_addr"]).and_then(parsed);
    recorded.status = fields.first(&["status"]).and_then(status);
    let written_time =
        fields.first(&["time", "msec", "time_iso8601", "time_local", "timestamp", "@timestamp"]);
    recorded.time = written_time.and_then(|written| time(str::from_utf8(written).ok()?));
    for (name, keys) in
        [("Referer", ["referer", "http_referer"]), ("User-Agent", ["user_agent", "http_user_agent"])]
    {
        add_header(&mut recorded, name, fields.first(&keys).unwrap_or_default());
    }
    Ok(recorded)
}

/// `$uri` comes last, since NGINX has decoded it, and perhaps rewritten it.
fn json_request(fields: &Fields) -> Result<Recorded, Skip> {
    let method = fields.first(&["method", "request_method"]);
    let request = fields.first(&["request"]);
    if let Some((method, target)) = method.zip(fields.first(&["target", "request_uri"])) {
        return logged(method, target);
    } else if let Some(line) = request.filter(|request| !request.starts_with(b"/")) {
        return request_line(line);
    }
    let (method, path) = method.zip(request.or(fields.first(&["uri"]))).ok_or(Skip::Unreadable)?;
    match fields.first(&["args", "query_string"]).filter(|_| !path.contains(&b'?')) {
        Some(query) => logged(method, &[path, b"?", query].concat()),
        None => logged(method, path),
    }
}

fn request_line(line: &[u8]) -> Result<Recorded, Skip> {
    match words(line)[..] {
        [method, target] | [method, target, [b'H', b'T', b'T', b'P', b'/', ..]] => logged(method, target),
        _ => Err(Skip::BadRequest),
    }
}

/// A tool that has only one kind of number writes `404.0`.
pub(crate) fn status(written: &[u8]) -> Option<u16> {
    parsed(written.strip_suffix(b".0").unwrap_or(written))
}

/// As in a combined log or in RFC 3339, or as seconds since 1970.
pub(crate) fn time(written: &str) -> Option<Duration> {
    match Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", written).or_else(|_| written.parse()) {
        Ok(time) => time.as_duration().try_into().ok(),
        // A larger number is in some smaller unit.
        Err(_) => Duration::try_from_secs_f64(written.parse().ok().filter(|&seconds| seconds < 1e11)?).ok(),
    }
}

fn logged(method: &[u8], target: &[u8]) -> Result<Recorded, Skip> {
    let skip = if method == b"CONNECT" { Skip::NotHttp } else { Skip::BadRequest };
    Ok(Recorded::new(method, Url::parse(target).map_err(|_| skip)?))
}

fn add_header(recorded: &mut Recorded, name: &str, value: &[u8]) {
    if !matches!(value, b"" | b"-") {
        recorded.headers.push((name.into(), value.into()));
    }
}

/// The next text in quotes, without NGINX's `\xHH` and Apache's `\"`, and what follows it.
fn quoted(text: &[u8]) -> Option<(Vec<u8>, &[u8])> {
    let mut value = Vec::new();
    let mut rest = &text[text.iter().position(|&byte| byte == b'"')? + 1..];
    loop {
        let (byte, length) = match rest {
            [] => return None,
            [b'"', after @ ..] => return Some((value, after)),
            [b'\\', b'x', high, low, ..] if let Some(byte) = unhex(*high, *low) => (byte, 4),
            [b'\\', escaped @ (b'"' | b'\\'), ..] => (*escaped, 2),
            [byte, ..] => (*byte, 1),
        };
        value.push(byte);
        rest = &rest[length..];
    }
}

fn words(text: &[u8]) -> Vec<&[u8]> {
    text.split(|byte| b" \t".contains(byte)).filter(|word| !word.is_empty()).collect()
}

fn parsed<T: std::str::FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}
