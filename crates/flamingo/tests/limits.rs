//! Tries each documented limit at ten times its size, and at the limit itself, under a cap on memory.
//! `docs/reference/limits.md` says how to run the ignored tests.

use std::{
    io::{self, Read, Write},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use phasegate_testbed::{Origin, Proxy, Ran, Site, limit::*, limits, one_zone};
use serde_json::Value;

use crate::{flamingo, phasegate};

const PASS: &str = "exit 0 … PASS";
const TOO_LARGE: &str = "exit 1 … over the limit";
const READ: &str = "exit 0 … not started";

limits! {
    log_line: around(256 * KIB), PASS, "exit 0 … 1 line over 256 KiB", |n| run(desk().write("urls", padded("/~", n) + "\n/\n"), "urls");
    folders: around(16), PASS, "exit 2 … 16 deep", |n| run(desk().write(&format!("in/{}a.urls", "a/".repeat(n)), "/"), "in");
    origin_table: tenfold(4000), PASS, "exit 2 … 4 KB", |n| with_origin(&format!("body = '{}'", letters(n)));
    origin_delay: [600_000, 60_001, 1], PASS, "exit 2 … limit of 60000", |n| with_origin(&format!("delay_ms = {n}"));
    body_with_a_lowered_limit: around(256 * KIB), "exit 1", TOO_LARGE, |n| differ(n, false, "--max-body 256KiB");
    decompressed_body_with_a_lowered_limit: around(256 * KIB), "exit 1", TOO_LARGE, |n| differ(n, true, "--max-body 256KiB");
    response_head: around(256 * KIB), PASS, "FAIL", |n| {
        let target = Origin::new().answering(move |_| padded("HTTP/1.1 204 \r\nX-Pad: ~\r\n\r\n", n));
        desk().write("urls", "/").run(&format!("run urls --target {}", target.url()))
    };

    stages: around(100), READ, "exit 2 … 100 stages", |n| status(1, "", &numbered(APPROVAL, n - 1));
    instances: around(1000), READ, "exit 2 … 1000 instances", |n| status(n, "", "");
    intervals: [50_000, 5002, 5000], READ, "exit 2 … 5000 intervals",
        |n| status(1, &format!("interval = '1s'\nbake = '{}s'", n / 2), "");
    plan_file: around(16 * MIB), READ, "exit 2 … 16 MiB", |n| {
        let (desk, metrics) = (desk().capped(192), Origin::new());
        desk.write("plan.toml", padded(&(plan(&metrics, 1, "") + "#~"), n.min(16 * MIB))).sparse("plan.toml", n);
        desk.write("new.toml", "").run("rollout plan.toml status")
    };
    metrics_page: [320 * MIB, 32 * MIB + 1, 32 * MIB - 1], "has no metric", "exit 2 … limit", |n| {
        let (desk, metrics, binary) = (desk().capped(128), Origin::new(), phasegate());
        let instance = Proxy::start(&binary, &one_zone(&metrics.url(), ""));
        let keys = format!("phasegate = {binary:?}\nconfig = {:?}", instance.path("phasegate.toml"));
        desk.write("plan.toml", plan(&metrics, 1, "").replace("config = '0.toml'", &keys));
        desk.write("new.toml", one_zone(&metrics.url(), ""));
        instance.status();
        std::thread::spawn(move || {
            let mut scrape = metrics.accept();
            scrape.request();
            scrape.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {n}\r\n\r\n"));
            io::copy(&mut io::repeat(b'#').take(n as u64), scrape.stream())
        });
        desk.run("rollout plan.toml --dry-run")
    };

    #[ignore = "needs a release build"]
    body: around(8 * MIB), "exit 1", TOO_LARGE, |n| differ(n, false, "");
    #[ignore = "needs a release build"]
    decompressed_body: around(8 * MIB), "exit 1", TOO_LARGE, |n| differ(n, true, "");
    #[ignore = "needs a release build"]
    suite: around(64 * MIB), PASS, "exit 2 … 64 MiB", |n| {
        let desk = desk().capped(if n > 64 * MIB { 192 } else { 1024 });
        run(desk.write("a.toml", padded(&format!("{TEST}#~"), n.min(64 * MIB))).sparse("a.toml", n), "a.toml")
    };
    #[ignore = "needs a release build"]
    origin_repeat: around(64 * KIB), PASS, "exit 2 … 64 MiB",
        |n| with_origin(&format!("body = '{}', repeat = {n}", letters(KIB)));
    #[ignore = "needs a release build"]
    har_entry: [1280 * MIB, 127 * MIB], PASS, "exit 2 … 128 MiB", |n| {
        let start = r#"{"log":{"entries":[{"request":{"method":"GET","url":"http://a/"},"response":{"content":{"text":""#;
        let har = start.as_bytes().chain(io::repeat(b'x').take(n as u64)).chain(&br#""}}}]}}"#[..]);
        let target = always("", b"");
        desk().feed(&format!("run - --target {}", target.url()), har).0
    };
}

#[test]
fn ten_times_the_causes_and_noisy_fields_are_listed_up_to_the_limit() {
    let side = |extra: usize| {
        let count = AtomicU64::new(1 << 40);
        Origin::new().answering(move |request| {
            let name: String = request.target().bytes().skip(1).map(|digit| char::from(digit + 49)).collect();
            let noise = numbered(&format!("N-{name}-#: {}\r\n", count.fetch_add(1, Relaxed)), 50);
            let extra = numbered(&format!("X-{name}-#: 1\r\n"), extra);
            format!("HTTP/1.1 200 OK\r\n{noise}{extra}Content-Length: 0\r\n\r\n")
        })
    };
    let desk = desk();
    let ran = compare(desk.write("urls", numbered("/#\n", 200)), "--json report.json", &side(10), &side(0));
    let report: Value =
        serde_json::from_slice(&std::fs::read(desk.path("report.json")).expect(&ran.stderr)).unwrap();
    let count = |key: &str| report[key].as_array().unwrap().len();
    assert_eq!((ran.code, count("causes"), count("noise")), (1, 201, 1000));
}

#[test]
fn of_ten_times_the_concurrency_the_rest_wait() {
    let (desk, target) = (desk(), Origin::new());
    let line = format!("run urls --target {}", target.url());
    std::thread::scope(|scope| {
        let ran = scope.spawn(|| desk.write("urls", numbered("/#\n", 640)).run(&line));
        // A first connection may only ask whether the target is there.
        let asked =
            std::iter::repeat_with(|| target.accept()).filter_map(|mut it| it.try_request().ok().map(|_| it));
        let open = Vec::from_iter(asked.take(64));
        assert!(!target.has_waiting_connection());
        let _target = target.answering(|_| "HTTP/1.1 204 \r\n\r\n");
        open.into_iter().for_each(|mut it| _ = it.send("HTTP/1.1 204 \r\nConnection: close\r\n\r\n"));
        assert!(ran.join().unwrap().stdout.contains("640 passed"));
    });
}

/// A folder in which Flamingo has 64 MiB.
fn desk() -> Site {
    Site::new(flamingo(), "").capped(64)
}

fn run(desk: &Site, input: &str) -> Ran {
    let target = always("", b"");
    desk.run(&format!("run {input} --target {}", target.url()))
}

fn compare(desk: &Site, flags: &str, legacy: &Origin, new: &Origin) -> Ran {
    desk.run(&format!("compare urls {flags} --legacy {} --new {}", legacy.url(), new.url()))
}

/// Compares two bodies that differ in their last line.
fn differ(size: usize, is_gzipped: bool, flags: &str) -> Ran {
    let [legacy, new] = ["\n1", "\n2"].map(|end| match letters(size - 2) + end {
        body if is_gzipped => always("Content-Encoding: gzip\r\n", &gzip(&body)),
        body => always("", body.as_bytes()),
    });
    compare(desk().capped(192).write("urls", "/"), flags, &legacy, &new)
}

/// Runs one test, with this `origin` table, straight against the built-in origin.
fn with_origin(keys: &str) -> Ran {
    let (desk, address) = (desk().capped(256), Origin::new().address());
    desk.write("a.toml", format!("{TEST}origin = {{ {keys} }}"));
    desk.run(&format!("run a.toml --origin {address} --target http://{address}"))
}

fn always(headers: &str, body: &[u8]) -> Origin {
    let head = format!("HTTP/1.1 200 OK\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
    let answer: std::sync::Arc<[u8]> = [head.as_bytes(), body].concat().into();
    Origin::new().answering(move |_| answer.clone())
}

fn gzip(plain: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// A plan with one stage.
fn plan(metrics: &Origin, instances: usize, keys: &str) -> String {
    let instances =
        numbered(&format!("[instances.i#]\nconfig = '#.toml'\nmetrics = '{}/#'\n", metrics.url()), instances);
    format!("{keys}\n{instances}[[stages]]\nname = 'all'\nconfig = 'new.toml'\n")
}

/// `status` refuses a plan that is wrong, and contacts no instance.
fn status(instances: usize, keys: &str, more_stages: &str) -> Ran {
    let metrics = Origin::new();
    desk()
        .write("plan.toml", plan(&metrics, instances, keys) + more_stages)
        .write("new.toml", "")
        .run("rollout plan.toml status")
}

const TEST: &str = "[[tests]]\nname = 'a'\nrequest.url = 'http://a/'\nexpect.status = 200\n";
const APPROVAL: &str = "[[stages]]\nname = 's#'\napproval = true\n";
