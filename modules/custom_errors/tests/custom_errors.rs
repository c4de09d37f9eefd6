//! Error pages, from their TOML to what a client gets.

use std::time::Duration;

use phasegate_custom_errors::CustomErrors;
use phasegate_engine::kit::{Request, Response, Test};

const PAGE: &str = "http://pages.example/5xx";
const FETCHED_WITH_FALLBACK: &str = r#"
    [[rules]]
    when = "http.response.code ge 500"
    url = "http://pages.example/5xx"
    body = "Sorry, {{request_id}}"
"#;

fn with_rule(rule: &str) -> Test {
    Test::new::<CustomErrors>(&format!("rules = [{{ {rule} }}]"))
}

#[test]
fn the_fetched_page_replaces_the_body_and_keeps_the_status() {
    let mut test = Test::new::<CustomErrors>(FETCHED_WITH_FALLBACK);
    test.page(PAGE, Response::new(200).body("\u{feff}{{status}} {{reason}} at {{path}} for {{user}}"));
    test.upstream(Response::new(503).header("Retry-After", "5").header("Content-Encoding", "gzip"));

    let outcome = test.get("/cart");
    assert_eq!((outcome.status, &*outcome.body), (503, "503 Service Unavailable at /cart for {{user}}"));
    assert_eq!(outcome.header("content-type"), Some("text/html; charset=utf-8"));
    assert_eq!((outcome.header("retry-after"), outcome.header("content-encoding")), (Some("5"), None));
    assert_eq!(outcome.fetches[0].cache_for, Duration::from_secs(60));
    assert_eq!(outcome.metrics, ["pages_served"]);
}

#[test]
fn a_page_that_cannot_be_used_gives_way_to_the_rules_own_body() {
    let unusable = [Response::new(404).body("gone"), Response::new(302), Response::new(200).body(*b"\xff")];
    for page in unusable.map(Some).into_iter().chain([None]) {
        let mut test = Test::new::<CustomErrors>(FETCHED_WITH_FALLBACK);
        if let Some(page) = page {
            test.page(PAGE, page);
        }
        let outcome = test.upstream(Response::new(502)).get("/");
        assert_eq!((outcome.status, &*outcome.body), (502, "Sorry, r1"));
        assert_eq!(outcome.metrics, ["fetches_failed", "pages_served"]);
    }
}

#[test]
fn without_a_body_a_failed_fetch_leaves_the_response_alone() {
    let mut test = with_rule("url = 'http://pages.example', status = 503, timeout = '1s', cache_for = '0s'");
    let outcome = test.upstream(Response::new(500).body("original")).get("/");
    assert_eq!((outcome.status, &*outcome.body), (500, "original"));
    assert_eq!(
        (outcome.fetches[0].timeout, outcome.fetches[0].cache_for),
        (Duration::from_secs(1), Duration::ZERO)
    );
    assert_eq!(outcome.metrics, ["fetches_failed"]);
}

#[test]
fn tokens_are_escaped_for_the_content_type() {
    for (content_type, expected) in [
        ("text/html", "/&lt;script&gt;&quot;%0D%0A"),
        ("application/problem+json", r#"/\u003cscript\u003e\"%0D%0A"#),
        ("Text/Plain; charset=utf-8", "/<script>\"%0D%0A"),
    ] {
        let mut test = with_rule(&format!("body = '{{{{path}}}}', content_type = '{content_type}'"));
        let outcome = test.upstream(Response::new(404)).get("/%3Cscript%3E%22%0d%0a");
        assert_eq!((outcome.header("content-type"), &*outcome.body), (Some(content_type), expected));
    }
}

#[test]
fn a_page_shows_the_status_that_it_is_sent_with() {
    let outcome =
        with_rule("body = '{{status}} {{reason}}', status = 404").upstream(Response::new(403)).get("/");
    assert_eq!((outcome.status, &*outcome.body), (404, "404 Not Found"));
}

#[test]
fn only_a_rule_that_names_the_status_replaces_a_success() {
    let mut test = Test::new::<CustomErrors>(
        r#"rules = [
            { when = 'http.request.uri.path eq "/"', body = "by path" },
            { body = "any error" },
            { when = "http.response.code eq 202", body = "by status" },
        ]"#,
    );
    let bodies = [(200, "/"), (302, "/"), (202, "/"), (404, "/"), (404, "/x")]
        .map(|(status, path)| test.upstream(Response::new(status).body("original")).get(path).body);
    assert_eq!(bodies, ["original", "original", "by status", "by path", "any error"]);
}

#[test]
fn upgrades_bodiless_responses_and_grpc_are_never_touched() {
    let mut test = with_rule("when = 'http.response.code ge 100', body = 'page', status = 500");
    for status in [101, 204, 304] {
        assert_eq!(test.upstream(Response::new(status)).get("/").status, status);
    }
    let call = Request::post("/").header("content-type", "application/grpc+proto");
    assert_eq!(test.upstream(Response::new(502)).send(call).status, 502);
    assert_eq!(
        test.upstream(Response::new(200).header("content-type", "application/grpc")).get("/").status,
        200
    );
}

#[test]
fn a_mistaken_rule_is_refused() {
    for (rule, words) in [
        ("status = 404", "has no page"),
        ("body = '{{requestid}}'", r#"did you mean "request_id"?"#),
        ("body = '', cache_for = '1m'", "no effect"),
        ("url = 'pages.example'", "must start with http://"),
        ("url = 'http://pages.example', timeout = '31s'", "to \"30s\""),
    ] {
        let error = Test::try_new::<CustomErrors>(&format!("rules = [{{ {rule} }}]")).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}
