//! The legacy proxy as an upstream, and how a request's head tells it the client's address.

use std::sync::Arc;

use phasegate_http1::write_received;
use phasegate_module::{HeaderName, host::Exchange};

use crate::group::Upstream;

/// `[legacy]`, ready for requests.
pub struct Legacy {
    pub plain: Arc<Upstream>,
    /// For requests that came over TLS, if it has an address for them.
    pub secure: Option<Arc<Upstream>>,
    /// In place of those two, for the clients of the addresses at these positions in nginx.conf.
    pub by_address: Vec<(usize, Arc<Upstream>)>,
    pub client_address: ClientAddress,
    /// A response header by which it says that a request reached an upstream. Clients do not get it.
    pub upstream_status_header: Option<HeaderName>,
}

/// How the legacy proxy learns who the client is.
pub enum ClientAddress {
    Untold,
    ProxyProtocol,
    Header(HeaderName),
}

impl Legacy {
    pub fn upstream_for(&self, exchange: &Exchange) -> &Upstream {
        if exchange.link.is_some()
            && let Some((_, own)) =
                self.by_address.iter().find(|(at, _)| *at == exchange.draft.borrow().address)
        {
            return own;
        }
        self.secure.as_ref().filter(|_| exchange.secure).unwrap_or(&self.plain)
    }

    /// Writes the head that the client sent, with our word on its address if that travels by header.
    #[inline]
    pub fn write_head(&self, exchange: &Exchange, out: &mut Vec<u8>) {
        let received = exchange.request.headers.received();
        let ClientAddress::Header(name) = &self.client_address else {
            return out.extend_from_slice(received);
        };
        let lines = format!("{}: {}\r\n{PROTO}: {}\r\n", name.as_str(), exchange.client_ip, scheme(exchange));
        write_received(received, &[name.as_str(), PROTO], lines.as_bytes(), out);
    }

    /// Makes a head that did not come as HTTP/1 bytes what the client sent again, with the same word.
    pub fn restore_head(&self, exchange: &mut Exchange) {
        exchange.request.target = exchange.received_target().into();
        let scheme = scheme(exchange);
        let request = &mut exchange.request;
        request.headers.roll_back();
        if request.version.capabilities().connection_options {
            request.headers.remove_connection_options();
        }
        if let ClientAddress::Header(name) = &self.client_address {
            for (name, value) in [(name.as_str(), &*exchange.client_ip.to_string()), (PROTO, scheme)] {
                request.headers.remove_lookalikes(name);
                request.headers.append(name, value);
            }
        }
    }
}

fn scheme(exchange: &Exchange) -> &'static str {
    if exchange.secure { "https" } else { "http" }
}

const PROTO: &str = "X-Forwarded-Proto";
