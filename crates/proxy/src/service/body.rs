//! Bodies in the form that tower layers know, and the bridges to our sources and sinks.

use std::{
    collections::VecDeque,
    fmt,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Frame, SizeHint};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use phasegate_http_head::{Headers, Length};
use phasegate_net::{Broken, Piece, Sink, Source, convert};
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;
use tower::BoxError;

use super::poll_guarded;

/// A streaming request or response body, as tower layers see it.
#[derive(Default)]
pub struct Body(UnsyncBoxBody<Bytes, BoxError>);

impl Body {
    /// Wraps any body.
    pub fn new<B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static>(body: B) -> Self {
        Self(body.map_err(Into::into).boxed_unsync())
    }
}

macro_rules! body_from {
    ($($type:ty),*) => {$(
        impl From<$type> for Body {
            fn from(whole: $type) -> Self {
                Self::new(Full::new(Bytes::from(whole)))
            }
        }
    )*};
}

body_from!(Bytes, String, Vec<u8>, &'static str);

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Pin::new(&mut self.0).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").finish_non_exhaustive()
    }
}

/// Reads a [`Body`].
pub(crate) struct BodySource {
    body: Body,
    current: Bytes,
    /// Set at the end, to the trailers if there were any.
    end: Option<Option<Headers>>,
}

impl BodySource {
    pub(crate) fn new(body: Body) -> Self {
        Self { body, current: Bytes::new(), end: None }
    }
}

impl Source for BodySource {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        while self.end.is_none() {
            let poll = || http_body::Body::poll_frame(Pin::new(&mut self.body), cx).map(Option::transpose);
            match ready!(poll_guarded(poll)).map_err(Broken::Layer)?.map(Frame::into_data) {
                Some(Ok(data)) if data.is_empty() => {}
                Some(Ok(data)) => {
                    self.current = data;
                    return Poll::Ready(Ok(Piece::Data(&self.current)));
                }
                Some(Err(frame)) => self.end = Some(frame.trailers_ref().map(convert::trailers_from_map)),
                None => self.end = Some(None),
            }
        }
        Poll::Ready(Ok(Piece::End(self.end.as_ref().and_then(Option::as_ref))))
    }
}

/// A sink and the body that it feeds. If the sink is dropped before its end, the body fails.
pub(crate) fn channel(length: Length) -> (BodySink, Body) {
    let (sender, receiver) = mpsc::channel(2);
    let sink = BodySink {
        sender: PollSender::new(sender),
        queue: VecDeque::new(),
        backlog: 0,
        is_unused: length == Length::Empty,
    };
    let left = if let Length::Exact(length) = length { Some(length) } else { None };
    let body = if length == Length::Empty {
        Body::default()
    } else {
        Body::new(ChannelBody { receiver, left, has_ended: false })
    };
    (sink, body)
}

/// `None` is the end.
type Message = Option<Frame<Bytes>>;

pub(crate) struct BodySink {
    sender: PollSender<Message>,
    queue: VecDeque<Message>,
    backlog: usize,
    /// The body is empty, so nothing reads the channel.
    is_unused: bool,
}

impl BodySink {
    /// Waits for the body to be dropped.
    pub(crate) fn closed(&self) -> impl Future<Output = ()> + use<> {
        let sender = self.sender.get_ref().filter(|_| !self.is_unused).cloned();
        async move {
            match sender {
                Some(sender) => sender.closed().await,
                None => std::future::pending().await,
            }
        }
    }
}

impl Sink for BodySink {
    fn send_data(&mut self, data: &[u8]) -> Result<(), Broken> {
        self.backlog += data.len();
        self.queue.push_back(Some(Frame::data(Bytes::copy_from_slice(data))));
        Ok(())
    }

    fn send_end(&mut self, trailers: Option<&Headers>) -> Result<(), Broken> {
        if !self.is_unused {
            self.queue
                .push_back(trailers.map(|trailers| Frame::trailers(convert::trailers_to_map(trailers))));
        }
        Ok(())
    }

    fn backlog(&self) -> usize {
        self.backlog
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        while !self.queue.is_empty() {
            ready!(self.sender.poll_reserve(cx)).map_err(|_| Broken::Closed)?;
            let message = self.queue.pop_front().flatten();
            self.backlog -= message.as_ref().and_then(Frame::data_ref).map_or(0, Bytes::len);
            self.sender.send_item(message).map_err(|_| Broken::Closed)?;
        }
        Poll::Ready(Ok(()))
    }
}

/// The client or the upstream did not finish a body, which is no fault of a layer.
#[derive(Debug, thiserror::Error)]
#[error("the body broke off")]
pub(crate) struct BrokeOff;

struct ChannelBody {
    receiver: mpsc::Receiver<Message>,
    left: Option<u64>,
    has_ended: bool,
}

impl http_body::Body for ChannelBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.has_ended {
            return Poll::Ready(None);
        }
        let message = ready!(self.receiver.poll_recv(cx)).ok_or(BrokeOff)?;
        match message.as_ref().and_then(Frame::data_ref) {
            Some(data) => self.left = self.left.map(|left| left.saturating_sub(data.len() as u64)),
            None => self.has_ended = true,
        }
        Poll::Ready(message.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.has_ended
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
