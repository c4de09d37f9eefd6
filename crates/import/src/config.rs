//! Writes `phasegate.toml`. JSON's strings are TOML's too, so no path can break out of its value.

use std::path::Path;

use phasegate_nginx_conf::Conf;
use serde_json::json;

use crate::{
    Options,
    moves::{Fate, Moves, main_address},
};

pub(crate) fn write(path: &Path, conf: &Conf, moves: &Moves, options: &Options) -> String {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let mut out = format!("version = 1\n\n[nginx]\nconf = {}\n", json!(path.to_string_lossy()));
    if options.prefix.is_some() {
        out += &format!("prefix = {}\n", json!(conf.prefix.to_string_lossy()));
    }
    if let Some(copy) = options.copy.as_ref().filter(|_| moves.has_legacy()) {
        out += &format!(
            "copy = {}\n",
            json!(std::path::absolute(copy).unwrap_or(copy.clone()).to_string_lossy())
        );
    }
    let name = |at: usize| json!(conf.addresses[at].socket.to_string());
    if !moves.listeners.is_empty() {
        let pairs: Vec<_> =
            moves.listeners.iter().map(|(at, ours)| format!("{} = {}", name(*at), json!(ours))).collect();
        out += &format!("listen = {{ {} }}\n", pairs.join(", "));
    }

    let url = |at: usize| match &moves.fates[at] {
        Fate::Behind(address) if conf.addresses[at].has_tls => {
            Some((at, json!(format!("https://{address}"))))
        }
        Fate::Behind(address) => Some((at, json!(address))),
        Fate::Stays | Fate::Taken => None,
    };
    let all: Vec<_> = (0..conf.addresses.len()).filter_map(url).collect();
    let [plain, tls] = [false, true].map(|has_tls| main_address(conf, has_tls).and_then(url));
    let Some(first) = plain.as_ref().or(all.first()) else { return out };
    out += &format!("\n[legacy]\naddress = {}\nclient_address = \"proxy_protocol\"\n", first.1);
    if let Some((_, url)) = &tls {
        out += &format!("tls_address = {url}\n");
    }
    if all.iter().any(|(at, _)| conf.addresses[*at].has_tls) {
        out += "tls = { verify = false } # safe on loopback; across a network, give `ca` instead\n";
    }
    let others = all.iter().filter(|it| Some(*it) != plain.as_ref() && Some(*it) != tls.as_ref());
    let others: Vec<_> = others.map(|(at, url)| format!("{} = {url}", name(*at))).collect();
    if !others.is_empty() {
        out += &format!("addresses = {{ {} }}\n", others.join(", "));
    }
    out
}
