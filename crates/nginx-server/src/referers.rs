//! `valid_referers`

use phasegate_nginx_conf::{Groups, Referers};

use crate::walk::Walk;

impl Walk<'_> {
    pub(crate) fn is_referer_valid(&self, valid: &Referers) -> bool {
        let Some(referer) = self.header("referer") else { return valid.allows_none };
        let after = |scheme: &str| {
            referer
                .split_at_checked(scheme.len())
                .filter(|(it, _)| it.eq_ignore_ascii_case(scheme.as_bytes()))
        };
        let Some((_, rest)) =
            after("http://").or_else(|| after("https://")).filter(|_| referer.len() >= "http://i.ru".len())
        else {
            return valid.allows_blocked;
        };
        let host = rest.split(|byte| b"/:".contains(byte)).next().unwrap_or_default().to_ascii_lowercase();
        if host.len() > 256 {
            return false;
        }
        let path = &rest[rest.iter().position(|&byte| byte == b'/').unwrap_or(rest.len())..];
        let covers = |name: &str| match name.as_bytes() {
            [b'*', domain @ ..] => host.ends_with(domain),
            domain @ [b'.', bare @ ..] => host.ends_with(domain) || host == bare,
            [start @ .., b'*'] => host.starts_with(start),
            name => host == name,
        };
        let matches = |regex: &phasegate_nginx_conf::Regex, subject| {
            matches!(regex.find(subject, &mut Groups::new()), Ok(true))
        };
        let own_regexes = self.conf.addresses[self.draft.address]
            .names
            .regexes
            .iter()
            .filter(|(_, it)| *it == self.nginx.server);
        let is_own = || {
            self.server.names.iter().any(|name| covers(name))
                || own_regexes.clone().any(|(regex, _)| matches(regex, &host))
        };
        valid.hosts.iter().any(|(name, start)| covers(name) && path.starts_with(start.as_bytes()))
            || (valid.allows_server_names && is_own())
            || valid.regexes.iter().any(|regex| matches(regex, rest))
    }
}
