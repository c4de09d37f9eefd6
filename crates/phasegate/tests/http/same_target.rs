//! A request names the same thing after the proxy as before, but for what a rule changes.

use proptest::prelude::*;

use crate::http::protection::{seeded, zone};

fn forwarded(toml: &str, target: &str) -> String {
    let outcome = zone(toml).get(target);
    outcome.forwarded.unwrap_or_else(|| panic!("{target} got {}", outcome.status)).target
}

const REST: &str = r"[a-z](/|//|[a-z]|\.[a-z]|;v=1|%3B|%2F|%2f|%25|%2520|%20|%41|%C3%A9|%FF|é|\+|:|@){0,6}";

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, ..seeded() })]

    #[test]
    fn a_rewrite_carries_the_rest_of_the_path_over_as_it_was_written(rest in REST) {
        let escaped = rest.replace('é', "%C3%A9");
        for rule in ["prefix = '/app/'\npath = '/v2/'", "prefix = '/app'\npath = '/v2/'", "regex = '^/app/(.*)$'\npath = '/v2/$1'"] {
            let outcome = zone(&format!("[[rewrites.rules]]\n{rule}")).get(&format!("/app/{rest}?q=%3B"));
            prop_assert_eq!(outcome.forwarded.unwrap().target, format!("/v2/{escaped}?q=%3B"));
        }
    }

    #[test]
    fn a_zone_that_only_judges_forwards_every_byte(rest in REST, dots in r"(|/\.\./a|/%2e%2e/a|/\.\.;/a|/\./a)") {
        let target = format!("/a/{rest}{dots}");
        let outcome = zone("[[firewall.rules]]\nwhen = 'http.request.uri.path eq \"/admin\"'\naction = 'block'").get(&target);
        // The path has too many readings.
        prop_assume!(outcome.status != 400);
        prop_assert_eq!(outcome.forwarded.unwrap().target, target);
    }
}

#[test]
fn an_escaped_semicolon_is_a_part_of_the_name() {
    let strip = "[[rewrites.rules]]\nprefix = '/dav/'\npath = '/'";
    assert_eq!(forwarded(strip, "/dav/docs%3Bold/"), "/docs%3Bold/");
    assert_eq!(forwarded(strip, "/dav%3Bold/docs"), "/dav%3Bold/docs");

    let to_query = "[[rewrites.rules]]\nregex = '^/files/(.*)$'\npath = '/get'\nquery = 'name=$1'";
    assert_eq!(forwarded(to_query, "/files/a%3Bb%2520c"), "/get?name=a%3Bb%2520c");
}

fn rewritten(rule: &str, target: &str) -> String {
    forwarded(&format!("rewrites.rules = [{{ {rule} }}]"), target)
}

#[test]
fn an_escaped_slash_stays_in_its_segment() {
    let project = "regex = '^/p/([^/]+)/(.*)$', path = '/projects/$1/files/$2'";
    for (rule, target, expected) in [
        (project, "/p/grp%2Fproj/readme", "/projects/grp%2Fproj/files/readme"),
        (project, "/p/%2f/a%2Fb", "/projects/%2f/files/a%2Fb"),
        (project, "/p/grp%2Fproj", "/p/grp%2Fproj"),
        ("regex = '^/pkg/([^/]+)$', path = '/npm/$1'", "/pkg/@scope%2Fname", "/npm/@scope%2Fname"),
        ("regex = '^/pkg/([^/]+)$', path = '/npm', query = 'n=$1'", "/pkg/a%2Fb", "/npm?n=a%2Fb"),
        ("prefix = '/app', path = '/v2/'", "/app%2Fa", "/v2/%2Fa"),
        ("prefix = '/api/', path = '/'", "/api%2Fa%2Fb", "/a%2Fb"),
        ("regex = '^/api/(.*)', path = '/$1'", "/api%2Fa%2Fb", "/a%2Fb"),
    ] {
        assert_eq!(rewritten(rule, target), expected, "{rule}");
    }
}

#[test]
fn the_parameters_of_a_replaced_segment_end_the_new_path() {
    let strip = "prefix = '/app/', path = '/'";
    let item = r"regex = '^/item/(\d+)$', path = '/item', query = 'id=$1'";
    for (rule, target, expected) in [
        (strip, "/app;jsessionid=1/y", "/y;jsessionid=1"),
        (strip, "/app;a=1;b=2/x;c=3/y", "/x;c=3/y;a=1;b=2"),
        (strip, "/app;a%2Fb/y", "/app;a%2Fb/y"),
        (item, "/item/7;jsessionid=1", "/item;jsessionid=1?id=7"),
        (r"regex = '^/item/(\d+)$', path = '/i/$1'", "/item/7;jsessionid=1", "/i/7;jsessionid=1"),
    ] {
        assert_eq!(rewritten(rule, target), expected, "{rule}");
    }
}

#[test]
fn normalization_changes_only_what_its_keys_name() {
    let table = "[normalization]\nlowercase = true\nmerge_slashes = true\ntrailing_slash = 'add'";
    assert_eq!(forwarded(table, "//%41/Docs%3BOld%2FX;V=1"), "/a/docs%3Bold%2Fx;v=1/");
}

#[test]
fn a_redirect_leads_to_the_same_path() {
    let mut zone = zone("[[redirects.rules]]\nto = 'https://shop.example{{path}}'\nstatus = 308");
    let outcome = zone.get("/dav/docs%3Bold/a%2Fb%2520c");
    assert_eq!(outcome.header("location"), Some("https://shop.example/dav/docs%3Bold/a%2Fb%2520c"));
}
