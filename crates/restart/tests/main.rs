//! Restarts of the toy server, as real processes.

mod anchor;
mod control;
mod draining;
mod failure;
mod handover;
mod harness;
mod systemd;
