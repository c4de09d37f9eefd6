//! A connection to a listener that relays bytes, decided by the proxy's own functions.

use std::ops::ControlFlow;

use phasegate_config::{Settings, TcpRoute};
use phasegate_engine::{Run, trace::Trace};
use phasegate_module::{effect::Counted, host::Reply};
use phasegate_proxy::{Action, Assumptions, Forwarded, Inputs, Outcome, Peer, tcp};
use phasegate_restart::Address;

use super::{Explanation, Offline, world::normal_name};

impl Offline {
    /// Plays a connection to `place`: a TCP listener's name or port, perhaps after `SERVER_NAME:`. Of `inputs`, the
    /// peer, the time and the id count. Also gives the servers of the upstream, if the connection reaches one.
    pub fn explain_connection(
        &self,
        place: &str,
        inputs: &Inputs,
        assumed: &Assumptions,
    ) -> Result<(Explanation, &str), String> {
        let (route, server_name) = find_listener(&self.config.settings, place)?;
        let mut run = Run::default();
        run.trace = Some(Box::new(Trace::full()));
        run.trace.iter_mut().for_each(|trace| trace.origin = "assumed");
        let exchange = &mut run.exchange;
        exchange.client_ip = inputs.peer.map_or(Peer::NO_ADDRESS, |address| address.to_canonical());
        exchange.now = inputs.time;
        exchange.id = inputs.request_id.clone();
        exchange.host = server_name;

        let zone = tcp::route(&self.config, route, &exchange.host);
        let verdict = zone.as_ref().map_err(ToString::to_string).and_then(|zone| {
            let verdict = loop {
                match run.screen_connection(&zone.plan) {
                    ControlFlow::Break(verdict) => break verdict,
                    ControlFlow::Continue((_, count)) => {
                        let counted = Counted::new(assumed.count.unwrap_or(1), count.window());
                        run.reply(&zone.plan, Reply::Counted(counted));
                    }
                }
            };
            run.finish(&zone.plan);
            run.advance(&zone.plan);
            verdict.map_err(|status| format!("the log gets the status {status}"))?;
            zone.upstream.as_ref().ok_or_else(|| "the zone has no upstream".into())
        });
        let name = zone.as_ref().ok().map(|zone| &*zone.name);
        let upstream = verdict.as_ref().ok();
        let outcome = Outcome {
            zone: name.map(Into::into),
            action: match (upstream, run.answered_by) {
                (Some(_), _) => Action::Forward,
                (None, Some(_)) => Action::Answer,
                (None, None) => Action::Refuse,
            },
            answered_by: run.answered_by.map(Into::into),
            replaced_by: None,
            fallback: None,
            reason: verdict.as_ref().err().cloned(),
            upstream: upstream.map(|name| Forwarded {
                name: name.to_string(),
                method: String::new(),
                target: String::new(),
                headers: Vec::new(),
            }),
            response: None,
        };
        let explanation = Explanation {
            request: format!("tcp://{place}"),
            is_connection: true,
            client_ip: run.exchange.client_ip,
            zone_place: name.and_then(|name| self.places.zone(name)),
            steps: self.placed(run.trace.take().unwrap_or_default().steps),
            // Few modules can run on a connection, so the list of unused ones would mislead.
            influences: Vec::new(),
            zone_use: Default::default(),
            outcome,
            shadow: None,
        };
        Ok((explanation, upstream.and_then(|name| self.servers.get(*name)).map_or("", |urls| urls)))
    }
}

/// Gives the listener's route, and the server name that it would read.
fn find_listener<'a>(settings: &'a Settings, place: &str) -> Result<(&'a TcpRoute, String), String> {
    let route = |name: &str| settings.listener(name)?.tcp.as_ref();
    let all = || settings.fixed.sockets.iter().filter_map(|socket| Some((socket, route(&socket.name)?)));
    if let Some((_, route)) =
        all().find(|(socket, _)| socket.name == place || socket.address.to_string() == place)
    {
        return Ok((route, String::new()));
    }
    let (host, key) = place.rsplit_once(':').unwrap_or(("", place));
    let has_port = |address: &Address| matches!(address, Address::Tcp(it) if key.parse() == Ok(it.port()));
    let found: Vec<_> = all().filter(|(socket, _)| socket.name == key || has_port(&socket.address)).collect();
    if let [(_, route)] = found[..] {
        // A client sends no address as a server name.
        let is_name = route.reads_sni && host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_err();
        return Ok((route, if is_name { normal_name(host) } else { String::new() }));
    }
    let names: Vec<_> = all().map(|(socket, _)| format!("{:?}", socket.name)).collect();
    let count = if found.is_empty() { "no" } else { "more than one" };
    Err(match names.is_empty() {
        true => "the config has no TCP listener".into(),
        false => format!("{count} TCP listener has the name or port {key:?}; there are {}", names.join(", ")),
    })
}
