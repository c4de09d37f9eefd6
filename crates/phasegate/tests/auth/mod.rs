//! CORS and the three ways to log in: in the test kit, and through the real binary where a host service matters.
//!
//! Hashes come from Apache's `htpasswd`, and keys and tokens from PyJWT.

mod basic;
mod cors;
mod forward;
mod key_server;
mod rig;
mod together;
mod tokens;
