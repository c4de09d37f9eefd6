//! The proxy's part in a request that nginx.conf answers: its errands, its drafted messages, and its log.

use std::{mem, sync::Arc, time::Duration};

use phasegate_config::{Settings, Site};
use phasegate_engine::Zone;
use phasegate_http_head::{Known, Length};
use phasegate_module::{
    effect::Failed,
    host::{Attempt, Chosen, Connections, Draft, Errand, Purpose, Reply},
};
use phasegate_net::{Fault, uptime};
use phasegate_nginx_server::{Nginx, Totals, Visit};
use phasegate_telemetry::{LogFile, WorkerMetrics};
use phasegate_upstream::{Member, Protocol};
use phasegate_upstream::{Patience, Upstream, look};
use tokio::{task::spawn_blocking, time::Instant};

use super::{Request, cache::StoredBody, content::Content};
use crate::worker::Worker;

/// The server of nginx.conf that `zone` stands on.
#[inline]
pub(crate) fn nginx_of(zone: &Zone) -> Option<&Nginx> {
    zone.base.as_ref()?.downcast_ref()
}

impl Request<'_> {
    #[inline]
    pub(super) async fn run_errand(&mut self, errand: Errand) -> Reply {
        let counters = &self.worker.shared.counters;
        match errand {
            Errand::Look { path, purpose } => match look(&path, purpose, Patience::None) {
                Some((found, opened)) => {
                    self.opened = opened.map(Box::new);
                    Reply::Looked(found)
                }
                None => Box::pin(self.wait_for_look(path, purpose)).await,
            },
            Errand::Throttle { buckets, waits } => {
                let counted = counters.throttle(&buckets, uptime());
                let is_due = waits && counted.count == 1 && !counted.resets_in.is_zero();
                if is_due && !Box::pin(self.pause(counted.resets_in)).await {
                    return Reply::Failed(Failed::Refused);
                }
                Reply::Counted(counted)
            }
            Errand::Enter(count) => Reply::Counted(self.run.count_in_flight(counters, "", "nginx", &count)),
            Errand::Verify(verify) => Box::pin(self.verify(verify)).await,
            Errand::Subrequest { destination, wants_body } => {
                Box::pin(self.subrequest(destination, wants_body)).await
            }
            Errand::ReadRequest(limit) => Box::pin(self.read_request(limit)).await,
            // `drive` has the response, and so does this itself.
            Errand::ReadResponse => Reply::Failed(Failed::Refused),
        }
    }

    async fn wait_for_look(&mut self, path: Vec<u8>, purpose: Purpose) -> Reply {
        let looking = spawn_blocking(move || look(&path, purpose, Patience::Wait));
        let Some(Ok(Some((found, opened)))) =
            self.relay.deadline.limit(Instant::now() + DISK_TIMEOUT, looking).await
        else {
            return Reply::Failed(Failed::TimedOut);
        };
        self.opened = opened.map(Box::new);
        Reply::Looked(found)
    }

    /// Returns whether the client is still there, and the request has not had to give way.
    async fn pause(&mut self, time: Duration) -> bool {
        let mut is_first = true;
        let waiting = |cx: &mut std::task::Context<'_>| {
            self.relay.poll_fault(cx, mem::take(&mut is_first), (time, Fault::UpstreamTimeout))
        };
        matches!(std::future::poll_fn(waiting).await, Fault::UpstreamTimeout)
    }

    pub(super) async fn find_chosen(&mut self, chosen: &Chosen) -> Result<Arc<Upstream>, Fault> {
        let finding = self.worker.chosen.get(chosen, self.settings);
        let found = self.relay.deadline.limit(Instant::now() + LOOKUP_TIMEOUT, Box::pin(finding)).await;
        found.ok_or_else(|| self.relay.timed_out(Fault::NoAddress))?
    }

    /// Readies the body for the drafted request. `earlier` is of a response that it replaces.
    #[inline]
    pub(super) fn prepare_pass(&mut self, earlier: Option<Content>) {
        if let Some(content) = earlier {
            content.release(&self.worker.pools);
        }
        if self.fault.is_some() && self.failed_server.is_none() {
            self.failed_server = self.server.take();
        }
        self.limit_upload();
        let exchange = &mut self.run.exchange;
        let draft = exchange.draft.get_mut();
        let upload = &mut self.relay.upload;
        self.relay.heeds_half_close = draft.heeds_half_close;
        if let Some(body) = draft.body.take() {
            upload.replace(body);
        } else if upload.length != Length::Empty
            && (draft.omits_body || upload.is_replaced() || !upload.can_repeat(&exchange.body))
        {
            upload.abandon();
        }
        // An earlier pass may have collected the body, or have used it up.
        let headers = &mut exchange.request.headers;
        match upload.length {
            Length::Exact(length) if !headers.has(Known::ContentLength) => {
                headers.set_known(Known::ContentLength, length.to_string())
            }
            Length::Empty if headers.first(Known::ContentLength).is_some_and(|it| it != b"0") => {
                headers.remove_known(Known::ContentLength)
            }
            _ => {}
        }
    }

    #[inline]
    pub(super) fn limit_upload(&mut self) {
        let draft = self.run.exchange.draft.get_mut();
        let of_zone = self.zone.and_then(|zone| zone.max_body_size);
        self.relay.upload.limit = draft.body_limit.into_iter().chain(of_zone).min().unwrap_or(u64::MAX);
        self.relay.timeouts.client = draft.client_timeout.unwrap_or(self.relay.timeouts.client);
    }

    /// Applies what the draft says of sending. `content` becomes the file, if that is what it sends.
    #[inline]
    pub(super) async fn prepare_sending(&mut self, content: &mut Option<Content>) {
        self.relay.heeds_half_close = false;
        let draft = self.run.exchange.draft.get_mut();
        if !draft.messages.is_empty() && !self.is_shadow {
            write_messages(self.worker, logs_of(self.settings), draft);
        }
        draft.keepalive.inspect(|&time| self.relay.client.keep_alive_for(time));
        self.relay.timeouts.client = draft.client_timeout.unwrap_or(self.relay.timeouts.client);
        self.run.delivery.is_unbuffered = draft.is_unbuffered;
        self.run.delivery.max_rate = draft.max_rate;
        self.sending.max_rate_after = draft.max_rate_after;
        if let Some(part) = draft.part.take().filter(|_| self.run.answer.is_none()) {
            *content = content.take().map(|whole| StoredBody::part_of(whole, part));
        } else if let Some((parts, opened)) =
            draft.file_parts.take().zip(self.opened.take()).filter(|_| self.run.answer.is_none())
        {
            let file = self.file_content(opened.body(parts)).await;
            content.replace(file).into_iter().for_each(|earlier| earlier.release(&self.worker.pools));
        } else if let Some(rate) = draft.max_rate.filter(|_| self.run.answer.is_some()) {
            self.relay.pace = Some(super::pace::Pace::new(rate, draft.max_rate_after));
        }
    }

    /// `upstream` has no server left to choose. NGINX counts that as a try, at the group itself.
    #[cold]
    pub(super) fn note_no_server(&mut self, upstream: &Upstream, is_retry: bool) -> Fault {
        let fault = upstream.lack_of_members();
        self.begin_attempt(upstream.as_nginx().map_or("", |nginx| &nginx.group), is_retry);
        self.note_attempt(|noted, now| {
            noted.answered = Some(now);
            noted.status = fault.status();
        });
        fault
    }

    /// Notes that `server` is tried, if the config wants to know.
    #[inline]
    pub(super) fn begin_attempt(&mut self, server: &str, is_retry: bool) {
        let exchange = &mut self.run.exchange;
        let draft = exchange.draft.get_mut();
        if exchange.is_drafted && draft.records_attempts {
            let began = self.relay.age();
            let server = server.into();
            draft.attempts.push(Attempt { server, is_retry, began, ..Attempt::default() });
        }
    }

    /// Gives `note` the attempt that is under way, and the time.
    #[inline]
    pub(super) fn note_attempt(&mut self, note: impl FnOnce(&mut Attempt, Duration)) {
        let exchange = &mut self.run.exchange;
        if exchange.is_drafted
            && let Some(attempt) = exchange.draft.get_mut().attempts.last_mut()
        {
            note(attempt, self.relay.age());
        }
    }

    /// Keeps for `error_log` what has happened at `member`. `words` must be escaped.
    #[cold]
    pub(super) fn note_trouble(&mut self, words: String, member: &Member, protocol: Protocol) {
        let exchange = &mut self.run.exchange;
        if exchange.is_drafted {
            let url = member.url_in_nginx_words(protocol, &exchange.request.target);
            exchange.draft.get_mut().troubles.push((words, url));
        }
    }

    /// Writes the request to the server's own logs, unless NGINX has had it and does so itself.
    #[inline]
    pub(super) fn log_for_nginx(&self, site: Option<&Site>, is_complete: bool) {
        let files = logs_of(self.settings);
        let nginx = site
            .filter(|_| !files.is_empty() && self.fell_back.is_none())
            .and_then(Site::zone)
            .and_then(nginx_of);
        let Some(nginx) = nginx else { return };
        let on_wire = self.relay.client.on_wire();
        let totals = Totals {
            head_size: on_wire.map(|it| it.head_size.into()),
            is_pipelined: on_wire.is_some_and(|it| it.is_pipelined),
            duration: self.relay.age(),
            received: self.relay.upload.received,
            sent: self.relay.sent(),
            is_complete,
        };
        let log = &self.worker.shared.access_log;
        if let Some(fault) = self.fault.as_ref().filter(|fault| fault.status() >= 500) {
            let (words, troubles) =
                (fault.in_nginx_words(), &mut self.run.exchange.draft.borrow_mut().troubles);
            if troubles.iter().all(|(noted, _)| *noted != words) {
                troubles.push((words, String::new()));
            }
        }
        nginx.log(&self.run.exchange, self.run.value::<Visit>(), totals, &mut |file, line| {
            log.write_to(self.worker.index, &files[file], line);
        });
        write_messages(self.worker, files, &mut self.run.exchange.draft.borrow_mut());
    }
}

/// Empty until the server has opened them.
#[inline]
fn logs_of(settings: &Settings) -> &[Arc<LogFile>] {
    settings.nginx.as_ref().and_then(|nginx| nginx.file.logs.get()).map_or(&[], Vec::as_slice)
}

/// Takes the lines for `error_log` out of `draft`.
pub(crate) fn write_messages(worker: &Worker, files: &[Arc<LogFile>], draft: &mut Draft) {
    let log = &worker.shared.access_log;
    for (file, line) in draft.messages.drain(..) {
        if files.get(file).is_some_and(|file| log.write_to(worker.index, file, &line)) {
            log.wake();
        }
    }
}

/// The figures of `stub_status`.
pub(super) fn count_connections(worker: &Worker) -> Connections {
    let sum =
        |figure: fn(&WorkerMetrics) -> u64| worker.shared.workers.iter().map(|it| figure(&it.metrics)).sum();
    let handled = sum(|it| it.connections.get());
    Connections {
        open: sum(WorkerMetrics::open_connections),
        accepted: handled + sum(|it| it.shed.get()),
        handled,
        requests: sum(|it| it.writing.total()),
        reading: sum(|it| it.reading.get()),
        writing: sum(|it| it.writing.get()),
    }
}

const DISK_TIMEOUT: Duration = Duration::from_secs(60);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(30);
