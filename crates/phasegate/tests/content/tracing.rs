use std::{
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::mpsc,
    time::{Instant, SystemTime},
};

use phasegate_testbed::{Authority, Origin, PATIENCE, Proxy, Site, eventually, one_zone, program};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::content::{ask, refusal, site};

const TRACE: &str = "000102030405060708090a0b0c0d0e0f";
const PARENT: &str = "00000000000000ab";

/// `otlp_receiver.py`.
struct Receiver {
    child: Child,
    lines: mpsc::Receiver<String>,
    url: String,
}

impl Receiver {
    fn start() -> Self {
        Self::with_identity(None)
    }

    /// With a file that has a certificate and its key, it speaks TLS.
    fn with_identity(pem: Option<PathBuf>) -> Self {
        let scheme = if pem.is_some() { "https" } else { "http" };
        let mut child = Command::new(program("otlp-python", "scripts/install-test-tools"))
            .args(["-B", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/content/otlp_receiver.py")])
            .args(pem)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (stdout, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || {
            stdout.lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        let url = format!("{scheme}://127.0.0.1:{}", lines.recv_timeout(PATIENCE).unwrap());
        Self { child, lines, url }
    }

    /// The next ones, in the order sent: for each request the server's, its phases', and the upstream's.
    fn spans<const N: usize>(&self) -> [Value; N] {
        std::array::from_fn(|_| serde_json::from_str(&self.lines.recv_timeout(PATIENCE).unwrap()).unwrap())
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// `rest` begins inside of `[tracing]`.
fn traced(origin: &str, endpoint: &str, rest: &str) -> Site {
    let zone = one_zone(origin, "").replace("[server]\n", "[server]\naccess_log = 'access.log'\n");
    site(&format!("{zone}[tracing]\nendpoint = '{endpoint}'\n{rest}"))
}

/// Answers with the trace headers that it got.
fn echo() -> Origin {
    Origin::new().answering(|request| {
        let body = [request.headers("traceparent"), request.headers("tracestate")].concat().join("|");
        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    })
}

fn passed_on(proxy: &Proxy, target: &str, headers: &str) -> String {
    ask(&mut proxy.connect(), "GET", target, headers).text()
}

fn counted(proxy: &Proxy, result: &str) -> f64 {
    proxy.metric(&format!("phasegate_spans_total{{result=\"{result}\"}}"))
}

#[track_caller]
fn assert_has(span: &Value, expected: Value) {
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&span[key], value, "{key} of {span:#}");
    }
}

#[test]
fn a_request_has_a_span_of_its_own_one_for_each_phase_and_one_for_the_upstream() {
    let (receiver, origin) = (Receiver::start(), echo());
    let rest = "service_name = 'edge'\nheaders = { x-key = 'k' }\n\
                [[zones.shop.modules.firewall.rules]]\nwhen = 'http.request.uri.path eq \"/admin\"'\naction = 'block'\n\
                [[zones.shop.modules.headers.request]]\nset = { a = 'b' }";
    let proxy = traced(&origin.url(), &receiver.url, rest).start();
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let headers = format!(
        "traceparent: 00-{TRACE}-{PARENT}-01\ntracestate: a=1\ntracestate: b=2\n\
         Authorization: Bearer hunter2\nCookie: s=hunter2\nUser-Agent: x{}",
        "é".repeat(600)
    );
    let before = now();
    let got = passed_on(&proxy, "/cart;jsessionid=hunter2?token=hunter2&hunter2&hunter2==", &headers);
    let spans = receiver.spans();
    // The firewall reads the path with its parameter and without.
    let [server, firewall, second_reading, edit, client] = &spans;

    assert_eq!(got, format!("00-{TRACE}-{}-01|a=1,b=2", client["id"].as_str().unwrap()));
    assert_has(
        server,
        json!({
            "posted_to": "/v1/traces", "key": "k", "service.name": "edge", "name": "GET", "kind": "SPAN_KIND_SERVER",
            "parent": PARENT, "state": "a=1,b=2", "http.request.method": "GET", "http.response.status_code": 200,
            "url.scheme": "http", "url.path": "/cart", "url.query": "token=REDACTED&REDACTED&REDACTED",
            "server.address": "shop.example", "client.address": "127.0.0.1", "network.protocol.version": "1.1",
            "phasegate.zone": "shop", "user_agent.original": format!("x{}", "é".repeat(511)),
        }),
    );
    assert_has(
        firewall,
        json!({"kind": "SPAN_KIND_INTERNAL", "phasegate.module": "firewall", "phasegate.stage": "protect"}),
    );
    assert_has(second_reading, json!({"name": firewall["name"]}));
    assert_has(edit, json!({"name": "headers::EditRequest", "phasegate.stage": "forward"}));
    assert_has(
        client,
        json!({
            "kind": "SPAN_KIND_CLIENT", "server.port": origin.address().port(), "phasegate.upstream": "app",
            "url.full": format!("{}/cart?token=REDACTED&REDACTED&REDACTED", origin.url()),
            "http.response.status_code": 200,
        }),
    );
    let mut times = vec![&server["start"]];
    for child in &spans[1..] {
        assert_eq!(child["parent"], server["id"]);
        times.extend([&child["start"], &child["end"]]);
    }
    times.push(&server["end"]);
    let times: Vec<_> = times.iter().map(|time| time.as_u64().unwrap()).collect();
    assert!(times.is_sorted() && times[7] < times[8] && (before..now()).contains(&times[9]), "{times:?}");
    for span in &spans {
        assert_has(span, json!({"trace": TRACE, "failed": false}));
        assert!(!span.to_string().contains("hunter2"), "{span}");
    }
    eventually("the trace's id is logged", || {
        let log = std::fs::read_to_string(proxy.path("access.log")).ok()?;
        log.contains(&format!(r#""trace_id":"{TRACE}""#)).then_some(())
    });

    // The phases after an answer do not run, and nor does the upstream.
    ask(&mut proxy.connect(), "MADEUP", "/admin", "");
    let [server, firewall] = receiver.spans();
    assert_has(
        &server,
        json!({"name": "HTTP", "parent": "", "phasegate.answered_by": "firewall", "failed": false}),
    );
    assert_eq!(firewall["parent"], server["id"]);
    eventually("all are counted", || (counted(&proxy, "exported") == 7.0).then_some(()));
}

#[test]
fn only_a_trusted_client_decides_whether_it_is_sampled() {
    let (collector, origin) = (Origin::saying(""), echo());
    for (keys, asked, decided) in [
        ("sample_rate = 0", "01", "00"),
        ("sample_rate = 1", "00", "01"),
        ("sample_rate = 0\ntrust_sampling_from = ['10.0.0.0/8']", "ff", "02"),
        ("sample_rate = 0.0\ntrust_sampling_from = ['127.0.0.1']", "01", "01"),
        ("trust_sampling_from = ['127.0.0.0/8']", "00", "00"),
    ] {
        let proxy = traced(&origin.url(), &collector.url(), keys).start();
        let got = passed_on(&proxy, "/", &format!("traceparent: 00-{TRACE}-{PARENT}-{asked}"));
        assert!(got.contains(TRACE) && !got.contains(PARENT) && got.ends_with(decided), "{keys}: {got}");
    }
    let proxy = traced(&origin.url(), &collector.url(), "sample_rate = 0.5").start();
    let mut client = proxy.connect();
    let sampled = (0..200).filter(|_| client.get("a", "/").text().ends_with("-01")).count();
    assert!((50..150).contains(&sampled), "{sampled}");
    eventually("only those are exported", || {
        (counted(&proxy, "exported") == 2.0 * sampled as f64).then_some(())
    });
}

#[test]
fn a_bad_context_starts_a_new_trace_and_without_tracing_it_passes_untouched() {
    let (collector, origin) = (Origin::saying(""), echo());
    let bad = format!("traceparent: 00-{TRACE}-{PARENT}-1\ntracestate: a=1");
    let got = passed_on(&traced(&origin.url(), &collector.url(), "").start(), "/", &bad);
    assert!(got.len() == 55 && !got.contains(TRACE), "{got}");

    let plain = site(&one_zone(&origin.url(), "")).start();
    assert_eq!(passed_on(&plain, "/", &bad), format!("00-{TRACE}-{PARENT}-1|a=1"));
    assert!(!plain.metrics().contains("phasegate_spans_total"));
}

#[test]
fn a_request_that_falls_back_keeps_its_bytes() {
    let (receiver, legacy, origin) = (Receiver::start(), Origin::new(), echo());
    let zone = one_zone(&origin.url(), "") + "legacy_when = 'http.request.uri.path eq \"/old\"'\n";
    let config = format!(
        "{zone}[legacy]\nclient_address = 'none'\naddress = '{}'\n[tracing]\nendpoint = '{}'",
        legacy.address(),
        receiver.url
    );
    let proxy = site(&config).start();
    let request = format!(
        "GET /old HTTP/1.1\r\nHost: a\r\nTraceParent:00-{TRACE}-{PARENT}-00\r\ntracestate: BAD\r\n\r\n"
    );
    let mut client = proxy.connect();
    client.send(&request);
    let mut upstream = legacy.accept();
    assert_eq!(upstream.request().head, request);
    upstream.send("HTTP/1.1 204 No Content\r\n\r\n");
    let [server] = receiver.spans();
    assert_has(
        &server,
        json!({"trace": TRACE, "phasegate.fallback": "legacy_when", "http.response.status_code": 204}),
    );
}

#[test]
fn failures_mark_their_spans_and_a_phase_lasts_through_its_effect() {
    let (receiver, origin, pages) = (Receiver::start(), Origin::new(), Origin::new());
    let rule =
        format!("[[zones.shop.modules.custom_errors.rules]]\nurl = '{}/'\nbody = 'sorry'", pages.url());
    let proxy = traced(&origin.url(), &format!("{}/partial", receiver.url), &rule).start();
    let mut client = proxy.connect();
    client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    origin.accept().request();
    let mut fetch = pages.accept();
    fetch.request();
    let fetching = Instant::now();
    assert_eq!(counted(&proxy, "exported"), 0.0);
    let fetching = fetching.elapsed().as_nanos() as u64;
    drop(fetch);
    assert_eq!(client.response().status(), 502);
    let [server, _rule, page, upstream] = receiver.spans();
    assert!(page["end"].as_u64().unwrap() - page["start"].as_u64().unwrap() >= fetching);
    assert_has(&server, json!({"failed": true, "error.type": "upstream", "http.response.status_code": 502}));
    assert_has(
        &upstream,
        json!({"failed": true, "error.type": "upstream", "http.response.status_code": null}),
    );
    assert_has(&page, json!({"failed": true, "error.type": "effect", "phasegate.module": "custom_errors"}));
    proxy.wait_for_log("cannot export 1 spans");
    assert_eq!([counted(&proxy, "exported"), counted(&proxy, "failed")], [3.0, 1.0]);
}

#[test]
fn spans_are_flushed_at_a_restart_and_at_a_stop() {
    let (receiver, origin) = (Receiver::start(), echo());
    let proxy = traced(&origin.url(), &receiver.url, "").start();
    passed_on(&proxy, "/before", "Connection: close");
    assert_eq!(proxy.cli("restart", &[]).code, 0);
    assert_eq!(receiver.spans::<2>()[0]["url.path"], "/before");

    let pid = Pid::from_raw(proxy.status()["pid"].as_i64().unwrap() as i32).unwrap();
    passed_on(&proxy, "/after", "Connection: close");
    kill_process(pid, Signal::TERM).unwrap();
    assert_eq!(receiver.spans::<2>()[0]["url.path"], "/after");
}

#[test]
fn a_busy_collector_gets_the_batch_again_and_a_reload_moves_to_another() {
    let (collector, next, origin) = (Origin::new(), Receiver::start(), echo());
    let proxy = traced(&origin.url(), &collector.url(), "").start();
    passed_on(&proxy, "/", "");
    // Both tries come on one connection.
    let mut connection = collector.accept();
    let mut answer = |status: &str| {
        let batch = connection.request().body;
        connection.send(format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\n\r\n"));
        batch
    };
    assert_eq!(answer("503 Busy"), answer("401 No"));
    proxy.wait_for_log("status 401");
    assert_eq!(counted(&proxy, "failed"), 2.0);

    let config = std::fs::read_to_string(proxy.path("phasegate.toml")).unwrap();
    let config = config.replace(&format!("'{}'", collector.url()), &format!("'{}'", next.url));
    assert_eq!(proxy.write("phasegate.toml", config).cli("reload", &[]).code, 0);
    passed_on(&proxy, "/moved", "");
    assert_eq!(next.spans::<2>()[0]["url.path"], "/moved");
}

#[test]
fn a_folders_span_reaches_a_collector_over_tls() {
    let (site, authority) = (crate::content::files::folder("", ""), Authority::new("collector"));
    let identity = authority.issue(&["127.0.0.1"]);
    site.write("ca.pem", authority.pem()).write("both.pem", identity.cert + &identity.key);
    let receiver = Receiver::with_identity(Some(site.path("both.pem")));
    let config = std::fs::read_to_string(site.path("phasegate.toml")).unwrap();
    site.write(
        "phasegate.toml",
        format!("{config}[tracing]\nendpoint = '{}'\ntls.ca = 'ca.pem'", receiver.url),
    );
    let proxy = site.start();
    assert_eq!(proxy.connect().get("a", "/none").status(), 404);
    assert_has(
        &receiver.spans::<2>()[1],
        json!({"name": "folder", "phasegate.upstream": "site", "failed": false}),
    );
}

#[test]
fn a_collector_that_never_answers_costs_spans_but_no_request_and_no_stop() {
    let (collector, origin) = (Origin::new(), echo());
    let mut proxy = traced(&origin.url(), &collector.url(), "").start();
    let (mut client, long) = (proxy.connect(), "x".repeat(1000));
    eventually("the queue is full", || {
        for _ in 0..200 {
            assert_eq!(
                ask(&mut client, "GET", &format!("/{long}?{long}=1"), &format!("User-Agent: {long}"))
                    .status(),
                200
            );
        }
        (counted(&proxy, "dropped") > 0.0).then_some(())
    });
    drop(client);
    kill_process(Pid::from_child(proxy.child()), Signal::TERM).unwrap();
    assert!(eventually("it has stopped", || proxy.child().try_wait().unwrap()).success());
}

#[test]
fn check_names_mistakes() {
    for (endpoint, keys, message) in [
        ("localhost:4318", "", "must start with http://"),
        ("http://localhost:4318", "sample_rate = 10", "from 0 to 1"),
        ("http://localhost:4318", "sample_rate = '5%'", "expected a number without quotes"),
        ("http://localhost:4318", "sample_rate = nan", "from 0 to 1"),
        ("http://localhost:4318", "service_name = ' '", "from 1 to 255"),
        ("http://localhost:4318", "headers = { Content-Type = 'a/b' }", "describes the body"),
        ("http://localhost:4318", "headers = { content-length = '1' }", "frames the message"),
        ("http://localhost:4318", "trust_sampling_from = ['all']", "not an address"),
        ("http://localhost:4318", "tls = { verify = false }", "no use here"),
        ("http://localhost:4318", "sample_rat = 1", "sample_rate"),
    ] {
        let said = refusal(&traced("http://127.0.0.1:1", endpoint, keys));
        assert!(said.contains(message), "{said}");
    }
}

#[test]
fn check_warns_of_the_port_for_grpc() {
    for (endpoint, is_warned) in [("http://localhost:4317", true), ("http://localhost:4318", false)] {
        let ran = traced("http://127.0.0.1:1", endpoint, "").cli("check", &[]);
        assert_eq!((ran.code, ran.stderr.contains("OTLP over gRPC")), (0, is_warned), "{ran:?}");
    }
}
