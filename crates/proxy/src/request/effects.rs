//! Performs what modules ask for.

use phasegate_module::{
    effect::{Count, Failed, Fetch, Verify},
    host::Reply,
};

use super::Request;
use crate::net::uptime;

impl Request<'_> {
    #[inline]
    pub(super) fn count(&self, module: &str, count: &Count) -> Reply {
        let zone = self.zone.map_or("", |zone| &zone.name);
        Reply::Counted(self.worker.shared.counters.count(zone, module, count, uptime()))
    }

    pub(super) async fn fetch(&self, fetch: Fetch) -> Reply {
        if self.is_shadow {
            return Reply::Failed(Failed::Refused);
        }
        self.worker.fetcher.fetch(fetch, self.settings).await.map_or_else(Reply::Failed, Reply::Fetched)
    }

    pub(super) async fn verify(&self, ask: Verify) -> Reply {
        if !phasegate_services::is_slow(&ask) {
            return Reply::Verified(phasegate_services::verify(&ask));
        }
        let verified = tokio::task::spawn_blocking(move || phasegate_services::verify(&ask)).await;
        verified.map_or(Reply::Failed(Failed::Refused), Reply::Verified)
    }
}
