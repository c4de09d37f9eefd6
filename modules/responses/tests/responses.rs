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

#[test]
fn a_file_is_served_with_its_type_and_the_rules_headers() {
    let rule =
        "rules = [{ file = 'gone.HTML', status = 410, headers = { X-Path = '{{path}}', Vary = 'a' } }]";
    let files = [("gone.HTML", "\u{feff}{{status}} {{path}} {{ own }}\r\n".as_bytes())];
    let page = Test::try_with_files::<Responses>(rule, &files).unwrap().get("/%3C%0d");
    assert_eq!((page.status, &*page.body), (410, "410 /&lt;%0D {{ own }}\n"));
    let headers = ["content-type", "x-path", "vary"].map(|name| page.header(name).unwrap());
    assert_eq!(headers, ["text/html; charset=utf-8", "/%3C%0D", "a"]);
}

#[test]
fn a_wrong_file_or_header_is_refused() {
    for (rule, words) in [
        ("file = 'a.txt'", "cannot read a.txt"),
        ("file = 'a.bin'", "tells no type"),
        ("file = 'a.txt', body = 'a'", "not both"),
        ("headers.Content-Type = 'a/b'", "content_type"),
        ("headers.Content-Length = '1'", "cannot be edited"),
        ("headers.a = \"b\\r\\nc: d\"", "control character"),
        ("headers.Location = '{{raw_path}}'", "could choose the site"),
    ] {
        let error = Test::try_new::<Responses>(&format!("rules = [{{ {rule} }}]")).err().unwrap();
        assert!(error.contains(words), "{error}");
    }
}
