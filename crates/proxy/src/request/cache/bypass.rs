//! Requests that are not looked up.

use phasegate_cache_store::{Served, Status, Why, Wishes};
use phasegate_http_head::Length;
use phasegate_module::cache::UseCache;
use phasegate_net::Fault;
use phasegate_upstream::Upstream;

use crate::request::{Request, content::Content};

impl Request<'_> {
    #[inline]
    pub(super) fn reason_to_bypass(&self, cache: &UseCache, wishes: &Wishes) -> Option<Why> {
        if !matches!(&*self.run.exchange.request.method, "GET" | "HEAD") {
            return Some(Why::Method);
        }
        // An upstream may read a GET's body, which is in no key.
        let has_body = self.relay.upload.length != Length::Empty;
        // A draining process hears of no purge.
        let is_draining = self.store().is_retired();
        (cache.policy().bypass || wishes.is_for_origin || has_body || is_draining).then_some(Why::Bypass)
    }

    pub(crate) async fn bypass(&mut self, upstream: &Upstream, why: Why) -> Result<Content, Fault> {
        let answered = self.forward(upstream).await.inspect_err(|_| self.count_served(Served::Bypass))?;
        let status = self.run.exchange.response.status;
        let is_safe = matches!(&*self.run.exchange.request.method, "GET" | "HEAD" | "OPTIONS" | "TRACE");
        // NGINX's cache does not, and sites count on it that no client can empty theirs.
        if !is_safe && (200..400).contains(&status) && !self.run.exchange.is_drafted {
            self.store().invalidate_after(self.zone_name(), &self.run.exchange);
        }
        self.report(Status::forwarded(Served::Bypass, why, Some(status)), None);
        Ok(answered)
    }
}
