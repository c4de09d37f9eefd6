//! Gets a response from an upstream: readies the request, and asks its folder or its servers.

use phasegate_http_head::{Known, Length, Trailers};
use phasegate_net::Fault;
use phasegate_net::{Direction, Spool};
use phasegate_upstream::Upstream;
use phasegate_upstream::{Script, name};

use super::{
    Request,
    content::{Body, Content},
    relay::Timeouts,
    servers::Purpose,
    static_files::FolderAnswer,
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
        let script = match &upstream.folder {
            Some(folder) => match self.read_folder(upstream, folder).await? {
                FolderAnswer::Body(body) | FolderAnswer::NotRun(_, body) => {
                    return Ok(self.file_content(body).await);
                }
                FolderAnswer::Script(script) => Some(script),
            },
            None if upstream.protocol.is_gateway() && self.run.exchange.is_drafted => {
                Some(Script::unnamed(Vec::new()))
            }
            None if upstream.protocol.is_gateway() => {
                let path = name::decode(self.run.exchange.request.raw_path()).ok_or(Fault::Untranslatable)?;
                Some(Script::unnamed(path))
            }
            None => None,
        };
        if self.relay.upload.length != Length::Empty {
            self.collect_body(upstream).await?;
        }

        // Without its id, nothing in a request shows that it has been here before.
        let is_unmarked =
            !self.run.exchange.is_drafted && !self.run.exchange.request.headers.has(Known::XRequestId);
        let _watched = if is_unmarked { self.watch_for_loop(upstream).await? } else { None };

        let (lease, length) = self.ask_servers(upstream, Purpose::Origin(script.as_ref())).await?;
        Ok(Content { body: Body::Server(lease), length })
    }

    /// Reads all of the request's body before a server is asked, so that a slow client holds none of its workers.
    async fn collect_body(&mut self, upstream: &Upstream) -> Result<(), Fault> {
        let upload = &self.relay.upload;
        let is_http10 = self.run.exchange.is_drafted && self.run.exchange.draft.borrow().is_http10;
        let needs_length = (upstream.protocol.is_gateway() || is_http10) && upload.length == Length::Unknown;
        if upload.is_collected() || !(upstream.buffers_requests || needs_length) {
            return Ok(());
        }
        let exchange = &mut self.run.exchange;
        if matches!(upload.length, Length::Exact(length) if length <= SMALL_BODY as u64) {
            return Box::pin(self.relay.read_body(exchange, SMALL_BODY)).await;
        }
        let spool =
            Box::new(Spool::new(Direction::Upload, &self.settings.spool, &self.worker.shared.spool_usage));
        let has_trailers = Box::pin(self.relay.collect(spool, &mut exchange.body)).await?;
        // Only chunks can carry trailers, and an application that asks for them reads chunks.
        if !has_trailers
            || exchange.is_drafted
            || upstream.protocol.capabilities().trailers == Trailers::Never
        {
            let length = self.relay.upload.received;
            self.relay.upload.length = Length::Exact(length);
            // NGINX gives an application the client's own headers.
            if !(exchange.is_drafted && upstream.protocol.is_gateway()) {
                exchange.request.headers.set_known(Known::ContentLength, length.to_string());
            }
            exchange.request.headers.remove("trailer");
        }
        Ok(())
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

/// A body of up to this size is collected where modules read it, and needs no spool.
const SMALL_BODY: usize = 16 * 1024;
