//! The modules at the top level of the main file, which hold for every HTTP zone.
//!
//! They are compiled once. A zone's plan is joined with theirs at its next request, so changing them compiles no zone again.

use std::sync::{Arc, Weak};

use crate::plan::TopLevelView;
use phasegate_module::stage::StageId;

use crate::{GuardedHeaders, Plan, Zone, order, plan::Step};

/// The phases of the top-level modules.
pub struct TopLevel {
    /// They have not been joined with any zone's.
    pub plan: Plan,
}

/// A zone as it was last joined.
pub(crate) struct Joined {
    with: Weak<TopLevel>,
    zone: Arc<Zone>,
}

impl TopLevel {
    /// `zone`, with these phases among its own.
    pub fn over(self: &Arc<Self>, zone: &Zone) -> Arc<Zone> {
        if let Some(joined) = zone.joined.load().as_ref().filter(|it| it.with.as_ptr() == Arc::as_ptr(self)) {
            return joined.zone.clone();
        }
        let joined = Arc::new(zone.with_plan(self.join(&zone.plan)));
        zone.joined.store(Some(Arc::new(Joined { with: Arc::downgrade(self), zone: joined.clone() })));
        joined
    }

    #[cold]
    fn join(&self, own: &Plan) -> Plan {
        let mut steps: Vec<Step> = self.plan.steps.iter().chain(&own.steps).cloned().collect();
        // The top level has the deciding word. Up to `answer` that is the first one, and after that the last.
        // A phase that only sends the request elsewhere waits until both levels have edited it.
        let copies = |step: &Step| {
            step.stage() == StageId::Forward && step.emits("Dispatch") && !step.emits("RequestHeader")
        };
        steps.sort_by_key(|step| {
            (step.stage(), copies(step), step.is_top_level == (step.stage() > StageId::Answer))
        });
        // Phases that wait for each other across the levels find a field missing, as they would in a zone without its producer.
        _ = order::arrange(&mut steps);
        let guards = [&self.plan, own].into_iter().filter_map(Plan::guarded_headers);
        let mut plan = Plan::new(steps, guards.flat_map(|it| GuardedHeaders::guards(it)).cloned().collect());
        let edits_early =
            own.steps.iter().any(|step| step.stage() <= StageId::Protect && step.emits("RequestHeader"));
        if self.plan.protects() && (edits_early || own.identity_headers().is_some()) {
            plan.top_level_view =
                Some(Box::new(TopLevelView { identity: self.plan.identity_headers().cloned() }));
        }
        plan
    }
}

impl Zone {
    /// Lets go of the top-level modules that it was last joined with.
    pub fn forget_top_level(&self) {
        if self.joined.load().is_some() {
            self.joined.store(None);
        }
    }

    fn with_plan(&self, plan: Plan) -> Self {
        Self {
            name: self.name.clone(),
            hosts: self.hosts.clone(),
            upstream: self.upstream.clone(),
            client_certificates: self.client_certificates.clone(),
            migration: self.migration.clone(),
            own_upstreams: self.own_upstreams.clone(),
            nginx_server: self.nginx_server.clone(),
            base: self.base.clone(),
            plan,
            connect: self.connect.clone(),
            joined: Default::default(),
            ..*self
        }
    }
}
