//! `upstream` blocks, and the routes by which passes reach them.

use phasegate_module::Text;

use super::{Builder, Outcome, Problem, args, invalid, unsupported};
use crate::{Balance, Group, Member, MemberAddress, PassUrl, Protocol, Route, Transport, syntax::Directive};

impl Builder {
    pub(super) fn upstream(&mut self, block: &Directive) -> Outcome {
        let name = args::one(block)?;
        let mut group =
            Group { is_block: true, is_stream: self.is_in_stream, ..Group::new(name.into(), Vec::new()) };
        for directive in block.block() {
            let outcome = self.upstream_setting(&mut group, directive);
            group.is_unsupported |= self.judge(directive, outcome).is_none();
        }
        if block.children("server").next().is_none() {
            return invalid("it has no server");
        }
        self.add_group(name.to_ascii_lowercase(), group);
        Ok(())
    }

    fn add_group(&mut self, key: String, group: Group) -> usize {
        self.conf.group_names.insert((self.is_in_stream, key), self.conf.groups.len());
        self.conf.groups.push(group);
        self.conf.groups.len() - 1
    }

    fn upstream_setting(&mut self, group: &mut Group, directive: &Directive) -> Outcome {
        const MOVES_ONCE: &str = "equal keys go to one server, which may be another than NGINX chose";
        match &*directive.name {
            "server" => self.member(group, directive)?,
            "least_conn" => group.balance = Balance::LeastLoaded,
            "random" if directive.has("two") => group.balance = Balance::LeastLoaded,
            "ip_hash" => {
                group.balance = Balance::ByAddress;
                self.notice(directive, MOVES_ONCE);
            }
            "hash" => {
                group.balance = Balance::ByKey(self.template(directive.arg(0))?);
                self.notice(directive, MOVES_ONCE);
            }
            "keepalive" => group.keepalive = args::number(directive)?.min(100_000) as usize,
            "keepalive_timeout" => group.keepalive_timeout = args::time(directive)?,
            "random" | "zone" | "keepalive_requests" | "keepalive_time" => {}
            _ => return unsupported("this directive is not supported"),
        }
        Ok(())
    }

    fn member(&mut self, group: &mut Group, directive: &Directive) -> Outcome {
        let url =
            PassUrl::parse(directive.arg(0), Protocol::Tcp).map_err(|why| Problem::Invalid(why.into()))?;
        let mut member = Member { address: url.member_address(80), weight: 1, is_backup: false };
        let mut health = (1, std::time::Duration::from_secs(10));
        for word in &directive.args[1..] {
            match word.split_once('=').unwrap_or((word, "")) {
                ("weight", weight) => member.weight = args::number_in(weight)?.clamp(1, 10_000) as u32,
                ("max_fails", count) => health.0 = args::number_in(count)?.min(1 << 30) as u32,
                ("fail_timeout", time) => health.1 = args::time_in(time)?,
                ("backup", "") => member.is_backup = true,
                ("down" | "resolve", "") | ("max_conns", "0") => {}
                _ => return unsupported(format!("{word:?} is not supported")),
            }
        }
        if directive.has("down") {
            return Ok(());
        }
        if group.members.is_empty() {
            (group.max_fails, group.fail_timeout) = health;
        } else if health != (group.max_fails, group.fail_timeout) {
            self.notice(directive, "the max_fails and fail_timeout of the first server hold for all");
        }
        if group.members.iter().any(|other| other.address == member.address) {
            self.notice(directive, "a request tries a server that is listed twice only once");
        }
        group.members.push(member);
        Ok(())
    }

    /// The block that `url` names, or else a group of that one server.
    pub(super) fn group_for(&mut self, url: &PassUrl, protocol: Protocol) -> Outcome<usize> {
        match self.conf.group_for(url, self.is_in_stream) {
            Some(at) if self.conf.groups[at].is_unsupported => unsupported("its upstream is not supported"),
            Some(at) => Ok(at),
            None if url.port.is_none() && protocol != Protocol::Http && !url.host.starts_with("unix:") => {
                invalid("it needs a port, or the name of an upstream")
            }
            None => {
                let member =
                    Member { address: url.member_address(url.default_port()), weight: 1, is_backup: false };
                Ok(self.add_group(url.key(), Group::new(url.key(), vec![member])))
            }
        }
    }

    pub(super) fn transport(&mut self, transport: Transport) -> usize {
        *self.transports.entry(transport).or_insert_with_key(|transport| {
            self.conf.transports.push(transport.clone());
            self.conf.transports.len() - 1
        })
    }

    /// The name of the route, which metrics show.
    pub(super) fn route(&mut self, group: usize, transport: usize, tls_name: Option<String>) -> Text {
        let routes = &mut self.conf.routes;
        let of_group = self.routes.entry(group).or_default();
        if let Some(&at) =
            of_group.iter().find(|&&at| routes[at].transport == transport && routes[at].tls_name == tls_name)
        {
            return routes[at].name.clone();
        }
        let block = if self.is_in_stream { "stream" } else { "nginx" };
        let name: Text = match of_group.len() {
            0 => format!("@{block}:{}", self.conf.groups[group].name),
            earlier => format!("@{block}:{}#{}", self.conf.groups[group].name, earlier + 1),
        }
        .into();
        of_group.push(routes.len());
        routes.push(Route { name: name.clone(), group, transport, tls_name });
        name
    }
}

impl crate::Conf {
    /// The block that `url` names, or the group of a pass with the same host and port.
    pub fn group_for(&self, url: &PassUrl, is_stream: bool) -> Option<usize> {
        let block =
            url.port.is_none().then(|| self.group_names.get(&(is_stream, url.host.to_ascii_lowercase())));
        block.flatten().or_else(|| self.group_names.get(&(is_stream, url.key()))).copied()
    }
}

impl PassUrl {
    fn key(&self) -> String {
        match self.member_address(self.default_port()) {
            MemberAddress::Host(host, port) => format!("{}:{port}", host.to_ascii_lowercase()),
            MemberAddress::Unix(_) => self.host.clone(),
        }
    }

    pub fn member_address(&self, default_port: u16) -> MemberAddress {
        match self.host.strip_prefix("unix:") {
            Some(path) => MemberAddress::Unix(path.into()),
            None => MemberAddress::Host(self.host.clone(), self.port.unwrap_or(default_port)),
        }
    }
}
