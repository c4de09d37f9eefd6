//! An HTTP/2 client in front of a legacy proxy that speaks HTTP/1.1.

use phasegate_testbed::{Origin, Proxy};

use crate::{
    fallback::rig::{CHECKOUT, OK, played, shop},
    http::{
        io::Io,
        peer::{Peer, Protocol::Http2},
    },
};

fn connect(proxy: &Proxy) -> Peer {
    Peer::client(Io::to(proxy.address("http")), Http2)
}

#[test]
fn a_request_keeps_its_target_and_headers_and_gains_none() {
    let app = Origin::new();
    let (legacy, proxy) = played(&shop(&app, CHECKOUT));
    let (mut client, mut behind) = (connect(&proxy), None);
    for host in ["other.example", "shop.example"] {
        let lines = "x-a: 1\nx-a: 2\ncookie: a=1\ncookie: b=2\nx-forwarded-for: 192.0.2.9";
        client.send(&format!("GET /x/../%63heckout?q=%2f\nhost: {host}\n{lines}"));
        let behind = behind.get_or_insert_with(|| legacy.accept());
        let head = behind.request().head.to_lowercase();
        let mut lines: Vec<_> = head.trim_end().lines().collect();
        assert_eq!(lines.remove(0), "get /x/../%63heckout?q=%2f http/1.1");
        lines.sort_by_key(|line| line.split(':').next());
        let host = format!("host: {host}");
        assert_eq!(lines, ["cookie: a=1; b=2", &host, "x-a: 1", "x-a: 2", "x-forwarded-for: 192.0.2.9"]);

        behind.send("HTTP/1.1 404 No\r\nConnection: keep-alive\r\nSet-Cookie: a\r\nSet-Cookie: b\r\n");
        behind.send("Date: then\r\nTransfer-Encoding: chunked\r\n\r\n2;x\r\nno\r\n0\r\nSum: 2\r\n\r\n");
        let response = client.receive();
        assert_eq!((response.status(), response.head.trim_end().lines().count()), (404, 4), "{response:?}");
        assert_eq!(
            (response.headers("set-cookie"), response.headers("date")),
            (vec!["a", "b"], vec!["then"])
        );
        assert_eq!((&*response.text(), &*response.trailers), ("no", "sum: 2\r\n"));
    }
}

#[test]
fn bodies_trailers_and_interim_responses_pass() {
    let (legacy, proxy) = played("");
    let mut client = connect(&proxy);
    client.send_with("PUT /", "hello");
    let mut behind = legacy.accept();
    let request = behind.request();
    assert_eq!((request.header("content-length"), &*request.text()), (Some("5"), "hello"));
    behind.send("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n");
    assert_eq!(client.head().header("link"), Some("</a>"));
    behind.send(OK);
    assert_eq!(client.receive().text(), "ok");

    client.begin("POST /\nexpect: 100-continue");
    let head = behind.head();
    assert_eq!(
        ["expect", "transfer-encoding"].map(|it| head.header(it).unwrap()),
        ["100-continue", "chunked"]
    );
    behind.send("HTTP/1.1 100 Continue\r\n\r\n");
    assert_eq!(client.head().status(), 100);
    client.data("ab");
    assert_eq!(behind.chunk(), b"ab");
    client.end("sum: 2");
    assert_eq!((behind.chunk(), &*behind.head().head), (vec![], "sum: 2\r\n\r\n"));
    behind.send(OK);
    assert_eq!(client.receive().text(), "ok");
}

#[test]
fn each_stream_gets_its_own_decision() {
    let (app, legacy) = (Origin::saying("app"), Origin::saying("legacy"));
    let proxy = crate::fallback::rig::site(legacy.address(), &shop(&app, CHECKOUT)).start();
    let mut client = connect(&proxy);
    assert_eq!(client.send("GET /checkout").receive().text(), "legacy");
    assert_eq!(client.send("GET /admin").receive().status(), 403);
    assert_eq!(client.send("GET /").receive().text(), "app");
}

#[test]
fn closing_without_an_answer_resets_only_the_stream() {
    let (legacy, proxy) = played("");
    let mut client = connect(&proxy);
    client.send("GET /");
    legacy.accept().request();
    assert!(client.try_receive().is_err());
    client.send("GET /");
    let mut behind = legacy.accept();
    behind.request();
    behind.send(OK);
    assert_eq!(client.receive().text(), "ok");
}

#[test]
fn the_address_header_replaces_the_clients_own() {
    let (legacy, proxy) = played("client_address = 'header'");
    let mut client = connect(&proxy);
    client.send("GET /\nx-forwarded-for: 192.0.2.9\nx_forwarded_for: 192.0.2.9\nx-forwarded-proto: https");
    let request = legacy.accept().request();
    assert!(!request.head.contains("192.0.2.9"), "{request:?}");
    assert_eq!(request.headers("x-forwarded-for"), ["127.0.0.1"]);
    assert_eq!(request.headers("x-forwarded-proto"), ["http"]);
}

#[test]
fn streams_of_one_client_reuse_its_proxy_protocol_connection() {
    let (legacy, proxy) = played("client_address = 'proxy_protocol'");
    let mut client = connect(&proxy);
    client.send("GET /");
    let mut behind = legacy.accept();
    assert!(behind.head().head.starts_with("PROXY TCP4 127.0.0.1 "));
    behind.send(OK);
    assert_eq!(client.receive().text(), "ok");
    client.send("GET /next");
    assert_eq!(behind.head().first_line(), "GET /next HTTP/1.1");
    behind.send(OK);
    assert_eq!(client.receive().text(), "ok");
    drop(client);
    assert_eq!(behind.rest().unwrap(), b"");
}
