//! Modules and layers in front of a legacy proxy.

use phasegate_testbed::{Origin, Proxy, eventually};

use crate::sockets::{BINARY, OK, config, pattern, with_layer};

fn in_front_of(legacy: &Origin, app: &Origin) -> String {
    format!(
        "{}[zones.shop.modules]\nleave = {{}}\ncrash = {{}}\ninspect = {{}}\nshout = {{}}\n\
         firewall.rules = [{{ when = 'starts_with(http.request.uri.path, \"/admin\")', action = 'block' }}]\n\
         [legacy]\naddress = '{}'\nkeepalive_timeout = '5m'\nclient_address = 'none'",
        config(app),
        legacy.address()
    )
}

#[test]
fn asking_or_panicking_while_failing_open_hands_over_the_request_untouched() {
    let (legacy, app) = (Origin::new(), Origin::new());
    let proxy = Proxy::start(BINARY, &in_front_of(&legacy, &app));
    let (mut client, mut behind) = (proxy.connect(), None);
    for query in ["normalize", "forward", "normalize-panic", "forward-panic"] {
        let request =
            format!("GET /a/../%62?{query} HTTP/1.1\r\nhOST:a\r\nX-A:  mine\r\nConnection: x-a\r\n\r\n");
        client.send(&request);
        let behind = behind.get_or_insert_with(|| legacy.accept());
        assert_eq!(behind.head().head, request);
        behind.send(OK);
        assert_eq!(client.bytes(OK.len()), OK.as_bytes());
    }
    for reason in ["module", "panic"] {
        let series = format!("phasegate_fallbacks_total{{reason=\"{reason}\"");
        eventually("both are counted", || (proxy.metric(&series) == 2.0).then_some(()));
        proxy.wait_for_log(&format!("went to the legacy proxy: {reason}"));
    }
    proxy.wait_for_log("module leave panicked");
    assert!(!app.has_waiting_connection());
}

#[test]
fn a_body_that_a_module_has_read_is_handed_over_with_its_framing() {
    let (legacy, app) = (Origin::new(), Origin::new());
    let proxy = Proxy::start(BINARY, &in_front_of(&legacy, &app));
    let (mut client, mut behind) = (proxy.connect(), None);
    let long = String::from_utf8(pattern(0x9000)).unwrap();
    for rest in [
        "Transfer-Encoding: chunked\r\n\r\n0\r\n\r\n".into(),
        "Transfer-Encoding: chunked\r\n\r\n02;a=b\r\nab\r\n1\r\nc\r\n000\r\nx-Sum:3\r\n\r\n".into(),
        format!(
            "Transfer-Encoding: chunked\r\n\r\n1;a\r\nx\r\n09000\r\n{long}\r\nA\r\n0123456789\r\n0\r\n\r\n"
        ),
        "Content-Length: 3\r\n\r\nabc".into(),
        format!("Content-Length: {}\r\n\r\n{long}", long.len()),
    ] {
        for query in ["normalize", "forward"] {
            let request = format!("POST /?{query} HTTP/1.1\r\nHost: a\r\n{rest}");
            client.send(&request);
            let behind = behind.get_or_insert_with(|| legacy.accept());
            assert_eq!(String::from_utf8(behind.bytes(request.len())).unwrap(), request);
            behind.send(OK);
            assert_eq!(client.response().text(), "ok");
        }
    }
}

#[test]
fn no_module_gets_a_request_past_protection() {
    let (legacy, app) = (Origin::new(), Origin::new());
    let proxy = Proxy::start(BINARY, &in_front_of(&legacy, &app));
    let mut client = proxy.connect();
    for query in ["normalize", "normalize-panic", "forward", "forward-panic"] {
        assert_eq!(client.get("a", &format!("/admin?{query}")).status(), 403, "{query}");
        // Its normal form is /cart, but NGINX would serve it from /admin.
        assert_eq!(client.get("a", &format!("/admin/..;/cart?{query}")).status(), 403, "{query}");
        client.send(format!("POST /?{query} HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\nspam"));
        assert_eq!(client.response().status(), 403, "{query}");
    }
    assert_eq!(client.get("a", "/?protect").status(), 500);
    assert!(!legacy.has_waiting_connection() && !app.has_waiting_connection());
}

#[test]
fn a_panic_after_the_upstream_has_answered_does_not_fall_back() {
    let (legacy, app) = (Origin::new(), Origin::saying("app"));
    let proxy = Proxy::start(BINARY, &in_front_of(&legacy, &app));
    assert_eq!(proxy.connect().get("a", "/?response-panic").status(), 500);
    assert!(!legacy.has_waiting_connection());
}

#[test]
fn through_a_layer_a_fallback_is_translated_and_has_the_layers_edits_only() {
    let (legacy, app) = (Origin::new(), Origin::new());
    let proxy = with_layer("stamp", &in_front_of(&legacy, &app));
    let mut client = proxy.connect();
    client.send(
        "POST /a/../%62?forward HTTP/1.1\r\nHost: a\r\nX-A: mine\r\nTransfer-Encoding: chunked\r\n\r\n",
    );
    client.send("2;x\r\nab\r\na\r\n0123456789\r\n0\r\nx-sum: 12\r\n\r\n");
    let mut behind = legacy.accept();
    let request = behind.request();
    assert_eq!(request.first_line(), "POST /a/../%62?forward HTTP/1.1");
    assert_eq!((&*request.text(), &*request.trailers), ("ab0123456789", "x-sum: 12\r\n"));
    assert_eq!(
        ["x-a", "x-layer-saw", "x-seen", "via", "x-forwarded-for"].map(|name| request.header(name)),
        [Some("mine"), Some("127.0.0.1"), None, None, None]
    );
    behind.send(OK);
    let response = client.response();
    assert_eq!((&*response.text(), response.header("x-layer")), ("ok", Some("stamp")));
    assert_eq!(client.get("a", "/admin?normalize").status(), 403);
}

#[test]
fn through_a_layer_a_fallback_can_upgrade_and_no_answer_gives_502() {
    let (legacy, app) = (Origin::new(), Origin::new());
    let proxy = with_layer("stamp", &in_front_of(&legacy, &app));
    let mut client = proxy.connect();
    client.send("GET /?forward HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n");
    let mut behind = legacy.accept();
    assert_eq!(behind.head().header("upgrade"), Some("websocket"));
    behind.send("HTTP/1.1 101 Yes\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nhi");
    assert_eq!((client.head().status(), client.bytes(2)), (101, b"hi".into()));
    client.send("ho");
    assert_eq!(behind.bytes(2), b"ho");

    let mut client = proxy.connect();
    client.send("GET /?forward HTTP/1.1\r\nHost: a\r\n\r\n");
    legacy.accept().head();
    assert_eq!(client.response().status(), 502);
}

#[test]
fn through_a_layer_a_proxy_protocol_connection_lives_as_long_as_its_client() {
    let (legacy, app) = (Origin::new(), Origin::new());
    let proxy = with_layer("stamp", &in_front_of(&legacy, &app).replace("'none'", "'proxy_protocol'"));
    let (mut client, mut behind) = (proxy.connect(), None);
    for start in ["PROXY TCP4 127.0.0.1 ", "GET /?forward "] {
        client.send("GET /?forward HTTP/1.1\r\nHost: a\r\n\r\n");
        let behind = behind.get_or_insert_with(|| legacy.accept());
        assert!(behind.head().head.starts_with(start));
        behind.send("HTTP/1.1 204 No Content\r\n\r\n");
        assert_eq!(client.response().status(), 204);
    }
    drop(client);
    assert_eq!(behind.unwrap().rest().unwrap(), b"");
}
