//! `limit_req`. NGINX's bucket drains steadily and our window resets at once, so this is never exact.

use crate::{scope::Scope, table::Reason};

/// The sliding window with the burst and the long-run rate of a `limit_req`.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Limit {
    pub(crate) zone: String,
    pub(crate) requests: u64,
    pub(crate) milliseconds: u64,
    pub(crate) status: u16,
}

pub(crate) fn translate(scope: &Scope) -> Result<Vec<Limit>, Reason> {
    let limits = scope.list(&["limit_req"]).into_iter().map(|line| {
        let setting = |args: &[String], key: &str| args.iter().find_map(|arg| Some(arg.strip_prefix(key)?.to_owned()));
        let nearest = || {
            let zone = setting(&line.args, "zone=")?;
            let mut definitions = scope.http().children("limit_req_zone");
            let definition = definitions.find(|it| setting(&it.args, &format!("zone={zone}:")).is_some())?;
            let (count, unit) = setting(&definition.args, "rate=")?.split_once("r/").map(|(count, unit)| {
                (count.parse::<u64>(), if unit == "m" { 60_000 } else { 1000 })
            })?;
            let burst = setting(&line.args, "burst=").map_or(Some(0), |burst| burst.parse::<u32>().ok())?;
            let status = scope.get("limit_req_status").map_or(Some(503), |it| it.arg(0).parse().ok())?;
            let has_page = scope.list(&["error_page"]).iter().any(|page| page.has(&format!("{status}")));
            let is_by_address = matches!(definition.arg(0), "$binary_remote_addr" | "$remote_addr");
            let requests = u64::from(burst) + 1;
            let milliseconds = (requests * unit).checked_div(count.ok()?)?;
            let is_fit = (400..600).contains(&status) && status != 444 && (1..=86_400_000).contains(&milliseconds);
            (is_fit && is_by_address && !has_page && (burst == 0 || line.has("nodelay")))
                .then_some(Limit { zone, requests, milliseconds, status })
        };
        match nearest() {
            Some(limit) if scope.port.approximates_limits => Ok(limit),
            Some(Limit { requests, milliseconds, .. }) => {
                let why = format!(
                    "a leaky bucket is no sliding window; --approximate-limits makes it {requests} per {milliseconds}ms"
                );
                Err(Reason::new(line, &why))
            }
            None => Err(Reason::new(line, "it delays requests, has its own page, or does not count by address")),
        }
    });
    limits.collect()
}
