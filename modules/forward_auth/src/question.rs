//! What the service is told of a request.

use crate::Ask;
use phasegate_module::{path, prelude::*};

use crate::rule::Rule;

pub(crate) fn about(cx: &Cx<Ask>, rule: &Rule) -> Fetch {
    let mut fetch = rule.fetch.clone();
    for (name, value) in cx.get(RequestHeaders).iter() {
        let listed =
            rule.request_headers.iter().find(|listed| listed.as_str().as_bytes().eq_ignore_ascii_case(name));
        let name = listed.cloned().or_else(|| rule.sends_all.then(|| covered_by_all(name))?);
        fetch.headers.extend(name.map(|name| (name, HeaderValue::escape(value))));
    }
    let values = [
        cx.get(Method),
        if cx.get(Secure) { "https" } else { "http" },
        &host(cx),
        &uri(cx),
        &cx.get(ClientIp).to_string(),
        cx.get(ReceivedTarget),
        cx.get(RequestId),
    ];
    fetch.headers.extend(ALWAYS_SENT.iter().cloned().zip(values.map(HeaderValue::escape)));
    fetch
}

/// The path as this run of the phase reads it, so that a service which guards `/admin` also sees `//%61dmin` as that.
fn uri(cx: &Cx<Ask>) -> String {
    let mut uri = String::new();
    path::encode(cx.get(Path), &mut uri);
    uri + &cx.get(Target)[cx.get(RawPath).len()..]
}

pub(crate) fn is_always_sent(name: &HeaderName) -> bool {
    let name = name.as_str().replace('_', "-");
    ALWAYS_SENT.iter().any(|own| own.as_str().eq_ignore_ascii_case(&name))
}

/// `*` leaves out what a service would take for our word, and what would change how it answers a `GET`.
fn covered_by_all(name: &[u8]) -> Option<HeaderName> {
    let name = str::from_utf8(name).ok()?;
    let plain = name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "-").to_ascii_lowercase();
    let is_left_out = ["x-forwarded-", "x-original-", "if-"].iter().any(|start| plain.starts_with(start))
        || ["host", "expect", "range", "x-request-id"].contains(&&*plain);
    name.parse().ok().filter(|_| !is_left_out)
}

/// The host that chose the zone, with the port that the client named: a login page needs it for the way back.
pub(crate) fn host(cx: &Cx<Ask>) -> String {
    let written = cx.get(RequestHeaders).text("host").unwrap_or_default();
    match written.rsplit_once(':').and_then(|(_, port)| port.parse::<u16>().ok()) {
        Some(port) if port != if cx.get(Secure) { 443 } else { 80 } => format!("{}:{port}", cx.get(Host)),
        _ => cx.get(Host).into(),
    }
}

static ALWAYS_SENT: [HeaderName; 7] = [
    HeaderName::from_static("X-Forwarded-Method"),
    HeaderName::from_static("X-Forwarded-Proto"),
    HeaderName::from_static("X-Forwarded-Host"),
    HeaderName::from_static("X-Forwarded-Uri"),
    HeaderName::from_static("X-Forwarded-For"),
    HeaderName::from_static("X-Original-URI"),
    HeaderName::from_static("X-Request-Id"),
];
