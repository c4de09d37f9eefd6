//! Orders a zone's phases, so that each runs after those that give what its rules and templates read.

use phasegate_module::{
    host::{Parts, PortKind},
    stage::StageId,
};

use crate::plan::Step;

/// What one module's rules and templates read in one stage of one zone.
pub(crate) struct Reads {
    /// Only kept for hosts that explain.
    pub(crate) parts: Parts,
    pub(crate) fields: Vec<&'static str>,
    /// The logins that set a header which it reads.
    pub(crate) logins: Vec<&'static str>,
}

/// Moves each phase back until all that it waits for has run. The rest keep their order, so a limit or a preflight that stands
/// before a login stays there. `steps` are sorted by stage.
///
/// If phases wait for each other, the first goes first, and the error has its module.
pub(crate) fn arrange(steps: &mut Vec<Step>) -> Result<(), &'static str> {
    if steps.iter().all(|step| step.reads.is_none()) {
        return Ok(());
    }
    let mut outcome = Ok(());
    let mut waiting = std::mem::take(steps);
    while let Some(first) = waiting.first() {
        let of_stage = &waiting[..waiting.partition_point(|step| step.stage() == first.stage())];
        let ready = of_stage.iter().position(|step| !of_stage.iter().any(|other| waits_for(step, other)));
        if ready.is_none() {
            outcome = Err(first.phase.module);
        }
        steps.push(waiting.remove(ready.unwrap_or(0)));
    }
    outcome
}

fn waits_for(step: &Step, other: &Step) -> bool {
    let is_same_level = step.is_top_level == other.is_top_level;
    let is_same_module = step.phase.module == other.phase.module;
    let mut values = other.phase.info.outputs.iter().filter(|port| matches!(port.kind, PortKind::Value(_)));
    let reads_value = values.any(|value| step.phase.info.inputs.iter().any(|input| input.kind == value.kind));
    if is_same_module {
        return is_same_level && reads_value;
    }
    let may_move = !(step.phase.info.stays_before_logins && step.stage() == StageId::Protect);
    let is_read = |reads: &Reads| {
        other.phase.fields().any(|field| reads.fields.contains(&field))
            || (is_same_level && reads.logins.contains(&other.phase.module))
    };
    reads_value || (may_move && step.reads.as_deref().is_some_and(is_read))
}
