//! The proxy's part in a request that nginx.conf answers: its errands, its drafted messages, and its log.

use std::{mem, sync::Arc, time::Duration};

use phasegate_config::Site;
use phasegate_engine::Zone;
use phasegate_http_head::{Known, Length};
use phasegate_module::{
    effect::{Failed, Fetched},
    host::{Attempt, Chosen, Destination, Errand, Headers, Purpose, Reply},
};
use phasegate_net::{Fault, uptime};
use phasegate_nginx_server::{Nginx, Totals, Visit};
use phasegate_upstream::{Member, Patience, Upstream, look};
use tokio::{task::spawn_blocking, time::Instant};

use super::{Request, Upload, content::Content};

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
                if waits && !counted.resets_in.is_zero() && !Box::pin(self.pause(counted.resets_in)).await {
                    return Reply::Failed(Failed::Refused);
                }
                Reply::Counted(counted)
            }
            Errand::Enter(count) => Reply::Counted(self.run.count_in_flight(counters, "", "nginx", &count)),
            Errand::Verify(verify) => Box::pin(self.verify(verify)).await,
            Errand::Subrequest(destination) => Box::pin(self.subrequest(destination)).await,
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

    /// The client's body waits meanwhile, for the request that it belongs to.
    async fn subrequest(&mut self, destination: Destination) -> Reply {
        if !self.may_ask_others() {
            return Reply::Failed(Failed::Refused);
        }
        let mut none = Upload::new(Length::Empty, 0);
        none.abandon();
        let upload = mem::replace(&mut self.relay.upload, none);
        let response = mem::take(&mut self.run.exchange.response);
        let timeouts = self.relay.timeouts;
        self.run.exchange.turn_to_draft(true);
        let answered = self.ask_for_head(destination).await;
        self.run.exchange.turn_to_draft(false);
        self.relay.upload = upload;
        self.relay.timeouts = timeouts;
        let head = mem::replace(&mut self.run.exchange.response, response);
        Reply::Fetched(match answered {
            Ok(()) => Fetched::new(head.status, head.headers, Default::default()),
            Err(fault) => {
                Fetched::new(self.fault.insert(fault).status(), Headers::default(), Default::default())
            }
        })
    }

    async fn ask_for_head(&mut self, destination: Destination) -> Result<(), Fault> {
        let upstream = match destination {
            Destination::Named(name) => {
                self.settings.upstreams.get(&name).cloned().ok_or(Fault::NoAddress)?
            }
            Destination::Chosen(chosen) => self.find_chosen(&chosen).await?,
        };
        self.forward(&upstream).await?.release(&self.worker.pools);
        Ok(())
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
        let exchange = &mut self.run.exchange;
        let draft = exchange.draft.get_mut();
        let upload = &mut self.relay.upload;
        let of_zone = self.zone.and_then(|zone| zone.max_body_size);
        upload.limit = draft.body_limit.into_iter().chain(of_zone).min().unwrap_or(u64::MAX);
        self.relay.timeouts.client = draft.client_timeout.unwrap_or(self.relay.timeouts.client);
        if upload.length != Length::Empty && (draft.omits_body || !upload.can_repeat(&exchange.body)) {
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

    /// Applies what the draft says of sending. `content` becomes the file, if that is what it sends.
    #[inline]
    pub(super) async fn prepare_sending(&mut self, content: &mut Option<Content>) {
        let draft = self.run.exchange.draft.get_mut();
        draft.keepalive.inspect(|&time| self.relay.client.keep_alive_for(time));
        self.relay.timeouts.client = draft.client_timeout.unwrap_or(self.relay.timeouts.client);
        self.run.delivery.is_unbuffered = draft.is_unbuffered;
        self.run.delivery.max_rate = draft.max_rate;
        self.sending.max_rate_after = draft.max_rate_after;
        if let Some((parts, opened)) =
            draft.file_parts.take().zip(self.opened.take()).filter(|_| self.run.answer.is_none())
        {
            let file = self.file_content(opened.body(parts)).await;
            content.replace(file).into_iter().for_each(|earlier| earlier.release(&self.worker.pools));
        } else if let Some(rate) = draft.max_rate.filter(|_| self.run.answer.is_some()) {
            self.relay.pace = Some(super::pace::Pace::new(rate, draft.max_rate_after));
        }
    }

    /// Notes that `member` is tried, if the config wants to know.
    #[inline]
    pub(super) fn begin_attempt(&mut self, member: &Member, is_retry: bool) {
        let exchange = &mut self.run.exchange;
        let draft = exchange.draft.get_mut();
        if exchange.is_drafted && draft.records_attempts {
            let began = self.relay.age();
            let server = member.endpoint.label.clone();
            draft.attempts.push(Attempt {
                server,
                is_retry,
                began,
                connected: None,
                answered: None,
                has_head: false,
                status: 0,
            });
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

    /// Writes the request to the server's own access logs, unless NGINX has had it and does so itself.
    #[inline]
    pub(super) fn log_for_nginx(&self, site: Option<&Site>, is_complete: bool) {
        let files = self
            .settings
            .nginx
            .as_ref()
            .and_then(|nginx| nginx.file.logs.get())
            .filter(|files| !files.is_empty());
        let Some((nginx, files)) =
            site.and_then(Site::zone).and_then(nginx_of).zip(files).filter(|_| self.fell_back.is_none())
        else {
            return;
        };
        let totals = Totals {
            duration: self.relay.age(),
            received: self.relay.upload.received,
            sent: self.relay.sent(),
            is_complete,
        };
        let log = &self.worker.shared.access_log;
        nginx.log(&self.run.exchange, self.run.value::<Visit>(), totals, &mut |file, line| {
            log.write_to(&files[file], line)
        });
    }
}

const DISK_TIMEOUT: Duration = Duration::from_secs(60);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(30);
