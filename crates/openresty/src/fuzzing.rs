//! The config as NGINX loads it, for the fuzz targets.

use std::path::Path;

use crate::{Bridge, config::Config, support::Options};

/// Loads the file at `path` with the stock modules, and gives the zone of each of `hosts`.
pub fn zones(path: &Path, hosts: &[&str]) -> Result<Vec<Option<String>>, String> {
    let options = Options { passes_unknown_hosts: false, takes_upstream: true, takes_target: true };
    let config = Config::load(Bridge::new().stock_modules(), path, options)?;
    let site = |host: &str| config.find(host.as_bytes(), &mut String::new());
    Ok(hosts.iter().map(|host| site(host).map(|site| site.zone.name.to_string())).collect())
}
