//! NGINX's values: text with variables, sizes and times.

use crate::{scope::Scope, syntax::Directive, table::Reason};

/// `text` of `directive`, with tokens for its variables. `more` gives those that only this directive has.
pub(crate) fn template(
    scope: &Scope,
    directive: &Directive,
    text: &str,
    more: &[(&str, &str)],
) -> Result<String, Reason> {
    if text.contains("{{") || text.matches('$').count() > 32 {
        return Err(Reason::new(directive, "its text would be read as tokens"));
    }
    let mut pieces = text.split('$');
    let mut out = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let plain = || {
            piece
                .split_at(piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len()))
        };
        let (name, rest) =
            piece.strip_prefix('{').and_then(|piece| piece.split_once('}')).unwrap_or_else(plain);
        let server_name = scope.server().children("server_name").next().map_or("", |line| line.arg(0));
        out += &match name {
            "host" => "{{hostname}}".into(),
            "scheme" => "{{scheme}}".into(),
            "remote_addr" => "{{ip}}".into(),
            "request_method" => "{{method}}".into(),
            "server_port" => scope.port.number.to_string(),
            "server_name" if is_plain_url(server_name) && !server_name.starts_with(['~', '$']) => {
                server_name.trim_start_matches('.').to_ascii_lowercase()
            }
            _ => match more.iter().find(|(known, _)| *known == name) {
                Some((_, value)) => String::from(*value),
                None => {
                    return Err(Reason::new(
                        directive,
                        &format!("${} has no translation", name.escape_debug()),
                    ));
                }
            },
        };
        out += rest;
    }
    Ok(out)
}

/// A header's value.
pub(crate) fn header(scope: &Scope, directive: &Directive, more: &[(&str, &str)]) -> Result<String, Reason> {
    let value = template(scope, directive, directive.arg(1), more)?;
    let is_valid = directive.arg(0).parse::<phasegate_module::HeaderName>().is_ok()
        && value.parse::<phasegate_module::HeaderValue>().is_ok();
    if is_valid { Ok(value) } else { Err(Reason::new(directive, "no module may write this header")) }
}

/// What NGINX makes of a `Location` that starts with a slash.
pub(crate) fn absolute(scope: &Scope, url: &str) -> String {
    let is_relative = scope.port.redirects_relatively || scope.set_to("absolute_redirect", "off").is_some();
    if !url.starts_with('/') || is_relative {
        return url.into();
    }
    let has_port = !scope.port.is_usual() && scope.set_to("port_in_redirect", "off").is_none();
    let port = if has_port { format!(":{}", scope.port.number) } else { String::new() };
    ["{{scheme}}://{{hostname}}", &port, url].concat()
}

/// Neither side escapes or decodes any of it.
pub(crate) fn is_plain_url(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-._~!$&'()*+,=:@?".contains(&byte))
}

pub(crate) fn is_plain_path(text: &str) -> bool {
    is_plain_url(text) && !text.contains('?') && !text.contains("//") && !text.contains("/.")
}

pub(crate) fn bytes(text: &str) -> Option<u64> {
    scaled(&text.to_ascii_lowercase(), &[("", 1), ("k", 1 << 10), ("m", 1 << 20), ("g", 1 << 30)])
}

pub(crate) fn milliseconds(text: &str) -> Option<u64> {
    let units = [("ms", 1), ("", 1000), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
    scaled(text, &units).filter(|time| (1..=366 * 86_400_000).contains(time))
}

/// Also zero, and units in a row, as in `1h30m`.
pub(crate) fn seconds(text: &str) -> Option<u64> {
    const DAY: u64 = 86_400;
    let units = [
        ("", 1),
        ("s", 1),
        ("m", 60),
        ("h", 3600),
        ("d", DAY),
        ("w", 7 * DAY),
        ("M", 30 * DAY),
        ("y", 365 * DAY),
    ];
    let mut parts = text.split_inclusive(|c: char| !c.is_ascii_digit());
    let total = parts.try_fold(0_u64, |total, part| total.checked_add(scaled(part, &units)?));
    total.filter(|total| !text.is_empty() && *total <= 100 * 365 * DAY)
}

fn scaled(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    units.iter().find_map(|(unit, factor)| text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(*factor))
}
