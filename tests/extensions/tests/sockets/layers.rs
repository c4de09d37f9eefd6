use phasegate_testbed::Origin;

use crate::sockets::{CHUNKED, GET, OK, assert_recorded, begin, config, with_layer};

#[test]
fn a_layer_edits_headers_both_ways() {
    let origin = Origin::new();
    let proxy = with_layer("stamp", &config(&origin));
    let mut client = proxy.connect();
    client.send("GET /a?b HTTP/1.1\r\nHost: a\r\nX-Mixed-Case: 1\r\n\r\n");
    let mut upstream = origin.accept();
    let request = upstream.request();
    assert_eq!((request.target(), request.header("x-layer-saw")), ("/a?b", Some("127.0.0.1")));
    assert_eq!(request.headers("x-forwarded-for"), ["127.0.0.1"]);
    assert!(request.head.contains("x-mixed-case: 1"), "the case is lost, as documented");

    upstream.send("HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\n").send(OK);
    let response = client.response();
    assert_eq!(response.status(), 200, "the interim response is lost, as documented");
    assert_eq!((response.header("x-layer"), &*response.text()), (Some("stamp"), "ok"));
    assert_recorded(&proxy, &[200]);
}

#[test]
fn the_first_layer_is_the_outermost() {
    let origin = Origin::new();
    let proxy = with_layer("order", &config(&origin));
    let mut client = proxy.connect();
    client.send(GET);
    assert_eq!(origin.accept().request().headers("x-passed"), ["outer", "inner"]);
}

#[test]
fn a_layers_own_answer_is_logged_and_counted_once() {
    let origin = Origin::saying("ok");
    let proxy = with_layer("gate", &config(&origin));
    let mut client = proxy.connect();
    let refused = client.get("a", "/private");
    assert_eq!((refused.status(), &*refused.text()), (401, "who are you?"));
    assert_eq!(client.get("a", "/").text(), "ok");
    assert_recorded(&proxy, &[401, 200]);
}

#[test]
fn a_timeout_is_a_500_and_ends_the_request_inside() {
    let silent = Origin::new();
    let proxy = with_layer("timeout", &config(&silent));
    assert_eq!(proxy.connect().get("a", "/").status(), 500);
    proxy.wait_for_log("a tower layer failed: request timed out");
    assert_recorded(&proxy, &[499]);
}

#[test]
fn a_concurrency_limit_holds_for_all_workers_together() {
    let origin = Origin::new();
    let proxy = with_layer("limit", &config(&origin).replace("workers = 1", "workers = 2"));
    let (mut client, mut upstream) = begin(&proxy, &origin, GET);
    let mut others: Vec<_> = (0..16).map(|_| proxy.connect()).collect();
    others.iter_mut().for_each(|other| assert_eq!(other.get("a", "/").status(), 503));
    upstream.send("HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n");
    assert_eq!(client.response().status(), 204);

    let (mut client, mut upstream) = begin(&proxy, &origin, GET);
    upstream.send(OK);
    assert_eq!(client.response().status(), 200);
}

#[test]
fn changed_bodies_are_framed_anew() {
    let origin = Origin::new().answering(|request| {
        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{}", request.body.len(), request.text())
    });
    let proxy = with_layer("bodies", &config(&origin));
    let post = |path| format!("POST {path} HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\nx");
    let mut client = proxy.connect();
    let whole = client.send(post("/whole")).response();
    assert_eq!((whole.header("content-length"), &*whole.text()), (Some("4"), "xxxx"));
    let streamed = client.send(post("/streamed")).response();
    assert_eq!((streamed.header("content-length"), &*streamed.text()), (None, "xxxx"));
    assert!(
        client.send(post("/stale-length")).try_response().is_err(),
        "no byte may pass the declared length"
    );
    proxy.wait_for_log("a tower layer failed");
}

#[test]
fn a_layer_that_fails_or_panics_costs_one_request() {
    let origin = Origin::saying("ok");
    let proxy = with_layer("faulty", &config(&origin));
    let mut client = proxy.connect();
    for (path, cause) in [
        ("/before", "before the upstream"),
        ("/after", "after the upstream"),
        ("/error", "the database is away"),
        ("/forgetful", "a layer dropped the request's extensions"),
    ] {
        assert_eq!(client.get("a", path).status(), 500, "{path}");
        assert!(proxy.wait_for_log(cause).contains("a tower layer failed: "), "{path}");
        assert_eq!(client.get("a", "/").text(), "ok");
    }
    assert_eq!(proxy.log().matches("failed").count(), 4);
}

#[test]
fn a_panic_in_a_layers_body_visibly_cuts_the_response_short() {
    let origin = Origin::new();
    let proxy = with_layer("faulty", &config(&origin));
    let (mut client, mut upstream) = begin(&proxy, &origin, GET);
    upstream.send(CHUNKED).send("1\r\na\r\n");
    assert_eq!((client.head().status(), client.chunk()), (200, b"a".into()));
    upstream.send("1\r\n#\r\n0\r\n\r\n");
    assert_eq!(client.rest().unwrap_or_default(), b"", "the last chunk never comes");
    assert!(proxy.wait_for_log("in the body").contains("a tower layer failed: panicked at "));
    assert_eq!(proxy.connect().get("a", "/error").status(), 500);
}
