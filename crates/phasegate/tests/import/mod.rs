//! `phasegate import`, against real NGINX with Lua. `PHASEGATE_BINARY` names another binary to test.

mod alone;
mod command;
mod differential;
mod hazards;
mod products;
mod requests;
mod rig;
mod streams;
