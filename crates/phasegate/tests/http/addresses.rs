use phasegate_testbed::{Connection, Origin, Proxy};
use tokio::net::{UnixListener, UnixStream};

use crate::http::{
    io::{Io, wait},
    peer::{
        Peer,
        Protocol::{Http1, Http2},
    },
    rig::{complete, config, echo, echoed, site},
};

/// The origin is told `ip.src` in `X-Ip`. The listener `other` has `keys`.
fn start(origin: &Origin, trusted: &str, keys: &str) -> Proxy {
    let config = config(&origin.url(), Http1, "")
        .replace("[server]", &format!("[server]\ntrusted_proxies = [{trusted}]"));
    let rule = "[[zones.shop.modules.headers.request]]\nset = { x-ip = '{{ip}}' }";
    site(&format!("{config}{rule}\n[[listeners]]\nname = 'other'\n{keys}")).start()
}

#[test]
fn forwarding_headers_are_believed_only_as_far_as_trusted_peers_wrote_them() {
    let origin = echo();
    let proxy = start(&origin, "'127.0.0.0/8', '10.0.0.0/8'", "address = '[::]:0'");
    let chain = "192.0.2.1, 192.0.2.2, 10.0.0.1";
    for (peer, seen) in [
        ("::1", ["::1", "::1", "http"]),
        ("127.0.0.1", ["192.0.2.2", &format!("{chain}, 127.0.0.1"), "https"]),
    ] {
        let mut client =
            Connection::to((peer.parse::<std::net::IpAddr>().unwrap(), proxy.address("other").port()).into());
        assert_eq!(echoed(client.get("a", "/")).header("x-ip"), Some(peer));
        let claims =
            format!("X-Forwarded-For: {chain}\r\nX_Forwarded_For: 192.0.2.9\r\nX-Forwarded-Proto: https");
        let request =
            echoed(client.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{claims}\r\n\r\n")).response());
        assert_eq!(
            ["x-ip", "x-forwarded-for", "x-forwarded-proto"].map(|it| request.header(it)),
            seen.map(Some)
        );
        assert!(!request.head.contains("192.0.2.9"));
    }
}

#[test]
fn a_proxy_header_counts_only_from_a_trusted_peer() {
    let origin = echo();
    let v1 = b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\n";
    let v2 = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xc0\0\x02\x01\xc0\0\x02\x02\0\x01\0\x02";
    let keys = "address = '127.0.0.1:0'\nproxy_protocol = true";
    let (trusting, wary) = (start(&origin, "'127.0.0.1'", keys), start(&origin, "'10.0.0.1'", keys));
    for header in [&v1[..], v2, b"PROXY TCP6 ::ffff:c000:201 ::1 1 2\r\n"] {
        let request = echoed(Connection::to(trusting.address("other")).send(header).get("a", "/"));
        assert_eq!(["x-ip", "x-forwarded-for"].map(|name| request.header(name)), [Some("192.0.2.1"); 2]);
        assert_eq!(Connection::to(wary.address("other")).send(header).get("a", "/").status(), 400);
    }
    assert!(
        Connection::to(trusting.address("other"))
            .send("GET / HTTP/1.1\r\nHost: a\r\n\r\n")
            .try_response()
            .is_err()
    );
}

#[test]
fn an_upstream_may_be_on_ipv6() {
    let origin = Origin::on("[::1]:0").answering(|_| "HTTP/1.1 204 No Content\r\n\r\n");
    assert_eq!(site(&config(&origin.url(), Http1, "")).start().connect().get("[::1]:80", "/").status(), 204);
}

#[test]
fn unix_sockets_serve_on_both_sides() {
    for protocol in [Http1, Http2] {
        let site =
            site(&(config("unix:origin.sock", protocol, "") + "[[listeners]]\naddress = 'unix:proxy.sock'"));
        let origin = wait(async { UnixListener::bind(site.path("origin.sock")) }).unwrap();
        let proxy = site.start();
        proxy.address("http");
        let mut client =
            Peer::client(Io::new(wait(UnixStream::connect(proxy.path("proxy.sock"))).unwrap()), protocol);
        client.send("GET /");
        let mut upstream = Peer::server(Io::new(wait(origin.accept()).unwrap().0), protocol);
        assert_eq!(complete(&mut client, &mut upstream).header("x-forwarded-for"), Some("0.0.0.0"));
    }
}
