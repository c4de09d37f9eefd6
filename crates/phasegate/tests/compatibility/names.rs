//! Every name in the lists of `v1/` still exists. More may.

use std::{fs, process::Command};

use phasegate_testbed::{Connection, Origin, Proxy, eventually};
use serde_json::Value;

use crate::{
    binary,
    compatibility::{Running, sample},
};

#[test]
fn verbs_and_flags_remain() {
    for (verb, flags) in list("flags.txt") {
        let output = Command::new(binary()).args(verb.split_whitespace()).arg("--help").output().unwrap();
        assert!(output.status.success(), "`phasegate {verb}` is gone");
        let help = String::from_utf8(output.stdout).unwrap();
        // A flag that a description merely mentions does not count.
        let offered: Vec<_> = help
            .lines()
            .flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')))
            .map(|flag| flag.trim_end_matches(','))
            .collect();
        for flag in flags {
            assert!(offered.contains(&&*flag), "`phasegate {verb} {flag}` is gone");
        }
    }
}

#[test]
fn admin_routes_remain() {
    let running = Running::with_etcd(Origin::new());
    for (target, content_type) in list("routes.txt") {
        let response = Connection::to(running.proxy.address("admin")).get("admin", &target);
        assert_eq!(response.status(), 200, "{target}");
        assert!(response.header("content-type").unwrap().starts_with(&content_type[0]), "{target}");
    }
}

#[test]
fn metrics_keep_their_names_types_and_labels() {
    let running = Running::with_etcd(Origin::saying("{\"header\": {\"revision\": \"5\"}, \"result\": {}}\n"));
    exercise(&running.proxy);
    for (family, series) in list("metrics.txt") {
        let (name, _) = family.split_once(' ').unwrap();
        eventually(&format!("/metrics has {family} with {series:?}"), || {
            let page = running.proxy.metrics();
            let has_series =
                series.iter().all(|series| page.lines().any(|line| is_series(line, name, series)));
            (page.contains(&format!("# TYPE {family}\n")) && has_series).then_some(())
        });
    }
}

#[test]
fn a_series_may_gain_labels_but_lose_none() {
    let line = r#"up_sum{a="1",b="2"} 3"#;
    let found = ["_sum,a=1", "_sum,b", "_sum,a=2", "_sum,c", ",a"].map(|it| is_series(line, "up", it));
    assert_eq!(found, [true, true, false, false, false]);
}

#[test]
fn json_outputs_keep_their_fields() {
    let running = Running::with_etcd(Origin::new());
    let proxy = &running.proxy;
    exercise(proxy);
    proxy.write("urls", "http://shop.example/blocked\nPOST\n");
    let config = fs::read_to_string(proxy.path("phasegate.toml")).unwrap().replace("zones_dir", "#");
    proxy.write("old.toml", &config).write("new.toml", config.replace("/blocked", "/other"));
    for (command, pointers) in list("json.txt") {
        let output = eventually(&format!("`{command}` prints something"), || {
            let text = match &*command {
                "access.log" => fs::read_to_string(proxy.path("access.log")).ok()?,
                _ => {
                    let mut run = Command::new(binary());
                    String::from_utf8(
                        run.args(command.split(' ')).current_dir(proxy.path("")).output().ok()?.stdout,
                    )
                    .ok()?
                }
            };
            serde_json::Deserializer::from_str(&text).into_iter::<Value>().next()?.ok()
        });
        for pointer in pointers {
            assert!(output.pointer(&pointer).is_some(), "`{command}` has lost {pointer}: {output}");
        }
    }
}

/// Brings about the series that appear only with their first event.
fn exercise(proxy: &Proxy) {
    for (host, target, status) in [
        ("shop.example", "/blocked", 403),
        ("shop.example", "/account", 503),
        ("shop.example", "/", 200),
        ("shadow.example", "/blocked", 200),
        ("shadow.example", "/account", 200),
    ] {
        assert_eq!(proxy.connect().get(host, target).status(), status, "{host}{target}");
    }
    proxy.wait_for_log("a new shadow mismatch");
}

/// `series` is the name's suffix and then labels, each perhaps with its value: `_bucket,le` or `,result=match`.
fn is_series(line: &str, name: &str, series: &str) -> bool {
    let mut parts = series.split(',');
    let rest = line.strip_prefix(name).and_then(|rest| rest.strip_prefix(parts.next()?));
    rest.filter(|rest| rest.starts_with(['{', ' '])).is_some_and(|labels| {
        let labels = labels.replace('{', ",");
        parts.all(|label| match label.split_once('=') {
            Some((label, value)) => labels.contains(&format!(",{label}=\"{value}\"")),
            None => labels.contains(&format!(",{label}=")),
        })
    })
}

/// Each line is a subject, a colon and a space, and the words that must hold for it.
fn list(name: &str) -> Vec<(String, Vec<String>)> {
    let entry = |line: &str| {
        let (subject, words) = line.split_once(": ").unwrap_or((line, ""));
        (subject.into(), words.split_whitespace().map(String::from).collect())
    };
    let list: Vec<_> = fs::read_to_string(sample(name)).unwrap().lines().map(entry).collect();
    assert!(!list.is_empty());
    list
}
