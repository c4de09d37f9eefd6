//! One version of a zone, compiled or packed, and what it needs of the main file.

use std::{net::SocketAddr, sync::Arc};

use crate::settings::Certificates;
use phasegate_engine::{
    GuardedHeaders, HostPattern, Zone,
    config::{Diagnostic, Node, fetched_urls},
};
use phasegate_engine::{Migration, Mode};
use phasegate_module::{Text, config::Spanned};

use super::{catch_all, packer::Packed, site::Site};
use crate::{
    settings::{ClientCa, Settings, reach},
    source::{Fingerprint, Recipe},
};

/// What one text of a zone compiles to.
pub(crate) struct Version {
    /// Of its name and that text.
    pub(crate) digest: Fingerprint,
    /// Those that it names, in its modules too.
    pub(crate) upstreams: Box<[Text]>,
    /// See [`reached_addresses`].
    pub(crate) fetches: Box<[Spanned<SocketAddr>]>,
    pub(crate) form: Form,
}

pub(crate) enum Form {
    Compiled(Compiled),
    Packed(Packed),
}

pub(crate) struct Compiled {
    pub(crate) zone: Arc<Zone>,
    pub(crate) client_ca: Option<Arc<ClientCa>>,
    pub(crate) certificates: Option<Arc<Certificates>>,
    /// The files that its modules read, by the paths that it wrote.
    pub(crate) data: Box<[(String, Fingerprint)]>,
    /// Set if there are any.
    pub(crate) recipe: Option<Box<Recipe>>,
    /// What it holds that this build does not know, shown in its place.
    pub(crate) unknown: Option<Arc<Diagnostic>>,
}

impl Version {
    /// `None` if it is packed. Such a zone serves HTTP, reads no file and holds nothing unknown.
    pub(crate) fn compiled(&self) -> Option<&Compiled> {
        match &self.form {
            Form::Compiled(compiled) => Some(compiled),
            Form::Packed(_) => None,
        }
    }

    pub(crate) fn packed(&self) -> Option<&Packed> {
        match &self.form {
            Form::Compiled(_) => None,
            Form::Packed(packed) => Some(packed),
        }
    }

    /// What a request for one of its hosts gets. A packed zone is compiled for that.
    #[inline]
    pub(crate) fn site(&self) -> Site {
        match &self.form {
            Form::Compiled(Compiled { zone, .. }) if zone.is_tcp => Site::Tcp(zone.clone()),
            Form::Compiled(Compiled { zone, client_ca, .. }) => {
                Site::Serving { zone: zone.clone(), client_ca: client_ca.clone() }
            }
            Form::Packed(packed) => match packed.zone(&self.upstreams) {
                Some(zone) => Site::Serving { zone, client_ca: None },
                None => Site::Broken(packed.name.clone()),
            },
        }
    }

    pub(crate) fn name(&self) -> &Text {
        match &self.form {
            Form::Compiled(compiled) => &compiled.zone.name,
            Form::Packed(packed) => &packed.name,
        }
    }

    pub(super) fn written_hosts(&self) -> &[Spanned<HostPattern>] {
        match &self.form {
            Form::Compiled(compiled) => &compiled.zone.hosts,
            Form::Packed(packed) => &packed.hosts,
        }
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = &HostPattern> {
        self.written_hosts().iter().map(|host| &**host)
    }

    pub(crate) fn cohort(&self) -> Option<&Text> {
        match &self.form {
            Form::Compiled(compiled) => compiled.zone.migration.as_ref()?.cohort.as_ref(),
            Form::Packed(packed) => packed.cohort.as_ref(),
        }
    }

    pub(super) fn has_phases(&self) -> bool {
        match &self.form {
            Form::Compiled(compiled) => !compiled.zone.plan.is_empty(),
            Form::Packed(packed) => packed.has_phases,
        }
    }

    pub(crate) fn identity_headers(&self) -> Option<&GuardedHeaders> {
        match &self.form {
            Form::Compiled(compiled) => compiled.zone.plan.identity_headers().map(|it| &**it),
            Form::Packed(packed) => packed.identity_headers.as_deref(),
        }
    }

    /// See [`catch_all::is_protected`].
    pub(crate) fn is_protected(&self) -> bool {
        match &self.form {
            Form::Compiled(compiled) => catch_all::is_protected(&compiled.zone),
            Form::Packed(packed) => packed.is_protected,
        }
    }

    pub(super) fn tcp_zone(&self) -> Option<&Arc<Zone>> {
        self.compiled().map(|compiled| &compiled.zone).filter(|zone| zone.is_tcp)
    }

    pub(crate) fn is_tcp(&self) -> bool {
        self.tcp_zone().is_some()
    }

    pub(crate) fn certificates(&self) -> Option<&Arc<Certificates>> {
        self.compiled()?.certificates.as_ref()
    }

    pub(crate) fn reads_hello(&self) -> bool {
        match &self.form {
            Form::Compiled(compiled) => compiled.zone.plan.reads_hello(),
            Form::Packed(packed) => packed.reads_hello,
        }
    }

    /// An idle zone would otherwise keep old top-level modules in memory, with their databases.
    pub(crate) fn forget_top_level(&self) {
        match &self.form {
            Form::Compiled(compiled) => compiled.zone.forget_top_level(),
            Form::Packed(packed) => packed.awake.load().iter().for_each(|zone| zone.forget_top_level()),
        }
    }

    pub(crate) fn has_client_ca(&self) -> bool {
        self.compiled().is_some_and(|compiled| compiled.client_ca.is_some())
    }

    pub(crate) fn data(&self) -> &[(String, Fingerprint)] {
        self.compiled().map_or(&[], |compiled| &compiled.data)
    }

    pub(crate) fn recipe(&self) -> Option<&Recipe> {
        self.compiled()?.recipe.as_deref()
    }

    /// Whether it needs an upstream, a cohort or a legacy proxy that the main file does not have.
    pub(crate) fn lacks_something(&self, settings: &Settings) -> bool {
        let needs_legacy = match &self.form {
            Form::Compiled(compiled) => compiled.zone.migration.as_ref().is_some_and(|it| it.needs_legacy()),
            Form::Packed(packed) => packed.needs_legacy,
        };
        (needs_legacy && settings.legacy.is_none())
            || self.cohort().is_some_and(|cohort| !settings.has_cohort(cohort))
            || self.upstreams.iter().any(|name| !settings.has_upstream(name, self.is_tcp()))
    }

    /// Whether it names an upstream or an address that a tenant of its name may not use.
    pub(super) fn is_barred(&self, settings: &Settings) -> bool {
        let name = self.name();
        let is_tcp = self.is_tcp();
        let is_closed =
            |it: &Text| settings.has_upstream(it, is_tcp) && !settings.grants.has_upstream(name, it);
        let skips_modules = self
            .packed()
            .map_or_else(|| self.compiled().is_some_and(|it| skips_modules(&it.zone)), |it| it.skips_modules);
        (skips_modules && settings.protects_from_top_level())
            || self.upstreams.iter().any(is_closed)
            || self.fetches.iter().any(|address| reach::check_written(name, **address, settings).is_err())
    }
}

/// Whether it is a tenant's zone that hands requests to the legacy proxy without running its `protect` phases.
pub(super) fn skips_modules(zone: &Zone) -> bool {
    let skips = |it: &Migration| it.mode == Mode::Shadow || it.cohort.is_some() || it.unknown.is_some();
    zone.is_tenant && zone.migration.as_deref().is_some_and(skips)
}

/// The addresses that a tenant's zone connects to, as far as they are known without DNS. `table` has its keys, and `servers` are
/// those of its own upstreams.
pub(super) fn reached_addresses(
    zone: &Zone,
    table: Node<'_>,
    servers: Vec<Spanned<SocketAddr>>,
) -> Box<[Spanned<SocketAddr>]> {
    if !zone.is_tenant {
        return Box::default();
    }
    let urls = fetched_urls(zone, table);
    let known = urls.iter().filter_map(|url| {
        reach::known_address(url.host(), url.port()).map(|address| Spanned::new(address, url.span()))
    });
    known.chain(servers).collect()
}
