//! Running an nginx.conf, against real NGINX with Lua and `stream`.

mod commands;
mod differential;
mod gateways;
mod generator;
mod import;
mod requests;
mod rig;
mod state;
mod streams;
