//! Moves bytes both ways. Each way holds one read at most, so a slow reader slows the writer.
//!
//! | One side | The other side |
//! |---|---|
//! | Closes its sending half | Gets the rest, and then the same; it may go on sending, unless nginx.conf says otherwise |
//! | Resets | Gets what could still be read, and then a reset |
//! | Is silent, like the other, for the idle timeout | Both are closed; by a reset if bytes were waiting |

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use phasegate_net::{Deadline, Wire, about_now};
use phasegate_upstream::TcpLease;
use tokio::{
    io::AsyncWrite,
    time::{Instant, Sleep, sleep},
};

/// Why a relay ended before both sides had closed.
#[derive(Debug, thiserror::Error)]
pub(super) enum Cut {
    #[error("the client's connection failed: {0}")]
    Client(io::Error),
    #[error("the upstream's connection failed: {0}")]
    Upstream(io::Error),
    #[error("nothing moved for idle_timeout")]
    Idle,
}

/// A client and its server, ready for each other's bytes.
pub(super) struct Sides {
    pub(super) client: Wire,
    pub(super) upstream: TcpLease,
    pub(super) idle_timeout: Duration,
    /// The most bytes a second from the client, and to it. Zero is no limit.
    pub(super) rates: [u64; 2],
    /// One may go on sending after the other has closed its half.
    pub(super) outlasts_one_side: bool,
}

/// `count` is told of bytes from the client and to the client, as they move.
pub(super) async fn relay(
    sides: &mut Sides,
    deadline: &mut Deadline,
    mut count: impl FnMut(u64, u64),
) -> Result<(), Cut> {
    let Sides { client, upstream: TcpLease { wire: upstream, .. }, idle_timeout, rates, outlasts_one_side } =
        sides;
    let [mut inbound, mut outbound] =
        rates.map(|rate| Flow { allowance: Allowance::of(rate), ..Flow::default() });
    let mut moved_at = about_now();
    let outcome = poll_fn(|cx| {
        let received = inbound.advance(cx, client, upstream, outbound.met_reset());
        let sent = outbound.advance(cx, upstream, client, inbound.met_reset());
        // Waiting for its turn is not idling.
        if received + sent > 0 || inbound.is_held_back() || outbound.is_held_back() {
            count(received, sent);
            moved_at = about_now();
        }
        let is_over = |flow: &Flow| flow.end.is_some();
        let is_source_lost = |flow: &Flow| matches!(flow.end, Some(End::SourceFailed(_)));
        let ends_both = |flow: &Flow| {
            is_source_lost(flow) || !*outlasts_one_side && matches!(flow.end, Some(End::Closed))
        };
        if !(is_over(&inbound) && is_over(&outbound) || ends_both(&inbound) || ends_both(&outbound)) {
            return deadline.poll(cx, moved_at + *idle_timeout).map(|()| Err(Cut::Idle));
        }
        Poll::Ready(match (inbound.end.take(), outbound.end.take()) {
            (Some(End::SourceFailed(error)), _) => Err(Cut::Client(error)),
            (_, Some(End::SourceFailed(error))) | (Some(End::SinkFailed(error)), _) => {
                Err(Cut::Upstream(error))
            }
            (_, Some(End::SinkFailed(error))) => Err(Cut::Client(error)),
            _ => Ok(()),
        })
    })
    .await;

    // A peer must not take a stream that was cut for a whole one.
    let was_cut_short = match &outcome {
        Ok(()) => false,
        Err(Cut::Idle) => holds_bytes(client) || holds_bytes(upstream),
        Err(Cut::Client(error) | Cut::Upstream(error)) => !follows_close(error),
    };
    if was_cut_short {
        client.stream().reset_on_close();
        upstream.stream().reset_on_close();
    }
    outcome
}

fn holds_bytes(wire: &Wire) -> bool {
    !wire.input().is_empty() || wire.stream().poll_sent(&mut Context::from_waker(Waker::noop())).is_pending()
}

/// One direction.
#[derive(Default)]
struct Flow {
    has_read_all: bool,
    end: Option<End>,
    allowance: Option<Box<Allowance>>,
}

/// What a flow with a limited rate may still send in this second.
struct Allowance {
    rate: u64,
    left: u64,
    renewal: Pin<Box<Sleep>>,
}

impl Allowance {
    fn of(rate: u64) -> Option<Box<Self>> {
        (rate > 0).then(|| Self { rate, left: rate, renewal: Box::pin(sleep(SECOND)) }.into())
    }

    fn poll_left(&mut self, cx: &mut Context<'_>) -> Poll<usize> {
        if self.left == 0 {
            ready!(self.renewal.as_mut().poll(cx));
            self.renewal.as_mut().reset(Instant::now() + SECOND);
            self.left = self.rate;
        }
        Poll::Ready(self.left as usize)
    }
}

enum End {
    Closed,
    SourceFailed(io::Error),
    /// What the sink sent before it failed may still be read, so the other direction goes on.
    SinkFailed(io::Error),
}

impl Flow {
    /// Moves what can be moved now, and returns how much that was. The kernel reports a reset once: if writing
    /// has met it, reading finds a plain end, which `source_was_reset` keeps from being passed on as such.
    fn advance(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut Wire,
        sink: &mut Wire,
        source_was_reset: bool,
    ) -> u64 {
        let mut moved = 0;
        if self.end.is_none()
            && let Poll::Ready(end) = self.poll(cx, source, sink, source_was_reset, &mut moved)
        {
            self.end = Some(end.unwrap_or_else(End::SinkFailed));
        }
        moved
    }

    /// An error is the sink's.
    fn poll(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut Wire,
        sink: &mut Wire,
        source_was_reset: bool,
        moved: &mut u64,
    ) -> Poll<io::Result<End>> {
        while !self.has_read_all {
            while !source.input().is_empty() {
                let most =
                    ready!(self.allowance.as_mut().map_or(Poll::Ready(usize::MAX), |it| it.poll_left(cx)));
                let written = ready!(Pin::new(&mut *sink).poll_write(cx, source.input_up_to(most)))?;
                if written == 0 {
                    return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
                }
                *moved += source.consume(written).len() as u64;
                self.allowance.iter_mut().for_each(|allowance| allowance.left -= written as u64);
            }
            source.release();
            ready!(Pin::new(&mut *sink).poll_flush(cx))?;
            if *moved >= TURN {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            match ready!(source.poll_fill(cx)) {
                Ok(length) => self.has_read_all = length == 0,
                Err(error) => return Poll::Ready(Ok(End::SourceFailed(error))),
            }
        }
        if !source_was_reset {
            ready!(Pin::new(sink).poll_shutdown(cx))?;
        }
        Poll::Ready(Ok(End::Closed))
    }

    fn is_held_back(&self) -> bool {
        self.allowance
            .as_ref()
            .is_some_and(|allowance| allowance.left == 0 && !allowance.renewal.is_elapsed())
    }

    fn met_reset(&self) -> bool {
        matches!(&self.end, Some(End::SinkFailed(error)) if !follows_close(error))
    }
}

/// Whether the peer had closed in good order, and only wants no more. What it sent is then whole.
fn follows_close(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::NotConnected)
}

const SECOND: Duration = Duration::from_secs(1);
/// Bytes after which the other direction and the worker's other connections get their turn.
const TURN: u64 = 256 * 1024;
