//! What an intermediary does to a request's head before anyone else reads it.

use phasegate_engine::networks::TrustedProxies;
use phasegate_http_head::{Known, Length, RequestHead, claims, syntax};
use phasegate_module::host::Exchange;

use crate::peer::Peer;

/// Settles who the client is, and gives the request its id. The head is left as it is.
#[inline]
pub fn identify(
    write_new_id: impl FnOnce(&mut String),
    peer: &Peer,
    trusted: &TrustedProxies,
    exchange: &mut Exchange,
) {
    exchange.client_ip = peer.address.unwrap_or(Peer::NO_ADDRESS);
    exchange.secure = peer.tls.is_some();
    exchange.hello = peer.tls.as_ref().and_then(|tls| tls.hello.clone());
    if trusted.contains(peer.address) {
        trusted.believe(exchange);
    }
    if exchange.id.is_empty() {
        write_new_id(&mut exchange.id);
    }
}

/// Adds this hop to `CDN-Loop` (RFC 8586), if the request may have been here before: it has our kind of id, or
/// any from a trusted peer, whose ids we keep. Other requests reach their origin without the header.
#[inline]
pub(super) fn mark_hop(request: &mut RequestHead, is_trusted: bool) {
    let headers = &mut request.headers;
    if headers.has(Known::XRequestId) && (is_trusted || claims::has_own_id(headers)) {
        headers.join_known(Known::CdnLoop, ", ", Some(b"phasegate"));
    }
}

/// Whether the request has passed more Phasegates than any chain of tiers and services has.
#[inline]
pub(super) fn is_looping(request: &RequestHead) -> bool {
    const MAX_HOPS: usize = 16;
    request.headers.list(Known::CdnLoop).filter(|hop| *hop == b"phasegate").count() > MAX_HOPS
}

/// Leaves `Upgrade` in the head only if the connection may become a tunnel.
///
/// A tunnel that speaks HTTP would carry requests past every rule, so those upgrades are declined, which a server
/// may always do (RFC 9110 §7.8).
pub(crate) fn vet_upgrade(exchange: &mut Exchange, body: Length) {
    // NGINX does not ask for the word in `Connection`.
    let is_lenient = exchange.link.is_some();
    let request = &mut exchange.request;
    if !request.wants_tunnel() {
        return;
    }
    let headers = &mut request.headers;
    let is_http = |protocol: &[u8]| {
        [&b"h2"[..], b"http", b"tls"]
            .iter()
            .any(|name| protocol.get(..name.len()).is_some_and(|p| p.eq_ignore_ascii_case(name)))
    };
    let is_asked = request.version.capabilities().tunnels
        && body == Length::Empty
        && (is_lenient || headers.lists(Known::Connection, "upgrade"));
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
    expects && request.version.capabilities().interim_responses
}

/// Counts this hop against `Max-Forwards`, or gives our own status if it is the last (RFC 9110 §7.6.2).
pub fn count_hop(exchange: &mut Exchange) -> Result<(), u16> {
    if exchange.is_drafted {
        return Ok(());
    }
    let request = &mut exchange.request;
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

/// Tells a client that came by TCP of HTTP/3 (RFC 7838), unless the response has its own word on that. The port is the one that
/// the client knows, which behind a NAT is not the listener's.
pub(super) fn offer_http3(exchange: &mut Exchange) {
    let headers = &mut exchange.response.headers;
    if headers.get("alt-svc").is_none() && exchange.request.method != "CONNECT" {
        let port = super::connect::port_of(&exchange.request).unwrap_or(443);
        headers.append("alt-svc", format!(r#"h3=":{port}"; ma=86400"#));
    }
}
