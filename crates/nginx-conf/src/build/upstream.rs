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
        match &*directive.name {
            "server" => group.members.push(member(directive)?),
            "least_conn" => group.balance = Balance::LeastLoaded,
            "random" if directive.has("two") => group.balance = Balance::RandomTwo,
            "random" => group.balance = Balance::Random,
            "ip_hash" => group.balance = Balance::ByAddress,
            "hash" => {
                let key = self.template(directive.arg(0))?;
                group.balance = Balance::ByKey { key, is_consistent: directive.arg(1) == "consistent" };
            }
            "keepalive" => group.keepalive = args::number(directive)?.min(100_000) as usize,
            "keepalive_timeout" => group.keepalive_timeout = args::time(directive)?,
            "keepalive_requests" => {
                group.keepalive_requests = args::number(directive)?.min(u32::MAX.into()) as u32
            }
            "keepalive_time" => group.keepalive_time = args::time(directive)?,
            "zone" => {}
            _ => return unsupported("this directive is not supported"),
        }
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
                let member = Member::at(url.member_address(url.default_port()));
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

fn member(directive: &Directive) -> Outcome<Member> {
    let url = PassUrl::parse(directive.arg(0), Protocol::Tcp).map_err(|why| Problem::Invalid(why.into()))?;
    let mut member = Member { written: directive.arg(0).into(), ..Member::at(url.member_address(80)) };
    for word in &directive.args[1..] {
        match word.split_once('=').unwrap_or((word, "")) {
            ("weight", weight) => member.weight = args::number_in(weight)?.clamp(1, 10_000) as u32,
            ("max_conns", count) => member.max_connections = args::number_in(count)?,
            ("max_fails", count) => member.max_fails = args::number_in(count)?.min(1 << 30) as u32,
            ("fail_timeout", time) => member.fail_timeout = args::time_in(time)?,
            ("backup", "") => member.is_backup = true,
            ("down", "") => member.is_down = true,
            _ => return unsupported(format!("{word:?} is not supported")),
        }
    }
    Ok(member)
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
