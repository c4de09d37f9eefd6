//! The formats that have one request on a line.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use crate::{Recorded, Skip, Url, fields::Fields};

pub(crate) fn parse(line: &[u8]) -> Result<Recorded, Skip> {
    if line.starts_with(b"{") {
        json(line)
    } else if let Some(at) = line.windows(3).position(|it| it == b"] \"") {
        combined(&line[..at], &line[at + 2..])
    } else {
        listed(line)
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
    let ([method, target] | [method, target, [b'H', b'T', b'T', b'P', b'/', ..]]) = words(&request)[..]
    else {
        return Err(Skip::BadRequest);
    };
    let mut recorded = logged(method, target)?;
    recorded.status = words(rest).first().and_then(|status| parsed(status));
    let time = before.rsplit(|&byte| byte == b'[').next().unwrap_or_default();
    recorded.time = Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", time).ok().and_then(since_epoch);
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

/// Phasegate's own access log.
fn json(line: &[u8]) -> Result<Recorded, Skip> {
    let fields: Fields = serde_json::from_slice(line).map_err(|_| Skip::Unreadable)?;
    let field = |key: &str| fields.get(key);
    let text = |key| field(key).and_then(Value::as_str);
    if text("scheme") == Some("tcp") {
        return Err(Skip::NotHttp);
    }
    let (method, target) = text("method").zip(text("target")).ok_or(Skip::Unreadable)?;
    let mut recorded = logged(method.as_bytes(), target.as_bytes())?;
    if let Some(host) = text("host").filter(|host| !host.is_empty()) {
        recorded.url.authority = Some(Url::check_authority(host.as_bytes()).map_err(|_| Skip::BadRequest)?);
    }
    recorded.url.secure |= text("scheme").is_some_and(|scheme| scheme.eq_ignore_ascii_case("https"));
    recorded.client_ip = text("client_ip").and_then(|address| address.parse().ok());
    recorded.status = field("status").and_then(status);
    recorded.time = field("time").and_then(time);
    add_header(&mut recorded, "Referer", text("referer").unwrap_or("").as_bytes());
    add_header(&mut recorded, "User-Agent", text("user_agent").unwrap_or("").as_bytes());
    Ok(recorded)
}

pub(crate) fn status(value: &Value) -> Option<u16> {
    value.as_u64().and_then(|status| status.try_into().ok()).or_else(|| value.as_str()?.parse().ok())
}

/// As in RFC 3339.
pub(crate) fn time(value: &Value) -> Option<Duration> {
    since_epoch(value.as_str()?.parse().ok()?)
}

fn since_epoch(time: Timestamp) -> Option<Duration> {
    time.as_duration().try_into().ok()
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
    let (mut value, mut rest) = (Vec::new(), &text[text.iter().position(|&byte| byte == b'"')? + 1..]);
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    loop {
        let (byte, length) = match rest {
            [] => return None,
            [b'"', after @ ..] => return Some((value, after)),
            [b'\\', b'x', high, low, ..] if digit(high).and(digit(low)).is_some() => {
                ((digit(high)? * 16 + digit(low)?) as u8, 4)
            }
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
