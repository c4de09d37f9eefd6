//! The status page's HTML.

use std::fmt::{self, Formatter};

use super::{
    graph::Graph,
    history::Counts,
    html::{Escaped, duration, number, percent},
    overview::{Overview, ServerHealth, Trouble},
};
use super::{graph::Unit, traffic};

/// The status page. `Display` gives its HTML.
pub(crate) struct Page {
    pub(super) overview: Overview,
    /// Lets the page's own style sheet, and no other, past the policy.
    pub(super) nonce: u128,
    pub(super) refreshes: bool,
}

impl Page {
    /// Its `Content-Security-Policy`.
    pub(crate) fn policy(&self) -> String {
        let closed = "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
        format!("default-src 'none'; style-src 'nonce-{:032x}'; {closed}", self.nonce)
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { overview, nonce, refreshes } = self;
        let (refresh, switch) = match refreshes {
            true => {
                (r#"<meta http-equiv="refresh" content="10">"#, r#"<a href="?paused">Pause refreshing</a>"#)
            }
            false => ("", r#"<a href="?">Resume refreshing</a>"#),
        };
        let version = env!("CARGO_PKG_VERSION");
        let time = overview.time.strftime("%Y-%m-%d %H:%M:%S UTC");
        writeln!(
            f,
            r#"<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
{refresh}<title>Phasegate status</title><style nonce="{nonce:032x}">{STYLE}</style></head>
<body><header><h1>Phasegate</h1><p>Version {version} · generation {} · {time}</p>
<nav>{switch} <a href="metrics">Metrics</a></nav></header><main>"#,
            overview.generation
        )?;
        let migration =
            [served, fell_back, reasons, cohorts, mismatches].into_iter().filter(|_| overview.has_legacy);
        let mut sections = [traffic::requests, traffic::errors, traffic::latencies, traffic::top_zones]
            .into_iter()
            .chain(migration)
            .chain([zones, upstreams, draining]);
        sections.try_for_each(|section| section(f, overview))?;
        f.write_str("</main></body></html>\n")
    }
}

fn served(f: &mut Formatter<'_>, overview: &Overview) -> fmt::Result {
    let label = "Served by Phasegate";
    let columns = &overview.columns;
    headline(f, "served", label, overview, |counts| counts.served)?;
    writeln!(
        f,
        "{}</section>",
        Graph { label, columns, parts: |counts| vec![("served", counts.served)], unit: Unit::Share }
    )
}

fn fell_back(f: &mut Formatter<'_>, overview: &Overview) -> fmt::Result {
    fn parts(counts: &Counts) -> Vec<(&str, u64)> {
        counts.fallbacks.iter().map(|(reason, count)| (&**reason, *count)).collect()
    }
    let label = "Falls back to the legacy proxy";
    headline(f, "fell-back", label, overview, Counts::fell_back)?;
    write!(
        f,
        r#"{}<p class="legend">"#,
        Graph { label, columns: &overview.columns, parts, unit: Unit::Share }
    )?;
    for (reason, _) in &overview.reasons {
        write!(f, r#"<span><i data-part="{0}"></i>{0}</span> "#, Escaped(reason))?;
    }
    f.write_str("</p></section>\n")
}

fn headline(
    f: &mut Formatter<'_>,
    id: &str,
    title: &str,
    Overview { recent, hour, .. }: &Overview,
    part: fn(&Counts) -> u64,
) -> fmt::Result {
    let share = percent(part(recent), recent.total());
    write!(f, r#"<section id="{id}"><h2>{title}</h2><p><strong>{share}</strong> in the last 5 minutes"#)?;
    writeln!(f, " · {} of {} requests in the last hour</p>", number(part(hour)), number(hour.total()))
}

fn reasons(f: &mut Formatter<'_>, overview: &Overview) -> fmt::Result {
    let rows = overview.reasons.iter().map(|(reason, count)| {
        let share = percent(*count, overview.hour.total());
        [text(reason), text(meaning(reason)), Cell::count(*count), Cell("number", share)]
    });
    let note = if rows.len() == 0 { "Nothing fell back in the last hour." } else { "In the last hour." };
    table(f, "reasons", "Top fallback reasons", note, ["Reason", "Meaning", "Requests", "Of all"], rows)
}

fn meaning(reason: &str) -> &'static str {
    match reason {
        "unknown_host" => "No zone has the host",
        "unknown_config" => "The zone holds unknown config",
        "mode" => "The zone is in legacy mode",
        "shadow" => "The zone is in shadow mode",
        "legacy_when" => "The zone's rule matched",
        "cohort" => "Outside the cohort's share",
        "module" => "A module asked for it",
        "panic" => "A module panicked",
        "odd_request" => "The request was malformed",
        _ => "",
    }
}

fn cohorts(f: &mut Formatter<'_>, overview: &Overview) -> fmt::Result {
    let rows = overview.cohorts.iter().map(|(name, cohort)| {
        let [share, configured] =
            [cohort.share, cohort.configured].map(|share| Cell("number", format!("{}%", f64::from(share))));
        [text(name), text(if cohort.is_overridden { "a command" } else { "the config" }), share, configured]
    });
    let note = if rows.len() == 0 { "There are no cohorts." } else { "The share that Phasegate takes." };
    table(f, "cohorts", "Cohorts", note, ["Cohort", "Set by", "Share", "In the config"], rows)
}

fn mismatches(f: &mut Formatter<'_>, overview: &Overview) -> fmt::Result {
    let rows = overview.mismatches.groups.iter().map(|group| {
        let latest = &group.latest;
        let [request, legacy, new] = [&latest.request, &latest.legacy, &latest.new].map(|it| code(it));
        [text(&latest.zone), text(&latest.cause), request, legacy, new, Cell::count(group.count)]
    });
    let mut note = match overview.shadow_matches + overview.shadow_mismatches {
        0 => "Shadow mode has compared nothing yet.".into(),
        all => {
            format!("{} of {} shadow comparisons differed.", number(overview.shadow_mismatches), number(all))
        }
    };
    if overview.mismatches.ungrouped > 0 {
        note += &format!(" The log had no room for the causes of {}.", number(overview.mismatches.ungrouped));
    }
    let heads = ["Zone", "Cause", "Latest request", "Legacy", "Phasegate", "Count"];
    table(f, "mismatches", "Top mismatches", &note, heads, rows)
}

fn zones(f: &mut Formatter<'_>, overview: &Overview) -> fmt::Result {
    let rows = overview.zones.iter().map(|zone| {
        let state = match zone.trouble {
            Trouble::Broken => Cell("bad", "broken: answers 503".into()),
            Trouble::HeldBack => Cell("warning", "held back: last good config".into()),
            Trouble::UnknownConfig => Cell("warning", "unknown config: falls back".into()),
        };
        [text(&zone.name), state, code(&zone.why)]
    });
    let note = match rows.len() {
        0 => format!("Every zone runs its current config ({} in all).", number(overview.zone_count as u64)),
        _ => "The log and phasegate check have the whole of each error.".into(),
    };
    table(f, "zones", "Zones that need attention", &note, ["Zone", "State", "Why"], rows)
}

fn upstreams(f: &mut Formatter<'_>, overview: &Overview) -> fmt::Result {
    let rows = overview.servers.iter().map(|server| {
        let health = match server.health {
            ServerHealth::Down => Cell("bad", "down".into()),
            ServerHealth::NoAddress => Cell("bad", "no address".into()),
            ServerHealth::Up => Cell("good", "up".into()),
        };
        let [requests, failures] = [server.requests, server.failures].map(Cell::count);
        [text(&server.upstream), code(&server.address), health, requests, failures]
    });
    let note =
        if rows.len() == 0 { "The main file has no upstreams." } else { "Counts are the whole upstream's." };
    let heads = ["Upstream", "Server", "Health", "Requests", "Failures"];
    table(f, "upstreams", "Upstream health", note, heads, rows)
}

fn draining(f: &mut Formatter<'_>, overview: &Overview) -> fmt::Result {
    let rows = overview.draining.iter().map(|older| {
        let [connections, upgraded] =
            [older.connections, older.upgraded].map(|count| Cell("number", count.map_or("?".into(), number)));
        let age = text(&duration(older.age.as_secs()));
        [text(&older.generation.to_string()), text(&older.pid.to_string()), age, connections, upgraded]
    });
    let note = if rows.len() == 0 { "None is draining." } else { "Each ends with its last connection." };
    let heads = ["Generation", "Process", "Draining for", "Connections", "Upgraded"];
    table(f, "draining", "Draining generations", note, heads, rows)
}

/// A class of the style sheet, and text that is not escaped yet.
pub(super) struct Cell(pub(super) &'static str, pub(super) String);

impl Cell {
    fn count(count: u64) -> Self {
        Self("number", number(count))
    }
}

fn text(text: &str) -> Cell {
    Cell("text", text.into())
}

fn code(text: &str) -> Cell {
    Cell("code", text.into())
}

/// A section with the first [`MAX_ROWS`] of `rows`.
pub(super) fn table<const N: usize>(
    f: &mut Formatter<'_>,
    id: &str,
    title: &str,
    note: &str,
    heads: [&str; N],
    rows: impl ExactSizeIterator<Item = [Cell; N]>,
) -> fmt::Result {
    let count = rows.len();
    let rows = rows.take(MAX_ROWS).collect::<Vec<_>>();
    writeln!(f, r#"<section id="{id}"><h2>{title}</h2><p>{}</p>"#, Escaped(note))?;
    if let Some(first) = rows.first() {
        f.write_str("<table><tr>")?;
        for (head, Cell(class, _)) in heads.iter().zip(first) {
            write!(f, r#"<th scope="col" class="{class}">{head}</th>"#)?;
        }
        for row in &rows {
            f.write_str("</tr>\n<tr>")?;
            for Cell(class, text) in row {
                write!(f, r#"<td class="{class}">{}</td>"#, Escaped(text))?;
            }
        }
        f.write_str("</tr></table>\n")?;
    }
    if count > MAX_ROWS {
        writeln!(f, "<p>Showing the first {MAX_ROWS} of {}.</p>", number(count as u64))?;
    }
    f.write_str("</section>\n")
}

const MAX_ROWS: usize = 20;
const STYLE: &str = include_str!("style.css");

#[cfg(test)]
mod tests {
    use super::*;
    use phasegate_telemetry::Reason;

    #[test]
    fn every_reason_has_a_meaning_and_a_colour() {
        for label in Reason::ALL.iter().map(|reason| reason.label()) {
            assert!(!meaning(label).is_empty() && STYLE.contains(&format!("[data-part={label}]")), "{label}");
        }
    }
}
