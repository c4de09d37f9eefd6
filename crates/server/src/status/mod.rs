//! The status page. `history` remembers the last hour, `busiest` ranks the zones, `overview` decides what is worth showing, and `page` and
//! `graph` write it down, with all text passing through `html`.

mod busiest;
mod graph;
mod history;
mod html;
mod overview;
mod page;
mod traffic;

use std::{rc::Weak, time::Duration};

pub(crate) use busiest::Busiest;
use history::Counts;
pub(crate) use history::History;
use page::Page;
use phasegate_net::{random, uptime};
use phasegate_telemetry::{Family, Samples};

use crate::Server;

impl Server {
    /// The page as of this moment.
    pub(crate) fn status_page(&self, refreshes: bool) -> Page {
        let totals = self.totals();
        let now = uptime();
        self.history.borrow_mut().record(now, counts(&totals));
        Page { overview: self.overview(&totals, now), nonce: u128::from_le_bytes(random()), refreshes }
    }

    fn rank_zones(&self) {
        let mut busiest = self.busiest.borrow_mut();
        busiest.rank(self.settings().zone_metrics, uptime());
        busiest.trim(&mut self.own_samples.borrow_mut());
        busiest.trim(&mut self.inherited_samples.borrow_mut());
    }
}

/// Feeds the history for as long as the server lives.
pub(crate) async fn keep_history(server: Weak<Server>) {
    while let Some(server) = server.upgrade() {
        server.history.borrow_mut().record(uptime(), counts(&server.totals()));
        server.rank_zones();
        drop(server);
        tokio::time::sleep(SAMPLE_EVERY).await;
    }
}

fn counts(totals: &Samples) -> Counts {
    let served = totals.by_label(Family::Requests, "served_by").remove("self").unwrap_or(0);
    Counts {
        traffic: phasegate_telemetry::Traffic::of_all(totals),
        served,
        fallbacks: totals.by_label(Family::Fallbacks, "reason"),
    }
}

const SAMPLE_EVERY: Duration = Duration::from_secs(5);
