//! Compiles zones into plans, and runs a plan's phases for one request.
//!
//! Internal to Phasegate: any release may change it. Users get [`kit`] and [`Modules`] from `phasegate`.
//!
//! The engine has no sockets, no clock and no async. A host (the proxy, or the test [`kit`]) fills a [`Run`]
//! with a request and calls [`Run::advance`], which returns whenever it [`Need`]s something done.
//!
//! ```
//! use phasegate_engine::{Modules, Need, Run, config::{Source, ZoneCompiler, no_files}};
//!
//! let registry = Modules::new().into_registry().unwrap();
//! let source = Source::new("shop.toml", "hosts = ['shop.example']\nupstream = 'app'");
//! let mut compiler = ZoneCompiler::new(registry);
//! compiler.set_upstreams(vec!["app".into()]);
//! let zone = compiler.compile("shop", source.parse().unwrap().root(), &mut no_files).unwrap();
//!
//! let mut run = Run::default();
//! run.exchange.request.target.push('/');
//! run.start(&zone.plan);
//! assert_eq!(run.advance(&zone.plan), Need::Upstream);
//! run.refuse(&zone.plan, 502);
//! assert_eq!(run.advance(&zone.plan), Need::Send);
//! ```
//!
//! The parts: [`Modules`] become a [`Registry`], whose [`Graph`] shows who affects whom. [`config`] turns TOML
//! into a [`Zone`] with a [`Plan`], and a [`HostMap`] finds it. [`Counters`] keep what `Count` effects count,
//! and [`SharedCounters`] those that a fleet adds up.
//! A [`trace`] says what each phase did, for hosts that explain.

#![forbid(unsafe_code)]

mod base;
mod buckets;
pub mod config;
mod counters;
mod destinations;
mod graph;
mod guarded_headers;
mod host_map;
mod in_flight;
pub mod kit;
mod migration;
pub mod networks;
mod order;
mod plan;
mod registry;
mod run;
mod shared_counters;
mod top_level;
pub mod trace;

pub use base::Base;
pub use counters::Counters;
pub use destinations::Destinations;
pub use graph::Graph;
pub use guarded_headers::GuardedHeaders;
pub use host_map::{HostMap, HostPattern};
pub use in_flight::Place;
pub use migration::{Migration, Mode, ShadowConfig, Share};
pub use plan::{BodyLimit, ClientCertificates, Plan, Zone, chosen_origin, own_upstream_name};
pub use registry::{Modules, Registry, RegistryError};
pub use run::{
    Delivery, Dispatched, Event, FallbackCause, Need, Run, Stopwatch, TimedPhase, TransformFailed, Transforms,
};
pub use shared_counters::{Debt, SharedCounters, Sharing, Stored, Tally, Waiter};
pub use top_level::TopLevel;
