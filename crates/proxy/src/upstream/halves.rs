use std::task::{Context, Poll};

use phasegate_http_head::Headers;

use crate::side::{Broken, Piece, Sink, Source};

/// An upstream whose head and two bodies come and go by separate parts. It is a [`Source`] and a [`Sink`] by
/// those of the bodies, which leaves only the head to each kind of upstream.
pub(crate) struct Halves<H, Request, Response> {
    /// What gives the response's head.
    pub(crate) head: H,
    pub(crate) sink: Request,
    /// Set once a head with a body has come.
    pub(crate) source: Option<Response>,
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
