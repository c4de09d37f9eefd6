//! The headers in which some zone's login names the user to a server.
//!
//! That server believes them whichever zone a request comes through, so no zone may pass on a client's own.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;
use phasegate_engine::GuardedHeaders;
use phasegate_http_head::Known;
use phasegate_module::{HeaderName, Text};

use super::{Zones, version::Version};
use crate::settings::Settings;

/// The identity headers of all zones, by who gets them.
#[derive(Default)]
pub struct IdentityHeaders {
    by_upstream: HashMap<Text, Arc<GuardedHeaders>>,
    /// Those of the main file's zones, whose sites the legacy proxy may serve under any host. A tenant has no say
    /// in what others' requests bring there.
    pub for_legacy: Option<Arc<GuardedHeaders>>,
}

impl IdentityHeaders {
    pub(crate) fn of(zones: &Zones, settings: &Settings) -> Self {
        let mut by_name: HashMap<&Text, BTreeSet<&HeaderName>> = HashMap::default();
        let of_top_level = settings.top_level.iter().filter_map(|it| it.plan.identity_headers());
        let mut of_main_file: Vec<_> = of_top_level.flat_map(|it| it.identities()).cloned().collect();
        for entry in zones.values() {
            let Some(version) = &entry.version else { continue };
            for name in shared_names(version).filter(|name| entry.is_in_main_file || !is_credential(name)) {
                version
                    .upstreams
                    .iter()
                    .for_each(|upstream| _ = by_name.entry(upstream).or_default().insert(name));
                of_main_file.extend(entry.is_in_main_file.then(|| name.clone()));
            }
        }

        // Two upstreams may list one server.
        let servers_of = |name: &str| settings.upstreams.get(name).into_iter().flat_map(|it| &it.servers);
        let mut by_server: HashMap<String, BTreeSet<&HeaderName>> = HashMap::default();
        for (upstream, names) in &by_name {
            for server in servers_of(upstream) {
                by_server.entry(server.url.to_string()).or_default().extend(names);
            }
        }
        let by_upstream =
            settings.upstreams.keys().filter(|_| !by_server.is_empty()).filter_map(|upstream| {
                let names = servers_of(upstream)
                    .filter_map(|server| by_server.get(&server.url.to_string()))
                    .flatten();
                Some((upstream.clone(), GuardedHeaders::of_identity(names.copied().cloned())?))
            });
        Self { by_upstream: by_upstream.collect(), for_legacy: GuardedHeaders::of_identity(of_main_file) }
    }

    #[inline]
    pub fn for_upstream(&self, name: &str) -> Option<&Arc<GuardedHeaders>> {
        self.by_upstream.get(name)
    }

    /// Whether putting `new` in the place of `old` leaves all of these as they are.
    pub(crate) fn stay_the_same(old: Option<&Version>, new: &Version) -> bool {
        let has_none = |version: &Version| shared_names(version).next().is_none();
        (old.is_none_or(has_none) && has_none(new))
            || old
                .is_some_and(|old| old.upstreams == new.upstreams && shared_names(old).eq(shared_names(new)))
    }
}

/// A tenant must not take API keys and signatures out of other zones' requests. A server checks those for itself.
fn is_credential(name: &HeaderName) -> bool {
    let name = name.as_str().to_ascii_lowercase();
    ["key", "token", "signature", "secret", "session", "csrf", "xsrf", "hmac"]
        .iter()
        .any(|word| name.contains(word))
}

/// A zone may name its user in any header, but cannot take those of HTTP itself away from other zones by that.
fn shared_names(version: &Version) -> impl Iterator<Item = &HeaderName> {
    const OF_HTTP: [&str; 9] =
        ["accept", "cache-control", "content-", "if-", "origin", "range", "referer", "sec-", "user-agent"];
    let is_of_http = |name: &HeaderName| {
        let name = name.as_str().to_ascii_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "-");
        Known::find(name.as_bytes()).is_some() || OF_HTTP.iter().any(|start| name.starts_with(start))
    };
    version
        .identity_headers()
        .into_iter()
        .flat_map(GuardedHeaders::identities)
        .filter(move |name| !is_of_http(name))
}
