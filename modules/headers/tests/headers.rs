//! Header rules, from their TOML to what each side gets.

use phasegate_engine::kit::{Request, Response, Test};
use phasegate_headers::Headers;

fn lines<'a>(headers: &'a [(String, String)], name: &str) -> Vec<&'a str> {
    headers.iter().filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| &**value).collect()
}

#[test]
fn the_upstream_gets_the_edited_request() {
    let mut test = Test::new::<Headers>(
        r#"
        [[request]]
        set = { X-Client = "{{ip}}", host = "app.internal" }
        add = { x-tag = "edge" }
        remove = ["X-Internal"]
        "#,
    );
    let request = Request::get("/").header("x-client", "a").header("x-client", "b");
    let outcome = test.send(request.header("x-tag", "own").header("x-internal", "1"));
    let forwarded = outcome.forwarded.unwrap();
    assert!(forwarded.headers.contains(&("X-Client".into(), "192.0.2.1".into())));
    assert_eq!(lines(&forwarded.headers, "x-client").len(), 1);
    assert_eq!(lines(&forwarded.headers, "x-tag"), ["own", "edge"]);
    assert_eq!((forwarded.header("x-internal"), forwarded.header("host")), (None, Some("app.internal")));
    assert_eq!(outcome.metrics, ["requests_edited"]);
}

#[test]
fn every_matching_rule_applies_in_order() {
    let mut test = Test::new::<Headers>(
        r#"response = [
            { set = { cache-control = "max-age=60" }, add = { set-cookie = "b=2" }, remove = ["set-cookie"] },
            { when = "http.response.code ge 500", set = { cache-control = "no-store", x-status = "{{status}}" } },
        ]"#,
    );
    let fine = test.upstream(Response::new(200).header("Set-Cookie", "a=1")).get("/");
    assert_eq!(lines(&fine.headers, "cache-control"), ["max-age=60"]);
    assert_eq!(lines(&fine.headers, "set-cookie"), ["b=2"]);
    let failed = test.upstream(Response::new(503)).get("/");
    assert_eq!(lines(&failed.headers, "cache-control"), ["no-store"]);
    assert_eq!((failed.header("x-status"), &failed.metrics), (Some("503"), &vec!["responses_edited"]));
}

#[test]
fn a_token_cannot_break_out_of_its_value() {
    let mut test =
        Test::new::<Headers>("response = [{ set = { link = '<{{path}}?{{query}}>; rel=canonical' } }]");
    let outcome = test.get("/%3E%0d%0aX:%201?>;a");
    assert_eq!(outcome.header("link"), Some("</%3E%0D%0AX:%201?%3E%3Ba>; rel=canonical"));
}

#[test]
fn a_rule_that_would_break_a_message_is_refused() {
    for (rule, words) in [
        ("set = { content-length = '0' }", "cannot be edited"),
        ("remove = ['Transfer-Encoding']", "cannot be edited"),
        ("remove = ['host']", "exactly one Host"),
        ("add = { Host = 'a' }", "exactly one Host"),
        ("set = { 'a b' = '1' }", "not a header name"),
        (r#"set = { a = "1\r\nb: 2" }"#, "control character"),
        ("set = { a = '1', A = '2' }", "set twice"),
        ("set = { a = '{{status}}' }", "no response yet"),
        ("when = 'ssl'", "does nothing"),
    ] {
        let error = Test::try_new::<Headers>(&format!("request = [{{ {rule} }}]")).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}
