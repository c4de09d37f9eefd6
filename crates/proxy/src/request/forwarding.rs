//! What an intermediary does to a request's head before anyone else reads it.

use std::net::{IpAddr, SocketAddr};

use phasegate_engine::networks::TrustedProxies;
use phasegate_head::{Headers, Known, Length, RequestHead, Version, syntax};
use phasegate_module::host::Exchange;

use crate::client::Peer;

/// Settles who the client is, and gives the request its id. The head is left as it is.
#[inline]
pub(crate) fn identify(
    write_new_id: impl FnOnce(&mut String),
    peer: &Peer,
    trusted: &TrustedProxies,
    exchange: &mut Exchange,
) {
    exchange.client_ip = peer.address.unwrap_or(Peer::NO_ADDRESS);
    exchange.secure = peer.tls.is_some();
    if trusted.contains(peer.address) {
        let headers = &exchange.request.headers;
        exchange.client_ip = forwarded_client(headers, trusted).unwrap_or(exchange.client_ip);
        if let Some(scheme) = vouched(headers, Known::XForwardedProto).next_back() {
            exchange.secure = scheme.eq_ignore_ascii_case(b"https");
        }
        let id = vouched(headers, Known::XRequestId).next().filter(|id| is_plain_id(id));
        exchange.id.push_str(id.and_then(|id| str::from_utf8(id).ok()).unwrap_or(""));
    }
    if exchange.id.is_empty() {
        write_new_id(&mut exchange.id);
    }
}

/// The items of a header that a trusted proxy wrote. It has passed `X_Forwarded_For` on as the client's own words.
fn vouched(headers: &Headers, name: Known) -> impl DoubleEndedIterator<Item = &[u8]> {
    let lines = headers.iter().filter(move |line| line.known == Some(name) && !line.name.contains(&b'_'));
    lines
        .flat_map(|line| line.value.split(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|item| !item.is_empty())
}

/// Says who the client is in the forwarding headers. What an untrusted peer claims in them is dropped, so that
/// an upstream can believe what is left.
#[inline]
pub(super) fn annotate(peer: &Peer, trusted: &TrustedProxies, exchange: &mut Exchange) {
    let headers = &mut exchange.request.headers;
    if trusted.contains(peer.address) {
        headers.retain(|header| header.known.is_none() || !header.name.contains(&b'_'));
    } else {
        for claim in [Known::XForwardedFor, Known::XForwardedHost, Known::Forwarded, Known::XRealIp] {
            headers.remove_known(claim);
        }
    }
    headers.join_known(Known::XForwardedFor, ", ", Some(peer.address_text.as_bytes()));
    headers.set_known(Known::XForwardedProto, if exchange.secure { "https" } else { "http" });
    if !headers.has(Known::XForwardedHost) {
        headers.copy_known(Known::XForwardedHost, Known::Host);
    }
    headers.set_known(Known::XRequestId, &exchange.id);
    headers.remove_known(Known::XClientCertSha256);
    let via = match exchange.request.version {
        Version::Http10 => "1.0 phasegate",
        Version::Http2 => "2 phasegate",
        _ => "1.1 phasegate",
    };
    headers.join_known(Known::Via, ", ", Some(via.as_bytes()));
}

/// Reads `X-Forwarded-For` from the right, as far as trusted proxies wrote it.
fn forwarded_client(headers: &Headers, trusted: &TrustedProxies) -> Option<IpAddr> {
    let mut client = None;
    for address in vouched(headers, Known::XForwardedFor).rev().map_while(parse_address) {
        client = Some(address);
        if !trusted.contains(client) {
            break;
        }
    }
    client
}

/// Some proxies add the port or brackets.
fn parse_address(text: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(text).ok()?;
    let bare = text.trim_matches(['[', ']']).parse().ok();
    bare.or_else(|| Some(text.parse::<SocketAddr>().ok()?.ip())).map(|address: IpAddr| address.to_canonical())
}

fn is_plain_id(id: &[u8]) -> bool {
    id.len() <= 128 && id.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:=".contains(byte))
}

/// Leaves `Upgrade` in the head only if the connection may become a tunnel.
///
/// A tunnel that speaks HTTP would carry requests past every rule, so those upgrades are declined, which a server
/// may always do (RFC 9110 §7.8).
pub(crate) fn vet_upgrade(request: &mut RequestHead, body: Length) {
    let headers = &mut request.headers;
    if !headers.has(Known::Upgrade) {
        return;
    }
    let is_http = |protocol: &[u8]| {
        [&b"h2"[..], b"http", b"tls"]
            .iter()
            .any(|name| protocol.get(..name.len()).is_some_and(|p| p.eq_ignore_ascii_case(name)))
    };
    let is_asked = request.version == Version::Http11
        && body == Length::Empty
        && headers.lists(Known::Connection, "upgrade");
    if !is_asked || headers.list(Known::Upgrade).any(is_http) {
        headers.remove_known(Known::Upgrade);
    }
}

/// Takes over `Expect: 100-continue`, and returns whether the client waits for it.
pub(crate) fn take_expectation(request: &mut RequestHead) -> bool {
    let expects = request.headers.lists(Known::Expect, "100-continue");
    if expects {
        request.headers.remove_known(Known::Expect);
    }
    expects && request.version != Version::Http10
}

/// Counts this hop against `Max-Forwards`, or gives our own status if it is the last (RFC 9110 §7.6.2).
pub(crate) fn count_hop(request: &mut RequestHead) -> Result<(), u16> {
    match (request.headers.first(Known::MaxForwards).and_then(syntax::decimal), &*request.method) {
        (Some(0), "OPTIONS") => return Err(204),
        (Some(0), "TRACE") => return Err(501),
        (Some(hops), "OPTIONS" | "TRACE") => {
            request.headers.set_known(Known::MaxForwards, (hops - 1).to_string())
        }
        _ => {}
    }
    Ok(())
}
