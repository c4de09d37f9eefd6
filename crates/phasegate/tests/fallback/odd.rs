//! Requests that break the grammar, in front of real NGINX.

use phasegate_testbed::Origin;

use crate::fallback::{
    nginx::Nginx,
    rig::{CHECKOUT, assert_counted, played, shop, site},
};

const SERVERS: &str = "server { listen HERE; return 200 'default $request'; }
                       server { listen HERE; server_name shop.example *.shop.example; return 200 shop; }";

fn odd_requests(host: &str) -> Vec<Vec<u8>> {
    let many = format!("GET /checkout HTTP/1.1\r\n{}", "A: 1\r\n".repeat(300));
    let absolute = format!("GET ftp://{host}/checkout HTTP/1.1\r\n");
    let starts = [
        &b"GET  /checkout  HTTP/1.1\r\n"[..],
        b"GET /checkout HTTP/1.1 \r\n",
        b"GET /checkout HTTP/1.2\r\n",
        b"GET /checkout\xe9 HTTP/1.1\r\n",
        b"GET /checkout#part HTTP/1.1\r\n",
        b"GET /checkout HTTP/1.1\r\nX[1]: a\r\n",
        b"GET /checkout HTTP/1.1\r\nNoColon\r\n",
        b"GET /checkout HTTP/1.1\r\nA: \x01\r\n",
        many.as_bytes(),
        absolute.as_bytes(),
    ];
    let hosts = [":http", ":1234567", ":80:80", ".:x"].map(|port| format!("{host}{port}"));
    let hosts = hosts.into_iter().chain(["a$b", "é", "", &"a".repeat(300)].map(|it| format!("{it}.{host}")));
    let requests = starts.map(|start| [start, format!("Host: {host}\r\n\r\n").as_bytes()].concat());
    requests
        .into_iter()
        .chain(hosts.map(|host| format!("GET /checkout HTTP/1.1\r\nHost: {host}\r\n\r\n").into()))
        .collect()
}

#[test]
fn what_nginx_accepts_is_handed_over() {
    let nginx = Nginx::new().start(SERVERS);
    let proxy = site(nginx.address(), "[zones.old]\nhosts = ['old.example']\nmode = 'legacy'").start();
    let (mut client, requests) =
        (proxy.connect(), [odd_requests("old.example"), odd_requests("unknown.example")].concat());
    for request in &requests {
        let (alone, through) = (nginx.connect().send(request).response(), client.send(request).response());
        assert_eq!((through.status(), through.body), (200, alone.body), "{}", request.escape_ascii());
    }
    assert_counted(&proxy, "odd_request", requests.len());
}

#[test]
fn a_zone_that_we_serve_refuses_them_whatever_legacy_when_says() {
    let (nginx, app) = (Nginx::new().start(SERVERS), Origin::new());
    let proxy = site(nginx.address(), &shop(&app, CHECKOUT)).start();
    for request in odd_requests("SHOP.example") {
        let shown = request.escape_ascii();
        assert_eq!(nginx.connect().send(&request).response().text(), "shop", "{shown}");
        assert_eq!(proxy.connect().send(&request).response().status(), 400, "{shown}");
    }
    assert!(!app.has_waiting_connection());
}

#[test]
fn no_spelling_of_a_served_host_reaches_its_server_in_nginx() {
    let (nginx, app) = (Nginx::new().start(SERVERS), Origin::new());
    let proxy = site(nginx.address(), &shop(&app, "")).start();
    let marks =
        ["", ".", "..", ":", ":80", ".:80", ":80.", " ", "\t", "[", "]", "@", "%", "*", "#", "?", "a."];
    let mut blocked = 0;
    for host in marks.iter().flat_map(|before| marks.map(|after| format!("{before}Shop.example{after}"))) {
        for request in [
            format!("GET /admin HTTP/1.1\r\nHost: {host}\r\n\r\n"),
            format!("GET http://{host}/admin HTTP/1.1\r\nHost: other\r\n\r\n"),
        ] {
            // Some of these have a target other than /admin, which the zone passes to its upstream.
            if request.contains("http://") && host.contains('?') {
                continue;
            }
            let response = proxy.connect().send(&request).response();
            assert_ne!(response.text(), "shop", "{request:?}");
            blocked += usize::from(response.status() == 403);
        }
    }
    assert!(blocked > 10 && !app.has_waiting_connection());
}

#[test]
fn ambiguous_framing_is_refused_and_never_handed_over() {
    let (legacy, proxy) = played("");
    for lines in [
        "Content-Length: 3\r\nContent-Length: 4",
        "Content-Length: 3\r\nTransfer-Encoding: chunked",
        "Content-Length: +3",
        "Content-Length : 3",
        "Transfer-Encoding: chunked, identity",
        "Transfer-Encoding: \x0bchunked",
        "A: 1\r\n Content-Length: 3",
        "A: 1\rContent-Length: 3",
        "Host: b",
    ] {
        for start in ["POST / HTTP/1.1", "POST  / HTTP/1.1"] {
            let mut client = proxy.connect();
            client.send(format!("{start}\r\nHost: a\r\nConnection: close\r\n{lines}\r\n\r\n0\r\n\r\n"));
            assert_eq!(client.response().status(), 400, "{lines:?}");
        }
    }
    assert!(!legacy.has_waiting_connection());
}

#[test]
fn nothing_from_a_bad_chunk_on_is_handed_over() {
    let (legacy, proxy) = played("");
    for chunk in ["1\nx\r\n", "1;a\nx\r\n", "0x1\r\nx\r\n", "-1\r\nx\r\n", "10000000000000001\r\nx\r\n"] {
        let head = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n";
        let (mut client, mut behind) = crate::fallback::rig::begin(&proxy, &legacy, head);
        assert_eq!(client.send(format!("{chunk}0\r\n\r\n")).response().status(), 400, "{chunk:?}");
        assert_eq!((behind.rest().unwrap(), client.rest().unwrap()), (vec![], vec![]), "{chunk:?}");
    }
}
