//! `explain`, `capture` and `diff`.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    process::{Child, Stdio},
};

use phasegate_testbed::{Proxy, Ran, Site, limit::*, limits};
use serde_json::Value;

use crate::limits::rig::*;

limits! {
    capture_count: around(100), "no request matched", "exit 2 … 1..=100", |n| serving(site(""), |proxy| {
        proxy.address("http");
        proxy.cli("capture", &["true", "--timeout", "1ms", "--count", &n.to_string()])
    });
    har_values: around(50_000), "2 requests replayed", "1 line skipped … 1 request replayed", |n| {
        let entry = |more: String| format!(r#"{{"request":{{"method":"GET","url":"http://a/","a":[0{more}]}}}}"#);
        let objects = r#",{"a":0}"#.repeat((n - 5) / 2) + &",0".repeat((n - 5) % 2);
        diff(&site(""), format!(r#"{{"log":{{"entries":[{},{}]}}}}"#, entry(objects), entry("".into())).as_bytes())
    };
    log_line: around(256 * KIB), "2 requests replayed", "1 line skipped … 1 request replayed",
        |n| diff(&site(""), (padded("/~", n) + "\n/\n").as_bytes());
}

#[test]
fn ten_times_the_captures_are_refused_but_for_the_limit() {
    serving(site(""), |proxy| {
        let captures = Vec::from_iter((0..8).map(|_| capture(proxy)));
        (8..80)
            .for_each(|_| assert!(proxy.cli("capture", &["true"]).stderr.contains("8 captures are running")));
        proxy.connect().get("a", "/");
        assert!(captures.into_iter().all(|mut capture| capture.wait().unwrap().success()));
    });
}

#[test]
fn the_bodies_in_a_capture_are_cut() {
    // A module may see 16 MiB at most, which is eight times the limit.
    let keys = format!("modules.firewall.body.limit = '16MiB'\n{}", when(r#"http.request.body.raw eq "a""#));
    let [most, at_the_limit] = [16 * MIB, 2 * MIB].map(|size| {
        serving(site(&keys).capped(128), |proxy| {
            let mut capture = capture(proxy);
            ask(
                proxy,
                format!("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: {size}\r\n\r\n{}", letters(size)),
            );
            assert!(capture.wait().unwrap().success());
            proxy.path("captures.json").metadata().unwrap().len() as usize / (64 * KIB)
        })
    });
    assert!(most == at_the_limit && most >= 32, "{most} {at_the_limit}");
}

#[test]
fn explain_does_not_read_ten_times_its_limit() {
    let site = site("").capped(192);
    site.sparse("file", 640 * MIB);
    for arguments in ["--capture file", "http://a/ -d @file", "--capture -"] {
        let line = format!("explain -c phasegate.toml {arguments}");
        let (ran, took_all) = site.feed(&line, io::repeat(b' ').take(640 << 20));
        assert!(ran.code == 2 && ran.stderr.contains("limit of 64 MiB") && !took_all, "{ran}");
    }
}

#[test]
fn diff_lists_the_limit_of_ten_times_the_causes_and_idle_rules() {
    let rules = numbered("{ when = 'http.request.uri.path eq \"/#\"', action = 'block' },\n", 2500);
    let site = site("");
    site.write(
        "new.toml",
        std::fs::read_to_string(site.path("phasegate.toml")).unwrap()
            + &format!("modules.firewall.rules = [{rules}]"),
    );
    site.write("log", numbered("/#\n", 2000));
    let run = |flag| site.run(&format!("diff phasegate.toml new.toml --host a --traffic log {flag}")).stdout;
    let report: Value = serde_json::from_str(&run("--json")).unwrap();
    let count = |key: &str| report[key].as_array().unwrap().len();
    assert_eq!(
        (count("causes"), count("never_matched"), report["different"].as_u64()),
        (201, 500, Some(2000))
    );
    assert_eq!(run("").matches("  firewall  ").count(), 50);
}

/// Replays `traffic` through the same config twice.
pub(crate) fn diff(site: &Site, traffic: impl Read + Send) -> Ran {
    site.feed("diff phasegate.toml phasegate.toml --host a --traffic -", traffic).0
}

/// A capture that waits for any request.
fn capture(proxy: &Proxy) -> Child {
    proxy.address("http");
    let file = File::create(proxy.path("captures.json")).unwrap();
    let mut child = proxy.command("capture").arg("true").stdout(file).stderr(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert!(line.contains("waiting"), "{line}");
    child
}
