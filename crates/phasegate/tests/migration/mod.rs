//! Shadow mode, cohorts and the migration guide, against the real binary. `PHASEGATE_BINARY` names another one.

mod cohorts;
mod guide;
mod lua_edge;
mod mismatches;
mod rig;
mod shadow;
