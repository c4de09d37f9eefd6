//! Rewrites, from their TOML to what the upstream gets.

use phasegate_engine::kit::Test;
use phasegate_rewrites::Rewrites;

fn zone(rules: &str) -> Test {
    Test::new::<Rewrites>(&format!("rules = [{rules}]"))
}

#[test]
fn each_kind_of_rule_gives_its_target() {
    for (rule, target, expected) in [
        ("prefix = '/api/', path = '/'", "/api/a%20b?c", "/a%20b?c"),
        ("prefix = '/api/', path = '/'", "/other;v=1", "/other;v=1"),
        ("path = '/$$'", "/a?b", "/$?b"),
        ("preserve_query = false", "/a;v=1?b", "/a;v=1"),
        (r"regex = '^/(\w+)/(\d+)$', path = '/$1', query = 'id=$2'", "/item/7?b", "/item?id=7&b"),
        ("regex = '^/q/(.*)', path = '/q', query = 'a=$1'", "/q/x&admin=1", "/q?a=x%26admin%3D1"),
        ("regex = '^/q/(.*)', path = '/$1'", "/q/a%3Fb", "/a%3Fb"),
    ] {
        assert_eq!(zone(&format!("{{ {rule} }}")).get(target).forwarded.unwrap().target, expected, "{rule}");
    }
}

#[test]
fn only_the_first_rule_that_fits_applies() {
    let mut test = zone(
        "{ prefix = '/x', path = '/y' }, { prefix = '/a', path = '/b', headers = { x-was = '/a' } }, { path = '/c' }",
    );
    let forwarded = test.get("/a/1").forwarded.unwrap();
    assert_eq!((&*forwarded.target, forwarded.header("x-was")), ("/b/1", Some("/a")));
}

#[test]
fn a_client_cannot_climb_out_of_the_new_prefix() {
    assert_eq!(zone("{ prefix = '/files', path = '/public/' }").get("/files../secret").status, 400);
    let mut joined = zone("{ regex = '^/t/(.*)-(.*)', path = '/public/$1$2' }");
    for target in ["/t/.-./secret", "/t/.%-2e/secret", "/t/..%-2fsecret", "/t/..%-3b/secret", "/t/a%-00"] {
        assert_eq!(joined.get(target).status, 400, "{target}");
    }
    assert_eq!(zone("{ regex = '^/t/(.*)-', path = '/public/$1;v=1/a' }").get("/t/..-").status, 400);
}

#[test]
fn a_mistaken_rule_is_refused() {
    for (rule, words) in [
        ("prefix = '/a'", "changes nothing"),
        ("prefix = '/a', regex = 'a', path = '/'", "not both"),
        ("prefix = '/a%20', path = '/'", "never match"),
        ("regex = '(a)', path = '/$2'", "no group 2"),
        ("regex = '(', path = '/'", "invalid regex"),
        ("path = '/a?b'", "put the rest in"),
        ("path = '/a/../b'", "without .."),
        ("path = '/{{host}}/'", "no tokens"),
        ("query = 'from={{path}}'", "no tokens"),
        ("path = '/', headers = { x-was = '{{path}}' }", "no tokens"),
        ("path = 'a'", "starts with /"),
    ] {
        let error = Test::try_new::<Rewrites>(&format!("rules = [{{ {rule} }}]")).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_long_list_rewrites_as_a_short_one_does() {
    let rules = r"{ regex = '^/api/v1/(.*)', path = '/1/$1' }, { regex = '(?i)\.HTM$', path = '/2' },
        { prefix = '/a/b/', path = '/3/' }, { regex = '^/shop/item$', path = '/4' }, { regex = '^/[0-9]+$', path = '/5' },
        { when = 'http.request.uri.query eq \x22q\x22', prefix = '/a/', path = '/6/' }".replace(r"\x22", "\"");
    let others: String =
        (0..100).map(|at| format!("{{ regex = '^/other{at}/(.*)', path = '/$1' }}, ")).collect();
    let [mut short, mut long] = [zone(&rules), zone(&(others + &rules))];
    for target in [
        "/api/v1/x",
        "/api%2Fv1/x%2Fy",
        "/x.htm",
        "/a%2Fb/c",
        "/shop;v=1/item",
        "/12",
        "/a/c?q",
        "/a/c",
        "/API/v1/x",
    ] {
        assert_eq!(
            long.get(target).forwarded.unwrap().target,
            short.get(target).forwarded.unwrap().target,
            "{target}"
        );
    }
    assert_eq!(long.get("/other77/x").forwarded.unwrap().target, "/x");
}
