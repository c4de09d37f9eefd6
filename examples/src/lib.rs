//! Five products, each a module on the public API alone. `main.rs` puts them in a proxy.

#![no_std]
#![forbid(unsafe_code)]

pub mod api_keys;
pub mod events;
pub mod html_links;
pub mod s3_signing;
pub mod waiting_room;
