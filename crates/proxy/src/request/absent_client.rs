//! The client of a request that the proxy makes for itself: a cache's refresh, or a shadow's comparison.

use std::task::{Context, Poll};

use phasegate_http_head::{Headers, Length, ResponseHead};
use phasegate_net::{Broken, ClientSide, Left, Piece, Sink, Source};
use phasegate_upstream::BodySample;

/// It sends no body and never leaves. Of the response's body it keeps a sample.
#[derive(Default)]
pub(super) struct AbsentClient(pub(super) BodySample);

impl ClientSide for AbsentClient {
    fn send_interim(&mut self, _: &ResponseHead) {}

    fn send_head(&mut self, _: &ResponseHead, _: Length) -> Result<(), Broken> {
        Ok(())
    }

    fn poll_left(&mut self, _: &mut Context<'_>) -> Poll<Left> {
        Poll::Pending
    }
}

impl Source for AbsentClient {
    fn poll_piece(&mut self, _: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        Poll::Ready(Ok(Piece::End(None)))
    }
}

impl Sink for AbsentClient {
    fn send_data(&mut self, data: &[u8]) -> Result<(), Broken> {
        self.0.add(data);
        Ok(())
    }

    fn send_end(&mut self, _: Option<&Headers>) -> Result<(), Broken> {
        Ok(())
    }

    fn backlog(&self) -> usize {
        0
    }

    fn poll_flush(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        Poll::Ready(Ok(()))
    }
}
