//! A reverse proxy that you extend with typed, IO-free modules.
//!
//! Your own proxy is a `main` that lists its modules. It gets the whole `phasegate` command line.
//!
//! ```no_run
//! use phasegate::{Phasegate, modules};
//!
//! fn main() -> std::process::ExitCode {
//!     Phasegate::new().module::<modules::Firewall>().module::<modules::Redirects>().main()
//! }
//! ```
//!
//! Modules are written against `phasegate-module`, in crates of their own, and tested with the [`kit`].
//! What needs IO of its own goes in a tower [layer](Phasegate::layer), or in an [effect](Phasegate::effect) that modules ask for.
//! `docs/reference/compatibility.md` says what later releases keep.

#![forbid(unsafe_code)]

mod cli;
mod demo;

use std::process::ExitCode;

use bytes::Bytes;
use http::{Request, Response};
pub use phasegate_engine::{Modules, kit};
use phasegate_module::Module;
use phasegate_module::effect::OwnEffect;
use phasegate_proxy::Extensions;
pub use phasegate_proxy::{Body, ClientAddress, RequestService};
pub use phasegate_stock_modules::modules;
use std::time::Duration;
use tower::{BoxError, Layer, Service};

/// A proxy binary: its modules and its layers.
#[derive(Default)]
#[must_use = "nothing happens until `main` is called"]
pub struct Phasegate {
    modules: Modules,
    extensions: Extensions,
}

impl Phasegate {
    /// A proxy without modules.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds `M`. Within a stage, modules run in the order added, except that the producer of a module value runs
    /// before its readers.
    pub fn module<M: Module>(self) -> Self {
        Self { modules: self.modules.module::<M>(), ..self }
    }

    /// Adds all of [`modules`]. The firewall comes before the rate limiter, so blocked requests are not counted.
    pub fn stock_modules(self) -> Self {
        Self { modules: phasegate_stock_modules::add(self.modules), ..self }
    }

    /// Wraps the [`RequestService`] in a tower layer. The first one added is the outermost.
    ///
    /// All workers share the one service, by cloning it for each request. If it fails or panics, the client gets 500.
    pub fn layer<L, B>(mut self, layer: L) -> Self
    where
        L: Layer<RequestService> + 'static,
        L::Service: Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
        L::Service: Clone + Send + Sync + 'static,
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        self.extensions.layers.push(layer);
        self
    }

    /// Performs the effect `E` with a tower service. A module asks for it with `Call`.
    ///
    /// The service is cloned for each call, and runs on the worker that has the request, so it must not block. The effect fails if
    /// the service fails or panics, or has not replied by the `deadline`.
    pub fn effect<E: OwnEffect, S>(mut self, service: S, deadline: Duration) -> Self
    where
        S: Service<E, Response = E::Reply, Error: Into<BoxError>> + Clone + Send + Sync + 'static,
    {
        self.extensions.effects.add(service, deadline);
        self
    }

    /// Runs the command that the process's arguments name. Call it outside of any async runtime.
    pub fn main(self) -> ExitCode {
        cli::main(self.modules, self.extensions)
    }
}

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
mod readme {}
