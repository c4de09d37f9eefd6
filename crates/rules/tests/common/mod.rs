//! Compiles expressions and makes requests, without an engine.
#![allow(dead_code, unreachable_pub)]

use std::{any::TypeId, collections::HashMap, sync::Arc, time::Duration};

use phasegate_module::{
    Text,
    config::{ConfigError, Setup, Spanned},
    host::{Compiler, Erased, Exchange},
    input::Facts,
    stage,
};
use phasegate_rules::{RuleSet, When};
use proptest::test_runner::{Config, RngSeed};

/// Stands for any number of zones that share matchers.
#[derive(Default)]
pub struct Zones {
    pub shared: HashMap<(TypeId, Vec<u8>), Arc<Erased>>,
}

impl Zones {
    pub fn rules(&mut self, sources: &[impl AsRef<str>]) -> RuleSet {
        let sources: Vec<_> = sources.iter().map(|source| spanned(source.as_ref())).collect();
        let rules: Vec<_> = sources.into_iter().map(|when| Spanned::new(when, 0..0)).collect();
        RuleSet::compile::<stage::Error, _>(&rules, Some, &mut Setup::new(self)).unwrap()
    }

    pub fn when(&mut self, source: &str) -> Result<When, ConfigError> {
        When::compile::<stage::Error>(Some(&spanned(source)), &mut Setup::new(self))
    }
}

impl Compiler for Zones {
    fn zone(&self) -> &str {
        "test"
    }

    fn upstreams(&self) -> &[Text] {
        &[]
    }

    fn find_shared(&mut self, kind: TypeId, key: &[u8]) -> Option<Arc<Erased>> {
        self.shared.get(&(kind, key.to_vec())).cloned()
    }

    fn keep_shared(&mut self, kind: TypeId, key: &[u8], value: &Arc<Erased>) {
        self.shared.insert((kind, key.to_vec()), value.clone());
    }
}

pub fn spanned(source: &str) -> Spanned<String> {
    Spanned::new(source.into(), 0..source.len())
}

pub fn when(source: &str) -> Result<When, ConfigError> {
    Zones::default().when(source)
}

pub fn seeded(cases: u32) -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases, ..Config::default() }
}

/// A `GET` for `shop.example` from 192.0.2.1, which was answered with 502.
#[derive(Debug)]
pub struct Request(pub Exchange);

pub fn get(target: &str) -> Request {
    let mut exchange = Exchange::default();
    (exchange.request.method, exchange.request.target) = ("GET".into(), target.into());
    phasegate_http_head::path::normalize(exchange.request.raw_path(), &mut exchange.path);
    (exchange.host, exchange.id) = ("shop.example".into(), "r1".into());
    (exchange.now, exchange.response.status) = (Duration::from_secs(1_700_000_000), 502);
    Request(exchange).ip("192.0.2.1")
}

impl Request {
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.0.request.headers.append(name, value);
        self
    }

    pub fn ip(mut self, ip: &str) -> Self {
        self.0.client_ip = ip.parse().unwrap();
        self
    }

    pub fn facts(&self) -> Facts<'_> {
        Facts::new(&self.0)
    }

    /// Asserts that each line of `sources` is `expected` for this request.
    #[track_caller]
    pub fn finds(&self, expected: bool, sources: &str) -> &Self {
        for source in sources.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let when = when(source).unwrap_or_else(|error| panic!("{source}: {error}"));
            assert_eq!(when.holds(self.facts()), expected, "{source}");
        }
        self
    }
}
