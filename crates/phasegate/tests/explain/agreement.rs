//! `explain` and the live proxy agree on generated configs and requests, and so does the replay of each capture.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use fastrand::Rng;
use phasegate_testbed::{Message, Origin, Proxy};
use serde_json::{Value, json};

use crate::{
    binary,
    explain::{Capturing, explain},
};

#[test]
fn explain_and_the_live_proxy_agree() {
    let configs = std::env::var("EXPLAIN_CONFIGS").map_or(20, |count| count.parse().unwrap());
    let mut kinds = BTreeSet::new();
    for seed in 0..configs {
        let mut random = Rng::with_seed(seed);
        let received = Received::default();
        let [app, api, legacy] = ["app", "api", "legacy"].map(|name| origin(name, &received));
        let page = Origin::saying(PAGE);
        let is_open = seed % 20 >= 16;
        let config = config(&mut random, is_open, &app, &api, &legacy, &page);
        let proxy = Proxy::start(binary(), &config);
        let capturing = Capturing::start(&proxy, "http.response.code ge 0", REQUESTS);

        let mut sent = 0;
        while sent < REQUESTS {
            let request = Request::new(&mut random, sent);
            // It has a counter of its own, so the count is known.
            for count in 1..=if random.u8(..4) == 0 { 2 } else { 1 } {
                let (live, told) = (request.send(&proxy, &received), request.explain(&proxy, count));
                assert_eq!(
                    expected(&told),
                    live,
                    "seed {seed}, {request:?}, count {count}\n{config}\n{told:#}"
                );
                let outcome = &told["outcome"];
                let kind =
                    ["fallback", "answered_by", "replaced_by", "reason"].map(|key| outcome[key].as_str());
                kinds.insert(kind.into_iter().flatten().next().unwrap_or("forwarded").to_owned());
                sent += 1;
            }
        }
        capturing.finish(&proxy);
        let replayed = proxy.cli("explain", &["--capture", "captures.json"]);
        let same = replayed.stdout.matches("the same outcome as live").count();
        assert_eq!((replayed.code, same), (0, REQUESTS), "seed {seed}\n{config}\n{}", replayed.stdout);
    }
    let wanted = "forwarded firewall rate_limit redirects custom_errors mode unknown_host legacy_when";
    assert!(wanted.split(' ').all(|kind| kinds.contains(kind)) && kinds.len() >= 14, "only {kinds:?}");
}

/// Which server got what.
type Received = Arc<Mutex<Option<(&'static str, Message)>>>;

fn origin(name: &'static str, received: &Received) -> Origin {
    let received = received.clone();
    Origin::new().answering(move |request| {
        *received.lock().unwrap() = Some((name, request.clone()));
        let status = request.header("x-status").unwrap_or("200");
        let (length, body) = match status {
            "204" => ("", ""),
            _ => ("Content-Length: 5\r\n", if request.head.starts_with("HEAD") { "" } else { "hello" }),
        };
        format!("HTTP/1.1 {status} Any\r\n{}\r\n{length}\r\n{body}", ORIGIN_HEADERS.join("\r\n"))
    })
}

/// An open config protects nothing, so it needs no zone for `"*"`, and unknown hosts go to its legacy proxy.
fn config(
    random: &mut Rng,
    is_open: bool,
    app: &Origin,
    api: &Origin,
    legacy: &Origin,
    page: &Origin,
) -> String {
    let trusted = if random.bool() { "trusted_proxies = ['127.0.0.1']" } else { "" };
    let mut config = format!(
        "[server]\nworkers = 1\n{trusted}\n[[listeners]]\nname = 'http'\naddress = '127.0.0.1:0'\n\
         [upstreams.app]\nservers = ['{}']\n[upstreams.api]\nservers = ['{}']\n",
        app.url(),
        api.url()
    );
    let has_legacy = is_open || random.bool();
    if has_legacy {
        config += &format!(
            "[legacy]\nclient_address = 'none'\naddress = '{}'\n[cohorts.some]\nshare = 50\nby = 'client'\n",
            legacy.address()
        );
        if !is_open {
            config += "[zones.others]\nhosts = ['*']\nmode = 'legacy'\n";
        }
    }
    for (zone, host) in [("shop", "shop.example"), ("rest", "*.example")] {
        config += &format!("[zones.{zone}]\nhosts = ['{host}']\n");
        config += pick(random, &["upstream = 'app'\n", "upstream = 'app'\n", "upstream = 'api'\n", ""]);
        config += pick(random, &["max_body_size = '10B'\n", ""]);
        if has_legacy {
            let when = format!("legacy_when = '{}'\n", pick(random, CONDITIONS));
            config += pick(
                random,
                &["mode = 'legacy'\n", "mode = 'shadow'\n", "cohort = 'some'\n", &when, &when, ""],
            );
        }
        config += &format!("[zones.{zone}.modules]\n");
        let fetched = format!("url = '{}/sorry'", page.url());
        let modules: [(&str, &[&str]); 9] = [
            (
                "rewrites.rules",
                &[
                    "prefix = '/api/', path = '/'",
                    "regex = '^/item/(\\d+)$', path = '/item', query = 'id=$1'",
                ],
            ),
            (
                "firewall.rules",
                &[
                    "action = 'block'",
                    "action = 'allow'",
                    "action = 'log'",
                    "action = 'block', status = 451, body = '{{ip}} {{request_id}}'",
                ],
            ),
            ("rate_limit.rules", &["requests = 1, per = '1h', by = 'http.request.headers[\"x-number\"]'"]),
            (
                "redirects.rules",
                &[
                    "to = '/in?from={{path}}'",
                    "to = '{{scheme}}://{{host}}/new', status = 308, preserve_query = true",
                ],
            ),
            ("responses.rules", &["body = 'fixed {{method}} {{query}}'"]),
            (
                "routes.rules",
                &["upstream = 'api'", "upstream = 'api', redirects = [{ from = 'http://inner/', to = '/' }]"],
            ),
            (
                "headers.request",
                &["set = { x-client = '{{ip}}' }", "remove = ['x-a']", "add = { x-a = '{{raw_path}}' }"],
            ),
            ("headers.response", &["set = { x-seen = '{{status}} {{path}}' }", "remove = ['x-origin']"]),
            (
                "custom_errors.rules",
                &["body = '<p>{{status}} {{path}}</p>'", "body = 'gone', status = 410", &fetched],
            ),
        ];
        for (key, choices) in modules {
            if is_open && ["firewall.rules", "rate_limit.rules"].contains(&key) {
                continue;
            }
            let rules: Vec<_> = (0..random.usize(..3))
                .map(|_| {
                    let may_be_broad = !["firewall", "redirects", "responses", "rewrites"]
                        .iter()
                        .any(|it| key.starts_with(it));
                    let when = if may_be_broad && random.bool() { "true" } else { pick(random, CONDITIONS) };
                    let reads_body = key.starts_with("firewall") && random.u8(..3) == 0;
                    let when = if reads_body { r#"http.request.body.raw contains "short""# } else { when };
                    format!("{{ when = '{when}', {} }}", pick(random, choices))
                })
                .collect();
            config += &format!("{key} = [{}]\n", rules.join(", "));
        }
    }
    config
}

#[derive(Debug)]
struct Request {
    method: &'static str,
    host: &'static str,
    target: &'static str,
    headers: Vec<String>,
    body: Option<&'static str>,
    status: &'static str,
}

impl Request {
    fn new(random: &mut Rng, number: usize) -> Self {
        let method = pick(random, &["GET", "GET", "GET", "POST", "POST", "HEAD", "OPTIONS"]);
        let status = pick(random, &["200", "200", "204", "302", "404", "503"]);
        let mut headers = vec![format!("X-Status: {status}"), format!("X-Number: {number}")];
        headers.extend(HEADERS.iter().filter(|_| random.u8(..4) == 0).map(|line| line.to_string()));
        Self {
            host: pick(
                random,
                &["shop.example", "shop.example", "SHOP.example.:80", "a.example", "a.example", "other.test"],
            ),
            target: pick(random, TARGETS),
            body: (method == "POST").then(|| pick(random, &["short", "longer than ten bytes"])),
            method,
            headers,
            status,
        }
    }

    fn send(&self, proxy: &Proxy, received: &Received) -> Value {
        let Self { method, target, host, .. } = self;
        let length = self.body.map_or(String::new(), |body| format!("Content-Length: {}\r\n", body.len()));
        let (headers, body) = (self.headers.join("\r\n"), self.body.unwrap_or(""));
        let mut client = proxy.connect();
        client.send(format!("{method} {target} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n{length}\r\n{body}"));
        let response = if *method == "HEAD" { client.head() } else { client.response() };
        let upstream = match received.lock().unwrap().take() {
            Some(("legacy", _)) => return json!("legacy"),
            upstream => upstream.map(|(name, request)| {
                assert_eq!(request.text(), body);
                json!([name, request.first_line(), steady(request.head.lines().skip(1))])
            }),
        };
        let body = steady([&*response.text()].into_iter());
        json!([upstream, response.status(), steady(response.head.lines().skip(1)), body])
    }

    fn explain(&self, proxy: &Proxy, count: u8) -> Value {
        let (url, count) = (format!("http://{}{}", self.host, self.target), count.to_string());
        let mut args = vec![&*url, "-X", self.method, "--count", &count, "--fetch-body", PAGE];
        args.extend(["--upstream-status", self.status, "--upstream-body", "hello"]);
        args.extend(ORIGIN_HEADERS.iter().flat_map(|line| ["--upstream-header", line]));
        args.extend(self.headers.iter().flat_map(|line| ["-H", line]));
        args.extend(self.body.iter().flat_map(|body| ["--data", body]));
        explain(proxy, &args)
    }
}

/// What [`Request::send`] should give, if `told` is right.
fn expected(told: &Value) -> Value {
    let (outcome, text) = (&told["outcome"], |value: &Value| value.as_str().unwrap().to_owned());
    if outcome["action"] == "legacy" {
        return json!("legacy");
    }
    let lines = |list: &Value| steady(list.as_array().unwrap().iter().map(|line| line.as_str().unwrap()));
    let (request, response) = (&outcome["upstream"], &outcome["response"]);
    let upstream = request.is_object().then(|| {
        let first = format!("{} {} HTTP/1.1", text(&request["method"]), text(&request["target"]));
        json!([request["name"], first, lines(&request["headers"])])
    });
    json!([upstream, response["status"], lines(&response["headers"]), lines(&json!([response["body"]]))])
}

/// Without what the clock, the connection and the request's id decide.
fn steady<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<String> {
    let is_noise =
        |line: &&str| line.is_empty() || line.starts_with("Date: ") || *line == "Connection: close";
    let word = |word: &'a str| match word {
        _ if word.len() == 32 && word.bytes().all(|byte| byte.is_ascii_hexdigit()) => "ID",
        _ if word.parse().is_ok_and(|seconds| (3000..=3600).contains(&seconds)) => "HOUR",
        _ => word,
    };
    lines
        .filter(|line| !is_noise(line))
        .map(|line| line.split(' ').map(word).collect::<Vec<_>>().join(" "))
        .collect()
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

const REQUESTS: usize = 24;
const PAGE: &str = "<h1>{{status}} for {{path}}</h1>";
const ORIGIN_HEADERS: [&str; 4] =
    ["X-Origin: 1", "Location: http://inner/a", "Connection: x-inner", "X-Inner: 1"];
const CONDITIONS: &[&str] = &[
    r#"starts_with(http.request.uri.path, "/admin")"#,
    r#"starts_with(http.request.uri.path, "/api") or http.request.uri.path contains "item""#,
    r#"http.request.uri.query contains "b=2""#,
    r#"http.request.method eq "POST""#,
    r#"any(http.request.headers["x-a"][*] eq "1")"#,
    r#"http.x_forwarded_for contains "198.51""#,
    "ip.src in {198.51.100.0/24}",
    "ssl",
];
const TARGETS: &[&str] = &[
    "/",
    "/admin",
    "/x/../%61dmin/",
    "/admin/..;/cart",
    "//api//v1?a=1&b=2",
    "/api/v1",
    "/api/a%2Fb",
    "/item/7?b=2",
    "/cart?",
    "/caf%C3%A9;v=1",
    "/a%00b",
];
const HEADERS: &[&str] = &[
    "X-A: 1",
    "X-Forwarded-For: 198.51.100.7",
    "X-Forwarded-Proto: https",
    "X-Request-Id: given-id",
    "X_Real_IP: 203.0.113.1",
    "Connection: x-a",
    "Max-Forwards: 0",
    "Via: 1.1 edge",
    "TE: trailers",
];
