//! Chooses servers as NGINX does, so that a migration moves no client to another server and empties no cache.

use std::{
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use phasegate_net::{Broken, Fault};

use super::{
    Upstream,
    health::Endpoint,
    members::{Member, Members},
    policy::PassiveHealth,
};
use crate::{address::Address, protocol::Protocol};

/// An `upstream` block's way to choose, and a pass's way to choose again.
pub struct NginxBalance {
    /// What `$upstream_addr` says when no server is left.
    pub group: String,
    pub method: NginxMethod,
    pub retries_errors: bool,
    pub retries_invalid_heads: bool,
    /// Also a request that may act twice.
    pub retries_any_method: bool,
    /// From the start of the request. Zero is no limit.
    pub retries_within: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NginxMethod {
    RoundRobin,
    LeastLoaded,
    Random,
    RandomTwo,
    /// This and the next two go by the key in the draft.
    ByAddress,
    ByKey,
    ByConsistentKey,
}

/// One `server` line. All upstreams that are made of its block share it.
pub struct NginxServer {
    /// In its block, where two lines may name one address.
    pub position: usize,
    pub written: String,
    pub is_down: bool,
    /// For each of its addresses. Zero is no limit.
    pub max_connections: u64,
    pub health: PassiveHealth,
    pub endpoints: Mutex<Vec<Weak<Endpoint>>>,
}

impl NginxServer {
    /// The endpoint that other upstreams have for `own`'s address, so that they count load and failures together.
    pub(super) fn share(&self, own: Arc<Endpoint>) -> Arc<Endpoint> {
        let mut known = self.endpoints.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|endpoint| endpoint.strong_count() > 0);
        let shared = known.iter().filter_map(Weak::upgrade).find(|other| other.address == own.address);
        shared.unwrap_or_else(|| {
            known.push(Arc::downgrade(&own));
            own
        })
    }

    fn has_room(&self, endpoint: &Endpoint) -> bool {
        !self.is_down && (self.max_connections == 0 || endpoint.load() < self.max_connections)
    }
}

impl NginxBalance {
    /// Whether `proxy_next_upstream` covers `fault`. A request that no server has got can always be repeated.
    pub fn retries(&self, fault: &Fault, retries_timeouts: bool, is_idempotent: bool) -> bool {
        let may_repeat = is_idempotent || self.retries_any_method;
        match fault {
            Fault::Connect(_) | Fault::Upstream(Broken::Refused) => self.retries_errors,
            Fault::ConnectTimeout => retries_timeouts,
            Fault::UpstreamTimeout => retries_timeouts && may_repeat,
            Fault::Upstream(
                Broken::Http1(_) | Broken::Http2(_) | Broken::Invalid(_) | Broken::Gateway(_),
            ) => self.retries_invalid_heads && may_repeat,
            Fault::Upstream(_) => self.retries_errors && may_repeat,
            _ => false,
        }
    }
}

impl Member {
    /// How `error_log` names it, when it is asked for `target`.
    pub fn url_in_nginx_words(&self, protocol: Protocol, target: &str) -> String {
        let address = &self.endpoint.address;
        let secure = if self.server.url.is_secure() { "s" } else { "" };
        match protocol {
            Protocol::Http1 => format!("http{secure}://{address}{target}"),
            Protocol::Http2 => format!("grpc{secure}://{address}"),
            Protocol::FastCgi => format!("fastcgi://{address}"),
            Protocol::Uwsgi => format!("uwsgi://{address}"),
        }
    }
}

impl Upstream {
    /// `None` if all are out, full or tried. A server that is alone is never out.
    #[inline]
    pub(super) fn choose_as_nginx<'m>(
        &self,
        members: &'m Members,
        method: NginxMethod,
        worker: usize,
        key: &[u8],
        tried: &[Arc<Member>],
    ) -> Option<&'m Arc<Member>> {
        let has_room =
            |member: &Member| member.server.nginx.as_ref().is_none_or(|it| it.has_room(&member.endpoint));
        if let [only] = &members.list[..] {
            return has_room(only).then_some(only);
        }
        [false, true].into_iter().find_map(|is_backup| {
            let fits = &|member: &Member| {
                member.server.is_backup == is_backup
                    && has_room(member)
                    && member.endpoint.is_available()
                    && !member.is_among(tried)
            };
            let chosen = match method {
                NginxMethod::RoundRobin => None,
                NginxMethod::LeastLoaded => self.least_loaded(members, worker, fits),
                NginxMethod::Random => members.at_random(fits),
                NginxMethod::RandomTwo => members.better_of_two(fits),
                _ if key.is_empty() || is_backup => None,
                NginxMethod::ByAddress => first_fitting(members, address_hashes(key), fits),
                NginxMethod::ByKey => first_fitting(members, key_hashes(key), fits),
                NginxMethod::ByConsistentKey => self.on_ring(members, worker, key, fits),
            };
            chosen.or_else(|| self.in_turn(members, worker, fits))
        })
    }

    /// Those with equal load take turns.
    fn least_loaded<'m>(
        &self,
        members: &'m Members,
        worker: usize,
        fits: &dyn Fn(&Member) -> bool,
    ) -> Option<&'m Arc<Member>> {
        let load = |member: &Member| (member.endpoint.load() << 20) / u64::from(member.server.weight);
        let least = members.list.iter().filter(|member| fits(member)).map(|member| load(member)).min()?;
        self.in_turn(members, worker, &|member| fits(member) && load(member) <= least)
    }

    /// The addresses of the server at the key's point take turns.
    fn on_ring<'m>(
        &self,
        members: &'m Members,
        worker: usize,
        key: &[u8],
        fits: &dyn Fn(&Member) -> bool,
    ) -> Option<&'m Arc<Member>> {
        let hash = crc32fast::hash(key);
        let (before, from) = members.ring.split_at(members.ring.partition_point(|&(point, _)| point < hash));
        from.iter().chain(before).take(MAX_HASHES).find_map(|&(_, at)| {
            let server = &members.list[at as usize].server.url;
            self.in_turn(members, worker, &|member| member.server.url == *server && fits(member))
        })
    }
}

/// Each hash picks a member by weight, among all that are no backups.
fn first_fitting<'m>(
    members: &'m Members,
    hashes: impl Iterator<Item = u64>,
    fits: &dyn Fn(&Member) -> bool,
) -> Option<&'m Arc<Member>> {
    let primaries = || members.list.iter().filter(|member| !member.server.is_backup);
    let total: u64 = primaries().map(|member| u64::from(member.server.weight)).sum();
    let picked = hashes.take(MAX_HASHES).filter_map(|hash| {
        let mut rest = hash.checked_rem(total)?;
        primaries()
            .find(|member| rest.checked_sub(member.server.weight.into()).map(|less| rest = less).is_none())
    });
    picked.into_iter().find(|member| fits(member))
}

/// Those of `ip_hash`.
fn address_hashes(address: &[u8]) -> impl Iterator<Item = u64> {
    let next =
        |&seed: &u64| Some(address.iter().fold(seed, |hash, &byte| (hash * 113 + u64::from(byte)) % 6271));
    std::iter::successors(Some(89), next).skip(1)
}

/// Those of `hash`, which are Cache::Memcached's.
fn key_hashes(key: &[u8]) -> impl Iterator<Item = u64> {
    (0u32..).scan(0, move |sum, round| {
        let mut hasher = crc32fast::Hasher::new();
        if round > 0 {
            hasher.update(round.to_string().as_bytes());
        }
        hasher.update(key);
        *sum += u64::from(hasher.finalize() >> 16 & 0x7fff);
        Some(*sum)
    })
}

/// The sorted points of `hash … consistent`, which are those of the ketama method. Each has a position in `members`.
pub(super) fn ring(members: &[Arc<Member>]) -> Vec<(u32, u32)> {
    let mut points = Vec::new();
    for (at, member) in (0..).zip(members).filter(|(_, member)| !member.server.is_backup) {
        let written = member.server.nginx.as_ref().map_or("", |server| &server.written);
        let (host, port) = match &member.endpoint.address {
            Address::Unix(_) => (written.trim_start_matches("unix:"), ""),
            Address::Tcp(_) => {
                written.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unwrap_or((written, ""))
            }
        };
        let next = |last: &u32| {
            Some(crc32fast::hash(&[host.as_bytes(), b"\0", port.as_bytes(), &last.to_le_bytes()].concat()))
        };
        let own = std::iter::successors(Some(0), next)
            .skip(1)
            .take(member.server.weight as usize * POINTS_A_WEIGHT);
        points.extend(own.map(|point| (point, at)));
    }
    points.sort_unstable();
    points.dedup_by_key(|(point, _)| *point);
    points
}

/// After so many, the servers take turns.
const MAX_HASHES: usize = 21;
const POINTS_A_WEIGHT: usize = 160;
