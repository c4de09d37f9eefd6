//! Tests of Phasegate as the authors of modules and layers use it.
//!
//! `tests/sockets` drives this package's binary, `tests/tutorial.rs` follows the tutorial, and `tests/no_io.rs`
//! tries `scripts/check-no-io`. The library only holds the docs' examples, as doctests.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/reference/module-api.md")]
mod module_api {}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guides/layers.md")]
mod layers {}
