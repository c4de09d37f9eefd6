//! Requests as a server reads them, and responses as a server writes them.

mod requests;
mod responses;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 150, ..Config::default() }
}
