//! Running an nginx.conf, against real NGINX with Lua and `stream`.

mod cached_ranges;
mod commands;
mod differential;
mod disk_cache;
mod gateways;
mod generator;
mod import;
mod logs;
mod requests;
mod rig;
mod state;
mod streams;
mod tls;
