//! Gets a response from an upstream: readies the request, and asks its folder or its servers.

use phasegate_http_head::{Known, Length, Trailers};
use phasegate_net::Fault;
use phasegate_upstream::Upstream;

use super::{
    Request,
    content::{Body, Content},
    relay::Timeouts,
};

impl Request<'_> {
    /// Leaves the response's head in the exchange, and returns its body.
    pub(super) async fn forward(&mut self, upstream: &Upstream) -> Result<Content, Fault> {
        if let Some(trace) = self.trace.take() {
            return Box::pin(self.forward_traced(upstream, trace)).await;
        }
        self.relay.client.keep_framing(false);
        self.settle_length().await?;
        if self.relay.upload.length != Length::Empty {
            self.relay.upload.guarded.extend(self.plan.guarded_headers().cloned());
        }
        self.turn_to(upstream);
        if let Some(folder) = &upstream.folder {
            return Box::pin(self.read_folder(folder)).await;
        }

        // Without its id, nothing in a request shows that it has been here before.
        let is_unmarked = !self.run.exchange.request.headers.has(Known::XRequestId);
        let _watched = if is_unmarked { self.watch_for_loop(upstream).await? } else { None };

        let (lease, length) = self.ask_servers(upstream, None).await?;
        Ok(Content { body: Body::Server(lease), length })
    }

    /// From here on the request waits by the timeouts of `upstream`, and counts as one of its requests.
    #[inline]
    pub(super) fn turn_to(&mut self, upstream: &Upstream) {
        self.relay.timeouts = Timeouts {
            header: upstream.header_timeout,
            upstream: upstream.idle_timeout,
            ..self.relay.timeouts
        };
        upstream.count_request(self.worker.index);
    }

    /// Makes the head say of the body what an HTTP/1 origin expects to hear.
    pub(crate) async fn settle_length(&mut self) -> Result<(), Fault> {
        let exchange = &mut self.run.exchange;
        let usually_has_body =
            !matches!(&*exchange.request.method, "GET" | "HEAD" | "OPTIONS" | "DELETE" | "TRACE");
        // Some HTTP/2 clients end even a GET with an empty DATA frame, and many origins refuse a chunked GET.
        if self.relay.upload.length == Length::Unknown && !usually_has_body {
            Box::pin(self.relay.read_body(exchange, 0)).await?;
            if exchange.body_ended && exchange.body.is_empty() {
                self.relay.upload.length = Length::Empty;
            }
        }
        let client = exchange.request.version.capabilities();
        // In HTTP/1, only chunks can carry trailers.
        if client.trailers == Trailers::Always
            && matches!(self.relay.upload.length, Length::Exact(_))
            && exchange.request.headers.get("trailer").is_some()
        {
            exchange.request.headers.remove_known(Known::ContentLength);
            self.relay.upload.length = Length::Unknown;
        }
        let is_implied = client.marks_ends && self.relay.upload.length == Length::Empty;
        if is_implied && usually_has_body && !exchange.request.headers.has(Known::ContentLength) {
            exchange.request.headers.set_known(Known::ContentLength, "0");
        }
        Ok(())
    }
}
