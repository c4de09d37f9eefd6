//! Moves bytes between a client and an upstream, both ways at once, under one deadline.

use std::{
    future::poll_fn,
    task::{Context, Poll},
    time::Duration,
};

use phasegate_engine::{Event, Run, Transforms};
use phasegate_http_head::{Known, Length};
use phasegate_module::host::Exchange;
use phasegate_net::{
    Broken, ClientSide, Deadline, Fault, Left, Sink, Source, Spool, SpoolError, UpstreamSide, about_now,
};
use tokio::time::Instant;

use super::{
    download::{Download, Stopped},
    pace::{Pace, Paced},
    read_ahead::ReadAhead,
    upload::Upload,
};

/// The client's half of a request, which outlasts each attempt at an upstream.
pub struct Relay<'a> {
    pub(crate) client: &'a mut dyn ClientSide,
    pub(crate) upload: Upload,
    pub(super) timeouts: Timeouts,
    pub(crate) deadline: &'a mut Deadline,
    pub(super) download: Download,
    /// Set if the response is held to a rate.
    pub(super) pace: Option<Box<Pace>>,
    pub(super) on_lag: OnLag,
    /// For a body that we wait for, in bytes a second. Zero is no limit.
    pub(super) min_rate: u64,
    started: Instant,
    /// When a byte last moved, in either direction.
    moved_at: Instant,
    /// When the client closed its sending half.
    half_closed_at: Option<Instant>,
    /// That means that it has left, as it does to NGINX while that waits for an upstream.
    pub(super) heeds_half_close: bool,
    /// The legacy proxy has the request, and answers its `Expect`.
    is_handed_over: bool,
}

/// What happens when the client takes a response more slowly than it comes.
#[derive(Clone, Copy)]
pub(super) enum OnLag {
    Wait,
    /// Sending stops with [`Sent::ClientLags`], soon after the first sign.
    Stop,
    StopAt(Instant),
}

/// How far a response's body has been sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sent {
    All,
    /// The rest is for [`Relay::send_ahead`].
    ClientLags,
}

/// How long each party may keep the other waiting without a byte moving.
#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    pub(crate) client: Duration,
    /// From the end of the request to the head of the response.
    pub(crate) header: Duration,
    pub(crate) upstream: Duration,
}

impl Timeouts {
    /// No limit on the upstream, for when there is none yet, or when it keeps its own.
    pub(crate) fn for_client(client: Duration) -> Self {
        Self { client, header: YEAR, upstream: YEAR }
    }
}

impl<'a> Relay<'a> {
    pub(crate) fn new(
        client: &'a mut dyn ClientSide,
        deadline: &'a mut Deadline,
        upload: Upload,
        timeouts: Timeouts,
        started: Instant,
    ) -> Self {
        Self {
            client,
            upload,
            timeouts,
            deadline,
            download: Download::default(),
            pace: None,
            on_lag: OnLag::Wait,
            min_rate: 0,
            started,
            moved_at: started,
            half_closed_at: None,
            heeds_half_close: false,
            is_handed_over: false,
        }
    }

    /// Since the request began.
    pub(super) fn age(&self) -> Duration {
        self.started.elapsed()
    }

    /// Bytes of response body sent.
    pub(crate) fn sent(&self) -> u64 {
        self.download.sent
    }

    /// Readies the client's side for the legacy proxy, and returns whether bytes can pass as they are. `kept` is
    /// what modules have read of the body.
    #[inline]
    pub(super) fn hand_over(&mut self, kept: &mut Vec<u8>) -> bool {
        let is_raw = self.client.go_raw(kept);
        self.upload.hand_over(kept);
        self.is_handed_over = true;
        is_raw
    }

    /// Reads the request body into the exchange until it holds more than `limit` bytes or has ended.
    pub(crate) async fn read_body(&mut self, exchange: &mut Exchange, limit: usize) -> Result<(), Fault> {
        while exchange.body.len() <= limit && !self.upload.has_ended() {
            let paused = Instant::now() + self.timeouts.client;
            let due = self.body_due().min(paused);
            let fault = if due < paused { Fault::BodyTooSlow } else { Fault::ClientStalled };
            let piece = poll_fn(|cx| self.upload.poll_keep(cx, self.client, &mut exchange.body));
            self.deadline.limit(due, piece).await.ok_or_else(|| self.timed_out(fault))??;
            self.deadline.holding().inspect(|holding| holding.weigh(exchange.body.len()));
        }
        exchange.body_ended = self.upload.has_ended();
        Ok(())
    }

    /// Reads the whole request body into `spool`, from which attempts then send it. Returns whether it has trailers.
    pub(super) async fn collect(&mut self, mut spool: Box<Spool>, kept: &mut Vec<u8>) -> Result<bool, Fault> {
        if matches!(self.upload.length, Length::Exact(length) if !spool.could_hold(length)) {
            return Err(Fault::Spool(SpoolError::OverBudget));
        }
        self.upload.begin_attempt(0);
        let mut moved = true;
        poll_fn(|cx| {
            moved |= self.upload.advance(cx, self.client, &mut *spool, kept)?;
            if self.upload.is_over() {
                return Poll::Ready(Ok(()));
            }
            if let Poll::Ready(Err(_)) = self.client.poll_flush(cx) {
                return Poll::Ready(Err(Fault::ClientLeft));
            }
            let waits_for_client = spool.backlog() == 0;
            if waits_for_client && self.deadline.poll(cx, self.body_due()).is_ready() {
                return Poll::Ready(Err(self.timed_out(Fault::BodyTooSlow)));
            }
            self.poll_fault(cx, std::mem::take(&mut moved), self.waiting_for(waits_for_client)).map(Err)
        })
        .await?;
        if let Some(failure) = spool.take_failure() {
            return Err(Fault::Spool(failure));
        }
        let has_trailers = spool.trailers().is_some_and(|trailers| trailers.as_trailers().next().is_some());
        self.upload.set_collected(spool);
        Ok(has_trailers)
    }

    /// Uploads until the head of the final response is in the exchange. Interim ones go to the client.
    pub(crate) fn await_head(
        &mut self,
        upstream: &mut dyn UpstreamSide,
        exchange: &mut Exchange,
    ) -> impl Future<Output = Result<Length, Fault>> {
        let mut interim = 0;
        let mut moved = true;
        poll_fn(move |cx| {
            moved |= self.upload.advance(cx, self.client, upstream, &mut exchange.body)?;
            let head = &mut exchange.response;
            while let Poll::Ready(length) = upstream.poll_head(cx, head).map_err(Fault::Upstream)? {
                head.headers.remove_connection_options();
                if head.status < 200 {
                    // RFC 9110 §8.6. A client that believed it would lose its place.
                    head.headers.remove_known(Known::ContentLength);
                }
                interim += 1;
                match head.status {
                    status if status >= 200 || head.opens_tunnel() => return Poll::Ready(Ok(length)),
                    _ if interim > MAX_INTERIM => return Poll::Ready(Err(Fault::Upstream(TOO_MANY_INTERIM))),
                    // We answer `Expect` ourselves.
                    100 if !self.is_handed_over => {}
                    _ => {
                        head.headers.remove_known(Known::XAccel);
                        self.client.send_interim(head);
                    }
                }
            }
            if let Poll::Ready(Err(_)) = self.client.poll_flush(cx) {
                return Poll::Ready(Err(Fault::ClientLeft));
            }
            let wait = match self.upload.is_over() {
                true => (self.timeouts.header, Fault::UpstreamTimeout),
                false => self.waiting_for(upstream.backlog() == 0),
            };
            self.poll_fault(cx, std::mem::take(&mut moved), wait).map(Err)
        })
    }

    /// Sends the upstream's body. The upload goes on beside it, and after it if the upstream has accepted the
    /// request and still reads.
    pub(crate) fn stream(
        &mut self,
        upstream: &mut dyn UpstreamSide,
        run: &mut Run,
    ) -> impl Future<Output = Result<Sent, Fault>> {
        let mut moved = true;
        poll_fn(move |cx| {
            let outcome = (|| {
                moved |= self.upload.advance(cx, self.client, upstream, &mut run.exchange.body)?;
                moved |= self.advance_download(cx, upstream, run)?;
                if self.download.is_done() && (self.upload.is_over() || run.exchange.response.status >= 300) {
                    return Poll::Ready(Ok(Sent::All));
                }
                if self.upload.is_over() && self.poll_lag(cx).is_ready() {
                    return Poll::Ready(Ok(Sent::ClientLags));
                }
                let client_owes_body = !self.upload.is_over() && upstream.backlog() == 0;
                let wait = self.waiting_for(self.is_client_behind() || client_owes_body);
                self.poll_fault(cx, std::mem::take(&mut moved), wait).map(Err)
            })();
            // Once the response is whole, whatever becomes of the upload does not undo it.
            if self.download.is_done() { outcome.map(|_| Ok(Sent::All)) } else { outcome }
        })
    }

    /// Sends a body while nothing is uploaded.
    pub(super) fn send_body(
        &mut self,
        body: &mut dyn Source,
        run: &mut Run,
    ) -> impl Future<Output = Result<Sent, Fault>> {
        let mut moved = true;
        poll_fn(move |cx| self.poll_body(cx, body, run, std::mem::take(&mut moved)))
    }

    /// Sends the rest of a body whose client lags. Only the client's progress keeps the request alive.
    pub(super) async fn send_ahead(&mut self, mut rest: ReadAhead<'_>, run: &mut Run) -> Result<Sent, Fault> {
        self.on_lag = OnLag::Wait;
        let mut moved = true;
        let sent = poll_fn(|cx| {
            let sent = self.poll_body(cx, &mut rest, run, std::mem::take(&mut moved));
            if sent.is_pending() && self.is_client_behind() {
                rest.fill(cx);
            } else {
                rest.pause();
            }
            sent
        });
        let sent = sent.await;
        rest.release();
        sent
    }

    fn poll_body(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut dyn Source,
        run: &mut Run,
        mut moved: bool,
    ) -> Poll<Result<Sent, Fault>> {
        moved |= self.advance_download(cx, body, run)?;
        if self.download.is_done() {
            return Poll::Ready(Ok(Sent::All));
        }
        if self.poll_lag(cx).is_ready() {
            return Poll::Ready(Ok(Sent::ClientLags));
        }
        self.poll_fault(cx, moved, self.waiting_for(self.is_client_behind())).map(Err)
    }

    /// Returns whether anything moved.
    #[inline]
    fn advance_download(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut dyn Source,
        run: &mut Run,
    ) -> Result<bool, Fault> {
        let sink: &mut dyn Sink = match &mut self.pace {
            Some(pace) => &mut Paced { pace, sink: self.client },
            None => self.client,
        };
        self.download.advance(cx, body, sink, &mut run.transforms).map_err(|stopped| blame(stopped, run))
    }

    /// Whether some of the response waits for the client.
    fn is_client_behind(&self) -> bool {
        self.client.backlog() > 0
            || self.download.is_blocked
            || self.download.is_sink_full
            || self.pace.as_ref().is_some_and(|pace| pace.backlog() > 0)
    }

    /// Ready when sending should stop, by [`Self::on_lag`].
    fn poll_lag(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let at = match self.on_lag {
            OnLag::Wait => return Poll::Pending,
            _ if !self.is_client_behind() => return Poll::Pending,
            OnLag::Stop => Instant::now() + LAG,
            OnLag::StopAt(at) => at,
        };
        self.on_lag = OnLag::StopAt(at);
        self.deadline.poll(cx, at)
    }

    /// Copies both ways through a tunnel. There is no timeout until one side has closed.
    pub(crate) async fn tunnel(&mut self, upstream: &mut dyn UpstreamSide) -> Result<(), Fault> {
        let mut inbound = Download::default();
        let mut untouched = Transforms::default();
        let outcome = poll_fn(|cx| {
            let sides = |stopped, is_inbound| match (stopped, is_inbound) {
                (Stopped::Sink(broken), true) | (Stopped::Source(broken), false) => Fault::Upstream(broken),
                _ => Fault::ClientLeft,
            };
            let moved =
                inbound.advance(cx, self.client, upstream, &mut untouched).map_err(|s| sides(s, true))?
                    | self
                        .download
                        .advance(cx, upstream, self.client, &mut untouched)
                        .map_err(|s| sides(s, false))?;
            match (inbound.is_done(), self.download.is_done()) {
                (true, true) => Poll::Ready(Ok(())),
                _ if let Some(fault) = self.deadline.eviction() => Poll::Ready(Err(fault)),
                (false, false) => Poll::Pending,
                _ => {
                    if moved {
                        self.moved_at = Instant::now();
                    }
                    self.deadline.poll(cx, self.moved_at + self.timeouts.client).map(Ok)
                }
            }
        })
        .await;
        self.upload.received += inbound.sent;
        outcome
    }

    /// Sends what the client is still owed of a response that broke off.
    pub(crate) async fn flush(&mut self) {
        let flush = poll_fn(|cx| self.client.poll_flush(cx));
        self.deadline.limit(Instant::now() + self.timeouts.client, flush).await;
    }

    /// When a body that trickles has had its time: `idle_timeout`, and what its bytes so far have earned.
    fn body_due(&self) -> Instant {
        let earned = self.upload.received.checked_div(self.min_rate).map_or(YEAR, Duration::from_secs);
        self.started + self.timeouts.client + earned.saturating_add(Duration::from_secs(1)).min(YEAR)
    }

    /// The deadline has passed. That means `fault`, unless the request has had to give way.
    pub(super) fn timed_out(&self, fault: Fault) -> Fault {
        self.deadline.eviction().unwrap_or(fault)
    }

    fn waiting_for(&self, is_client: bool) -> (Duration, Fault) {
        if is_client {
            (self.timeouts.client, Fault::ClientStalled)
        } else {
            (self.timeouts.upstream, Fault::UpstreamTimeout)
        }
    }

    /// Ready when the client has left, or when nothing has moved for too long.
    #[inline]
    pub(super) fn poll_fault(
        &mut self,
        cx: &mut Context<'_>,
        moved: bool,
        (patience, fault): (Duration, Fault),
    ) -> Poll<Fault> {
        if moved {
            self.moved_at = about_now();
        }
        if self.half_closed_at.is_none() {
            match self.client.poll_left(cx) {
                Poll::Ready(Left::Surely) => return Poll::Ready(Fault::ClientLeft),
                Poll::Ready(Left::Maybe) if self.heeds_half_close => return Poll::Ready(Fault::ClientLeft),
                Poll::Ready(Left::Maybe) => self.half_closed_at = Some(Instant::now()),
                Poll::Pending => {}
            }
        }
        let timeout = self.moved_at + patience;
        // A client that is being written to shows by itself whether it is still there.
        let presumed_gone = self.half_closed_at.filter(|_| !self.is_client_behind());
        match presumed_gone.map(|at| at.max(self.moved_at) + HALF_CLOSED).filter(|&at| at < timeout) {
            Some(at) => self.deadline.poll(cx, at).map(|()| self.timed_out(Fault::ClientLeft)),
            None => self.deadline.poll(cx, timeout).map(|()| self.timed_out(fault)),
        }
    }
}

fn blame(stopped: Stopped, run: &mut Run) -> Fault {
    match stopped {
        Stopped::Source(broken) => Fault::Upstream(broken),
        Stopped::Sink(_) => Fault::ClientLeft,
        Stopped::Transform(failed) => {
            run.events.push((failed.module, Event::Panicked(failed.message)));
            Fault::Transform
        }
    }
}

/// With this much unsent, a sink gets no more until it has sent it.
pub(super) const BACKLOG: usize = 16 * 1024;
/// A client that has closed its sending half has nearly always gone. The rare one that still reads, such as
/// `nc`, is served as long as the response does not pause for longer than this.
const HALF_CLOSED: Duration = Duration::from_secs(2);
/// A fast client also fills its socket now and then. A response that it takes within this time never meets the disk.
const LAG: Duration = Duration::from_millis(10);
const YEAR: Duration = Duration::from_secs(366 * 86_400);
const MAX_INTERIM: u32 = 32;
const TOO_MANY_INTERIM: Broken = Broken::Invalid("sent more than 32 interim responses");
