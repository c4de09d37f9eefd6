//! The firewall, from its TOML to what a client gets.

use phasegate_engine::kit::{Request, Test};
use phasegate_firewall::Firewall;

const ADMIN: &str = r#"
    [[rules]]
    when = 'ip.src in {10.0.0.0/8}'
    action = "allow"
    name = "office"

    [[rules]]
    when = 'starts_with(http.request.uri.path, "/admin")'
    action = "block"
"#;

#[test]
fn a_blocked_request_never_reaches_the_upstream() {
    let mut test = Test::new::<Firewall>(ADMIN);
    let blocked = test.get("/admin");
    assert_eq!((blocked.status, blocked.forwarded.is_none(), blocked.metrics), (403, true, vec!["blocked"]));
    assert_eq!(blocked.log_fields, [("firewall.blocked".into(), "2".into())]);
    let other = test.get("/cart");
    assert_eq!((other.status, other.metrics), (200, vec![]));
}

#[test]
fn no_spelling_of_a_path_gets_past_its_rule() {
    let mut test = Test::new::<Firewall>(ADMIN);
    for target in
        ["/x/../%61dmin", "//admin", "/a%2F..%2Fadmin", "/x/..;/admin", "/x\\..\\admin", "/%2561dmin"]
    {
        assert_eq!(test.get(target).status, 403, "{target}");
    }
}

#[test]
fn allow_ends_the_search() {
    let allowed = Test::new::<Firewall>(ADMIN).send(Request::get("/admin").ip("10.1.2.3"));
    assert_eq!((allowed.status, allowed.metrics), (200, vec!["allowed"]));
    assert_eq!(allowed.log_fields, [("firewall.allowed".into(), "office".into())]);
}

#[test]
fn log_goes_on_to_later_rules() {
    let rules = r#"rules = [
        { action = "log", name = "all" },
        { action = "log" },
        { action = "block", status = 404, body = "No {{path}} ({{request_id}})" },
        { action = "log" },
    ]"#;
    let outcome = Test::new::<Firewall>(rules).get("/a%0Ab");
    assert_eq!((outcome.status, &*outcome.body), (404, "No /a%0Ab (r1)"));
    assert_eq!(outcome.header("content-type"), Some("text/plain; charset=utf-8"));
    assert_eq!(outcome.metrics, ["logged", "logged", "blocked"]);
    assert_eq!(outcome.log_fields[1], ("firewall.logged".into(), "all,2".into()));
}

#[test]
fn an_error_shows_its_place_within_the_expression() {
    let error = Test::try_new::<Firewall>("[[rules]]\nwhen = 'ssl and http.hots eq \"a\"'\naction = 'block'");
    let expected = r#"unknown field "http.hots"; did you mean "http.host"?
 --> test.toml:2:17
  |
2 | when = 'ssl and http.hots eq "a"'
  |                 ^^^^^^^^^"#;
    assert_eq!(error.err().unwrap(), expected);
}

#[test]
fn no_mistake_turns_a_rule_off() {
    for (rule, words) in [
        ("action = 'blok'", r#"did you mean "block"?"#),
        ("when = 'ssl'", r#""action" is missing"#),
        ("action = 'allow', wehn = 'ssl'", r#"did you mean "when"?"#),
        ("action = 'allow', when = ''", "the expression is empty"),
        ("action = 'block', when = 'http.response.code eq 200'", "no response yet"),
        ("action = 'log', status = 403", "no effect"),
        ("action = 'allow', body = 'no'", "no effect"),
    ] {
        let error = Test::try_new::<Firewall>(&format!("rules = [{{ {rule} }}]")).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_raw_field_sees_the_dots_that_the_client_wrote() {
    let rule = r#"rules = [{ when = 'raw.http.request.uri.path contains "../"', action = "block" }]"#;
    let mut test = Test::new::<Firewall>(rule);
    assert_eq!(test.get("/a/../b").status, 403);
    assert_eq!(test.get("/b?back=../a").status, 200);
}
