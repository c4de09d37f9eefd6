//! Joins a separate sink and source into one side.

use std::task::{Context, Poll};

use phasegate_http_head::{Headers, Length, ResponseHead};
use phasegate_net::{Broken, Piece, Sink, Source, UpstreamSide};

/// An upstream whose head and two bodies come and go by separate parts. It is a [`Source`] and a [`Sink`] by
/// those of the bodies, which leaves only the head to each kind of upstream.
pub struct Halves<H, Request, Response> {
    /// What gives the response's head.
    pub head: H,
    pub sink: Request,
    /// Set once a head with a body has come.
    pub source: Option<Response>,
}

/// The head's part of [`Halves`]. It sets the source when a body follows.
pub trait GivesHead<Request, Response>: Sized {
    /// See [`UpstreamSide::poll_head`].
    fn poll_head(
        side: &mut Halves<Self, Request, Response>,
        cx: &mut Context<'_>,
        head: &mut ResponseHead,
    ) -> Poll<Result<Length, Broken>>;
}

impl<H: GivesHead<Request, Response>, Request: Sink, Response: Source> UpstreamSide
    for Halves<H, Request, Response>
{
    fn poll_head(&mut self, cx: &mut Context<'_>, head: &mut ResponseHead) -> Poll<Result<Length, Broken>> {
        H::poll_head(self, cx, head)
    }
}

impl<H, Request, Response: Source> Source for Halves<H, Request, Response> {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        self.source.as_mut().map_or(Poll::Ready(Ok(Piece::End(None))), |source| source.poll_piece(cx))
    }
}

impl<H, Request: Sink, Response> Sink for Halves<H, Request, Response> {
    fn send_data(&mut self, data: &[u8]) -> Result<(), Broken> {
        self.sink.send_data(data)
    }

    fn send_end(&mut self, trailers: Option<&Headers>) -> Result<(), Broken> {
        self.sink.send_end(trailers)
    }

    fn backlog(&self) -> usize {
        self.sink.backlog()
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        self.sink.poll_flush(cx)
    }
}
