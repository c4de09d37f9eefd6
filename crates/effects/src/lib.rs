//! What a worker does on a module's behalf: a [`fetch`], a check by the [`verifier`], or one of a binary's [`own_effects`]. It also keeps
//! the upstreams that are picked at run time, by modules ([`origins`]) and by nginx.conf's variables ([`chosen`]).
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.

#![expect(missing_docs, reason = "internal: an item has a comment where its name does not say it all")]

pub mod chosen;
pub mod fetch;
pub mod origins;
pub mod own_effects;
pub mod per_zone;
pub mod verifier;
