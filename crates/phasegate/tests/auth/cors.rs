use phasegate::{
    kit::{Outcome, Request, Response, Test},
    modules::Cors,
};

use crate::auth::rig::{assert_has, refusal};

const APP: &str = "https://app.example";

fn zone(keys: &str) -> Test {
    Test::new::<Cors>(&format!("[[rules]]\n{keys}"))
}

fn from(origin: &str) -> Request {
    Request::get("/").header("origin", origin)
}

fn preflight(origin: &str, method: &str, headers: &str) -> Request {
    let request = Request::new("OPTIONS", "/").header("origin", origin);
    request.header("access-control-request-method", method).header("access-control-request-headers", headers)
}

fn cors_headers(outcome: &Outcome) -> Vec<String> {
    let lines = outcome.headers.iter().map(|(name, value)| format!("{name}: {value}"));
    lines.filter_map(|line| Some(line.strip_prefix("Access-Control-")?.into())).collect()
}

#[test]
fn an_origin_matches_whole_or_not_at_all() {
    let mut test =
        zone("origins = ['HTTPS://App.Example:443/', 'https://*.shop.example', 'http://[0::1]:3000']");
    for allowed in [APP, "https://a.shop.example", "https://a.b.shop.example", "http://[::1]:3000"] {
        assert_eq!(cors_headers(&test.send(from(allowed))), [format!("Allow-Origin: {allowed}")]);
    }
    for refused in [
        "http://app.example",
        "https://app.example:8443",
        "https://app.example.net",
        "https://shop.example",
        "https://.shop.example",
        "https://myshop.example",
        "https://a.shop.example:8443",
        "https://other.example/.shop.example",
        "null",
    ] {
        let outcome = test.send(from(refused));
        assert_eq!(
            (outcome.status, outcome.header("vary"), cors_headers(&outcome)),
            (200, Some("Origin"), vec![])
        );
    }
}

#[test]
fn a_preflight_is_answered_without_the_upstream() {
    let mut test = zone(&format!(
        "origins = ['{APP}']\nmethods = ['get', 'PUT']\nheaders = ['X-Key']\ncredentials = true\nmax_age = '1h'"
    ));
    let allowed = test.send(preflight(APP, "PUT", "x-key,accept"));
    assert_eq!((allowed.status, allowed.forwarded.is_none()), (204, true));
    assert_eq!(
        cors_headers(&allowed).join("; "),
        "Allow-Origin: https://app.example; Allow-Credentials: true; Allow-Methods: GET, PUT; \
         Allow-Headers: x-key, accept; Max-Age: 3600"
    );
    assert_has(allowed.header("vary").unwrap(), "Origin, Access-Control-Request-Method");
    for (request, part) in [
        (preflight("https://other.example", "PUT", ""), "origin"),
        (preflight(APP, "DELETE", ""), "method"),
        (preflight(APP, "PUT", "x-key, x-other"), "header"),
    ] {
        let refused = test.send(request);
        assert_eq!((refused.status, cors_headers(&refused)), (403, vec![]));
        assert_eq!(refused.header("vary"), allowed.header("vary"));
        assert_has(&refused.body, part);
    }
    assert!(test.send(Request::new("OPTIONS", "/").header("origin", APP)).forwarded.is_some());
}

#[test]
fn a_star_gives_every_request_the_same_response() {
    let mut test = zone("origins = ['*']\nmethods = ['*']\nheaders = ['*']\nexpose = ['ETag', 'X-Page']");
    for outcome in [test.get("/"), test.send(from(APP))] {
        assert_eq!(cors_headers(&outcome), ["Allow-Origin: *", "Expose-Headers: ETag, X-Page"]);
        assert_eq!(outcome.header("vary"), None);
    }
    let answer = test.send(preflight(APP, "PURGE", "authorization"));
    assert_eq!(cors_headers(&answer)[1..3], ["Allow-Methods: PURGE", "Allow-Headers: authorization"]);
}

#[test]
fn vary_keeps_what_the_upstream_said() {
    let mut test = zone(&format!("origins = ['{APP}']"));
    let cases: [(&[&str], _); 4] = [
        (&[], "Origin"),
        (&["Accept", "Cookie,"], "Accept, Cookie, Origin"),
        (&["origin"], "origin"),
        (&["*"], "*"),
    ];
    for (lines, merged) in cases {
        test.upstream(lines.iter().fold(Response::new(500), |it, line| it.header("Vary", line)));
        let vary: Vec<_> = test.get("/").headers.into_iter().filter(|(name, _)| name == "Vary").collect();
        assert_eq!(vary, [("Vary".into(), merged.into())]);
    }
    let mut test = zone("when = 'any(http.request.headers[\"origin\"][*] eq \"x\")'\norigins = ['*']");
    assert_eq!(test.get("/").header("vary"), Some("Origin"));
}

#[test]
fn the_upstreams_own_headers_count_only_where_no_rule_applies() {
    let mut test = zone(&format!("when = 'http.request.uri.path eq \"/\"'\norigins = ['{APP}']"));
    let upstream = Response::new(200).header("Access-Control-Allow-Origin", "*");
    test.upstream(upstream.header("Access-Control-Allow-Credentials", "true"));
    assert_eq!(cors_headers(&test.send(from(APP))), [format!("Allow-Origin: {APP}")]);
    assert_eq!(cors_headers(&test.send(from("https://other.example"))), [""; 0]);
    let elsewhere = test.get("/other");
    assert_eq!((cors_headers(&elsewhere).len(), elsewhere.header("vary")), (2, None));
}

#[test]
fn what_is_unsafe_or_could_never_match_is_an_error() {
    for (keys, message) in [
        ("origins = ['*']\ncredentials = true", "any site could act as your users"),
        ("origins = ['null']\ncredentials = true", "any site could act as your users"),
        ("origins = ['https://a']\ncredentials = true\nexpose = ['*']", "list the headers"),
        ("origins = []", "list an origin"),
        ("origins = ['*', 'https://a']", "write it alone"),
        ("origins = ['app.example']", "with its scheme"),
        ("origins = ['https://app.example/shop']", "without a path"),
        ("origins = ['https://app*.example']", "a wildcard comes first"),
        ("origins = ['https://app.example:*']", "the port"),
        ("origins = ['https://bücher.example']", "xn--"),
        ("origins = ['*']\nmethods = ['GET, PUT']", "not one name"),
        ("origins = ['*']\nmax_age = '2d'", "up to \"1d\""),
    ] {
        assert_has(&refusal::<Cors>(keys, ""), message);
    }
}
