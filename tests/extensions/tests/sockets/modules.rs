use phasegate_testbed::{Origin, Proxy, Site};

use crate::sockets::{BINARY, CHUNKED, GET, OK, assert_recorded, begin, config, pattern};

fn with_module(name: &str, origin: &Origin) -> Proxy {
    Proxy::start(BINARY, &format!("{}[zones.shop.modules.{name}]", config(origin)))
}

#[test]
fn a_panic_costs_one_request_and_one_counted_log_line() {
    let origin = Origin::saying("ok");
    let mut proxy = with_module("crash", &origin);
    let mut client = proxy.connect();
    for (stage, status) in [("protect", 500), ("response", 500), ("log", 200)] {
        let response = client.get("a", &format!("/?{stage}"));
        assert_eq!(response.status(), status, "{stage}");
        assert!(!response.text().contains("crashed"), "the message is not for clients");
        let line = proxy.wait_for_log(&format!("crashed in {stage}"));
        assert!(line.contains("module crash panicked at ") && line.contains("modules.rs:"), "{line}");
        assert_eq!(client.get("a", "/").text(), "ok");
    }
    assert_recorded(&proxy, &[500, 200, 500, 200, 200, 200]);
    assert_eq!(proxy.log().matches("panicked").count(), 3);
    assert_eq!(proxy.metric("phasegate_module_failures_total{module=\"crash\",reason=\"panic\"}"), 3.0);
    assert!(proxy.child().try_wait().unwrap().is_none());
}

#[test]
fn a_body_is_invited_for_a_module_and_all_of_it_reaches_the_upstream() {
    let (origin, body) = (Origin::new(), pattern(300_000));
    let proxy = with_module("inspect", &origin);
    let mut client = proxy.connect();
    client.send("POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 300000\r\n\r\n");
    assert_eq!(client.response().status(), 100);
    assert!(!origin.has_waiting_connection(), "the module has not decided yet");

    std::thread::scope(|scope| {
        scope.spawn(|| _ = client.send(&body));
        let mut upstream = origin.accept();
        let request = upstream.request();
        assert_eq!((request.header("x-seen"), request.header("expect")), (Some("abcdefgh false"), None));
        assert!(request.body == body);
        upstream.send(OK);
    });
    assert_eq!(client.response().status(), 200, "there is no second 100");
}

#[test]
fn a_module_sees_a_chunked_body_without_its_framing() {
    let origin = Origin::new();
    let proxy = with_module("inspect", &origin);
    let mut client = proxy.connect();
    client.send("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n");
    client.send("2\r\nab\r\n").send("6\r\ncdefgh\r\n0\r\nx-sum: 8\r\n\r\n");
    let request = origin.accept().request();
    assert_eq!((request.header("x-seen"), &*request.text()), (Some("abcdefgh true"), "abcdefgh"));
    assert_eq!(request.trailers, "x-sum: 8\r\n");
}

#[test]
fn a_body_that_a_module_refuses_goes_nowhere() {
    let origin = Origin::new();
    let proxy = with_module("inspect", &origin);
    let mut client = proxy.connect();
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nspam");
    assert_eq!((client.response().status(), origin.has_waiting_connection()), (403, false));
    client.send(GET);
    assert_eq!(origin.accept().request().first_line(), "GET / HTTP/1.1");
}

#[test]
fn a_filtered_out_phase_does_not_wait_for_the_body() {
    let origin = Origin::new();
    let streaming = config(&origin).replace("servers =", "buffer_requests = false\nservers =");
    let proxy = Proxy::start(BINARY, &format!("{streaming}[zones.shop.modules.inspect]"));
    let mut client = proxy.connect();
    client.send("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\n");
    assert_eq!(origin.accept().head().header("x-seen"), None);
}

#[test]
fn a_transform_holds_nothing_back() {
    let origin = Origin::new();
    let proxy = with_module("shout", &origin);
    let (mut client, mut upstream) = begin(&proxy, &origin, GET);
    upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 2\r\nETag: \"v1\"\r\n\r\n");
    let head = client.head();
    assert_eq!((head.header("content-length"), head.header("etag")), (None, Some("W/\"v1\"")));
    upstream.send("o");
    assert_eq!(client.chunk(), b"O");
    upstream.send("k");
    let rest: Vec<_> =
        std::iter::repeat_with(|| client.chunk()).take_while(|chunk| !chunk.is_empty()).collect();
    assert_eq!(rest.concat(), b"K!");
}

#[test]
fn a_panic_in_a_transform_visibly_cuts_the_response_short() {
    let origin = Origin::new();
    let proxy = with_module("shout", &origin);
    let (mut client, mut upstream) = begin(&proxy, &origin, GET);
    upstream.send(CHUNKED).send("1\r\na\r\n");
    assert_eq!((client.head().status(), client.chunk()), (200, b"A".into()));
    upstream.send("1\r\n#\r\n0\r\n\r\n");
    assert_eq!(client.rest().unwrap_or_default(), b"", "the last chunk never comes");
    assert!(proxy.wait_for_log("cannot shout that").contains("module shout panicked"));

    let mut client = proxy.connect();
    assert_eq!(client.send("OPTIONS * HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n").response().status(), 400);
}

#[test]
fn a_module_chooses_the_upstream_for_one_request() {
    let (app, api) = (Origin::saying("app"), Origin::saying("api"));
    let steer =
        format!("[zones.shop.modules.steer]\napi = 'v2'\n[upstreams.v2]\nservers = ['{}']", api.url());
    let proxy = Proxy::start(BINARY, &(config(&app) + &steer));
    let mut client = proxy.connect();
    assert_eq!(
        ["/api/cart", "/cart", "/x/../api"].map(|path| client.get("a", path).text()),
        ["api", "app", "api"]
    );
}

#[test]
fn a_route_to_an_unknown_upstream_fails_the_check() {
    let config = config(&Origin::new()) + "[zones.shop.modules.steer]\napi = 'ap'";
    let ran = Site::new(BINARY, &config).cli("check", &[]);
    assert_eq!(ran.code, 1);
    assert!(ran.stderr.contains(r#"unknown upstream "ap"; did you mean "app"?"#), "{}", ran.stderr);
}
