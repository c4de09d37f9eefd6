//! Shadow mode, cohorts and the migration guide, against the real binary.

mod cohorts;
mod from_nginx;
mod guide;
mod lua_edge;
mod mismatches;
mod rig;
mod shadow;
