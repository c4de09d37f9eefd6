//! The errands of nginx.conf that fetch a message: a subrequest, and the reading of a whole body.

use std::{future::poll_fn, mem};

use bytes::Bytes;
use phasegate_http_head::{Known, Length};
use phasegate_module::{
    effect::{Failed, Fetched},
    host::{Destination, Errand, Headers, Reply},
};
use phasegate_net::{Broken, Fault, Piece};
use tokio::time::Instant;

use super::{Request, Upload, content::Content};

impl Request<'_> {
    /// The client's body waits meanwhile, for the request that it belongs to.
    pub(super) async fn subrequest(&mut self, destination: Destination, wants_body: bool) -> Reply {
        if !self.may_ask_others() {
            return Reply::Failed(Failed::Refused);
        }
        let exchange = &mut self.run.exchange;
        let draft = exchange.draft.get_mut();
        let mut own = Upload::new(Length::Empty, 0);
        own.abandon();
        if let Some(body) = draft.body.take() {
            draft.request.headers.set_known(Known::ContentLength, body.len().to_string());
            own.replace(body);
        }
        let upload = mem::replace(&mut self.relay.upload, own);
        let cache = mem::replace(&mut exchange.cache, draft.cache.take());
        let response = mem::take(&mut exchange.response);
        let timeouts = self.relay.timeouts;
        exchange.turn_to_draft(true);
        self.is_in_subrequest = true;

        let answered = self.fetch_drafted(destination, wants_body).await;

        self.is_in_subrequest = false;
        self.relay.upload = upload;
        self.relay.timeouts = timeouts;
        let exchange = &mut self.run.exchange;
        exchange.turn_to_draft(false);
        exchange.cache = cache;
        let head = mem::replace(&mut exchange.response, response);
        match answered {
            Ok(body) => Reply::Fetched(Fetched::new(head.status, head.headers, body)),
            Err(fault) => bare(self.fault.insert(fault).status()),
        }
    }

    async fn fetch_drafted(&mut self, destination: Destination, wants_body: bool) -> Result<Bytes, Fault> {
        let upstream = match destination {
            Destination::Named(name) => {
                self.settings.upstreams.get(&name).cloned().ok_or(Fault::NoAddress)?
            }
            Destination::Chosen(chosen) => self.find_chosen(&chosen).await?,
        };
        let content = match self.run.exchange.cache {
            Some(_) => Box::pin(self.ask_cache(&upstream)).await?.ok_or(Fault::UpstreamTimeout)?,
            None => self.forward(&upstream).await?,
        };
        if wants_body {
            return self.read_whole(content).await;
        }
        content.release(&self.worker.pools);
        Ok(Bytes::new())
    }

    /// Performs [`Errand::ReadRequest`].
    pub(super) async fn read_request(&mut self, limit: usize) -> Reply {
        self.limit_upload();
        if matches!(self.relay.upload.length, Length::Exact(length) if length > limit as u64) {
            return bare(200);
        }
        self.relay.client.keep_framing(self.run.can_fall_back && self.relay.upload.length == Length::Unknown);
        match self.relay.read_body(&mut self.run.exchange, limit).await {
            Ok(()) => bare(200),
            Err(fault) => bare(self.fault.insert(fault).status()),
        }
    }

    /// Performs [`Errand::ReadResponse`].
    pub(super) async fn read_response(&mut self, content: Option<Content>) -> Reply {
        let Some(content) = content else { return Reply::Failed(Failed::Refused) };
        match self.read_whole(content).await {
            Ok(body) => Reply::Fetched(Fetched::new(200, Headers::default(), body)),
            Err(fault) => {
                self.fault = Some(fault);
                Reply::Failed(Failed::Unreachable)
            }
        }
    }

    async fn read_whole(&mut self, mut content: Content) -> Result<Bytes, Fault> {
        let mut body = Vec::new();
        loop {
            let mut has_ended = |piece: Piece<'_>| match piece {
                Piece::Data(data) => {
                    body.extend_from_slice(data);
                    false
                }
                Piece::End(_) => true,
            };
            let piece = poll_fn(|cx| content.source().poll_piece(cx).map_ok(&mut has_ended));
            let read = self.relay.deadline.limit(Instant::now() + self.relay.timeouts.upstream, piece).await;
            if read.ok_or_else(|| self.relay.timed_out(Fault::UpstreamTimeout))?.map_err(Fault::Upstream)? {
                content.release(&self.worker.pools);
                return Ok(body.into());
            }
            if body.len() > Errand::MAX_BODY {
                return Err(Fault::Upstream(Broken::Invalid(
                    "sent more than the 16 MiB that a page with ssi may have",
                )));
            }
            self.relay.deadline.holding().inspect(|holding| holding.weigh(body.len()));
        }
    }
}

fn bare(status: u16) -> Reply {
    Reply::Fetched(Fetched::new(status, Headers::default(), Bytes::new()))
}
