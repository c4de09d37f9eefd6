//! From a zone's TOML to the policy that the host gets.

use std::time::Duration;

use phasegate_cache::Cache;
use phasegate_engine::kit::Test;
use phasegate_module::cache::CachePolicy;

fn policy(toml: &str, target: &str) -> CachePolicy {
    Test::new::<Cache>(toml).get(target).cache.unwrap().policy().clone()
}

fn keyed(key: &str, query: &str) -> String {
    let mut kept = String::new();
    policy(&format!("key = {key}"), "/").query.write(Some(query), |piece| kept += piece);
    kept
}

#[test]
fn an_empty_table_leaves_everything_to_the_upstream() {
    assert_eq!(policy("", "/"), CachePolicy::default());
}

#[test]
fn the_first_matching_rule_decides_and_inherits_the_rest() {
    let toml = r#"stale_if_error = "1h"
        rules = [
            { when = 'http.request.uri.path eq "/cart"', bypass = true },
            { when = 'http.request.uri.path ne "/"', max_wait = "1s" },
        ]"#;
    let [cart, page, home] = ["/cart", "/page", "/"].map(|target| policy(toml, target));
    assert_eq!([cart.bypass, page.bypass, home.bypass], [true, false, false]);
    assert_eq!([page.max_wait, home.max_wait].map(|time| time.as_secs()), [1, 10]);
    assert_eq!(page.stale_if_error, Duration::from_secs(3600));
}

#[test]
fn the_narrowest_status_comes_first() {
    let seconds = Duration::from_secs;
    assert_eq!(
        policy("force_lifetime = { ANY = '1s', 4XX = '2s', 404 = '3s' }", "/").forced_lifetimes,
        [(404..=404, seconds(3)), (400..=499, seconds(2)), (200..=599, seconds(1))]
    );
    assert_eq!(
        policy("default_lifetime = '5s'", "/").default_lifetimes,
        [(200..=200, seconds(5)), (301..=302, seconds(5))]
    );
}

#[test]
fn the_query_is_kept_sorted_filtered_or_ignored() {
    assert_eq!(keyed("{}", "b=1&&a"), "?b=1&&a");
    assert_eq!(keyed("{ query = 'sorted' }", "b=2&a=9&b=1"), "?a=9&b=2&b=1");
    assert_eq!(keyed("{ query = 'ignored' }", "a=1;b&%70=2"), "");
    assert_eq!(keyed("{ ignore_params = ['utm_*', 'id'] }", "utm_a=1&idx=2&id=3"), "?idx=2");
    assert_eq!(keyed("{ only_params = ['page'] }", "a=1&page=2"), "?page=2");
}

#[test]
fn a_parameter_cannot_hide_from_the_key() {
    assert_eq!(keyed("{ ignore_params = ['utm'] }", "utm=1;page=2"), "?utm=1;page=2");
    assert_eq!(keyed("{ only_params = ['page'] }", "%70age=2&x=1"), "?%70age=2");
}

#[test]
fn mistakes_are_named_with_their_line() {
    for (toml, message) in [
        ("stale_if_eror = '1s'", r#"did you mean "stale_if_error"?"#),
        ("default_lifetime = 10", r#"a duration such as "10m""#),
        ("default_lifetime = { 20 = '1s' }", r#""20" is not a status"#),
        ("force_lifetime = { 429 = '1s' }", "never stored"),
        ("force_lifetime = { 4xx = '1s', 4XX = '2s' }", "twice"),
        ("key = { query = 'ignored', only_params = ['a'] }", "leave one of them out"),
        ("key = { ignore_params = ['a=1'] }", "a parameter's name"),
        ("key = { cookies = [''] }", "a cookie's whole name"),
        ("rules = [{ bypass = true, force_lifetime = '1s' }]", "would do nothing"),
        (&format!("key = {{ headers = [{}] }}", "'a',".repeat(65)), "over the limit of 64"),
    ] {
        let error = Test::try_new::<Cache>(&format!("\n{toml}")).err().unwrap();
        assert!(error.contains(message) && error.contains("test.toml:2"), "{error}");
    }
}
