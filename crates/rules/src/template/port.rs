//! Keeps the client's port in a URL that a template builds from `{{host}}`.

use alloc::string::String;

use phasegate_http_head::host;
use phasegate_module::host::ReadFacts;
use phasegate_module::input::Facts;

/// Appends the port that the client used, if `out` ends in a URL up to its host, and that URL has the request's
/// scheme. The other scheme is served on another port, of which the request says nothing.
pub(super) fn write(facts: Facts<'_>, out: &mut String) {
    let before_host = out.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "-_.~[]:".contains(c));
    let Some(before_slashes) = before_host.strip_suffix("//") else { return };
    let is_same_scheme = match before_slashes.strip_suffix(':') {
        None => true,
        Some(start) => {
            let scheme = start.rsplit(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
            let own = if facts.secure() { ["https", "wss"] } else { ["http", "ws"] };
            own.iter().any(|own| scheme.eq_ignore_ascii_case(own))
        }
    };
    if is_same_scheme && let Some(port) = clients_port(facts) {
        out.push(':');
        out.push_str(port);
    }
}

/// `X-Forwarded-Host` comes first: a proxy before us, or a rule, may have changed `Host`.
fn clients_port(facts: Facts<'_>) -> Option<&str> {
    let mut named = String::new();
    let mut authorities =
        ["x-forwarded-host", "host"].into_iter().filter_map(|name| facts.request_headers().text(name));
    let authority = authorities.find(|authority| {
        host::normalize(authority.as_bytes(), &mut named).is_ok() && named == facts.host()
    })?;
    let (_, port) = authority.rsplit_once(':')?;
    port.parse::<u16>().is_ok().then_some(port)
}
