//! Who the client is, and the headers that tell modules and upstreams so. Every host does this the same way.

use phasegate_http_head::{Headers, Known, claims};
use phasegate_module::host::Exchange;

use super::Run;
use crate::networks::TrustedProxies;

impl TrustedProxies {
    /// Takes a trusted peer's word on the client's address, its scheme and the request's id.
    pub fn believe(&self, exchange: &mut Exchange) {
        let headers = &exchange.request.headers;
        for address in vouched(headers, Known::XForwardedFor).rev().map_while(claims::parse_address) {
            exchange.client_ip = address;
            if !self.contains(Some(address)) {
                break;
            }
        }
        if let Some(scheme) = vouched(headers, Known::XForwardedProto).next_back() {
            exchange.secure = scheme.eq_ignore_ascii_case(b"https") || scheme.eq_ignore_ascii_case(b"wss");
        }
        let id = vouched(headers, Known::XRequestId).next().filter(|id| is_plain_id(id));
        exchange.id.push_str(id.and_then(|id| str::from_utf8(id).ok()).unwrap_or(""));
    }
}

impl Run {
    /// Says who the client is in the forwarding headers. What is [forged](claims::is_forged) is dropped, so that an upstream
    /// can believe what is left.
    #[inline]
    pub fn annotate(&mut self, peer: &[u8], is_trusted: bool) {
        let exchange = &mut self.exchange;
        let headers = &mut exchange.request.headers;
        self.is_from_edge = claims::has_own_id(headers);
        headers.retain(|header| !claims::is_forged(header, is_trusted));
        headers.join_known(Known::XForwardedFor, ", ", Some(peer));
        headers.set_known(Known::XForwardedProto, if exchange.secure { "https" } else { "http" });
        if !headers.has(Known::XForwardedHost) {
            headers.copy_known(Known::XForwardedHost, Known::Host);
        }
        headers.set_known(Known::XRequestId, &exchange.id);
    }
}

/// The items of a header that a trusted proxy wrote. It has passed `X_Forwarded_For` on as the client's own words.
fn vouched(headers: &Headers, name: Known) -> impl DoubleEndedIterator<Item = &[u8]> {
    let lines =
        headers.iter().filter(move |line| line.known == Some(name) && claims::is_plain_spelling(line.name));
    let items = lines.flat_map(|line| line.value.split(|&byte| byte == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

fn is_plain_id(id: &[u8]) -> bool {
    id.len() <= 128 && id.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:=".contains(byte))
}
