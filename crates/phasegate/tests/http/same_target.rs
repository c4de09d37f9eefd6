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
    assert_eq!(forwarded(strip, "/dav;jsessionid=1/docs"), "/docs");

    let to_query = "[[rewrites.rules]]\nregex = '^/files/(.*)$'\npath = '/get'\nquery = 'name=$1'";
    assert_eq!(forwarded(to_query, "/files/a%3Bb%2520c"), "/get?name=a%3Bb%2520c");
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
