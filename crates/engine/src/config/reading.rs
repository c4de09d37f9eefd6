//! What the modules of one zone read, as they say while they are compiled. The order of their phases follows from it.

use crate::{Plan, Registry, order::Reads};
use phasegate_module::{HeaderName, stage::StageId};
use phasegate_module::{
    config::{ConfigError, Spanned},
    host::Parts,
};
use std::{ops::Range, sync::Arc};

use crate::{guarded_headers::Guard, plan::Step};

#[derive(Default)]
pub(super) struct Reading {
    /// The headers that logins set, each with its module.
    set: Vec<(&'static str, HeaderName)>,
    /// The headers that rules read, each with its module and whether that was told that a login sets it.
    read: Vec<(&'static str, Box<[u8]>, bool)>,
    parts: Vec<(&'static str, StageId, Parts)>,
    fields: Vec<FieldRead>,
}

struct FieldRead {
    /// `None` for a key of the zone itself.
    module: Option<&'static str>,
    stage: StageId,
    name: &'static str,
    at: Spanned<()>,
}

impl Reading {
    pub(super) fn note_guards(&mut self, module: &'static str, guards: &[Guard]) {
        let identity = guards.iter().filter(|guard| guard.is_identity);
        self.set.extend(identity.map(|guard| (module, guard.name.clone())));
    }

    /// Returns whether another module, of those compiled so far, names the user in `header`.
    pub(super) fn note_header(&mut self, module: &'static str, header: &[u8]) -> bool {
        let is_user = self.is_set_by_other(module, header);
        if !self.read.iter().any(|(reader, read, _)| *reader == module && **read == *header) {
            self.read.push((module, header.into(), is_user));
        }
        is_user
    }

    /// Whether a module was compiled before the login whose header it reads. It must then be compiled again, with
    /// what is known now.
    pub(super) fn start_over(&mut self) -> bool {
        let must = self
            .read
            .iter()
            .any(|(module, header, was_told)| !was_told && self.is_set_by_other(module, header));
        if must {
            self.read.clear();
            self.parts.clear();
            self.fields.retain(|field| field.module.is_none());
        }
        must
    }

    pub(super) fn note_parts(&mut self, module: &'static str, stage: StageId, parts: Parts) {
        if !self.parts.contains(&(module, stage, parts)) {
            self.parts.push((module, stage, parts));
        }
    }

    pub(super) fn note_field(
        &mut self,
        module: Option<&'static str>,
        stage: StageId,
        name: &'static str,
        at: Range<usize>,
    ) {
        if !self.fields.iter().any(|it| it.module == module && it.stage == stage && it.name == name) {
            self.fields.push(FieldRead { module, stage, name, at: Spanned::new((), at) });
        }
    }

    /// What `module` reads in `stage`, if it is anything that matters.
    pub(super) fn of(&self, module: &str, stage: StageId) -> Option<Arc<Reads>> {
        let parts = self.parts.iter().filter(|(reader, its, _)| *reader == module && *its == stage);
        let fields = self.fields.iter().filter(|it| it.module == Some(module) && it.stage == stage);
        let is_read = |name: &HeaderName| {
            self.read.iter().any(|(reader, header, _)| *reader == module && name.looks_like(header))
        };
        let logins = self
            .set
            .iter()
            .filter(|(login, name)| stage == StageId::Protect && *login != module && is_read(name));
        let reads = Reads {
            parts: parts.fold(Parts::NONE, |all, (.., parts)| all.or(*parts)),
            fields: fields.map(|it| it.name).collect(),
            logins: logins.map(|(login, _)| *login).collect(),
        };
        (reads.parts != Parts::NONE || !reads.fields.is_empty() || !reads.logins.is_empty())
            .then(|| reads.into())
    }

    /// Refuses a field that would be missing for every request, since a rule with one would be off without anyone knowing.
    /// `top_level` are the fields of the top-level modules.
    pub(super) fn check_fields(
        &self,
        plan: &Plan,
        top_level: &[(&str, StageId)],
        registry: &Registry,
    ) -> Result<(), ConfigError> {
        for FieldRead { module, stage, name, at } in &self.fields {
            let Some(module) = module else {
                return Err(
                    at.error(format!("{name:?} cannot be read here: this is decided before any module runs"))
                );
            };
            let is_in_time = |step: &&Step| {
                step.stage() < *stage || (step.stage() == *stage && step.phase.module != *module)
            };
            if plan.steps.iter().filter(is_in_time).any(|step| step.phase.fields().any(|it| it == *name))
                || top_level.iter().any(|(field, published_in)| field == name && published_in <= stage)
            {
                continue;
            }
            let publishers = registry.phases.iter().filter(|phase| phase.fields().any(|it| it == *name));
            let publishers: Vec<_> = publishers.map(|phase| phase.module).collect();
            return Err(at.error(format!(
                "no module publishes {name:?} before this is read; give the zone or the top level {}",
                publishers.join(" or ")
            )));
        }
        Ok(())
    }

    fn is_set_by_other(&self, module: &str, header: &[u8]) -> bool {
        self.set.iter().any(|(login, name)| *login != module && name.looks_like(header))
    }
}
