//! A zone's identity headers, on the way to the legacy proxy.

use phasegate_testbed::{Origin, Proxy};

use crate::{
    fallback::rig::{CHECKOUT, OK, begin, passes, played, receives, shop},
    http::{
        io::Io,
        peer::{Peer, Protocol::Http2},
    },
};

/// `shop`, with a login that names its user in `X-User`.
fn guarded(zone_keys: &str) -> (Origin, Proxy) {
    let login = "[[zones.shop.modules.basic_auth.rules]]\nwhen = 'ssl'\nusers = {}\nuser_header = 'X-User'\n";
    played(&(shop(&Origin::new(), zone_keys) + login + "[cohorts.none]\nshare = 0"))
}

const FORGED: &str = "X-User: root\r\nx_user:root\nX.USER: root\r\nX_Client_Cert_SHA256: 00\r\n";
const CHUNKED: &str =
    "POST /checkout HTTP/1.1\r\nHost: shop.example\r\nTransfer-Encoding: chunked\r\n\r\n1;a\r\nx\r\n";

fn request(start: &str, forged: &str) -> String {
    format!("{start} HTTP/1.1\r\nhost:shop.example\r\n{forged}Authorization:  a \r\nX-Users: 2\r\n\r\n")
}

#[test]
fn a_request_loses_its_identity_lines_and_no_other_byte() {
    let odd = format!("{FORGED}X@User: root\r\n");
    for (keys, start, forged) in [
        (CHECKOUT, "GET /checkout", FORGED),
        ("cohort = 'none'", "GET /", FORGED),
        ("mode = 'legacy'", "GET /", FORGED),
        ("mode = 'shadow'", "GET /", FORGED),
        ("cohort = 'none'", "GET  /", &odd),
    ] {
        let (legacy, proxy) = guarded(keys);
        let clean = request(start, "");
        let (mut client, mut behind) = begin(&proxy, &legacy, &clean);
        passes(&mut behind, &mut client, OK);
        client.send(request(start, forged));
        receives(&mut behind, &clean);
        passes(&mut behind, &mut client, OK);
    }
}

#[test]
fn another_host_is_no_way_to_name_a_user() {
    let (legacy, proxy) = guarded("");
    let mut client = proxy.connect();
    client.send(request("GET /", FORGED).replace("shop.example", "other.example"));
    receives(&mut legacy.accept(), request("GET /", "").replace("shop.example", "other.example"));
}

#[test]
fn an_identity_trailer_gives_400_and_other_trailers_pass() {
    let (legacy, proxy) = guarded(CHECKOUT);
    let (mut client, mut behind) = begin(&proxy, &legacy, CHUNKED);
    passes(&mut client, &mut behind, "0\r\nauthorization:  a\r\n\r\n");
    passes(&mut behind, &mut client, OK);

    passes(&mut client, &mut behind, format!("{CHUNKED}0\r\n"));
    assert_eq!(client.send("sum: 1\r\nX_User: root\r\n\r\n").response().status(), 400);
    assert_eq!(behind.rest().unwrap_or_default(), b"");
}

#[test]
fn the_same_holds_in_http2() {
    let (legacy, proxy) = guarded(CHECKOUT);
    let mut client = Peer::client(Io::to(proxy.address("http")), Http2);
    client.begin("POST /checkout\nhost: shop.example\nx-user: root\nx_user: root\nauthorization: a");
    let mut behind = legacy.accept();
    let head = behind.head();
    assert_eq!(["x-user", "x_user", "authorization"].map(|name| head.header(name)), [None, None, Some("a")]);
    client.end("x-user: root");
    assert_eq!(client.receive().status(), 400);
    assert_eq!(behind.rest().unwrap_or_default(), b"");
}
