//! Redirects, from their TOML to what a client gets.

use phasegate_engine::kit::{Request, Test};
use phasegate_redirects::Redirects;

fn location(rule: &str, target: &str) -> String {
    let outcome = Test::new::<Redirects>(&format!("rules = [{{ {rule} }}]")).get(target);
    assert_eq!(outcome.status, 302);
    outcome.header("location").unwrap().into()
}

#[test]
fn the_first_match_answers() {
    let mut test = Test::new::<Redirects>(
        r#"rules = [
            { when = 'http.request.uri.path eq "/old"', to = "/new", status = 301 },
            { when = 'http.request.uri.path contains "old"', to = "/other" },
        ]"#,
    );
    let moved = test.get("/old?a=1");
    assert_eq!((moved.status, moved.header("location")), (301, Some("/new")));
    assert_eq!((moved.forwarded.is_none(), moved.metrics), (true, vec!["redirected"]));
    assert_eq!(test.get("/older").header("location"), Some("/other"));
    assert_eq!(test.get("/new").status, 200);
}

#[test]
fn the_query_is_kept_as_written_when_asked() {
    let rule = "to = '/new', preserve_query = true";
    assert_eq!(location(rule, "/?x=%26+y&z"), "/new?x=%26+y&z");
    assert_eq!(location(rule, "/"), "/new");
    assert_eq!(location("to = '/new?a=1#top', preserve_query = true", "/?b=2"), "/new?a=1&b=2#top");
    assert_eq!(location("to = '/new?{{query}}'", "/"), "/new");
}

#[test]
fn the_raw_path_survives_a_change_of_scheme() {
    let rule = "to = 'https://{{ host }}{{raw_path}}'";
    assert_eq!(location(rule, "/a%2Fb/c%20d;v=1"), "https://test.example/a%2Fb/c%20d;v=1");
}

#[test]
fn a_client_cannot_lead_to_another_site() {
    for (to, target, expected) in [
        ("{{path}}/", "//other.example", "/other.example/"),
        ("{{path}}/", "/%5Cother.example", "/%5Cother.example/"),
        ("{{path}}/", "/%09/other.example", "/%09/other.example/"),
        ("{{raw_path}}/", "///other.example", "/other.example/"),
        ("{{raw_path}}/", "/\\other.example", "/%5Cother.example/"),
        ("{{path}}/{{query}}", "/?other.example", "/other.example"),
        ("/{{query}}", "/?/other.example", "/%2Fother.example"),
        ("https://shop.example{{path}}", "/@other.example", "https://shop.example/@other.example"),
    ] {
        assert_eq!(location(&format!("to = '{to}'"), target), expected);
    }
}

#[test]
fn a_request_without_a_host_is_refused_when_the_redirect_needs_one() {
    let mut test = Test::new::<Redirects>("rules = [{ to = 'https://{{host}}{{path}}' }]");
    let outcome = test.send(Request::get("/other.example").header("Host", ""));
    assert_eq!((outcome.status, outcome.header("location")), (400, None));
}

#[test]
fn a_client_cannot_add_a_header_or_an_argument() {
    assert_eq!(location("to = '/new{{path}}'", "/%0d%0aSet-Cookie:%20a"), "/new/%0D%0ASet-Cookie:%20a");
    assert_eq!(location("to = '/login?next={{path}}'", "/a&admin=1"), "/login?next=/a%26admin%3D1");
}

#[test]
fn an_unsafe_or_mistaken_rule_is_refused() {
    for (rule, words) in [
        ("to = '{{query}}'", "starts with /"),
        ("to = '{{method}}://a.example'", "starts with /"),
        ("to = 'shop.example/new'", "starts with /"),
        ("to = ''", "starts with /"),
        ("to = '/{{path}}'", "would start with //"),
        ("to = 'https://{{path}}'", "no host"),
        ("to = 'https://shop.example{{query}}'", "could choose the site"),
        ("to = '/{{pth}}'", r#"did you mean "path"?"#),
        ("to = '/', status = 304", "not a redirect"),
    ] {
        let error = Test::try_new::<Redirects>(&format!("rules = [{{ {rule} }}]")).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}
