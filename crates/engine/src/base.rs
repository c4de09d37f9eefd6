//! A zone's base: a module that is a whole web server, to which the zone adds its own. nginx.conf's servers are such.

use std::sync::Arc;

use phasegate_module::{Module, Text, host::Erased};

use crate::{GuardedHeaders, Modules, Plan, Registry, RegistryError, Zone, plan::Step};

/// The phases of such a module. It is in no binary's list, since no zone has a table for it.
pub struct Base(Arc<Registry>);

impl Base {
    /// The phases of `M`.
    pub fn of<M: Module>() -> Result<Self, RegistryError> {
        Modules::new().module::<M>().into_registry().map(Self)
    }

    /// The zone `name`, in which the module has `settings`. In each stage it runs before the modules of `added`.
    pub fn zone(&self, name: Text, settings: Arc<Erased>, added: Option<&Zone>) -> Zone {
        let phases = self.0.phases.iter().filter(|phase| (phase.info.passes_zone_filters)(&*settings));
        let own = phases.map(|phase| Step {
            phase: phase.clone(),
            settings: settings.clone(),
            reads: None,
            is_top_level: false,
        });
        let mut steps: Vec<_> =
            own.chain(added.iter().flat_map(|zone| zone.plan.steps.iter().cloned())).collect();
        steps.sort_by_key(Step::stage);
        let guards =
            added.and_then(|zone| zone.plan.guarded_headers()).map(|it| GuardedHeaders::guards(it).to_vec());
        Zone {
            name,
            hosts: Vec::new(),
            upstream: None,
            is_tcp: false,
            is_tenant: false,
            // The module sets a limit for each request.
            max_body_size: added.and_then(|zone| zone.max_body_size).or(Some(u64::MAX)),
            client_certificates: None,
            migration: added.and_then(|zone| zone.migration.clone()),
            connect: None,
            plan: Plan::new(steps, guards.unwrap_or_default()),
            own_upstreams: None,
            nginx_server: None,
            base: Some(settings),
            joined: Default::default(),
        }
    }
}
