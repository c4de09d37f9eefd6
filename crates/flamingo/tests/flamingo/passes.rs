//! A pass means that it was checked, and checking loses no file.

use super::{Desk, always};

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
