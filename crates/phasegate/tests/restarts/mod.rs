//! Restarts, reloads, stops and crashes of the real binary.
//!
//! The tests that make namespaces or change user need root.

mod bad_upgrades;
mod changed_files;
mod control;
mod draining;
mod examples;
mod handover;
pub(crate) mod load;
mod many_zones;
mod package;
mod reloads;
mod reuse_port;
mod signals;
mod state;
mod supervisors;
pub(crate) mod support;
pub(crate) mod systemd;
mod tenant_fetches;
mod tenant_hosts;
mod upgrade_steps;
mod upstream_zones;
mod zone_files;
