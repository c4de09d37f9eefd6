//! `phasegate import`, against real NGINX with Lua.

mod alone;
mod command;
mod differential;
mod hazards;
mod products;
mod requests;
mod rig;
mod streams;
