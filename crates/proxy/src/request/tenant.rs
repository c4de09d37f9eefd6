//! Keeps a tenant from speaking for another zone at a server that both use.

use phasegate_config::Site;
use phasegate_engine::{HostPattern, Zone};
use phasegate_http_head::{Known, host};
use phasegate_net::Fault;

use super::Request;

impl Request<'_> {
    /// Call when the phases of `tenant` have run, if the upstream is the main file's. A server tells its sites apart by the host,
    /// and would serve a protected one, to whichever user the tenant names.
    pub(super) fn refuse_borrowed_host(&self, tenant: &Zone) -> Result<(), Fault> {
        let exchange = &self.run.exchange;
        for written in [Known::Host, Known::XForwardedHost]
            .into_iter()
            .flat_map(|name| exchange.request.headers.list(name))
        {
            if matches!(written.strip_prefix(exchange.host.as_bytes()), Some([] | [b':', ..])) {
                continue;
            }
            let Some(other) = host::read_leniently(written) else { continue };
            let is_named_by = |zone: &Zone| {
                zone.hosts.iter().any(|pattern| match &**pattern {
                    HostPattern::Exact(name) => **name == other,
                    HostPattern::Below(name) => other.ends_with(&**name),
                    HostPattern::Any => false,
                })
            };
            if let Some(Site::Serving { zone, client_ca }) =
                self.worker.with_config(|config| config.hosts.find(&other))
                && zone.name != tenant.name
                && (zone.plan.protects_itself() || client_ca.is_some())
                && is_named_by(&zone)
            {
                return Err(Fault::BorrowedHost);
            }
        }
        Ok(())
    }
}
