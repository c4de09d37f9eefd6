use std::{
    fs::{self, File},
    path::Path,
    process::Command,
    thread::sleep,
    time::Duration,
};

use phasegate_testbed::{Connection, Origin, Proxy, eventually, one_zone, program};
use serde_json::Value;

use crate::operations::plumbing::*;

/// A proxy with two workers that has served five requests on as many connections.
fn after_traffic() -> Proxy {
    let origin = Origin::new().answering(|request| match request.target() {
        "/slow" => {
            sleep(Duration::from_millis(260));
            response(500, "1")
        }
        "/moved" => response(301, "22"),
        _ => response(200, "4444"),
    });
    let more = "[[zones.shop.modules.headers.response]]\nset = { x-a = '1' }\n\
                [upstreams.'odd \"name\\']\nservers = ['unix:unused.sock']\n";
    let proxy = start(&with_workers(&(one_zone(&origin.url(), "") + more), 2));
    for target in ["/", "/", "/moved", "/slow"] {
        proxy.connect().get("a", target);
    }
    ask(&proxy, POST);
    wait_for_metric(&proxy, "phasegate_open_connections", 0.0);
    proxy
}

#[test]
fn the_values_are_those_of_the_traffic() {
    let proxy = after_traffic();
    assert_eq!(proxy.cli("reload", &[]).code, 0);
    let metrics = proxy.metrics();
    for line in [
        r#"phasegate_requests_total{served_by="self",status="2xx"} 3"#,
        r#"phasegate_requests_total{served_by="self",status="3xx"} 1"#,
        r#"phasegate_requests_total{served_by="self",status="4xx"} 0"#,
        r#"phasegate_requests_total{served_by="self",status="5xx"} 1"#,
        r#"phasegate_request_duration_seconds_bucket{served_by="self",le="60"} 5"#,
        r#"phasegate_request_duration_seconds_bucket{served_by="self",le="+Inf"} 5"#,
        r#"phasegate_request_duration_seconds_count{served_by="self"} 5"#,
        "phasegate_received_bytes_total 2",
        "phasegate_sent_bytes_total 15",
        "phasegate_connections_total 5",
        "phasegate_connections_shed_total 0",
        r#"phasegate_upstream_requests_total{upstream="app"} 5"#,
        r#"phasegate_upstream_requests_total{upstream="odd \"name\\"} 0"#,
        r#"phasegate_upstream_failures_total{upstream="app"} 0"#,
        r#"phasegate_module_events_total{module="headers",event="responses_edited"} 5"#,
        r#"phasegate_reloads_total{result="applied"} 1"#,
        r#"phasegate_zones{state="current"} 1"#,
        "phasegate_generation 1",
        "phasegate_draining_generations 0",
        concat!("phasegate_build_info{version=\"", env!("CARGO_PKG_VERSION"), "\"} 1"),
    ] {
        assert!(metrics.lines().any(|it| it == line), "no {line} in\n{metrics}");
    }
    let quick = r#"phasegate_request_duration_seconds_bucket{served_by="self",le="0.25"}"#;
    assert!(metrics.contains(quick) && proxy.metric(quick) <= 4.0, "{metrics}");
    assert!((0.26..60.0).contains(&proxy.metric("phasegate_request_duration_seconds_sum")));
    assert!((1e6..1e9).contains(&proxy.metric("process_resident_memory_bytes")));
    assert!((5.0..100.0).contains(&proxy.metric("process_open_fds")));
    assert!(proxy.metric("process_cpu_seconds_total") > 0.0);
}

#[test]
fn promtool_accepts_the_metrics() {
    let proxy = after_traffic();
    proxy.write("metrics.txt", proxy.metrics());
    let output = Command::new(program("promtool", "apt-get install prometheus"))
        .args(["check", "metrics"])
        .stdin(File::open(proxy.path("metrics.txt")).unwrap())
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn prometheus_scrapes_them() {
    let proxy = after_traffic();
    let target = proxy.address("admin");
    let job = format!("{{job_name: a, scrape_interval: 1s, static_configs: [{{targets: ['{target}']}}]}}");
    proxy.write("prometheus.yml", format!("scrape_configs: [{job}]"));
    let prometheus = Command::new(program("prometheus", "apt-get install prometheus"))
        .args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            "--web.listen-address=127.0.0.1:0",
        ])
        .current_dir(proxy.path(""))
        .stderr(File::create(proxy.path("prometheus.log")).unwrap())
        .spawn();
    let _prometheus = Running(prometheus.unwrap());
    let address = eventually("Prometheus listens", || {
        let log = fs::read_to_string(proxy.path("prometheus.log")).ok()?;
        log.split_once(r#"msg="Listening on" address="#)?.1.split_once('\n')?.0.trim().parse().ok()
    });
    let query = |expression: &str| {
        eventually(expression, || {
            let answer = Connection::to(address).get("a", &format!("/api/v1/query?query={expression}"));
            let answer: Value = serde_json::from_slice(&answer.body).ok()?;
            answer["data"]["result"][0]["value"][1].as_str()?.parse::<f64>().ok()
        })
    };
    assert_eq!(query("sum(phasegate_requests_total)"), 5.0);
    let slowest = query("histogram_quantile(1,sum(phasegate_request_duration_seconds_bucket)by(le))");
    assert!((0.5..=60.0).contains(&slowest), "{slowest}");
}

#[test]
fn healthz_speaks_of_the_proxy_and_the_admin_port_is_read_only() {
    let dead = ClosedPort::new();
    let proxy = start(&one_zone(&dead.url(), "passive_health.failures = 1"));
    assert_eq!(proxy.connect().get("a", "/healthz").status(), 502);
    let admin = || Connection::to(proxy.address("admin"));
    let health = admin().get("a", "/healthz?verbose");
    assert_eq!((health.status(), &*health.text()), (200, "ok\n"));
    let head = admin().send("HEAD /healthz HTTP/1.0\r\n\r\n").head();
    assert_eq!((head.status(), head.header("content-length")), (200, Some("3")));
    let crowded = format!("GET /healthz HTTP/1.1\r\n{}\r\n", "A: b\r\n".repeat(129));
    assert_eq!(admin().send(crowded).head().status(), 431);
    assert_eq!(admin().get("a", "/other").status(), 404);
    assert_eq!(admin().send("POST /metrics HTTP/1.1\r\nHost: a\r\n\r\n").response().status(), 405);
    wait_for_metric(&proxy, "phasegate_requests_total", 1.0);
}

#[test]
fn every_family_is_documented() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let source = fs::read_to_string(root.join("crates/telemetry/src/samples.rs")).unwrap();
    let table = source.split_once("\nfamilies! {\n").unwrap().1.split_once("\n}").unwrap().0;
    let families: Vec<_> = table.lines().filter_map(|line| line.split('"').nth(3)).collect();
    assert!(families.contains(&"phasegate_requests_total"), "{families:?}");

    let folders = ["docs/guides", "docs/reference"].map(|folder| fs::read_dir(root.join(folder)).unwrap());
    let pages = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    let docs: String = pages
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .map(|path| fs::read_to_string(path).unwrap())
        .collect();
    let words: Vec<_> = docs.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').collect();
    let missing: Vec<_> = families.iter().filter(|family| !words.contains(family)).collect();
    assert!(missing.is_empty(), "no page under docs/ names {missing:?}");
}
