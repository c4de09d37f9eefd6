//! What the operator reads: how much needs NGINX, and what comes next.

use phasegate_nginx_conf::{ClientCheck, Conf, Finding, Kind};

use crate::{
    moves::{Fate, Moves},
    traffic::Traffic,
};

pub(crate) fn write(conf: &Conf, moves: &Moves, traffic: Option<&Traffic>) -> String {
    let blocks = conf.servers.iter().flat_map(|server| &server.locations);
    let locations = blocks.filter(|location| conf.lines[location.line].1.starts_with("location"));
    let served = locations.clone().filter(|location| !location.needs_nginx()).count();
    let mut out = format!("Phasegate serves {served} of {} locations.\n", locations.count());
    if conf.unsupported().next().is_none() {
        out += "Nothing in this config needs NGINX.\n";
    }
    if let Some(traffic) = traffic {
        let share = traffic.share(traffic.served);
        out +=
            &format!("Phasegate would serve {} of the log's {} requests.\n", share.trim(), traffic.requests);
    }
    let mut section = |title: &str, lines: Vec<String>| {
        if !lines.is_empty() {
            out +=
                &format!("\n{title}\n{}", lines.iter().map(|line| format!("  {line}\n")).collect::<String>());
        }
    };
    let of_kind = |kind| conf.findings.iter().filter(|it| it.kind == kind).map(Finding::to_string).collect();
    section("Remove these, or Phasegate does not start:", of_kind(Kind::Blocks));
    section("Stays on NGINX:", of_kind(Kind::NeedsNginx));
    section(
        "The log's requests for NGINX, by the block that each meets first:",
        traffic.map(|it| it.ranked(conf)).unwrap_or_default(),
    );
    section("Honoured, with a difference:", of_kind(Kind::Notice));
    let moved = |(fate, address): (&Fate, &phasegate_nginx_conf::ListenAddress)| match fate {
        Fate::Behind(new) => Some(format!("{}  {} moves to {new}", address.place, address.socket)),
        Fate::Stays => Some(format!(
            "{}  {} is not taken over; clients still reach NGINX there",
            address.place, address.socket
        )),
        Fate::Taken => None,
    };
    section(
        "NGINX's addresses, in the copy that --write-nginx FILE makes:",
        moves.fates.iter().zip(&conf.addresses).filter_map(moved).collect(),
    );
    section("Mind:", cautions(conf, moves, traffic));
    out
}

fn cautions(conf: &Conf, moves: &Moves, traffic: Option<&Traffic>) -> Vec<String> {
    let checking = conf
        .servers
        .iter()
        .filter(|it| moves.has_legacy() && it.scope().tls.client_check != ClientCheck::Off);
    let why = "client certificates cannot pass through Phasegate, so NGINX sees none for this server";
    let mut lines: Vec<_> = checking.map(|server| format!("{}  {why}", conf.lines[server.line].0)).collect();
    if let Some(Traffic { without_host: count @ 1.., .. }) = traffic {
        lines.push(format!(
            "Log lines without a host: {count}, counted for the server with the most locations."
        ));
    }
    if let Some(Traffic { skipped: count @ 1.., .. }) = traffic {
        lines.push(format!("Log lines that are not understood: {count}."));
    }
    lines
}
