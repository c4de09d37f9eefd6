//! What the operator reads: the lines to change, and what stays on NGINX.

use std::collections::BTreeSet;

use crate::{
    answer::is_status_line,
    changes,
    hosts::Port,
    streams::Streams,
    syntax::Directive,
    table::{Action, Reason},
    traffic::Traffic,
    zone::{self, Zone},
};

pub(crate) fn write(
    http: &Directive,
    ports: &[Port],
    zones: &[Zone],
    notes: &[Reason],
    traffic: Option<&Traffic>,
) -> String {
    let entries = || zones.iter().flat_map(|zone| &zone.table.entries);
    let proxied = entries().filter(|it| it.outcome.as_ref().is_ok_and(|served| served.proxy().is_some()));
    let proxied: BTreeSet<_> = proxied.map(|entry| &entry.place).collect();
    let all = http.descendants();
    let passes = all.iter().filter(|it| it.name == "location" && it.children("proxy_pass").next().is_some());
    let passes: BTreeSet<_> = passes.map(|location| &location.place).collect();
    let mut out =
        format!("Translated {} of {} locations that have a proxy_pass.\n", proxied.len(), passes.len());
    let files =
        entries().filter(|it| it.outcome.as_ref().is_ok_and(|it| matches!(it.action, Action::Files(_))));
    let files: BTreeSet<_> = files.map(|entry| &entry.place).collect();
    if !files.is_empty() {
        out += &format!("Blocks that serve files, translated: {}.\n", files.len());
    }
    let share = |count: u64| {
        traffic.map_or(String::new(), |it| format!("{:5.1}%  ", 100.0 * count as f64 / it.requests as f64))
    };
    if let Some(traffic) = traffic {
        let served = share(traffic.served);
        out +=
            &format!("Phasegate would serve {} of the log's {} requests.\n", served.trim(), traffic.requests);
    }

    let mut section = |title: &str, body: String| {
        if !body.is_empty() {
            out += &format!("\n{title}\n{body}");
        }
    };
    section(
        "Mind:",
        cautions(http, ports, zones, traffic).iter().map(|line| format!("  {line}\n")).collect(),
    );
    section("Change NGINX before you start Phasegate (- remove, + add):", changes::describe(http, ports));

    let list = |reasons: BTreeSet<&Reason>| -> String {
        let count = |reason| traffic.and_then(|traffic| traffic.by_reason.get(reason).copied()).unwrap_or(0);
        let mut reasons = Vec::from_iter(reasons);
        reasons.sort_by_key(|reason| std::cmp::Reverse(count(*reason)));
        reasons.iter().map(|it| format!("  {}{}  {}\n", share(count(*it)), it.place, it.text)).collect()
    };
    section("Stays on NGINX:", list(entries().filter_map(|entry| entry.outcome.as_ref().err()).collect()));
    let exceptions = entries().flat_map(|entry| &entry.outcome).flat_map(|served| &served.exceptions);
    section("Translated, but for these requests:", list(exceptions.map(|(_, reason)| reason).collect()));
    let own = entries().flat_map(|entry| &entry.outcome).flat_map(|served| &served.notes);
    let notes: BTreeSet<_> = own.chain(notes).collect();
    section("Translated, with a difference:", lines(notes));
    let unusual = traffic.map_or(String::new(), |traffic| format!(" ({})", share(traffic.unusual).trim()));
    section(
        &format!("Goes to NGINX in every zone{unusual}:"),
        zone::unusual().map(|(_, what)| format!("  {what}\n")).concat(),
    );
    out
}

pub(crate) fn streams(streams: &Streams) -> String {
    let sections = [
        (
            "Stream servers that move. Remove each from NGINX, to free its port, before you start Phasegate:",
            &streams.moved,
        ),
        ("Stream servers that stay on NGINX:", &streams.staying),
    ];
    let sections = sections.iter().filter(|(_, reasons)| !reasons.is_empty());
    sections.map(|(title, reasons)| format!("\n{title}\n{}", lines(*reasons))).collect()
}

fn lines<'a>(reasons: impl IntoIterator<Item = &'a Reason>) -> String {
    reasons.into_iter().map(|it| format!("  {}  {}\n", it.place, it.text)).collect()
}

fn cautions(http: &Directive, ports: &[Port], zones: &[Zone], traffic: Option<&Traffic>) -> Vec<String> {
    let mut lines =
        vec!["Requests that Phasegate serves leave NGINX's access log; set server.access_log.".to_owned()];
    if http.name != "http" {
        lines.push(
            "This is a fragment. What it inherits from nginx.conf is unknown, so prefer to import that."
                .into(),
        );
    }
    let taken = || ports.iter().flat_map(|port| &port.servers).flat_map(|(_, listens)| listens);
    let reports_status = http.descendants().into_iter().any(is_status_line);
    let hides_status = |block: &Directive| {
        block.children("add_header").next().is_some() && !block.block.iter().any(is_status_line)
    };
    for line in http.descendants() {
        let why = match line.name.as_str() {
            "listen" if !taken().any(|taken| std::ptr::eq(*taken, line)) => {
                "not taken over; clients still reach NGINX directly here"
            }
            "ssl_verify_client" if !line.has("off") && ports.len() > 1 => {
                "client certificates cannot pass through Phasegate, so this server will not see any"
            }
            "include" => "cannot be read, so all that it could affect stays on NGINX",
            "real_ip_header" if !ports[0].is_behind_us => {
                "NGINX now relies on server.trusted_proxies, which reads X-Forwarded-For or PROXY only"
            }
            "server" | "location" | "if" if reports_status && hides_status(line) => {
                "it has its own add_header, so repeat the X-Upstream-Status line here for shadow mode"
            }
            _ => continue,
        };
        let Reason { place, text } = Reason::new(line, why);
        lines.push(format!("{place}  {text}"));
    }
    if zones.iter().flat_map(|zone| zone.table.served()).any(|(_, served)| !served.limits.is_empty()) {
        lines.push(
            "Rate limits are approximate: after a burst there is no room for a whole window, and requests that go to \
             NGINX, or to another zone, have a budget of their own."
                .into(),
        );
    }
    if let Some(Traffic { without_host: count @ 1.., assumed_zone, .. }) = traffic {
        lines.push(format!("Log lines without a host: {count}, counted for the zone {assumed_zone}."));
    }
    if let Some(Traffic { skipped: count @ 1.., .. }) = traffic {
        lines.push(format!("Log lines that are not understood: {count}."));
    }
    lines
}
