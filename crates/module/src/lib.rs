//! What the author of a Phasegate module imports.
//!
//! A module is product logic without IO. It turns one zone's TOML into a value of its own type, and lists
//! [`Phase`]s, each of which names its [`stage`], what it reads and what it emits. The compiler holds it to
//! those lists. Sockets, clocks, counters and storage belong to the host, which a module asks by [`effect`].
//!
//! ```
//! use phasegate_module::prelude::*;
//!
//! #[derive(Deserialize)]
//! pub struct Blocklist {
//!     prefixes: Vec<String>,
//! }
//!
//! impl Module for Blocklist {
//!     const NAME: &str = "blocklist";
//!     const ON_FAILURE: Fail = Fail::Closed;
//!     type Config = Self;
//!     type Phases = (Block,);
//!
//!     fn compile(config: Self, _: &mut Setup) -> Result<Self, ConfigError> {
//!         Ok(config)
//!     }
//! }
//!
//! pub struct Block;
//!
//! impl Phase for Block {
//!     type Module = Blocklist;
//!     type Stage = stage::Protect;
//!     type Inputs = (Path,);
//!     type Outputs = (Respond,);
//!
//!     fn run(zone: &Blocklist, mut cx: Cx<Self>) {
//!         if zone.prefixes.iter().any(|prefix| cx.get(Path).starts_with(prefix)) {
//!             cx.emit(Respond::new(403));
//!         }
//!     }
//! }
//! ```
//!
//! The parts, in the order that a request meets them: [`config`], [`Module`], [`Filter`], [`input`],
//! [`Cx`], [`output`], [`effect`] and [`ModuleValue`].
//!
//! What these pages show is kept in every later release. Hidden items serve the hosts, and may change in any.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod cache;
mod compress;
pub mod config;
mod cx;
pub mod effect;
mod field;
mod header;
#[doc(hidden)]
pub mod host;
pub mod input;
#[doc(hidden)]
pub mod lists;
mod module;
pub mod output;
mod phase;
pub mod stage;
mod text;
mod value;

pub use bytes::Bytes;
pub use cx::Cx;
pub use field::Field;
pub use header::{HeaderName, HeaderValue, HeadersRef, InvalidHeader};
pub use module::{Fail, Module};
pub use phase::{Filter, Phase, Probe};
pub use phasegate_http_head::Version;
pub use text::Text;
pub use value::{ModuleValue, Publish, Value};

mod sealed {
    /// Only this crate defines stages, inputs, outputs and effects, so their traits can grow.
    pub trait Sealed {}
}

/// Escaping for URLs, matching the normal form of [`input::Path`].
pub mod path {
    pub use phasegate_http_head::path::{encode, push_escape, push_escaped, respell};
}

/// Everything that most modules need, including the parts of `alloc` that `no_std` leaves out.
pub mod prelude {
    pub use alloc::{
        borrow::ToOwned,
        boxed::Box,
        format,
        string::{String, ToString},
        sync::Arc,
        vec,
        vec::Vec,
    };
    pub use core::time::Duration;

    pub use serde::{Deserialize, Serialize};

    pub use crate::{
        Bytes, Cx, Fail, Field, Filter, HeaderName, HeaderValue, Module, ModuleValue, Phase, Publish, Text,
        Value,
        config::{
            ByteSize, ConfigError, DataFile, RuleMarks, Setup, Spanned, StatusCode, TimeSpan, UpstreamName,
            Url,
        },
        effect::{
            Call, Count, Counted, Digest, Failed, Fetch, Fetched, FindFile, OwnEffect, Random, Resume, Sign,
            Verify,
        },
        input::*,
        output::*,
        stage,
    };
}
