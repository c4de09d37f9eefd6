//! Looks up `map`, `geo` and `split_clients`.

use std::net::IpAddr;

use ipnet::IpNet;
use phasegate_nginx_conf::{Defined, Geo, Map, Split};

use crate::{address, walk::Walk};

impl<'a> Walk<'a> {
    /// Appends a variable that the config defines, and returns whether it has a value.
    pub(crate) fn write_defined(&mut self, at: usize, out: &mut Vec<u8>) -> bool {
        if let Some((_, value)) = self.state.values.iter().find(|(variable, _)| *variable == at) {
            out.extend_from_slice(value);
            return true;
        }
        if self.depth == MAX_DEPTH {
            return false;
        }
        let defined = &self.conf.variables[at];
        self.depth += 1;
        let value = match defined {
            Defined::Set(_) => None,
            Defined::Map(map) => Some(self.map(map)),
            Defined::Geo(geo) => Some(self.geo(geo).into()),
            Defined::Split(split) => Some(self.split(split).into()),
        };
        self.depth -= 1;
        let Some(value) = value else {
            return if let Defined::Set(Some(built_in)) = defined {
                self.write_variable(built_in, out)
            } else {
                true
            };
        };
        out.extend_from_slice(&value);
        if !matches!(defined, Defined::Map(map) if map.is_volatile) {
            self.state.set(at, value);
        }
        true
    }

    fn map(&mut self, map: &Map) -> Vec<u8> {
        let mut key = self.evaluate(&map.source);
        key.pop_if(|last| map.has_host_names && *last == b'.');
        let mut found = map.names.find(&key.to_ascii_lowercase());
        for (regex, value) in map.names.regexes.iter().filter(|_| !key.is_empty()) {
            if found.is_some() {
                break;
            }
            found = matches!(self.matches(regex, &key), Ok(true)).then_some(value);
        }
        self.evaluate(found.map_or(&map.default, |&at| &map.values[at]))
    }

    fn geo(&mut self, geo: &'a Geo) -> &'a str {
        let own = match &geo.source {
            Some(source) => {
                str::from_utf8(&self.evaluate(source)).ok().and_then(|text| text.parse::<IpAddr>().ok())
            }
            None => self.state.client.ip(),
        };
        let is_proxy = |ip: IpAddr| geo.proxies.iter().any(|network| network.contains(&ip));
        let lines = self.exchange.request.headers.all("x-forwarded-for");
        let forwarded = own
            .filter(|&ip| is_proxy(ip))
            .and_then(|_| address::forwarded(lines, |ip| geo.is_recursive && is_proxy(ip)));
        let ip = forwarded.map(|address| address.ip()).or(own).unwrap_or([255; 4].into()).to_canonical();
        let in_networks = geo.networks.iter().find_map(|(length, networks)| {
            let network = IpNet::new(ip, *length).ok()?.trunc();
            Some(&networks[networks.binary_search_by_key(&network, |(network, _)| *network).ok()?].1)
        });
        let in_ranges = || {
            let IpAddr::V4(ip) = ip else { return None };
            let (_, (last, value)) = geo.ranges.range(..=u32::from(ip)).next_back()?;
            (u32::from(ip) <= *last).then_some(value)
        };
        in_networks.or_else(in_ranges).unwrap_or(&geo.default)
    }

    fn split(&mut self, split: &'a Split) -> &'a str {
        let hash = murmur2(&self.evaluate(&split.source));
        split
            .parts
            .iter()
            .find(|(below, _)| below.is_none_or(|below| hash < below))
            .map_or("", |(_, value)| value)
    }
}

/// MurmurHash2 with a seed of zero, so that each client stays in the part that NGINX gave it.
fn murmur2(bytes: &[u8]) -> u32 {
    const FACTOR: u32 = 0x5bd1_e995;
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = bytes.len() as u32;
    for word in words {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(FACTOR);
        hash = hash.wrapping_mul(FACTOR) ^ (mixed ^ mixed >> 24).wrapping_mul(FACTOR);
    }
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte)))
            .wrapping_mul(FACTOR);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(FACTOR);
    hash ^ hash >> 15
}

/// Maps that read each other in a circle end here.
pub(crate) const MAX_DEPTH: u8 = 16;
