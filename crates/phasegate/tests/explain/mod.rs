//! `explain`, `capture` and `diff`, through the real binary.

mod agreement;
mod captures;
mod diff;
mod docs;
mod logins;
mod own_module;
mod products;
mod saved_tests;
mod urls;

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use phasegate_testbed::{Proxy, Ran, Site};
use serde_json::Value;

/// Ten lines. What is appended goes in `[zones.shop]`.
fn base(upstream: &str) -> String {
    format!(
        "[server]\nworkers = 1\n[[listeners]]\nname = 'http'\naddress = '127.0.0.1:0'\n\
         [upstreams.app]\nservers = ['{upstream}']\n[zones.shop]\nhosts = ['shop.example']\nupstream = 'app'\n"
    )
}

/// For a config that never runs.
const NOWHERE: &str = "http://127.0.0.1:3000";

fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    Ran { code: output.status.code().unwrap_or(-1), stdout, stderr }
}

#[track_caller]
fn explain(site: &Site, args: &[&str]) -> Value {
    let ran = site.cli("explain", &[args, &["--json"]].concat());
    assert_eq!(ran.code, 0, "{args:?}: {ran:?}");
    serde_json::from_str(&ran.stdout).unwrap()
}

/// A `phasegate capture` whose trap is set. It writes to `captures.json`.
struct Capturing(Child);

impl Capturing {
    fn start(proxy: &Proxy, expression: &str, count: usize) -> Self {
        proxy.status();
        let file = std::fs::File::create(proxy.path("captures.json")).unwrap();
        let mut command = proxy.command("capture");
        command.args([expression, "--count", &count.to_string(), "--timeout", "120s"]);
        let mut child = command.stdout(file).stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(line.starts_with("info: waiting"), "{line}");
        Self(child)
    }

    fn finish(mut self, site: &Site) -> String {
        assert!(self.0.wait().unwrap().success());
        std::fs::read_to_string(site.path("captures.json")).unwrap()
    }
}

impl Drop for Capturing {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
