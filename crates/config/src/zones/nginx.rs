//! The zones that nginx.conf's servers become, and how a request finds its own.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;
use phasegate_config_reader::Diagnostic;
use phasegate_engine::{Base, Zone};
use phasegate_module::{config::ConfigError, host::Exchange};
use phasegate_nginx_server::Nginx;

use super::{Site, Zones, versions};
use crate::{Config, Settings};

/// A zone for each server, with what the main file's zones add to it. `is_tracked` makes them report their lines.
pub(crate) fn nginx_zones(
    zones: &Zones,
    settings: &Settings,
    is_tracked: bool,
) -> Result<Vec<Arc<Zone>>, Diagnostic> {
    let wrong = |error: ConfigError| settings.main.diagnose(&error);
    let names =
        || settings.nginx.iter().flat_map(|nginx| &nginx.conf().servers).flat_map(|server| &server.names);
    let mut added = HashMap::<String, &Zone>::default();
    for zone in versions(zones).filter_map(|version| Some(&*version.compiled()?.zone)) {
        let Some(written) = &zone.nginx_server else { continue };
        let name = if written.starts_with('~') { written.to_string() } else { written.to_ascii_lowercase() };
        if settings.nginx.is_none() {
            return Err(wrong(written.error("this needs an nginx.conf; add [nginx] with conf = \"FILE\"")));
        }
        if name != "*" && !names().any(|own| *own == name) {
            return Err(wrong(written.error(ConfigError::unknown(
                "server",
                written,
                names().map(String::as_str),
            ))));
        }
        if let Some(other) = added.insert(name, zone) {
            return Err(wrong(written.error(format!("the zone {:?} already has this server", other.name))));
        }
    }
    let Some(conf) = settings.nginx.as_ref().map(|nginx| nginx.conf()) else { return Ok(Vec::new()) };
    let base = Base::of::<Nginx>().map_err(|error| Diagnostic::new(error.to_string()))?;
    let mut all = Vec::with_capacity(conf.servers.len());
    for (at, server) in conf.servers.iter().enumerate() {
        let mut named = server.names.iter().filter_map(|name| added.get(name).copied());
        let own = named.next();
        if let Some((own, other)) =
            own.and_then(|own| Some((own, named.find(|other| other.name != own.name)?)))
        {
            let place = &conf.lines[server.line].0;
            return Err(Diagnostic::new(format!(
                "{place}: the zones {:?} and {:?} both name this server",
                own.name, other.name
            )));
        }
        let name = match (own, &*server.names[0]) {
            (Some(zone), _) => zone.name.clone(),
            (None, "" | "_") => conf.lines[server.line].0.to_string().into(),
            (None, name) => name.into(),
        };
        let module = Arc::new(Nginx::http(conf.clone(), at, is_tracked));
        all.push(Arc::new(base.zone(name, module, own.or(added.get("*").copied()))));
    }
    Ok(all)
}

impl Config {
    /// What the request in `exchange` leads to. It keeps its link only if that is a server of nginx.conf.
    ///
    /// On that file's listeners, its servers' names come first, then the hosts of other zones, and then its default server.
    #[inline]
    pub fn find(&self, exchange: &mut Exchange) -> Option<Site> {
        if exchange.link.is_none() {
            return self.hosts.find(&exchange.host);
        }
        let zone = self.find_server(exchange);
        if zone.is_none() {
            exchange.link = None;
        }
        zone.map(|zone| Site::Serving { zone, client_ca: None }).or_else(|| self.hosts.find(&exchange.host))
    }

    /// The names of the zones that a request for `host` can reach, on any listener.
    pub fn zones_of(&self, host: &str) -> BTreeSet<&str> {
        let addresses = self.settings.nginx.iter().flat_map(|nginx| &nginx.conf().addresses);
        let servers = addresses.filter(|address| !address.is_stream).filter_map(|address| {
            address.named_server(host).or((!self.hosts.names(host)).then_some(address.default_server))
        });
        servers.map(|server| &*self.nginx_zones[server].name).chain(self.hosts.owner(host)).collect()
    }

    fn find_server(&self, exchange: &mut Exchange) -> Option<Arc<Zone>> {
        let nginx = self.settings.nginx.as_ref()?;
        let link = exchange.link.as_ref()?;
        let at = nginx.address_of(link)?;
        let address = Some(&nginx.conf().addresses[at]).filter(|address| !address.is_stream)?;
        let server = match address.named_server(&exchange.host) {
            Some(server) => server,
            None if self.hosts.names(&exchange.host) => return None,
            None => address.default_server,
        };
        let draft = exchange.draft.get_mut();
        draft.address = at;
        draft.client_check = nginx.client_check(server);
        let zone = &self.nginx_zones[server];
        Some(self.settings.top_level.as_ref().map_or_else(|| zone.clone(), |top_level| top_level.over(zone)))
    }
}
