//! Rate limits, from their TOML to what a client gets.

use std::time::Duration;

use phasegate_engine::kit::{Request, Test};
use phasegate_rate_limit::RateLimit;

fn limits(rules: &str) -> Test {
    Test::new::<RateLimit>(&format!("rules = [{rules}]"))
}

fn from(ip: &str) -> Request {
    Request::get("/").ip(ip)
}

#[test]
fn six_pass_and_the_seventh_is_told_when_to_return() {
    let mut test = limits("{ requests = 6, per = '1m' }");
    assert_eq!([(); 6].map(|()| test.get("/").status), [200; 6]);
    let refused = test.advance(Duration::from_millis(10_500)).get("/");
    assert_eq!((refused.status, refused.header("retry-after")), (429, Some("50")));
    assert_eq!((refused.forwarded.is_none(), refused.metrics), (true, vec!["limited"]));
    assert_eq!(test.advance(Duration::from_secs(50)).get("/").status, 200);
}

#[test]
fn the_limit_holds_across_the_end_of_a_window() {
    for shared in [true, false] {
        let mut test = limits(&format!("{{ requests = 10, per = '1m', shared = {shared} }}"));
        let mut passes = |after_seconds, offered| {
            test.advance(Duration::from_secs(after_seconds));
            (0..offered).filter(|_| test.get("/").status == 200).count()
        };
        assert_eq!([passes(0, 1), passes(55, 20), passes(10, 20), passes(50, 20)], [1, 9, 1, 9]);
    }
}

#[test]
fn a_client_is_an_address_or_an_ipv6_network() {
    for by in ["", ", by = 'ip.src'"] {
        let mut test = limits(&format!("{{ requests = 1, per = '1m' {by} }}"));
        let clients =
            ["192.0.2.1", "192.0.2.2", "192.0.2.1", "2001:db8::1", "2001:db8:0:1::1", "2001:db8::2"];
        assert_eq!(clients.map(|ip| test.send(from(ip)).status), [200, 200, 429, 200, 200, 429]);
    }
}

#[test]
fn by_chooses_who_shares_a_counter() {
    let mut test = limits(
        r#"{ requests = 1, per = '1m', by = ['http.request.headers["key"]', 'http.request.uri.path'] }"#,
    );
    let requests =
        [("192.0.2.1", "a", "/"), ("192.0.2.1", "b", "/"), ("192.0.2.1", "a", "/x"), ("192.0.2.2", "a", "/")];
    let statuses =
        requests.map(|(ip, key, path)| test.send(Request::get(path).ip(ip).header("key", key)).status);
    assert_eq!(statuses, [200, 200, 200, 429]);

    let mut test = limits("{ requests = 1, per = '1m', by = [] }");
    assert_eq!(["192.0.2.1", "192.0.2.2"].map(|ip| test.send(from(ip)).status), [200, 429]);
}

#[test]
fn a_request_with_no_key_or_with_two_counts_by_its_address() {
    let mut test = limits(r#"{ requests = 1, per = '1m', by = 'http.request.headers["key"]' }"#);
    assert_eq!(test.send(from("65.65.65.65").header("key", "AAAA")).status, 200);
    assert_eq!(["65.65.65.65", "192.0.2.2"].map(|ip| test.send(from(ip)).status), [200, 200]);
    assert_eq!(test.send(from("192.0.2.2").header("key", "new").header("key", "real")).status, 429);
}

#[test]
fn a_request_counts_against_each_rule_up_to_the_one_that_refuses_it() {
    let mut test = limits(
        r#"{ when = 'http.request.uri.path eq "/login"', requests = 1, per = '1m', status = 503 },
           { requests = 3, per = '1m' }"#,
    );
    let statuses = ["/login", "/login", "/", "/", "/"].map(|path| test.get(path).status);
    assert_eq!(statuses, [200, 503, 200, 200, 429]);
}

#[test]
fn twins_and_near_twins_count_a_request_once() {
    let rule = "{ requests = 2, per = '1m' }";
    let mut test = limits(&format!("{rule}, {rule}, {{ requests = 3, per = '1m' }}"));
    assert_eq!([(); 3].map(|()| test.get("/").status), [200, 200, 429]);
}

#[test]
fn all_of_sixty_four_rules_are_counted() {
    let rules: String = (1..=64).rev().map(|n| format!("{{ requests = {n}, per = '1m' }},")).collect();
    let mut test = limits(&rules);
    assert_eq!([(); 2].map(|()| test.get("/").status), [200, 429]);
    let error = Test::try_new::<RateLimit>(&format!("rules = [{rules} {{ requests = 1, per = '1s' }}]"));
    assert!(error.err().unwrap().contains("may have 64 rate limits"));
}

#[test]
fn a_limit_that_cannot_work_is_refused() {
    for (rule, words) in [
        ("requests = 0, per = '1m'", "at least 1 request"),
        ("requests = 1, per = '0s'", "at least \"1ms\""),
        ("requests = 1, per = 10", "with a unit"),
        ("requests = 1, per = '1m', by = 'ip.scr'", r#"did you mean "ip.src"?"#),
        ("requests = 1, per = '1m', by = ['ssl', '']", "the expression is empty"),
        ("requests = 1, per = '1m', by = 1", "an expression in quotes"),
        (&format!("requests = 1, per = '1m', by = {:?}", ["ssl"; 9]), "8 expressions"),
    ] {
        let error = Test::try_new::<RateLimit>(&format!("rules = [{{ {rule} }}]")).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}
