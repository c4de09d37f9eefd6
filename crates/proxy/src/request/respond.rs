//! Sending a response whose head is in the exchange.

use std::{future::poll_fn, task::Poll};

use phasegate_engine::Run;
use phasegate_http_head::{Known, Length, Trailers};
use phasegate_net::{Ending, Fault, Source, UpstreamSide};

use super::{
    download::Whole,
    relay::{Relay, Sent},
};
use crate::worker::Worker;

impl Relay<'_> {
    /// Sends it with the body that `upstream` announced as `length`.
    pub(crate) async fn respond_from(
        &mut self,
        worker: &Worker,
        upstream: &mut dyn UpstreamSide,
        length: Length,
        run: &mut Run,
    ) -> Result<Sent, Fault> {
        self.send_head(worker, run, length)?;
        if run.exchange.response.opens_tunnel() {
            return Box::pin(self.tunnel(upstream)).await.map(|()| Sent::All);
        }
        if has_unwanted_body(run, length) {
            return self.send_body(&mut Whole::new(Default::default()), run).await;
        }
        self.stream(upstream, run).await
    }

    /// Sends it with the body that is in `run`.
    pub(crate) async fn respond_itself(&mut self, worker: &Worker, run: &mut Run) -> Result<(), Fault> {
        poll_fn(|cx| {
            self.upload.skip_what_is_here(cx, self.client);
            Poll::Ready(())
        })
        .await;
        let length = Length::Exact(run.answer.as_ref().map_or(0, |body| body.len() as u64));
        self.send_head(worker, run, length)?;
        self.send_body(&mut Whole::new(run.answer.take().unwrap_or_default()), run).await.map(drop)
    }

    /// Sends it with a body that comes from no server.
    pub(super) async fn respond_with(
        &mut self,
        worker: &Worker,
        length: Length,
        body: &mut dyn Source,
        run: &mut Run,
    ) -> Result<Sent, Fault> {
        self.send_head(worker, run, length)?;
        if has_unwanted_body(run, length) {
            return self.send_body(&mut Whole::new(Default::default()), run).await;
        }
        self.send_body(body, run).await
    }

    /// Lets the client have what there is of a response that broke off, and notes why unless `first_fault` is set.
    pub(crate) async fn conclude(
        &mut self,
        sent: Result<(), Fault>,
        first_fault: &mut Option<Fault>,
    ) -> Ending {
        let Err(fault) = sent else { return Ending::Whole };
        if !matches!(fault, Fault::ClientLeft | Fault::ClientStalled | Fault::Shed(_) | Fault::CutOff) {
            Box::pin(self.flush()).await;
        }
        first_fault.get_or_insert(fault);
        Ending::CutShort
    }

    fn send_head(&mut self, worker: &Worker, run: &mut Run, length: Length) -> Result<(), Fault> {
        let length = Self::frame(run, length);
        self.download.expect(length);
        let response = &mut run.exchange.response;
        if !response.headers.has(Known::Date) && !response.opens_tunnel() {
            worker.with_date(|date| response.headers.set_known(Known::Date, date));
        }
        self.client.send_head(response, length).map_err(Fault::of_client)
    }

    /// Makes the head agree with a body that came with `length`, and returns the length that it leaves with.
    #[inline]
    pub fn frame(run: &mut Run, length: Length) -> Length {
        let request = &run.exchange.request;
        let response = &mut run.exchange.response;
        let client = request.version.capabilities();
        let may_lose_trailers = response.version.capabilities().trailers == Trailers::Always
            && client.trailers == Trailers::WithoutLength
            && (request.headers.lists(Known::Te, "trailers") || response.headers.get("trailer").is_some());
        match length {
            _ if response.opens_tunnel() => Length::Unknown,
            _ if request.method == "HEAD" || response.forbids_body() => {
                run.answer = None;
                run.transforms = Default::default();
                Length::Empty
            }
            Length::Empty if run.transforms.is_empty() => {
                if !response.headers.has(Known::ContentLength) && !client.marks_ends {
                    response.headers.set_known(Known::ContentLength, "0");
                }
                Length::Empty
            }
            Length::Exact(_) if run.transforms.is_empty() && !may_lose_trailers => length,
            _ => {
                response.headers.remove_known(Known::ContentLength);
                Length::Unknown
            }
        }
    }
}

/// nginx.conf may ask the upstream by another method than the client's `HEAD`.
#[inline]
fn has_unwanted_body(run: &Run, length: Length) -> bool {
    run.exchange.link.is_some() && length != Length::Empty && run.exchange.request.method == "HEAD"
}
