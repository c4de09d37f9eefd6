//! Revalidation, and the use of stale responses.

use phasegate_testbed::eventually;

use crate::cache::rig::*;

const STALE: &str = "Cache-Control: max-age=60\r\nAge: 61\r\nETag: \"v\"\r\n";

fn not_modified(headers: &str) -> String {
    format!("HTTP/1.1 304 Not Modified\r\n{headers}\r\n")
}

#[test]
fn a_304_renews_the_entry_and_updates_its_headers() {
    let rig = Rig::new("", |_, number| match number {
        1 => reply(200, &format!("{STALE}X-Kept: 1\r\nX-Changed: 1\r\n"), "body"),
        _ => not_modified("Cache-Control: max-age=600\r\nx-changed: 2\r\nContent-Length: 0\r\n"),
    });
    rig.get("/", "");
    let (renewed, hit) = (rig.get("/", "If-None-Match: \"clients\"\r\n"), rig.get("/", ""));
    assert_eq!(rig.seen()[1].headers("if-none-match"), ["\"v\""]);
    assert_eq!(status(&renewed), "phasegate; fwd=stale; fwd-status=304; stored");
    assert_eq!(status(&hit), "phasegate; hit");
    for answer in [renewed, hit] {
        assert_eq!((answer.status(), &*answer.text()), (200, "body"));
        assert_eq!((answer.header("x-kept"), answer.headers("x-changed")), (Some("1"), vec!["2"]));
    }
}

#[test]
fn a_304_for_another_body_is_not_believed() {
    let rig = Rig::new("", |request, number| match request.header("if-none-match") {
        Some(_) => not_modified("ETag: \"other\"\r\n"),
        None => reply(200, STALE, number),
    });
    assert_eq!([0; 2].map(|_| rig.get("/", "").text()), ["1", "3"]);
}

#[test]
fn a_cookie_that_comes_with_a_304_goes_to_that_client_alone() {
    let rig = Rig::new("", |request, number| match request.header("if-none-match") {
        Some(_) => not_modified("Cache-Control: max-age=600\r\nSet-Cookie: id=1\r\n"),
        None => reply(200, STALE, number),
    });
    let answers = [0; 3].map(|_| rig.get("/", ""));
    assert_eq!(answers.each_ref().map(|it| it.header("set-cookie")), [None, Some("id=1"), None]);
    assert_eq!(answers.map(|it| it.text()), ["1", "1", "3"]);
}

#[test]
fn stale_is_served_at_once_while_one_refresh_runs() {
    let (origin, proxy) = by_hand("stale_while_revalidate = '1h'");
    let mut client = ask(&proxy, "/", "");
    let mut upstream = fetched(&origin);
    upstream.send(reply(200, STALE, "old"));
    client.response();
    for _ in 0..3 {
        let stale = client.get("a", "/");
        assert!(stale.text() == "old" && stale.head.contains("phasegate; hit; ttl=-"), "{stale:?}");
    }
    drop(client);
    assert_eq!(upstream.request().header("if-none-match"), Some("\"v\""));
    upstream.send(reply(200, FRESH, "new"));
    eventually("it is refreshed", || (proxy.connect().get("a", "/").text() == "new").then_some(()));
    assert_eq!(proxy.metric("phasegate_upstream_requests_total"), 2.0);
}

#[test]
fn stale_stands_in_for_errors_unless_it_must_be_revalidated() {
    let rig =
        Rig::new("stale_if_error = '1h'\ndefault_lifetime = { 5xx = '1h' }", |request, number| {
            match (request.target(), number) {
                ("/strict", ..=2) => reply(200, &format!("{STALE}Cache-Control: must-revalidate\r\n"), "old"),
                (_, ..=2) => reply(200, STALE, "old"),
                (_, 3) => reply(503, "", "down"),
                _ => "not HTTP\r\n\r\n".into(),
            }
        });
    ["/", "/strict"].into_iter().for_each(|target| _ = rig.get(target, ""));
    let (for_503, for_garbage) = (rig.get("/", ""), rig.get("/", ""));
    assert_eq!([for_503.text(), for_garbage.text()], ["old", "old"]);
    assert_eq!(status(&for_503), "phasegate; fwd=stale; fwd-status=503; detail=stale-if-error");
    assert_eq!(status(&for_garbage), "phasegate; fwd=stale; detail=stale-if-error");
    assert_eq!(rig.get("/strict", "").status(), 502);
}

#[test]
fn an_entry_expires_by_the_clock() {
    let rig = Rig::counting("force_lifetime = '200ms'", FRESH);
    assert_eq!(rig.get("/", "").text(), "1");
    let again = eventually("it expires", || Some(rig.get("/", "")).filter(|it| it.text() == "2"));
    assert!(status(&again).contains("fwd=stale; fwd-status=200"));
}
