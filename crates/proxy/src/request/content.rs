//! A response's body, whoever gives it: a server, a folder or the cache.

use super::connect::Destination;
use phasegate_http_head::Length;
use phasegate_net::Source;
use phasegate_upstream::{FileBody, Lease, Pools};

use super::cache::StoredBody;

/// The body of the response whose head is in the exchange.
pub(crate) struct Content {
    pub(crate) body: Body,
    pub(crate) length: Length,
}

pub(crate) enum Body {
    /// A server of an upstream, or the legacy proxy. The request's body may still be on its way there.
    Server(Lease),
    File(FileBody),
    Stored(StoredBody),
    Tunnel(Box<Destination>),
}

impl Content {
    #[inline]
    pub(crate) fn source(&mut self) -> &mut dyn Source {
        match &mut self.body {
            Body::Server(lease) => lease.side(),
            Body::File(file) => file,
            Body::Stored(stored) => stored,
            Body::Tunnel(destination) => &mut **destination,
        }
    }

    /// Whether its source can tell the end from a break, without help from the head.
    pub(crate) fn marks_its_end(&self) -> bool {
        match &self.body {
            Body::Server(lease) => lease.protocol().capabilities().marks_ends,
            Body::File(_) | Body::Stored(_) => true,
            Body::Tunnel(_) => false,
        }
    }

    /// Whether a server may have to wait for a client that takes it slowly.
    pub(crate) fn may_hold_a_server(&self) -> bool {
        match &self.body {
            Body::Server(_) => true,
            Body::File(_) | Body::Tunnel(_) => false,
            Body::Stored(stored) => stored.may_hold_a_server(self.length),
        }
    }

    /// Lets its connection serve another request, if it has one that can.
    #[inline]
    pub(crate) fn release(self, pools: &Pools) {
        if let Body::Server(lease) = self.body {
            lease.release(pools);
        }
    }
}
