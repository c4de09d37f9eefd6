//! What works without a layer works through one.

use bytes::Bytes;
use phasegate_testbed::{Origin, PATIENCE, Proxy};

use crate::sockets::{CHUNKED, GET, OK, assert_recorded, begin, config, pattern, with_layer};

fn layered(origin: &Origin) -> Proxy {
    with_layer("stamp", &config(origin))
}

fn echo() -> Origin {
    Origin::new().answering(|request| {
        let (length, body, trailers) = (request.body.len(), request.text(), &request.trailers);
        format!("{CHUNKED}{length:x}\r\n{body}\r\n0\r\n{trailers}\r\n")
    })
}

#[tokio::test]
async fn http2_passes_with_its_body_and_trailers() {
    let (origin, sent) = (echo(), pattern(300_000));
    let proxy = layered(&origin);
    let exchange = async {
        let socket = tokio::net::TcpStream::connect(proxy.address("http")).await.unwrap();
        let (mut client, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        let request = http::Request::post("http://shop.example/").header("te", "trailers").body(()).unwrap();
        let (response, mut upload) = client.send_request(request, false).unwrap();
        let trailers = http::HeaderMap::from_iter([("x-sum".parse().unwrap(), 7.into())]);
        upload.send_data(Bytes::from(sent.clone()), false).unwrap();
        upload.send_trailers(trailers.clone()).unwrap();

        let (head, mut body) = response.await.unwrap().into_parts();
        assert_eq!((head.status.as_u16(), head.headers["x-layer"].as_bytes()), (200, &b"stamp"[..]));
        let mut received = Vec::new();
        while let Some(data) = body.data().await.transpose().unwrap() {
            body.flow_control().release_capacity(data.len()).unwrap();
            received.extend(data);
        }
        assert!(received == sent);
        assert_eq!(body.trailers().await.unwrap(), Some(trailers));
    };
    tokio::time::timeout(PATIENCE, exchange).await.unwrap();
}

#[test]
fn head_keeps_its_length_and_has_no_body() {
    let origin = Origin::new();
    let proxy = layered(&origin);
    let (mut client, mut upstream) = begin(&proxy, &origin, "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n");
    upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 1234\r\n\r\n");
    assert_eq!(client.head().header("content-length"), Some("1234"));
    client.send(GET);
    upstream.request();
    upstream.send(OK);
    assert_eq!(client.response().text(), "ok");
    assert_recorded(&proxy, &[200, 200]);
}

#[test]
fn large_bodies_pass_both_ways() {
    let (origin, body) = (echo(), pattern(8 << 20));
    let proxy = layered(&origin);
    let mut client = proxy.connect();
    client.send(format!(
        "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n",
        body.len()
    ));
    assert_eq!(client.response().status(), 100);
    assert!(client.send(&body).response().body == body);
}

#[test]
fn the_zones_body_limit_still_holds() {
    let origin = Origin::new();
    let proxy = with_layer("stamp", &(config(&origin) + "max_body_size = 4"));
    let response =
        proxy.connect().send("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\n12345").response();
    assert_eq!((response.status(), origin.has_waiting_connection()), (413, false));
}

#[test]
fn trailers_pass_both_ways() {
    let origin = echo();
    let proxy = layered(&origin);
    let mut client = proxy.connect();
    client.send("POST / HTTP/1.1\r\nHost: a\r\nTE: trailers\r\nTransfer-Encoding: chunked\r\n\r\n");
    let response = client.send("2\r\nab\r\n0\r\nx-sum: 2\r\n\r\n").response();
    assert_eq!((&*response.text(), &*response.trailers), ("ab", "x-sum: 2\r\n"));
}

#[test]
fn each_event_of_a_stream_arrives_before_the_next_is_sent() {
    let origin = Origin::new();
    let proxy = layered(&origin);
    let (mut client, mut upstream) = begin(&proxy, &origin, GET);
    upstream.send("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n");
    assert_eq!(client.head().status(), 200);
    for event in ["data: 1\n\n", "data: 2\n\n"] {
        upstream.send(format!("9\r\n{event}\r\n"));
        assert_eq!(client.chunk(), event.as_bytes());
    }
}

#[test]
fn a_websocket_upgrade_becomes_a_tunnel() {
    let origin = Origin::new();
    let proxy = layered(&origin);
    let mut client = proxy.connect();
    client.send("GET / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    let mut upstream = origin.accept();
    assert_eq!(upstream.head().header("upgrade"), Some("websocket"));
    upstream
        .send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\nhello");
    let head = client.head();
    assert_eq!(
        (head.status(), head.header("upgrade"), head.header("x-layer")),
        (101, Some("websocket"), Some("stamp"))
    );
    assert_eq!(client.bytes(5), b"hello");
    client.send("ping");
    assert_eq!(upstream.bytes(4), b"ping");
    drop(client);
    assert_eq!(upstream.rest().unwrap(), b"");
    drop(upstream);
    assert_recorded(&proxy, &[101]);
}

#[test]
fn a_client_that_leaves_before_the_head_frees_the_upstream() {
    let origin = Origin::new();
    let proxy = layered(&origin);
    let (client, mut upstream) = begin(&proxy, &origin, GET);
    drop(client);
    assert_eq!(upstream.rest().unwrap(), b"");
    assert_recorded(&proxy, &[499]);
}

#[test]
fn a_client_that_leaves_a_stream_frees_the_upstream() {
    let origin = Origin::new();
    let proxy = layered(&origin);
    let (mut client, mut upstream) = begin(&proxy, &origin, GET);
    upstream.send(CHUNKED);
    client.head();
    drop(client);
    assert_eq!(upstream.rest().unwrap(), b"");
    assert_recorded(&proxy, &[200]);
}

#[test]
fn an_upstream_that_breaks_off_is_not_made_to_look_whole() {
    let origin = Origin::new();
    let proxy = layered(&origin);
    let (mut client, mut upstream) = begin(&proxy, &origin, GET);
    upstream.send(CHUNKED).send("1\r\na\r\n");
    assert_eq!((client.head().status(), client.chunk()), (200, b"a".into()));
    drop(upstream);
    assert_eq!(client.rest().unwrap_or_default(), b"", "the last chunk never comes");
    proxy.wait_for_log("the upstream failed");
}
