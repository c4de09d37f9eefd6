//! The directives that say who a client is, and whether it may pass.

use std::sync::Arc;

use super::{Builder, Outcome, args, invalid, scope::Setting, unsupported};
use crate::{
    AccessRule, ConnectionLimit, Level, LimitZone, Peers, Referers, RequestLimit, Scope, syntax::Directive,
};

impl Builder {
    pub(super) fn access_setting(&mut self, scope: &mut Scope, setting: Setting<'_>) -> Outcome {
        let directive = setting.directive;
        let shared = &mut scope.access;
        match &*directive.name {
            "set_real_ip_from" => {
                let trusted = setting.list(&mut Arc::make_mut(shared).real_ip.trusted);
                match peers(directive) {
                    Ok(peers) => trusted.push(peers),
                    Err(_) => {
                        let addresses = args::look_up(args::one(directive)?, 0)?;
                        trusted.extend(addresses.iter().map(|address| Peers::Network(address.ip().into())));
                    }
                }
            }
            "real_ip_header" => Arc::make_mut(shared).real_ip.header = Some(args::one(directive)?.into()),
            "real_ip_recursive" => Arc::make_mut(shared).real_ip.is_recursive = args::flag(directive)?,
            "allow" | "deny" => {
                let rule = AccessRule {
                    line: self.line(directive),
                    peers: peers(directive)?,
                    allows: directive.name == "allow",
                };
                setting.list(&mut Arc::make_mut(shared).rules).push(rule);
            }
            "satisfy" => {
                Arc::make_mut(shared).satisfies_any =
                    args::choice(directive, &[("all", false), ("any", true)])?
            }
            "auth_basic" => {
                Arc::make_mut(shared).realm =
                    Some((self.line(directive), self.template(args::one(directive)?)?))
            }
            "auth_basic_user_file" => {
                let written = args::one(directive)?;
                let path =
                    if written.starts_with('$') { written.into() } else { self.conf.folder.join(written) };
                let path = self.template(&path.to_string_lossy())?;
                path.literal().map_or(Ok(()), check_password_file)?;
                Arc::make_mut(shared).user_file = Some(path);
            }
            "auth_request" => {
                let uri = Some(args::one(directive)?).filter(|&uri| uri != "off");
                Arc::make_mut(shared).auth_request = uri.map(|uri| (self.line(directive), uri.into()));
            }
            "auth_request_set" => {
                let (name, value) = args::two(directive)?;
                let variable = self.settable(name)?;
                setting
                    .list(&mut Arc::make_mut(shared).auth_variables)
                    .push((variable, self.template(value)?));
            }
            "limit_req" => {
                let count = |name| {
                    args::parameter(directive, name).map_or(Ok(0), args::number_in).map(|it| it.min(1 << 32))
                };
                let limit = RequestLimit {
                    line: self.line(directive),
                    zone: self.zone_named(args::parameter(directive, "zone").unwrap_or_default())?,
                    burst: count("burst")?,
                    undelayed: if directive.has("nodelay") { 1 << 32 } else { count("delay")? },
                };
                setting.list(&mut Arc::make_mut(shared).request_limits.list).push(limit);
            }
            "limit_conn" => {
                let (zone, most) = args::two(directive)?;
                let limit = ConnectionLimit {
                    line: self.line(directive),
                    zone: self.zone_named(zone)?,
                    most: args::number_in(most)?,
                };
                setting.list(&mut Arc::make_mut(shared).connection_limits.list).push(limit);
            }
            "limit_req_status" => {
                Arc::make_mut(shared).request_limits.status =
                    Some(args::status_in(directive.arg(0), 400..=599)?)
            }
            "limit_conn_status" => {
                Arc::make_mut(shared).connection_limits.status =
                    Some(args::status_in(directive.arg(0), 400..=599)?)
            }
            "limit_req_dry_run" => Arc::make_mut(shared).request_limits.is_dry_run = args::flag(directive)?,
            "limit_conn_dry_run" => {
                Arc::make_mut(shared).connection_limits.is_dry_run = args::flag(directive)?
            }
            "limit_req_log_level" => {
                Arc::make_mut(shared).request_limits.log_level = args::choice(directive, &Level::BY_NAME)?
            }
            "limit_conn_log_level" => {
                Arc::make_mut(shared).connection_limits.log_level = args::choice(directive, &Level::BY_NAME)?
            }
            "secure_link" | "secure_link_md5" => {
                let links = &mut Arc::make_mut(shared).signed_links;
                let part = if directive.name == "secure_link" { &mut links.sent } else { &mut links.signed };
                *part = Some(self.template(args::one(directive)?)?);
                links.secret = None;
            }
            "secure_link_secret" => {
                Arc::make_mut(shared).signed_links.secret = Some(args::one(directive)?.into())
            }
            "valid_referers" => {
                let referers = &mut Arc::make_mut(shared).referers;
                referers.take_if(|_| setting.is_first);
                self.valid_referers(Arc::make_mut(referers.get_or_insert_default()), directive)?;
            }
            _ => self.output_setting(scope, setting)?,
        }
        Ok(())
    }

    pub(super) fn limit_zone(&mut self, directive: &Directive) -> Outcome {
        let Some((name, _)) = args::parameter(directive, "zone").and_then(|zone| zone.split_once(':')) else {
            return invalid("it needs zone=NAME:SIZE");
        };
        self.limit_zones.insert(name.into(), None);
        let rate = args::parameter(directive, "rate").unwrap_or("1r/s");
        let rate = match rate.strip_suffix("r/m") {
            Some(count) => args::number_in(count)?.min(1 << 32) * 1000 / 60,
            None => args::number_in(rate.strip_suffix("r/s").unwrap_or(rate))?.min(1 << 32) * 1000,
        };
        if rate == 0 {
            return invalid("its rate cannot be zero");
        }
        let key = directive.args.iter().find(|arg| !arg.starts_with("zone=") && !arg.starts_with("rate="));
        let zone = LimitZone { name: name.into(), key: self.template(key.map_or("", |key| key))?, rate };
        self.limit_zones.insert(name.into(), Some(zone.into()));
        Ok(())
    }

    fn zone_named(&self, name: &str) -> Outcome<Arc<LimitZone>> {
        match self.limit_zones.get(name) {
            Some(Some(zone)) => Ok(zone.clone()),
            Some(None) => unsupported("its zone is not supported"),
            None => invalid(format!("no zone is named {name:?}")),
        }
    }

    fn valid_referers(&mut self, referers: &mut Referers, directive: &Directive) -> Outcome {
        for word in &directive.args {
            match &**word {
                "none" => referers.allows_none = true,
                "blocked" => referers.allows_blocked = true,
                "server_names" => referers.allows_server_names = true,
                _ if let Some(pattern) = word.strip_prefix('~') => {
                    referers.regexes.push(self.regex(pattern, true)?)
                }
                _ => {
                    let (host, path) = word.split_at(word.find('/').unwrap_or(word.len()));
                    referers.hosts.push((host.to_ascii_lowercase(), path.into()));
                }
            }
        }
        Ok(())
    }
}

fn peers(directive: &Directive) -> Outcome<Peers> {
    match args::one(directive)? {
        "all" => Ok(Peers::All),
        "unix:" => Ok(Peers::Unix),
        word if let Some(network) = args::network_in(word) => Ok(Peers::Network(network)),
        _ => invalid("this is not an address or a network"),
    }
}

/// The file is read for each request. This tells the operator beforehand of hashes that would then fail.
fn check_password_file(path: &str) -> Outcome {
    let is_small = std::fs::metadata(path).is_ok_and(|found| found.is_file() && found.len() <= 16 << 20);
    let text = if is_small { std::fs::read(path).unwrap_or_default() } else { Vec::new() };
    for (number, line) in
        (1..).zip(String::from_utf8_lossy(&text).lines()).filter(|(_, line)| !line.starts_with('#'))
    {
        let hash = line.split(':').nth(1).filter(|hash| !hash.starts_with("{PLAIN}"));
        if let Some(Err(why)) = hash.map(phasegate_module::effect::PasswordHash::parse) {
            return unsupported(format!("the password in its line {number}: {why}"));
        }
    }
    Ok(())
}
