//! Performs what modules ask for.

use phasegate_http_head::Known;
use phasegate_module::{
    HeaderName, HeaderValue,
    effect::{Count, Failed, Fetch, Verify},
    host::Reply,
};
use phasegate_net::uptime;

use super::{Request, forwarding};
use crate::peer::Probe;

impl Request<'_> {
    #[inline]
    pub(crate) async fn count(&self, module: &str, count: &Count) -> Reply {
        let counting = match self.zone {
            Some(zone) => self.worker.shared.count(self.settings, &zone.name, module, count),
            None => self.worker.shared.counters.count("", module, count, uptime()).into(),
        };
        Reply::Counted(counting.decided().await)
    }

    pub(crate) async fn fetch(&self, mut fetch: Fetch) -> Reply {
        // A service that hangs must not block an upgrade, and should not be asked about a made-up request.
        let request = &self.run.exchange.request;
        if self.is_shadow || self.peer.probe == Some(Probe::Phases) || forwarding::is_looping(request) {
            return Reply::Failed(Failed::Refused);
        }
        // Its URL may lead back to us. A kept fetch cannot loop: it would wait for itself, and time out.
        if fetch.cache_for.is_zero() {
            let hop_marks = [Known::CdnLoop, Known::XRequestId];
            fetch.headers.retain(|(name, _)| {
                Known::find(name.as_str().as_bytes()).is_none_or(|it| !hop_marks.contains(&it))
            });
            for mark in hop_marks {
                let name = HeaderName::from_static(mark.name());
                fetch
                    .headers
                    .extend(request.headers.known(mark).map(|it| (name.clone(), HeaderValue::escape(it))));
            }
        }
        let fetched = self.worker.fetcher.fetch(self.zone, &fetch, self.settings, &self.worker.pools);
        fetched.await.map_or_else(Reply::Failed, Reply::Fetched)
    }

    pub(crate) async fn verify(&self, ask: Verify) -> Reply {
        self.worker.verifier.verify(self.zone_name(), ask).await.map_or_else(Reply::Failed, Reply::Verified)
    }

    pub(super) fn zone_name(&self) -> &str {
        self.zone.map_or("", |zone| &zone.name)
    }
}
