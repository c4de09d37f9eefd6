//! Shadow mode, cohorts and the migration guide, against the real binary.

mod cohorts;
mod guide;
mod lua_edge;
mod mismatches;
mod rig;
mod shadow;
