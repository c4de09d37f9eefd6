//! Performs what modules ask for.

use phasegate_module::{
    effect::{Count, Failed, Fetch, Verify},
    host::Reply,
};

use super::Request;
use crate::{client::Probe, net::uptime};

impl Request<'_> {
    #[inline]
    pub(super) async fn count(&self, module: &str, count: &Count) -> Reply {
        let counting = match self.zone {
            Some(zone) => self.worker.shared.count(self.settings, &zone.name, module, count),
            None => self.worker.shared.counters.count("", module, count, uptime()).into(),
        };
        Reply::Counted(counting.decided().await)
    }

    pub(super) async fn fetch(&self, fetch: Fetch) -> Reply {
        // A service that hangs must not block an upgrade, and should not be asked about a made-up request.
        if self.is_shadow || self.peer.probe == Some(Probe::Phases) {
            return Reply::Failed(Failed::Refused);
        }
        let fetched = self.worker.fetcher.fetch(self.zone, &fetch, self.settings, &self.worker.pools);
        fetched.await.map_or_else(Reply::Failed, Reply::Fetched)
    }

    pub(super) async fn verify(&self, ask: Verify) -> Reply {
        self.worker.verifier.verify(self.zone_name(), ask).await.map_or_else(Reply::Failed, Reply::Verified)
    }

    pub(super) fn zone_name(&self) -> &str {
        self.zone.map_or("", |zone| &zone.name)
    }
}
