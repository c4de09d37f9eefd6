//! Fixed responses, from their TOML to what a client gets.

use phasegate_engine::kit::Test;
use phasegate_responses::Responses;

#[test]
fn the_first_match_answers_without_the_upstream() {
    let mut test = Test::new::<Responses>(
        r#"rules = [
            { when = 'http.request.uri.path eq "/ping"', body = "pong" },
            { when = 'http.request.uri.path contains "p"', status = 410 },
        ]"#,
    );
    let pong = test.get("/ping");
    assert_eq!((pong.status, &*pong.body, pong.forwarded.is_none()), (200, "pong", true));
    assert_eq!(test.get("/past").body, "410 Gone\n");
    assert_eq!(test.get("/").body, "upstream");
}

#[test]
fn tokens_are_escaped_for_the_type() {
    let mut test = Test::new::<Responses>("rules = [{ body = '<p>{{path}}', content_type = 'text/html' }]");
    let page = test.get("/%3Cb%3E");
    assert_eq!((page.header("content-type"), &*page.body), (Some("text/html"), "<p>/&lt;b&gt;"));
}

#[test]
fn a_setting_without_effect_is_refused() {
    for (rule, words) in
        [("content_type = 'a/b'", "no effect"), ("status = 204, body = 'a'", "cannot have a body")]
    {
        let error = Test::try_new::<Responses>(&format!("rules = [{{ {rule} }}]")).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}
