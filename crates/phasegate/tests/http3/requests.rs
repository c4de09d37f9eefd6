//! Requests take the same path as those of any other protocol.

use std::{net::UdpSocket, sync::Arc};

use phasegate_testbed::{Authority, Origin};
use quinn::ConnectionError;

use super::{
    client::{beside, piece, rest, within},
    client_of, pattern, serve, site,
};
use crate::{interop::peers::logged, listeners::tls};

#[test]
fn bodies_pass_both_ways_and_the_request_is_logged() {
    let origin = serve(Origin::new());
    let proxy = site(&origin, "").start();
    within(1, async {
        let mut client = client_of(&proxy).connect().await;
        let body = pattern(3 << 20);
        assert!(client.send(client.head("POST", "/echo"), &body).await.unwrap().into_body() == body);
        let every_byte =
            http::HeaderValue::from_bytes(&(b'!'..=255).filter(|&byte| byte != 127).collect::<Vec<_>>())
                .unwrap();
        let head = client
            .head("GET", "/head")
            .header("cookie", "a=1")
            .header("cookie", "b=2")
            .header("x-all", &every_byte);
        let seen = String::from_utf8(client.send(head, b"").await.unwrap().into_body()).unwrap();
        for line in [
            "Host: shop.example",
            "a=1; b=2",
            "X-Forwarded-Proto: https",
            &String::from_utf8_lossy(every_byte.as_bytes()),
        ] {
            assert!(seen.contains(line), "{line} is not in {seen}");
        }
    });
    let entry = logged(&proxy, "/echo");
    assert!(
        entry["protocol"] == "HTTP/3"
            && entry["bytes_received"] == 3 << 20
            && entry["client_ip"] == "127.0.0.1",
        "{entry}"
    );
}

#[test]
fn modules_the_cache_limits_and_the_legacy_proxy_work() {
    let (origin, legacy) = (serve(Origin::new()), Origin::saying("legacy"));
    let more = format!(
        r#"max_body_size = 10
        legacy_when = 'http.request.uri.path eq "/old"'
        [zones.shop.modules]
        firewall.rules = [{{ when = 'http.request.version eq "HTTP/3" and http.request.uri.path eq "/no"', action = 'block' }}]
        cache.default_lifetime = '1m'
        ja4 = {{}}
        headers.response = [{{ set = {{ x-ja4 = '{{{{tls.ja4}}}}' }} }}]
        [legacy]
        address = '{}'
        client_address = 'none'"#,
        legacy.address()
    );
    let proxy = site(&origin, &more).start();
    within(1, async {
        let mut client = client_of(&proxy).connect().await;
        assert_eq!(client.get("/no").await.status(), 403);
        assert_eq!(client.get("/old").await.body(), b"legacy");
        assert_eq!(client.send(client.head("POST", "/"), &[0; 11]).await.unwrap().status(), 413);
        let many = (0..200).fold(client.head("GET", "/"), |head, at| head.header(format!("x-{at}"), "1"));
        assert_eq!(client.send(many, b"").await.unwrap().status(), 431);
        client.get("/bytes/5").await;
        let again = client.get("/bytes/5").await;
        assert!(
            again.headers().contains_key("age") && again.headers()["x-ja4"].as_bytes().starts_with(b"q13d"),
            "{again:?}"
        );
    });
}

#[test]
fn a_client_on_tcp_is_told_of_http3_at_the_port_that_it_knows() {
    let origin = serve(Origin::new());
    let proxy = site(&origin, "").start();
    let mut client =
        tls(proxy.address("https"), &std::fs::read_to_string(proxy.path("ca.pem")).unwrap(), "shop.example")
            .unwrap();
    assert_eq!(client.get("shop.example", "/").header("alt-svc"), Some(r#"h3=":443"; ma=86400"#));
    assert_eq!(client.get("shop.example:8443", "/").header("alt-svc"), Some(r#"h3=":8443"; ma=86400"#));
}

#[test]
fn a_zone_has_its_own_certificate_and_asks_for_the_clients() {
    let (origin, members) = (serve(Origin::new()), Authority::new("members"));
    let closed = "[zones.closed]\nhosts = ['closed.example']\nupstream = 'app'\nclient_certificates.ca = 'members.pem'\n\
                  certificates = [{ cert = 'b.pem', key = 'b.key' }]";
    let (site, own) = (site(&origin, closed), members.issue(&["closed.example"]));
    site.write("members.pem", members.pem()).write("b.pem", own.cert).write("b.key", own.key);
    let proxy = site.start();
    within(1, async {
        let mut open = client_of(&proxy).connect().await;
        assert_eq!(
            open.send(http::Request::get("https://closed.example/"), b"").await.unwrap().status(),
            421
        );

        let mut client = super::Client::new(proxy.address("https"), &members.pem());
        client.name = "closed.example";
        let refusal = async { client.dial().await?.1.accept_uni().await }.await;
        assert!(matches!(refusal, Err(ConnectionError::ConnectionClosed(_))), "{refusal:?}");
        client.identity = Some(Arc::new(members.issue(&["member"])));
        assert!(
            String::from_utf8(client.connect().await.get("/head").await.into_body())
                .unwrap()
                .contains("X-Client-Cert-SHA256")
        );
    });
}

#[test]
fn a_download_follows_its_client_to_other_addresses_and_rules_keep_the_first() {
    let origin = serve(Origin::new());
    let proxy = site(&origin, "").start();
    within(1, async {
        let mut client = client_of(&proxy).connect().await;
        let mut stream = client.begin(client.head("GET", "/bytes/4000000")).await.unwrap();
        stream.finish().await.unwrap();
        stream.recv_response().await.unwrap();
        let mut body = Vec::new();
        for turn in 1..=6 {
            while body.len() < turn * 500_000 {
                body.extend(piece(&mut stream).await.unwrap().unwrap());
            }
            client.endpoint.rebind(UdpSocket::bind("127.0.0.2:0").unwrap()).unwrap();
        }
        body.extend(rest(&mut stream).await.unwrap());
        assert!(body == pattern(4_000_000));
        assert!(
            String::from_utf8(client.get("/head").await.into_body())
                .unwrap()
                .contains("X-Forwarded-For: 127.0.0.1\r\n")
        );
    });
}

#[test]
fn a_side_that_breaks_off_is_noticed_by_the_other() {
    let origin = Arc::new(Origin::new());
    let proxy = site(&origin, "").start();
    within(1, async {
        let mut client = client_of(&proxy).connect().await;
        for upstream_leaves in [true, false] {
            let mut stream = client.begin(client.head("GET", "/")).await.unwrap();
            stream.finish().await.unwrap();
            let origin = origin.clone();
            let mut upstream = beside(move || origin.accept()).await;
            upstream.request();
            upstream.send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n");
            stream.recv_response().await.unwrap();
            if upstream_leaves {
                drop(upstream);
                assert!(rest(&mut stream).await.is_err());
            } else {
                drop(stream);
                assert_eq!(beside(move || upstream.rest().unwrap()).await, b"");
            }
        }
    });
}

#[test]
fn a_frame_that_is_too_long_for_a_head_is_not_waited_for_and_a_misplaced_one_ends_the_connection() {
    let origin = serve(Origin::new());
    let proxy = site(&origin, "").start();
    within(1, async {
        let (_endpoint, quic) = client_of(&proxy).dial().await.unwrap();
        let (mut request, mut response) = quic.open_bi().await.unwrap();
        request.write_all(&[1, 0xbf, 0xff, 0xff, 0xff]).await.unwrap();
        assert!(
            response.read_to_end(1000).await.unwrap().ends_with(b"431 Request Header Fields Too Large\n")
        );

        quic.open_bi().await.unwrap().0.write_all(&[0, 1, 0]).await.unwrap();
        assert!(
            matches!(quic.closed().await, ConnectionError::ApplicationClosed(why) if why.error_code.into_inner() == 0x105)
        );
    });
}

#[test]
fn connect_opens_a_tunnel() {
    let (origin, far) = (Origin::new(), Origin::saying("far"));
    let proxy = site(&origin, &format!("connect = ['{}']", far.address())).start();
    within(1, async {
        // The h3 crate gives a CONNECT a path, which it must not have. These are the static table's `:method: CONNECT` and `:authority`.
        let authority = far.address().to_string();
        let head =
            [&[1, 5 + authority.len() as u8, 0, 0, 0xcf, 0x50, authority.len() as u8], authority.as_bytes()]
                .concat();
        let (_endpoint, quic) = client_of(&proxy).dial().await.unwrap();
        let (mut request, mut response) = quic.open_bi().await.unwrap();
        request.write_all(&[&head[..], b"\0\x12GET / HTTP/1.1\r\n\r\n"].concat()).await.unwrap();
        request.finish().unwrap();
        let answer = response.read_to_end(1000).await.unwrap();
        // The table's `:status: 200`.
        assert!(answer[4] == 0xd9 && answer.ends_with(b"far"), "{answer:?}");
    });
}

#[test]
fn mistakes_are_named_and_a_reload_cannot_turn_it_on() {
    let origin = Origin::new();
    let site = site(&origin, "");
    let config = std::fs::read_to_string(site.path("phasegate.toml")).unwrap();
    for (from, to, cause) in [
        ("certificates =", "# ", "needs TLS"),
        ("\naddress = '127.0.0.1:0'", "\naddress = 'unix:a'", "need an address with a port"),
    ] {
        let ran = site.write("phasegate.toml", config.replace(from, to)).cli("check", &[]);
        assert!(ran.stderr.contains(cause), "{ran}");
    }
    site.write("phasegate.toml", config.replace(", 'http3'", ""));
    let proxy = site.start();
    proxy.status();
    assert!(proxy.write("phasegate.toml", config).cli("reload", &[]).stderr.contains("their use of UDP"));
    assert_eq!(proxy.cli("restart", &[]).code, 0);
    within(1, async { client_of(&proxy).dial().await.unwrap() });
}
