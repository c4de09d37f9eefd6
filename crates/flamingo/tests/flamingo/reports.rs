//! What the reports say, and that text from outside stays text in them.

use std::{
    process::Command,
    sync::{Arc, Mutex},
};

use phasegate_testbed::program;
use serde_json::json;

use super::{Desk, always, ok, server};

#[test]
fn legacy_and_new_are_never_swapped() {
    let (desk, legacy, new) = (Desk::with("urls", "/"), always("A: x\r\n", ""), always("A: y\r\n", ""));
    let ran = desk.compare("urls --junit junit --html html", &legacy, &new);
    ran.assert(1, "legacy:   x\n  new:      y\n");
    assert!(
        desk.read("junit").contains("legacy:   x\n  new:      y\n")
            && desk.read("junit").contains(r#"failures="1""#)
    );
    let example = &ran.json["causes"][0]["examples"][0];
    assert_eq!([&example["legacy"], &example["new"]], ["x", "y"]);
    for (side, target) in [("legacy", &legacy), ("new", &new)] {
        assert!(example["curl"][side].as_str().unwrap().contains(&target.address().to_string()));
        assert_eq!(ran.json["sides"][side]["url"], target.url());
    }
    let row = "<th>header.a</th><td><mark>x</mark></td><td><mark>y</mark></td>";
    assert_eq!([row, "<th>legacy<th>new"].map(|part| desk.read("html").matches(part).count()), [2, 2]);
}

#[test]
fn the_curl_line_sends_the_same_request_whatever_is_in_it() {
    let text = "';touch${IFS}owned;'$(id)`id`\"\\!{a,b}[1]";
    let headers =
        json!([{ "name": "X-`a`", "value": format!("{text} é") }, { "name": "Empty", "value": "" }]);
    for (path, body) in [(format!("/{text}"), format!("@{text}\n")), (format!("/../é{text}"), "a\0b".into())]
    {
        let request = json!({ "method": "PUT", "url": format!("http://shop.example{path}"), "headers": headers, "postData": { "text": body } });
        let desk = Desk::with("a.har", json!({ "log": { "entries": [{ "request": request }] } }).to_string());
        let seen = Arc::new(Mutex::new(Vec::new()));
        let noted = seen.clone();
        let new = server(move |request| {
            let headers =
                ["host", "x-`a`", "empty", "accept", "content-type"].map(|name| request.header(name));
            noted.lock().unwrap().push(format!("{} {headers:?} {}", request.first_line(), request.text()));
            ok("", "other")
        });
        let ran = desk.compare("a.har --unsafe-methods", &always("", ""), &new);
        let line = ran.json["causes"][0]["examples"][0]["curl"]["new"].as_str().unwrap();
        program("curl", "apt-get install curl");
        assert!(
            Command::new("bash")
                .args(["-c", line])
                .current_dir(desk.path(""))
                .output()
                .unwrap()
                .status
                .success(),
            "{line}"
        );
        let seen = seen.lock().unwrap();
        let sent: Vec<_> = seen.iter().filter(|it| it.starts_with("PUT ")).collect();
        assert_eq!(sent[0], sent[1], "{line}");
        assert!(!desk.path("owned").exists());
    }
}

#[test]
fn credentials_are_neither_sent_nor_shown_unless_asked() {
    let headers = json!([{ "name": "Authorization", "value": "Bearer hush-header" }]);
    let request = json!({ "method": "GET", "url": "http://a/?access_token=hush-query", "headers": headers });
    let desk = Desk::with("a.har", json!({ "log": { "entries": [{ "request": request }] } }).to_string());
    let legacy = always("Set-Cookie: id=hush-cookie\r\n", "");
    let new = server(|request| {
        ok("", format!("you said {}", request.header("authorization").unwrap_or("nothing")))
    });
    desk.compare("a.har", &legacy, &new).assert(1, "you said nothing");

    let ran = desk.compare("a.har --send-credentials --html html --junit junit", &legacy, &new);
    ran.assert(1, "you said Bearer [hidden]");
    ran.assert(1, "\"$SECRET_AUTHORIZATION\"");
    for report in [ran.text, ran.json.to_string(), desk.read("html"), desk.read("junit")] {
        assert!(report.contains("hidden") && !report.contains("hush"), "{report}");
    }
    desk.compare("a.har --send-credentials --show-secrets", &legacy, &new).assert(1, "hush-cookie");
}

#[test]
fn secrets_are_known_by_their_shape_and_as_copies_too() {
    let test =
        "[[tests]]\nname = 't'\nrequest = { url = '/?pass=hush-1', headers = { x-app-key = 'hush-2' } }";
    let desk = Desk::with("suite.toml", test);
    let headers = "Location: http://u:hush@a/?code=hush\r\nX-Id: eyJh.eyJz.hush\r\n";
    let ran = desk.compare(
        "suite.toml --html html --junit junit",
        &always("", ""),
        &always(headers, "hush-1 hush-2"),
    );
    ran.assert(1, "http://[hidden]@a/?code=[hidden]");
    for report in [ran.text, ran.json.to_string(), desk.read("html"), desk.read("junit")] {
        assert!(report.contains("pass=HIDDEN") && !report.contains("hush"), "{report}");
    }
}

#[test]
fn hostile_text_stays_text_in_chromium_and_on_the_terminal() {
    let hostile =
        r#"</td></table>"'><script>document.title='owned'</script><img/src=x/onerror=alert(1)>]]><!--"#;
    let new =
        always(&format!("A: {hostile}\r\nSet-Cookie: <img>=1\r\n"), format!("{hostile}\x1b[2J\u{202e}"));
    let desk = Desk::with("<img>", format!("/{hostile}"));
    let ran = desk.compare("<img> --html report.html --ignore json.<img>", &always("", ""), &new);
    ran.assert(1, r"\u{1b}[2J\u{202e}");

    let mut chromium = Command::new(program("chromium", "apt-get install chromium"));
    chromium.args([
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]);
    chromium
        .arg(format!("--user-data-dir={}", desk.path("profile").display()))
        .arg("--dump-dom")
        .arg(desk.path("report.html"));
    let page = String::from_utf8(chromium.output().unwrap().stdout).unwrap();
    assert!(page.contains("<title>Flamingo: FAIL</title>"), "{page}");
    assert!(
        page.contains(&format!("<td>{}</td>", hostile.replace('<', "&lt;").replace('>', "&gt;"))),
        "{page}"
    );
    assert!(["<script", "<img", "<!--"].iter().all(|markup| !page.contains(markup)), "{page}");
}
