//! A pass means that it was checked, and checking loses no file.

use super::{Desk, always, ok, server};

#[test]
fn a_report_replaces_only_an_earlier_report() {
    let (desk, target) = (Desk::with("urls", "/"), always("", ""));
    let run = |flags: &str| desk.flamingo(&format!("run urls {flags} --target {}", target.url()));
    for _ in 0..2 {
        run("--junit a.xml --html a.html").assert(0, "PASS");
    }
    let har = r#"{"log":{"entries":[]}}"#;
    std::fs::write(desk.path("a.har"), har).unwrap();
    std::fs::hard_link(desk.path("urls"), desk.path("twin")).unwrap();
    for flags in ["--html a.har", "--junit twin", "--junit new --html ./new"] {
        run(flags).assert(2, "would overwrite");
    }
    assert_eq!([desk.read("a.har"), desk.read("urls")], [har, "/"]);

    run("absent.toml --html a.html").assert(2, "absent.toml");
    assert_eq!(desk.read("a.html"), "", "an old pass is left behind");
}

#[test]
fn an_ignore_hides_only_what_it_names() {
    let json = |body: &str| always("Content-Type: application/json\r\n", body);
    let cookie = |line: &str| always(&format!("Set-Cookie: {line}\r\n"), "");
    let header = |line: &str| always(&format!("{line}\r\n"), "");
    for (legacy, new, too_narrow, enough) in [
        (json(r#"{"total":250}"#), json(r#"{"total":0}"#), "body", "json.total"),
        (json(r#"{"total":250}"#), json(r#"{"total":"#), "body", "json"),
        (json(r#"{"a":1,"a":"\":"}"#), json(r#"{"a":2,"a":"\":"}"#), "body", "json"),
        (cookie("sid.sig=1"), cookie("sid.sig=2"), "cookie.sid", "cookie.sid.sig"),
        (cookie("sid=1; Secure"), cookie("sid=2"), "cookie.sid", "cookie.sid*"),
        (cookie("sid=1; Secure"), always("", ""), "cookie.s", "cookie.sid"),
        (header("X-A.b: 1"), header("X-A.b: 2"), "header.x-a", "header"),
    ] {
        let desk = Desk::with("urls", "/");
        desk.compare(&format!("urls --ignore {too_narrow}"), &legacy, &new).assert(1, "1 different");
        desk.compare(&format!("urls --ignore {enough}"), &legacy, &new).assert(0, "1 alike");
    }
}

#[test]
fn a_file_that_was_mostly_not_replayed_is_no_pass_even_beside_a_good_one() {
    let (desk, legacy, new) = (Desk::with("good", "/\n".repeat(9)), always("", ""), always("", ""));
    for (text, code, said) in [
        ("/\nshop.example/a\nshop.example/b\n", 2, "2 of 3 entries cannot be read"),
        (r#"{"verb": "GET", "path": "/"}"#, 2, "\"request_uri\""),
        ("POST /a\n", 2, "other has nothing to send"),
        ("", 2, "other has nothing to send"),
        ("Our pages\n/a\n/b\n", 0, "1 unreadable"),
    ] {
        std::fs::write(desk.path("other"), text).unwrap();
        let ran = desk.compare("good other --junit junit", &legacy, &new);
        ran.assert(code, said);
        assert_eq!(ran.json["unchecked"].as_array().unwrap().len(), usize::from(code == 2));
        assert_eq!(desk.read("junit").contains("<error "), code == 2);
    }
    std::fs::create_dir(desk.path("empty")).unwrap();
    desk.compare("good empty", &legacy, &new).assert(2, "this folder has no");
    Desk::with("a.toml", "tests = []").compare("a.toml", &legacy, &new).assert(2, "has no test");
}

#[test]
fn two_sides_that_turn_most_requests_away_alike_are_no_pass() {
    let side = |status: u16| {
        server(move |request| match request.target() {
            "/" => ok("", ""),
            _ => format!("HTTP/1.1 {status} No\r\nContent-Length: 0\r\n\r\n").into(),
        })
    };
    let log = |status: u16| format!("::1 - - [x] \"GET /a HTTP/1.1\" {status} 1\n").repeat(2) + "/\n";
    let suite = |more: &str| format!("[[tests]]\nname = 'a'\nrequest.url = '/a'\n{more}\n");
    for (name, input, status, code) in [
        ("urls", "/\n/a\n/b\n".into(), 500, 2),
        ("urls", "/\n/\n/b\n".into(), 500, 0),
        ("urls", "/a\n".repeat(10), 401, 2),
        ("log", log(200), 401, 2),
        ("log", log(200), 301, 2),
        ("log", log(404), 404, 0),
        ("a.toml", suite("expect.status = 503"), 503, 0),
        ("a.toml", suite("expect.status = 503") + &suite("").repeat(2), 503, 2),
    ] {
        Desk::with(name, input).compare(name, &side(status), &side(status)).assert(code, "0 different");
    }
    let broken = side(500);
    Desk::with("a.toml", suite("expect.body_lacks = 'secret'"))
        .flamingo(&format!("run a.toml --target {}", broken.url()))
        .assert(1, "expected below 500");
}
