//! Reads and verifies certificates by OpenSSL's rules, as an nginx.conf expects.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! webpki, which judges the certificates of a TOML config, refuses what many private authorities issue: certificates of
//! version 1, and names that stand only in the subject. AWS-LC, which does our cryptography, has OpenSSL's verifier, and this
//! crate is the safe face of it.
//!
//! ```
//! use phasegate_x509::{Authorities, Role};
//!
//! let made = rcgen::generate_simple_self_signed(["shop.example".into()])?;
//! let chain = [made.cert.der()];
//! assert!(Authorities::new(&chain, &[], 1)?.verify(&chain, Role::Server).is_ok());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Certificate`] reads one, [`Authorities`] verifies a chain, and [`decrypt_key`] opens a key that has a password.
#![expect(unsafe_code, reason = "the boundary to a C library")]

mod authorities;
mod certificate;
mod key;
mod owned;

pub use authorities::{Authorities, Distrust, Role};
pub use certificate::Certificate;
pub use key::decrypt_key;
