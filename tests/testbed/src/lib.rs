//! The harness of the tests that run a real proxy process. It hides plumbing and nothing else: a test writes the
//! config, and plays both the client and the origin.
//!
//! ```no_run
//! use phasegate_testbed::{Origin, Proxy, one_zone};
//!
//! let origin = Origin::new();
//! let proxy = Proxy::start("target/debug/phasegate", &one_zone(&origin.url(), ""));
//!
//! let mut client = proxy.connect();
//! client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
//! let mut upstream = origin.accept();
//! assert_eq!(upstream.request().header("x-forwarded-for"), Some("127.0.0.1"));
//! upstream.send("HTTP/1.1 204 No Content\r\n\r\n");
//! assert_eq!(client.response().status(), 204);
//! ```
//!
//! Everything blocks, and panics if it fails or takes longer than [`PATIENCE`].

mod certificates;
mod connection;
pub mod limit;
mod origin;
mod proxy;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

pub use certificates::{Authority, Identity};
pub use connection::{Connection, Message};
pub use origin::Origin;
pub use proxy::{Proxy, Ran, Site};

/// How long any one wait may take. It only bounds a failing test, so it allows for a very busy machine.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// A config with one worker, an admin port, the listener `http`, and the zone `shop` that sends every host to
/// `url`. `upstream_keys` go in `[upstreams.app]`; whatever is appended goes in `[zones.shop]`.
pub fn one_zone(url: &str, upstream_keys: &str) -> String {
    format!(
        "[server]\nworkers = 1\nadmin = '127.0.0.1:0'\n\
         [[listeners]]\nname = 'http'\naddress = '127.0.0.1:0'\n\
         [upstreams.app]\nservers = ['{url}']\n{upstream_keys}\n\
         [zones.shop]\nhosts = ['*']\nupstream = 'app'\n"
    )
}

/// Asks until there is an answer, for what gives no event to wait on, such as a metric or a file.
#[track_caller]
pub fn eventually<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Finds a program that a test needs, or fails the test with the command that installs it.
#[track_caller]
pub fn program(name: &str, install: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path)
        .chain(["/usr/sbin".into()])
        .map(|dir| dir.join(name))
        .find(|it| it.is_file());
    found.unwrap_or_else(|| panic!("{name} is missing; install it with: {install}"))
}
