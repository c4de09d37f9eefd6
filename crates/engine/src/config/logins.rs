//! Moves the phases whose rules read the user behind the logins that name the user.

use phasegate_module::{HeaderName, host::PortKind, stage::StageId};

use crate::{guarded_headers::Guard, plan::Step};

/// What the modules of one zone have said, as they were compiled, about the headers that name the user.
#[derive(Default)]
pub(super) struct Logins {
    /// The headers that logins set, each with its module.
    set: Vec<(&'static str, HeaderName)>,
    /// The headers that rules read, each with its module and whether that was told that a login sets it.
    read: Vec<(&'static str, Box<[u8]>, bool)>,
}

impl Logins {
    pub(super) fn note_guards(&mut self, module: &'static str, guards: &[Guard]) {
        let identity = guards.iter().filter(|guard| guard.is_identity);
        self.set.extend(identity.map(|guard| (module, guard.name.clone())));
    }

    /// Returns whether another module, of those compiled so far, names the user in `header`.
    pub(super) fn note_read(&mut self, module: &'static str, header: &[u8]) -> bool {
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
        }
        must
    }

    /// `steps` are in the registry's order. A phase that needs the value of one that moves goes with it.
    pub(super) fn arrange(&self, steps: &mut Vec<Step>) {
        let is_protect = |step: &Step| step.phase.info.stage == StageId::Protect;
        let is_login = |step: &Step| self.set.iter().any(|(module, _)| *module == step.phase.module);
        let Some(mut end) = steps.iter().rposition(|step| is_protect(step) && is_login(step)) else { return };
        let mut late: Vec<Step> = Vec::new();
        let mut at = 0;
        while at < end {
            let step = &steps[at];
            let needs = |moved: &Step| {
                let mut values =
                    moved.phase.info.outputs.iter().filter(|port| matches!(port.kind, PortKind::Value(_)));
                values.any(|value| step.phase.info.inputs.iter().any(|input| input.kind == value.kind))
            };
            let waits = self.reads_user(step.phase.module) && !step.phase.info.stays_before_logins;
            if is_protect(step) && (waits || late.iter().any(needs)) {
                late.push(steps.remove(at));
                end -= 1;
            } else {
                at += 1;
            }
        }
        steps.splice(end + 1..end + 1, late);
    }

    fn reads_user(&self, module: &str) -> bool {
        self.read.iter().any(|(reader, _, is_user)| *reader == module && *is_user)
    }

    fn is_set_by_other(&self, module: &str, header: &[u8]) -> bool {
        self.set.iter().any(|(login, name)| *login != module && name.looks_like(header))
    }
}
