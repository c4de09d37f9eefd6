//! Enters a request among the holders of resources, and weighs it against the others if anything is short.

use std::net::IpAddr;

use phasegate_budget::Resource;
use phasegate_engine::Zone;
use phasegate_net::{Deadline, Fault};

use crate::worker::Worker;

/// `deadline` is that of the request's task. After an error, that has passed.
#[inline]
pub(crate) fn take_place(
    worker: &Worker,
    deadline: &Deadline,
    client: IpAddr,
    zone: Option<&Zone>,
) -> Result<(), Fault> {
    let Some(holding) = deadline.holding() else { return Ok(()) };
    holding.begin(client, zone.map(|zone| std::ptr::from_ref(zone).addr()));
    let is_over_limit =
        holding.take_overdraft() && worker.has_connections(worker.settings().max_connections + 1);
    match if is_over_limit { Some(Resource::Connections) } else { worker.shortage() } {
        Some(resource) if !worker.shared.holders.admit_request(resource, holding) => {
            Err(Fault::Shed(resource))
        }
        _ => Ok(()),
    }
}
