use phasegate::{
    kit::{Outcome, Request, Response, Test},
    modules::ForwardAuth,
};
use phasegate_testbed::{Origin, Proxy};

use crate::auth::rig::*;

const URL: &str = "http://login.test/verify";

fn zone(keys: &str, answer: Response) -> Test {
    let mut test = Test::new::<ForwardAuth>(&format!("[[rules]]\nurl = '{URL}'\n{keys}"));
    test.page(URL, answer);
    test
}

fn question(outcome: &Outcome) -> Vec<String> {
    let headers = outcome.fetches[0].headers.iter();
    headers.map(|(name, value)| format!("{}: {}", name.as_str(), value.as_bytes().escape_ascii())).collect()
}

fn asking(service: &Origin) -> (Proxy, Origin) {
    let rule = "[[zones.shop.modules.forward_auth.rules]]\nupstream_headers = ['X-User']\ntimeout = '30s'";
    start(&format!("{rule}\nurl = '{}'\n", service.url()))
}

#[test]
fn the_service_gets_the_chosen_headers_and_our_word_on_the_request() {
    let claims =
        ["X-Forwarded-Uri", "X_Forwarded_Method", "X-Original-URL", "If-None-Match", "Cookie", "X-Key"];
    let request = Request::post("https://Shop.Example:8443/a/../b?c=1").body("unseen");
    let request = claims.iter().fold(request, |request, name| request.header(name, "client"));
    let ours = [
        "X-Forwarded-Method: POST",
        "X-Forwarded-Proto: https",
        "X-Forwarded-Host: shop.example:8443",
        "X-Forwarded-Uri: /b?c=1",
        "X-Forwarded-For: 192.0.2.1",
        "X-Original-URI: /a/../b?c=1",
        "X-Request-Id: r1",
    ];
    let cases: [(_, &[&str]); 3] = [
        ("", &["Cookie: client"]),
        ("request_headers = ['x-key']", &["x-key: client"]),
        ("request_headers = ['*']", &["Cookie: client", "X-Key: client"]),
    ];
    for (keys, theirs) in cases {
        let outcome = zone(keys, Response::new(204)).send(request.clone());
        assert_eq!(question(&outcome), [theirs, &ours].concat());
        assert_eq!((outcome.status, outcome.fetches[0].cache_for.is_zero()), (200, true));
    }
}

#[test]
fn an_approval_passes_on_only_the_named_headers() {
    let answer =
        Response::new(200).header("remote-user", "ada").header("x-group", "a").header("x-group", "b");
    let answer = answer.header("x-private", "1").header("set-cookie", "id=2").body(vec![b'x'; 100_000]);
    let mut test = zone(
        "upstream_headers = ['Remote-User', 'X-Group', 'X-Admin']\nclient_headers = ['Set-Cookie']",
        answer,
    );
    let outcome = test.send(Request::get("/").header("x-admin", "yes").header("Remote_User", "root"));
    assert_eq!(forwarded(&outcome), ["Remote-User: ada", "X-Group: a", "X-Group: b"]);
    assert_eq!((outcome.header("set-cookie"), outcome.header("x-private")), (Some("id=2"), None));
    assert!(outcome.log_fields.contains(&("forward_auth.user".into(), "ada".into())));
}

#[test]
fn the_service_can_exchange_the_clients_credentials() {
    let keys = "when = 'http.request.uri.path eq \"/\"'\nupstream_headers = ['Authorization']";
    let mut test = zone(keys, Response::new(200).header("authorization", "inner"));
    let outcome = test.send(Request::get("/").header("authorization", "outer"));
    assert_eq!(question(&outcome)[0], "Authorization: outer");
    assert_eq!(forwarded(&outcome), ["Authorization: inner"]);
    assert_eq!(forwarded(&test.send(Request::get("/open").header("authorization", "inner"))), [""; 0]);
}

#[test]
fn a_denial_goes_to_the_client_and_anything_else_is_an_error() {
    let answer = |status| {
        let answer = Response::new(status).header("Location", "/login").header("Content-Type", "text/html");
        let answer = answer.header("Set-Cookie", "a=1").header("Set-Cookie", "b=2");
        answer.header("Connection", "x-hop").header("X-Hop", "1").body("<p>no")
    };
    for status in [301, 302, 303, 307, 308, 401, 403] {
        let outcome = zone("", answer(status)).get("/");
        let names: Vec<_> = outcome.headers.iter().map(|(name, _)| &**name).collect();
        assert_eq!(names, ["Content-Type", "Content-Length", "Location", "Set-Cookie", "Set-Cookie"]);
        assert_eq!(
            (outcome.status, outcome.header("content-type"), &*outcome.body),
            (status, Some("text/html"), "<p>no")
        );
        assert!(outcome.forwarded.is_none());
    }
    for status in [300, 304, 400, 404, 429, 500] {
        let outcome = zone("", answer(status)).get("/");
        assert_eq!(
            (outcome.status, outcome.header("location"), outcome.forwarded.is_none()),
            (502, None, true)
        );
    }
    assert_eq!(Test::new::<ForwardAuth>(&format!("[[rules]]\nurl = '{URL}'")).get("/").status, 503);
}

#[test]
fn mistakes_are_found_when_the_zone_loads() {
    for (keys, message) in [
        ("request_headers = ['X_Forwarded_Uri']", "always sends"),
        ("upstream_headers = ['X-Auth-*']", "no wildcards"),
        ("upstream_headers = ['X-A', 'x-a']", "given twice"),
        ("upstream_headers = ['Host']", "the client's to send"),
        ("timeout = '31s'", "the timeout must be"),
    ] {
        assert_has(&refusal::<ForwardAuth>(&format!("url = '{URL}'\n{keys}"), ""), message);
    }
}

#[test]
fn one_connection_carries_many_questions_and_one_that_closes_is_replaced() {
    let service = Origin::new();
    let (proxy, _origin) = asking(&service);
    let mut client = proxy.connect();
    let mut ask = |answer: &mut dyn FnMut()| {
        client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nhi");
        answer();
        client.response().text()
    };
    let (mut connection, mut opened) = (None, 0);
    for user in ["ada", "bo", "cy", "di"] {
        let text = ask(&mut || {
            loop {
                let open = connection.get_or_insert_with(|| {
                    opened += 1;
                    service.accept()
                });
                let question = open.request();
                assert_eq!(
                    (question.first_line(), question.header("content-length")),
                    ("GET / HTTP/1.1", None)
                );
                if user != "cy" || opened > 1 {
                    open.send(response(200, &format!("X-User: {user}\r\n"), "ok"));
                    break;
                }
                connection = None;
            }
        });
        assert_eq!(text, user);
    }
    assert_eq!(opened, 2);
}

#[test]
fn equal_requests_at_the_same_time_each_get_their_own_answer() {
    let service = Origin::new();
    let (proxy, _origin) = asking(&service);
    let mut pairs = [(); 2].map(|()| {
        let mut client = proxy.connect();
        client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
        (client, service.accept())
    });
    for ((client, connection), status) in pairs.iter_mut().zip([200, 403]) {
        connection.request();
        connection.send(response(status, "", ""));
        assert_eq!(client.response().status(), status);
    }
}

#[test]
fn a_denial_with_too_large_a_body_gets_the_stock_one() {
    let service = Origin::new().answering(|question| {
        response(401, "", &"x".repeat(question.header("authorization").unwrap().parse().unwrap()))
    });
    let (proxy, _origin) = asking(&service);
    assert_eq!(ask(&proxy, "65536").body.len(), 65_536);
    for size in ["65537", "1000000"] {
        assert_eq!(ask(&proxy, size).text(), "401 Unauthorized\n");
        assert_eq!(ask(&proxy, "2").text(), "xx");
    }
}

#[test]
fn a_kept_connection_does_not_outlive_a_denial_of_its_address() {
    let service = Origin::saying("ok");
    let (proxy, _origin) = asking(&service);
    assert_eq!(ask(&proxy, "a").status(), 200);
    let config = std::fs::read_to_string(proxy.path("phasegate.toml")).unwrap();
    proxy.write("phasegate.toml", config.replace("[server]", "[server]\nfetch_deny = ['127.0.0.1']"));
    assert_eq!(proxy.cli("reload", &[]).code, 0);
    assert_eq!(ask(&proxy, "a").status(), 503);
}

#[test]
fn the_probe_of_a_new_process_does_not_ask_the_service() {
    let service = Origin::new();
    let (proxy, _origin) = asking(&service);
    assert!(!service.has_waiting_connection() && !proxy.log().contains("probe failed"));
}
