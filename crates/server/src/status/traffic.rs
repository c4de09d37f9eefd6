//! The cards that lead the status page: requests, errors, latency and the top zones.

use std::fmt::{self, Formatter};

use phasegate_telemetry::Traffic;

use super::{
    graph::{Graph, Unit},
    history::Counts,
    html::{latency, number, percent, rate, size},
    overview::Overview,
    page::{Cell, table},
};

pub(super) fn requests(f: &mut Formatter<'_>, overview: &Overview) -> fmt::Result {
    let lead = rate(overview.recent.traffic.requests(), overview.recent_seconds);
    let hour = number(overview.hour.traffic.requests());
    write!(
        f,
        r#"<section id="requests"><h2>Requests</h2><p><strong>{lead}</strong> a second in the last 5 minutes · {hour} in the last hour</p>"#
    )?;
    let graph = Graph {
        label: "Requests a second",
        columns: &overview.columns,
        parts: |counts| CLASSES.into_iter().zip(counts.traffic.by_class).collect(),
        unit: Unit::Rate(overview.last_column_seconds),
    };
    finish(f, &graph, &CLASSES[1..])
}

pub(super) fn errors(f: &mut Formatter<'_>, overview: &Overview) -> fmt::Result {
    let recent = &overview.recent.traffic;
    let class = trouble(recent);
    let lead = percent(recent.errors(), recent.requests());
    let hour = number(overview.hour.traffic.errors());
    write!(
        f,
        r#"<section id="errors"><h2>Errors</h2><p><strong class="{class}">{lead}</strong> 5xx in the last 5 minutes · {hour} in the last hour</p>"#
    )?;
    let graph = Graph {
        label: "Errors",
        columns: &overview.columns,
        parts: |counts| vec![("5xx", counts.traffic.by_class[4]), ("4xx", counts.traffic.by_class[3])],
        unit: Unit::Share,
    };
    finish(f, &graph, &["5xx", "4xx"])
}

pub(super) fn latencies(f: &mut Formatter<'_>, overview: &Overview) -> fmt::Result {
    fn parts(counts: &Counts) -> Vec<(&str, u64)> {
        let micros = |share| counts.traffic.quantile(share).unwrap_or_default().as_micros() as u64;
        vec![("p50", micros(0.5)), ("p95", micros(0.95))]
    }
    let [median, p95, p99] = [0.5, 0.95, 0.99].map(|share| quantile(&overview.recent.traffic, share));
    write!(
        f,
        r#"<section id="latency"><h2>Latency</h2><p><strong>{p95}</strong> at p95 in the last 5 minutes · p50 {median} · p99 {p99}</p>"#
    )?;
    finish(
        f,
        &Graph { label: "Latency", columns: &overview.columns, parts, unit: Unit::Time },
        &["p50", "p95"],
    )
}

pub(super) fn top_zones(f: &mut Formatter<'_>, overview: &Overview) -> fmt::Result {
    let zones = overview.top_zones.iter().filter(|(_, traffic)| traffic.requests() > 0).take(TOP_ZONES);
    let row = |(name, traffic): &(String, Traffic)| {
        [
            Cell("text", name.clone()),
            Cell("number", rate(traffic.requests(), overview.recent_seconds)),
            Cell(
                if trouble(traffic) == "bad" { "number bad" } else { "number" },
                percent(traffic.errors(), traffic.requests()),
            ),
            Cell("number", quantile(traffic, 0.95)),
            Cell("number", size(traffic.sent)),
        ]
    };
    let rows: Vec<_> = zones.map(row).collect();
    let note = if rows.is_empty() {
        "No zone had a request in the last 5 minutes."
    } else {
        "In the last 5 minutes."
    };
    table(
        f,
        "top-zones",
        "Top zones",
        note,
        ["Zone", "Requests a second", "5xx", "p95", "Sent"],
        rows.into_iter(),
    )
}

fn finish(f: &mut Formatter<'_>, graph: &Graph<'_>, legend: &[&str]) -> fmt::Result {
    write!(f, r#"{graph}<p class="legend">"#)?;
    legend.iter().try_for_each(|name| write!(f, r#"<span><i data-part="{name}"></i>{name}</span> "#))?;
    f.write_str("</p></section>\n")
}

/// The class of the style sheet for a share of errors: red from one in a hundred on.
fn trouble(traffic: &Traffic) -> &'static str {
    if traffic.errors() > 0 && traffic.errors() * 100 >= traffic.requests() { "bad" } else { "" }
}

fn quantile(traffic: &Traffic, share: f64) -> String {
    traffic.quantile(share).map_or("no traffic".into(), latency)
}

const CLASSES: [&str; 5] = ["1xx", "2xx", "3xx", "4xx", "5xx"];
const TOP_ZONES: usize = 8;
