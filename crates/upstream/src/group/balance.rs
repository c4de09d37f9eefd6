//! Chooses the server for a request.

use std::{cmp::Reverse, hash::Hasher, net::IpAddr, sync::Arc};

use phasegate_http_head::Known;
use phasegate_module::{HeaderName, host::Exchange};
use serde::Deserialize;
use siphasher::sip::SipHasher13;

use super::{
    Upstream,
    as_nginx::NginxBalance,
    members::{Member, Members},
};

pub enum Balance {
    RoundRobin,
    /// Of two members picked at random, the one with fewer requests in flight for its weight.
    LeastLoaded,
    /// Equal keys go to one member, and a member that leaves moves only its own keys.
    Rendezvous(HashKey),
    AsNginx(NginxBalance),
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HashKey {
    Ip,
    Host,
    Path,
    Url,
    Header(HeaderName),
    Cookie(String),
}

impl Upstream {
    /// A member that has not been tried, and a backup only if no other is healthy. If all are out, one is tried anyway:
    /// failing at once would help nobody, and hide their recovery.
    #[inline]
    pub fn choose(&self, worker: usize, exchange: &Exchange, tried: &[Arc<Member>]) -> Option<Arc<Member>> {
        let members = self.members.load();
        if let Balance::AsNginx(nginx) = &self.balance {
            return self
                .choose_as_nginx(&members, nginx.method, worker, &exchange.draft.borrow().hash_key, tried)
                .cloned();
        }
        if let [only] = &members.list[..] {
            return Some(only.clone());
        }
        let among = |fits: &dyn Fn(&Member) -> bool| match &self.balance {
            Balance::RoundRobin | Balance::AsNginx(_) => self.in_turn(&members, worker, fits),
            Balance::LeastLoaded => members.better_of_two(fits),
            Balance::Rendezvous(key) => {
                let key = key.hash(exchange);
                let scored = members
                    .list
                    .iter()
                    .filter(|member| fits(member))
                    .map(|member| (score(key, member), member));
                scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, member)| member)
            }
        };
        let fits =
            |member: &Member, is_backup| member.server.is_backup == is_backup && self.may_try(member, tried);
        let healthy = |is_backup| among(&|member| fits(member, is_backup) && member.endpoint.is_available());
        let any = |is_backup| among(&|member| fits(member, is_backup));
        healthy(false).or_else(|| healthy(true)).or_else(|| any(false)).or_else(|| any(true)).cloned()
    }

    /// The turns of members that do not fit are used up, or the next member would get them all.
    pub(super) fn in_turn<'m>(
        &self,
        members: &'m Members,
        worker: usize,
        fits: &dyn Fn(&Member) -> bool,
    ) -> Option<&'m Arc<Member>> {
        self.stats.take_turns(worker, |turn| members.first_from(turn, fits))
    }
}

impl Members {
    pub(super) fn at_random(&self, fits: &dyn Fn(&Member) -> bool) -> Option<&Arc<Member>> {
        self.first_from(fastrand::usize(..), fits).map(|(_, member)| member)
    }

    pub(super) fn better_of_two(&self, fits: &dyn Fn(&Member) -> bool) -> Option<&Arc<Member>> {
        let first = self.at_random(fits)?;
        let others = || self.list.iter().filter(|other| !Arc::ptr_eq(other, first) && fits(other));
        let second = others().nth(fastrand::usize(..others().count().max(1))).unwrap_or(first);
        let cost = |one: &Member, other: &Member| one.endpoint.load() * u64::from(other.server.weight);
        Some(if cost(second, first) < cost(first, second) { second } else { first })
    }

    /// With how many turns after `turn` it comes.
    fn first_from(&self, turn: usize, fits: &dyn Fn(&Member) -> bool) -> Option<(usize, &Arc<Member>)> {
        let (passed, ahead) = self.turns.split_at(turn % self.turns.len().max(1));
        let in_turn = ahead.iter().chain(passed).map(|&at| &self.list[at as usize]);
        in_turn.enumerate().find(|(_, member)| fits(member))
    }
}

impl HashKey {
    /// A request without the header or cookie is hashed by its address.
    fn hash(&self, exchange: &Exchange) -> u64 {
        let request = &exchange.request;
        let mut hasher = SipHasher13::new();
        let key = match self {
            Self::Ip => None,
            Self::Host => Some(exchange.host.as_bytes()),
            Self::Path => Some(request.raw_path().as_bytes()),
            // URLs that share a stored response must share the member of an upper tier.
            Self::Url if let Some(cache) = &exchange.cache => {
                hasher.write(exchange.host.as_bytes());
                hasher.write(request.raw_path().as_bytes());
                cache.policy().query.write(request.query(), |piece| hasher.write(piece.as_bytes()));
                return hasher.finish();
            }
            Self::Url => {
                hasher.write(exchange.host.as_bytes());
                Some(request.target.as_bytes())
            }
            Self::Header(name) => request.headers.get(name.as_str()),
            Self::Cookie(name) => {
                let mut cookies =
                    request.headers.known(Known::Cookie).flat_map(|line| line.split(|&byte| byte == b';'));
                cookies
                    .find_map(|cookie| cookie.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
            }
        };
        match (key, exchange.client_ip) {
            (Some(key), _) => hasher.write(key),
            (None, IpAddr::V4(ip)) => hasher.write(&ip.octets()),
            (None, IpAddr::V6(ip)) => hasher.write(&ip.octets()),
        }
        hasher.finish()
    }
}

/// `weight / -ln(u)` for a uniform `u` makes a member win in proportion to its weight.
fn score(key: u64, member: &Member) -> f64 {
    let uniform = ((SipHasher13::new_with_keys(key, member.identity).finish() >> 12) as f64 + 0.5)
        / (1u64 << 52) as f64;
    f64::from(member.server.weight) / -uniform.ln()
}

/// One round of indices in which each comes as often as its weight, at even distances.
pub(super) fn turns(weights: &[u32]) -> Vec<u32> {
    let mut turns = Vec::new();
    for (index, &weight) in (0u32..).zip(weights) {
        turns.extend(
            (0..weight)
                .map(|turn| (((2 * u64::from(turn) + 1) << 32) / u64::from(weight), Reverse(weight), index)),
        );
    }
    turns.sort_unstable();
    turns.into_iter().map(|(.., index)| index).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_follow_the_weights_and_are_spread() {
        assert_eq!(turns(&[1, 1, 1]), [0, 1, 2]);
        assert_eq!(turns(&[4, 2]), [0, 1, 0, 0, 1, 0]);
    }
}
