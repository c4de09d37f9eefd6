//! When the authority may be asked for more: after its `Retry-After`, and within `orders_per_hour`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::{Response, StatusCode, header::RETRY_AFTER};
use phasegate_net::unix_time;
use phasegate_telemetry::log;
use serde::{Deserialize, Serialize};

/// `pace/HASH.json`, for one authority. A restart must not undo the waits. Times are in seconds since 1970.
#[derive(Default, Deserialize, Serialize)]
pub(crate) struct Pace {
    /// The end of the wait that the authority has asked for.
    retry_at: AtomicU64,
    /// In milliseconds: when the orders so far would have been placed, at an even rate.
    paid_until: AtomicU64,
}

impl Pace {
    pub(crate) fn allows_order(&self, now: u64) -> bool {
        // A time far ahead means that the clock was wrong.
        self.retry_at.fetch_min(now + LONGEST_WAIT, Relaxed);
        self.paid_until.fetch_min((now + HEAD_START + 3600) * 1000, Relaxed);
        now >= self.retry_at.load(Relaxed) && self.paid_until.load(Relaxed) < (now + HEAD_START) * 1000
    }

    pub(crate) fn count_order(&self, now: u64, orders_per_hour: u32) {
        self.paid_until.fetch_max(now * 1000, Relaxed);
        self.paid_until.fetch_add(3_600_000 / u64::from(orders_per_hour), Relaxed);
    }

    /// A refusal that says when to come back holds for the whole account (RFC 8555 §6.6).
    pub(crate) fn hear<B>(&self, response: &Response<B>) {
        let is_refusal =
            matches!(response.status(), StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
        let Some(asked) = response.headers().get(RETRY_AFTER).filter(|_| is_refusal) else { return };
        let asked = asked.to_str().unwrap_or_default().trim();
        let until_date =
            || httpdate::parse_http_date(asked).ok()?.duration_since(std::time::SystemTime::now()).ok();
        let Some(wait) = asked.parse().ok().or_else(|| Some(until_date()?.as_secs() + 1)) else { return };
        let wait = LONGEST_WAIT.min(wait);
        self.retry_at.fetch_max(unix_time().as_secs() + wait, Relaxed);
        log::warn(format_args!("ACME: the authority asks us to wait; no order is placed for {wait} s"));
    }
}

/// So many seconds' worth of orders may be placed at once. Let's Encrypt allows three hours' worth.
const HEAD_START: u64 = 9000;
/// One tenant's domain can draw a wait of a week, which must not let the others' certificates expire.
const LONGEST_WAIT: u64 = 86_400;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_burst_orders_follow_at_an_even_rate() {
        let pace = Pace::default();
        let placed_at =
            |now| std::iter::from_fn(|| pace.allows_order(now).then(|| pace.count_order(now, 100))).count();
        assert_eq!([1_000_000, 1_000_000, 1_000_036, 1_003_636].map(placed_at), [250, 0, 1, 100]);
    }

    #[test]
    fn a_refusal_with_a_time_holds_every_order_back_for_at_most_a_day() {
        let in_an_hour =
            httpdate::fmt_http_date(std::time::SystemTime::now() + std::time::Duration::from_secs(3600));
        for (status, asked, wait) in
            [(429, "3600", 3600), (503, &in_an_hour, 3600), (429, "604800", 86_400), (200, "3600", 0)]
        {
            let pace = Pace::default();
            pace.hear(&Response::builder().status(status).header(RETRY_AFTER, asked).body(()).unwrap());
            let now = unix_time().as_secs();
            assert_eq!(
                [pace.allows_order(now + wait / 2), pace.allows_order(now + wait + 2)],
                [wait == 0, true],
                "{asked}"
            );
        }
    }
}
