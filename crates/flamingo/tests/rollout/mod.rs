//! `flamingo rollout` against real instances under load. Its statistics are tested in `phasegate-rollout`.

mod changes;
mod compatibility;
mod examples;
mod figures;
mod fleet;
mod interruptions;
