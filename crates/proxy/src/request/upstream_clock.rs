//! Times a request's steps at its server, for the access log.

use phasegate_telemetry::UpstreamTimes;
use tokio::time::Instant;

pub(super) struct UpstreamClock {
    /// When the last attempt began.
    began: Instant,
    pub(super) times: UpstreamTimes,
}

impl UpstreamClock {
    /// For the attempt after that of `earlier`.
    pub(super) fn start(earlier: Option<&Self>) -> Self {
        let attempts = earlier.map_or(0, |clock| clock.times.attempts) + 1;
        Self { began: Instant::now(), times: UpstreamTimes { attempts, ..UpstreamTimes::default() } }
    }

    pub(super) fn connected(&mut self) {
        self.times.connect = Some(self.began.elapsed());
    }

    pub(super) fn got_head(&mut self) {
        self.times.header = Some(self.began.elapsed());
    }

    pub(super) fn responded(&mut self, at: Instant) {
        self.times.response = Some(at - self.began);
    }
}
