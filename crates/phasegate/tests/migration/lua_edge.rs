//! Shadow mode in front of NGINX with Lua. Both sides start from the matching configs in `legacy-vs-new`.

use std::process::Command;

use phasegate_testbed::{Message, Proxy};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    binary,
    migration::rig::{Nginx, Witness, causes_after, read, response, skipped, unused_address},
    workspace,
};

#[test]
fn two_proxies_that_agree_have_no_mismatch() {
    for mode in MODES {
        let found = run(mode, None, "");
        assert_eq!(found.causes, [""; 0], "{mode:?}");
        // The origin's own 301, 302, 403, 404, 429 and 503 could as well be NGINX's.
        assert_eq!(found.unattributed, if mode.has_header { 0.0 } else { 7.0 }, "{mode:?}");
    }
}

#[test]
fn a_firewall_rule_on_one_side_is_reported() {
    let legacy = ("firewall", json!({ "when": seeded() }));
    assert_legacy_only(&legacy, "legacy blocked with 403, new passed", &[HEADER, HEADER_AND_DEEP]);
    let new = format!("[[zones.shop.modules.firewall.rules]]\n{SEEDED}action = 'block'");
    assert_new_only(&new, "legacy passed, new blocked with 403 (firewall)", &MODES);
}

#[test]
fn a_rate_limit_on_one_side_is_reported() {
    let legacy =
        ("rate_limit", json!({ "when": ["starts_with", PATH, "/seeded"], "requests": 1, "seconds": 3600 }));
    assert_legacy_only(&legacy, "legacy blocked with 429, new passed", &[HEADER, HEADER_AND_DEEP]);
    let when = format!("when = 'starts_with({PATH}, \"/seeded\")'");
    let new = format!("[[zones.shop.modules.rate_limit.rules]]\n{when}\nrequests = 1\nper = '1h'");
    assert_new_only(&new, "legacy passed, new blocked with 429 (rate_limit)", &MODES);
}

#[test]
fn a_redirect_on_one_side_is_reported() {
    let legacy = ("redirects", json!({ "when": seeded(), "to": "/elsewhere", "status": 302 }));
    assert_legacy_only(&legacy, "legacy redirected with 302, new passed", &[HEADER, HEADER_AND_DEEP]);
    let new = format!("[[zones.shop.modules.redirects.rules]]\n{SEEDED}to = '/elsewhere'");
    assert_new_only(&new, "legacy passed, new redirected with 302 (redirects)", &MODES);
}

#[test]
fn a_response_header_on_one_side_is_reported() {
    let legacy = ("response_headers", json!({ "when": seeded(), "set": { "x-seeded": "1" } }));
    assert_legacy_only(&legacy, "only legacy sends x-seeded", &[DEEP, HEADER_AND_DEEP]);
    let new = format!("[[zones.shop.modules.headers.response]]\n{SEEDED}");
    assert_new_only(&format!("{new}set = {{ x-seeded = '1' }}"), "only new sends x-seeded", &MODES);
    assert_new_only(&format!("{new}remove = ['x-origin']"), "only legacy sends x-origin", &MODES);
}

#[test]
fn a_request_header_on_one_side_is_reported_if_it_changes_the_answer() {
    let legacy = ("request_headers", json!({ "when": seeded(), "set": { "x-seeded": "1" } }));
    assert_legacy_only(&legacy, "the body differs at status 200", &[DEEP, HEADER_AND_DEEP]);
    let new = format!("[[zones.shop.modules.headers.request]]\n{SEEDED}set = {{ x-seeded = '1' }}");
    assert_new_only(&new, "the body differs at status 200", &[DEEP, HEADER_AND_DEEP]);
}

#[test]
fn an_error_page_on_one_side_is_reported() {
    let body = "<p>Lost {{request_id}}</p>";
    let legacy = ("custom_errors", json!({ "when": ["eq", PATH, "/lost/404"], "body": body }));
    assert_legacy_only(&legacy, "the body differs at status 404", &[HEADER_AND_DEEP]);
    let new = format!(
        "[[zones.shop.modules.custom_errors.rules]]\nwhen = '{PATH} eq \"/lost/404\"'\nbody = '{body}'"
    );
    assert_new_only(&new, "the body differs at status 404", &MODES);
}

/// The modes in `seen_by` report it once and nothing else. The others report nothing, as docs/guides/shadow.md says.
#[track_caller]
fn assert_legacy_only(rule: &(&str, Value), cause: &str, seen_by: &[Mode]) {
    for mode in MODES {
        let expected = Vec::from_iter(seen_by.contains(&mode).then(|| format!("1 {cause}")));
        assert_eq!(run(mode, Some(rule), "").causes, expected, "{mode:?}");
    }
}

#[track_caller]
fn assert_new_only(rule: &str, cause: &str, seen_by: &[Mode]) {
    for mode in MODES {
        let expected = Vec::from_iter(seen_by.contains(&mode).then(|| format!("1 {cause}")));
        assert_eq!(run(mode, None, rule).causes, expected, "{mode:?}");
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Mode {
    has_header: bool,
    is_deep: bool,
}

struct Found {
    causes: Vec<String>,
    unattributed: f64,
}

/// Sends [`TRAFFIC`] through both proxies, each with one more rule if given.
fn run(mode: Mode, legacy_rule: Option<&(&str, Value)>, new_rule: &str) -> Found {
    let (site, folder, address) = (Witness::new(origin), TempDir::new().unwrap(), unused_address());
    let origin = site.origin.address().to_string();
    let copied = Command::new("cp")
        .arg("-R")
        .arg(workspace().join(TARGETS).join("lua-edge/."))
        .arg(folder.path())
        .status();
    assert!(copied.unwrap().success());
    let mut zone: Value = serde_json::from_str(&read(&format!("{TARGETS}/zones.jsonl"))).unwrap();
    if let Some((product, rule)) = legacy_rule {
        zone[product].as_array_mut().unwrap().push(rule.clone());
    }
    std::fs::write(folder.path().join("zones.jsonl"), zone.to_string()).unwrap();
    let report = if mode.has_header { "add_header X-Upstream-Status $upstream_status always;" } else { "" };
    let config = read(&format!("{TARGETS}/lua-edge/nginx.conf"))
        .replace("127.0.0.1:@PORT@;", &format!("{address}; {report}"))
        .replace("127.0.0.1:@ORIGIN_PORT@", &origin);
    let _nginx = Nginx::start(folder.path(), &config, address);

    let shadow =
        format!("upstream = 'app'\nmode = 'shadow'\nshadow.deep = {}", if mode.is_deep { 100 } else { 0 });
    let config = read(&format!("{TARGETS}/phasegate.toml"))
        .replace(":9901", ":0")
        .replace(":8080", ":0")
        .replace("127.0.0.1:3000", &origin)
        .replace("upstream = \"app\"", &shadow);
    let header = if mode.has_header { "upstream_status_header = 'X-Upstream-Status'" } else { "" };
    let proxy = Proxy::start(
        binary(),
        &format!("{config}\n{new_rule}\n[legacy]\nclient_address = 'none'\naddress = '{address}'\n{header}"),
    );

    let (mut client, mut passed) = (proxy.connect(), Vec::<&str>::new());
    for (line, headers, status) in TRAFFIC {
        let host = if headers.starts_with("Host") { "" } else { "Host: shop.example\r\n" };
        client.send(format!("{line} HTTP/1.1\r\n{host}{headers}\r\n"));
        let answer = if line.starts_with("HEAD") { client.head() } else { client.response() };
        assert!(answer.status() == status || line == "GET /seeded", "{line}: {answer:?}");
        assert_eq!(answer.header("x-upstream-status"), None);
        passed.extend(answer.header("x-origin").map(|_| line));
    }
    let causes = causes_after(&proxy, TRAFFIC.len());
    if !mode.is_deep {
        assert_eq!(site.seen(), passed, "the origin sees what NGINX passes, once");
    } else {
        assert!(site.seen().iter().all(|line| passed.contains(&&**line)), "{:?}", site.seen());
    }
    Found { causes, unattributed: skipped(&proxy, "unattributed") }
}

/// Answers with the status at the end of the path. Its pages for those are NGINX's own, as an origin's often are.
fn origin(request: &Message) -> String {
    let status = request.target().rsplit('/').next().and_then(|last| last.parse().ok()).unwrap_or(200);
    let location = if (300..400).contains(&status) { "Location: http://shop.example/there\r\n" } else { "" };
    let body = match status {
        200 => format!("seeded: {:?}, edge: {:?}", request.header("x-seeded"), request.header("x-edge")),
        _ => format!("<h1>{status}</h1><hr><center>nginx</center>"),
    };
    let headers =
        format!("Content-Type: text/html; charset=utf-8\r\nX-Origin: 1\r\nX-Powered-By: PHP\r\n{location}");
    let whole = response(status, &headers, &body);
    if request.head.starts_with("HEAD") { whole.replace(&body, "") } else { whole }
}

fn seeded() -> Value {
    json!(["eq", PATH, "/seeded"])
}

const TRAFFIC: [(&str, &str, u16); 26] = [
    ("GET /", "", 200),
    ("HEAD /", "", 200),
    ("POST /cart", "Content-Length: 0\r\n", 200),
    ("GET /status", "X-Internal: 1\r\n", 200),
    ("GET /admin/users", "", 403),
    ("HEAD /admin", "", 403),
    ("GET /x/../%61dmin", "", 403),
    ("GET /robot", "User-Agent: BadBot/2.0\r\n", 403),
    ("DELETE /orders/17", "", 405),
    ("GET /login", "", 200),
    ("GET /login", "", 200),
    ("GET /login", "", 429),
    ("GET /old?from=mail", "", 301),
    ("GET /help", "Host: help.shop.example\r\n", 307),
    ("GET /origin/301", "", 301),
    ("GET /origin/302", "", 302),
    ("GET /origin/403", "", 403),
    ("GET /origin/404", "", 404),
    ("GET /origin/429", "", 429),
    ("GET /origin/500", "", 500),
    ("HEAD /origin/500", "", 500),
    ("POST /%3Cb%3E/500", "Content-Length: 0\r\n", 500),
    ("GET /origin/503", "", 503),
    ("GET /lost/404", "", 404),
    ("GET /seeded-first", "", 200),
    ("GET /seeded", "", 200),
];

const BARE: Mode = Mode { has_header: false, is_deep: false };
const HEADER: Mode = Mode { has_header: true, is_deep: false };
const DEEP: Mode = Mode { has_header: false, is_deep: true };
const HEADER_AND_DEEP: Mode = Mode { has_header: true, is_deep: true };
const MODES: [Mode; 4] = [BARE, HEADER, DEEP, HEADER_AND_DEEP];

const TARGETS: &str = "flamingo-tests/legacy-vs-new/targets";
const PATH: &str = "http.request.uri.path";
const SEEDED: &str = "when = 'http.request.uri.path eq \"/seeded\"'\n";
