//! Runs a zone's modules beside the legacy proxy, on a copy of the request, and records whether the two agree.
//!
//! The phases before the upstream run when the request arrives, so that limits count in the same order on both
//! sides. They never wait: everything else happens after the client has its answer.

use std::{sync::Arc, time::Duration};

use phasegate_engine::{Event, Need, Run, ShadowConfig, Zone};
use phasegate_http_head::Length;
use phasegate_module::{
    effect::{Failed, Verify},
    host::{Ask, Errand, Reply},
    input::Source,
};
use phasegate_telemetry::{Family, log};
use phasegate_upstream::BodySample;

use super::{absent_client::AbsentClient, is_bound_for_folder, resume};
use crate::{
    legacy::{Answer, Comparison, Difference, Verdict},
    peer::Peer,
    worker::Worker,
};

pub(crate) struct Shadow {
    zone: Arc<Zone>,
    run: Box<Run>,
    /// Where the phases stopped.
    need: Need,
    is_deep: bool,
    /// The answer may be a file, which can be read again without anyone noticing.
    reads_disk: bool,
    /// Whether the phases let the request through to an upstream.
    has_passed: bool,
}

impl Shadow {
    /// `run` is the copy, ready for its first phase.
    pub(crate) fn begin(worker: &Worker, zone: Arc<Zone>, mut run: Box<Run>, length: Length) -> Box<Self> {
        run.exchange.body_ended = length == Length::Empty;
        let request = &run.exchange.request;
        let can_repeat =
            matches!(&*request.method, "GET" | "HEAD") && length == Length::Empty && !request.wants_tunnel();
        let mut shadow = Box::new(Self {
            zone,
            run,
            need: Need::Done,
            is_deep: false,
            reads_disk: false,
            has_passed: false,
        });
        shadow.is_deep = can_repeat && shadow.config().deep.includes(fastrand::u64(..));
        shadow.need = shadow.advance(worker);
        shadow.reads_disk = match &shadow.need {
            Need::Effect(_, ask) => matches!(ask, Ask::Errand(Errand::Look { .. })),
            Need::Upstream => {
                can_repeat && is_bound_for_folder(&worker.settings(), Some(&shadow.zone), &shadow.run)
            }
            _ => false,
        };
        shadow
    }

    /// How much of the request's body a module waits to see.
    pub(crate) fn body_wanted(&self) -> usize {
        if let Need::Body(limit) = self.need { limit + 1 } else { 0 }
    }

    pub(crate) fn body_sample(&self) -> Box<BodySample> {
        Box::new(BodySample::new(self.is_deep || self.reads_disk))
    }

    /// Compares, at once or in a task of its own. Without an `answer`, the exchange with the legacy proxy failed.
    pub(crate) fn finish(mut self: Box<Self>, worker: &Worker, peer: &Peer, answer: Option<Answer>) {
        let Some(mut answer) = answer else { return self.record(worker, Verdict::Skipped("no_answer")) };
        if let Need::Body(_) = self.need {
            (self.run.exchange.body, self.run.exchange.body_ended) = std::mem::take(&mut answer.request_body);
            self.need = self.advance(worker);
        }
        if let Need::Effect(_, Ask::Verify(ask)) = &self.need {
            let ask = ask.clone();
            return self.verify_and_finish(worker, peer, ask, answer);
        }
        if self.run.is_fetching_page() {
            return self.record(worker, Verdict::Skipped("fetch"));
        }
        if self.need == Need::Upstream && self.run.upstream.is_none() && self.zone.upstream.is_none() {
            self.run.refuse(&self.zone.plan, 404);
            self.need = self.advance(worker);
        }
        self.has_passed = self.need == Need::Upstream;
        // What the legacy proxy may have kept from the origin, we keep from it too.
        let was_kept_back = self.comparison(&answer).made_by_legacy() != Some(false);
        let may_repeat = self.is_deep && !was_kept_back;
        let goes_on = self.reads_disk || (self.has_passed && may_repeat);
        let verdict = match self.need {
            _ if goes_on && worker.deep_comparisons.get() < MAX_DEEP => {
                let (Some(worker), peer) = (Worker::current(), peer.clone()) else { return };
                worker.deep_comparisons.update(|count| count + 1);
                tokio::task::spawn_local(async move {
                    let verdict = self.compare_deeply(&worker, &peer, &answer, may_repeat).await;
                    worker.deep_comparisons.update(|count| count - 1);
                    self.record(&worker, verdict);
                });
                return;
            }
            _ if self.reads_disk => Verdict::Skipped("busy"),
            Need::Upstream | Need::Send => self.compare(worker, &answer),
            Need::Effect(..) if self.run.exchange.response.status != 0 => self.compare(worker, &answer),
            Need::Effect(..) => Verdict::Skipped("fetch"),
            Need::Body(_) => Verdict::Skipped("body"),
            Need::Legacy(_) | Need::Done => Verdict::Skipped("falls_back"),
        };
        self.record(worker, verdict);
    }

    /// Checks a password or a signature, which no other system notices, and goes on from there.
    fn verify_and_finish(mut self: Box<Self>, worker: &Worker, peer: &Peer, ask: Verify, answer: Answer) {
        if worker.deep_comparisons.get() >= MAX_DEEP {
            return self.record(worker, Verdict::Skipped("busy"));
        }
        let (Some(worker), peer) = (Worker::current(), peer.clone()) else { return };
        worker.deep_comparisons.update(|count| count + 1);
        tokio::task::spawn_local(async move {
            let verified = worker.verifier.verify(&self.zone.name, ask).await;
            worker.deep_comparisons.update(|count| count - 1);
            let Ok(holds) = verified else { return self.record(&worker, Verdict::Skipped("busy")) };
            self.run.reply(&self.zone.plan, Reply::Verified(holds));
            self.need = self.advance(&worker);
            self.finish(&worker, &peer, Some(answer));
        });
    }

    /// Counts, which only we can see, and stops at anything else.
    fn advance(&mut self, worker: &Worker) -> Need {
        loop {
            let need = self.run.advance(&self.zone.plan);
            let counted = match &need {
                Need::Effect(module, Ask::Count(count)) => {
                    let settings = &worker.shared.config.load().settings;
                    worker.shared.count(settings, &self.zone.name, module, count).local
                }
                Need::Effect(_, Ask::Errand(Errand::Throttle { buckets, .. })) => {
                    worker.shared.counters.throttle(buckets, phasegate_net::uptime())
                }
                Need::Effect(_, Ask::Errand(Errand::Enter(count))) => {
                    self.run.count_in_flight(&worker.shared.counters, "", "nginx", count)
                }
                _ => return need,
            };
            self.run.reply(&self.zone.plan, Reply::Counted(counted));
        }
    }

    fn compare(&mut self, worker: &Worker, answer: &Answer) -> Verdict {
        if self.need == Need::Upstream {
            self.run.exchange.response.clone_from(&answer.head);
            self.run.take_response(&self.zone.plan);
            self.need = self.advance(worker);
        }
        while let Need::Effect(..) = self.need {
            self.run.reply(&self.zone.plan, Reply::Failed(Failed::Refused));
            self.need = self.advance(worker);
        }
        if self.run.is_fetching_page() {
            return Verdict::Skipped("fetch");
        }
        let page = self.run.answer.as_ref().map(|page| {
            let mut sample = *self.body_sample();
            sample.add(page);
            sample
        });
        self.allow_for_fetches(self.comparison(answer).shallow(page.as_ref()))
    }

    /// A fetch that was not performed might have given another page, or another status.
    fn allow_for_fetches(&self, verdict: Verdict) -> Verdict {
        let has_refused = self.run.events.iter().any(|(_, event)| matches!(event, Event::EffectFailed(_)));
        let has_failed_closed = self.run.exchange.source == Source::Proxy;
        match verdict {
            Verdict::Mismatch(Difference { kind, .. })
                if has_refused && (has_failed_closed || matches!(kind, "status" | "body")) =>
            {
                Verdict::Skipped("fetch")
            }
            verdict => verdict,
        }
    }

    async fn compare_deeply(
        &mut self,
        worker: &Worker,
        peer: &Peer,
        answer: &Answer,
        may_repeat: bool,
    ) -> Verdict {
        let mut client = AbsentClient(BodySample::new(true));
        let asked = match std::mem::replace(&mut self.need, Need::Done) {
            Need::Effect(module, ask) => Some((module, ask)),
            _ => None,
        };
        let served = resume(worker, peer, &self.zone, &mut client, &mut self.run, asked, may_repeat);
        match tokio::time::timeout(DEEP_TIMEOUT, served).await {
            Ok(true) => self.allow_for_fetches(self.comparison(answer).deep(&client.0)),
            Ok(false) => {
                self.need = self.advance(worker);
                self.has_passed = self.need == Need::Upstream;
                if self.has_passed { self.compare(worker, answer) } else { Verdict::Skipped("falls_back") }
            }
            Err(_) => Verdict::Skipped("timeout"),
        }
    }

    fn comparison<'a>(&'a self, legacy: &'a Answer) -> Comparison<'a> {
        Comparison {
            legacy,
            ours: &self.run.exchange,
            has_passed: self.has_passed,
            answered_by: self.run.answered_by,
            config: self.config(),
        }
    }

    fn config(&self) -> &ShadowConfig {
        static NONE: std::sync::LazyLock<ShadowConfig> = std::sync::LazyLock::new(ShadowConfig::default);
        self.zone.migration.as_ref().map_or(&NONE, |migration| &migration.shadow)
    }

    fn record(self, worker: &Worker, verdict: Verdict) {
        let fault = self.run.events.iter().find_map(|(module, event)| match event {
            Event::Panicked(_) => Some((module, format!("panicked{}", log::take_panic_place()))),
            Event::Misbehaved(what) => Some((module, what.clone())),
            _ => None,
        });
        let faulty = |(module, new)| Difference {
            kind: "fault",
            cause: format!("the module {module} failed"),
            legacy: "answered".into(),
            new,
        };
        match fault.map(faulty).map_or(verdict, Verdict::Mismatch) {
            Verdict::Match => worker.metrics().shadow_matches.add(1),
            Verdict::Skipped(reason) => worker.metrics().count(Family::ShadowSkipped, "", reason),
            Verdict::Mismatch(difference) => {
                if worker.shared.mismatches.record(&self.zone.name, &self.run.exchange, &difference) {
                    log::warn(format_args!(
                        "zone {:?}: a new shadow mismatch: {}",
                        self.zone.name, difference.cause
                    ));
                }
                worker.metrics().count(Family::ShadowMismatches, "", difference.kind);
            }
        }
        worker.recycle_run(self.run);
    }
}

/// Under way in one worker. Beyond it, requests get the shallow comparison.
const MAX_DEEP: usize = 64;
const DEEP_TIMEOUT: Duration = Duration::from_secs(30);
