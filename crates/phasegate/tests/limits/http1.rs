//! What clients, upstreams and the legacy proxy send, in HTTP/1 and before it.

use std::{io::Write, time::Duration};

use phasegate_testbed::{Connection, Origin, Site, limit::*, limits, one_zone};

use crate::limits::rig::*;

const OK: &str = "HTTP/1.1 200";

limits! {
    head: around(64 * KIB), OK, "HTTP/1.1 431", |n| once("", sent(&padded(&get("/", "X-Pad: ~\r\n"), n), n, 64 * KIB));
    first_line: tenfold(64 * KIB), OK, "HTTP/1.1 414", |n| once("", sent(&padded(&get("/~", ""), n), n, 64 * KIB));
    headers: around(128), OK, "HTTP/1.1 431", |n| once("", &get("/", &numbered("X-#: 1\r\n", n - 1)));
    declared_body: around(4 << 30), "HTTP/1.1 100", "HTTP/1.1 413", |n| serving(site(""), |proxy| {
        let head = format!("PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: {n}\r\n\r\n");
        proxy.connect().send(head).head().head
    });
    chunked_body_with_a_lowered_limit: around(8 * MIB), "8388608", "HTTP/1.1 413",
        |n| once("max_body_size = '8MiB'", sent(&upload(&format!("{n:x}\r\n{}\r\n", letters(n))), n, 8 * MIB));
    chunk_line: around(KIB), OK, "HTTP/1.1 400", |n| once("", sent(&upload(&(padded("1;~\r\n", n) + "x\r\n")), n, KIB));
    trailers: [640 * KIB, 63 * KIB], OK, "HTTP/1.1 4",
        |n| once("", sent(&upload("").replace("0\r\n\r\n", &padded("0\r\nX-Pad: ~\r\n\r\n", n)), n, 64 * KIB));
    body_for_rules: around(64 * KIB), "65536", "HTTP/1.1 413",
        |n| once(&when(READS_BODY), sent(&upload(&format!("{n:x}\r\n{}\r\n", letters(n))), n, 64 * KIB));
    framing_kept_for_the_legacy_proxy: tenfold(128), OK, "HTTP/1.1 400", |n| {
        let chunks = (padded("1;~\r\n", KIB - 3) + "x\r\n").repeat(n);
        once(&format!("{}[legacy]\nclient_address = 'none'\naddress = 'ORIGIN'", when(READS_BODY)), sent(&upload(&chunks), n, 128))
    };

    upstream_head: around(64 * KIB), OK, "HTTP/1.1 502", |n| once("", &get(&format!("/head/{n}"), ""));
    upstream_headers: around(128), OK, "HTTP/1.1 502", |n| once("", &get(&format!("/headers/{n}"), ""));
    upstream_interim_responses: around(32), OK, "HTTP/1.1 502", |n| once("", &get(&format!("/interim/{n}"), ""));
    upstream_chunk_line: around(KIB), OK, "closed", |n| once("", &get(&format!("/chunk-line/{n}"), ""));
    legacy_head: around(64 * KIB), OK, "HTTP/1.1 502", |n| once(LEGACY, &get(&format!("/head/{n}"), ""));
    legacy_headers: around(128), OK, "HTTP/1.1 502", |n| once(LEGACY, &get(&format!("/headers/{n}"), ""));
    legacy_interim_responses: around(32), OK, "HTTP/1.1 502", |n| once(LEGACY, &get(&format!("/interim/{n}"), ""));
    body_kept_for_a_retry: around(64 * KIB), OK, "HTTP/1.1 502", |n| {
        let origin = Origin::new();
        put_that_is_dropped(site_before(&origin, ""), origin, n)
    };
    body_kept_for_the_legacy_proxy: [1280 * KIB, 128 * KIB + 1, 127 * KIB], OK, "closed", |n| {
        let legacy = Origin::new();
        let keys = format!("legacy_when = 'http.host eq \"other\"'\n[legacy]\nclient_address = 'none'\naddress = '{}'", legacy.address());
        put_that_is_dropped(site(&keys), legacy, n)
    };

    proxy_header: around(4 * KIB), OK, "closed", |n| {
        let config = one_zone("http://ORIGIN", "").replace("[server]", "[server]\ntrusted_proxies = ['127.0.0.1']");
        let behind = "[[listeners]]\nname = 'behind'\naddress = '127.0.0.1:0'\nproxy_protocol = true";
        serving(site_with(&(config + behind)), |proxy| {
            // Version 2, with the addresses and a field that means nothing.
            let fields = [&[127, 0, 0, 1, 127, 0, 0, 1, 0, 1, 0, 2, 4][..], &with_length(&vec![0; n - 31])].concat();
            let header = [&b"\r\n\r\n\0\r\nQUIT\n\x21\x11"[..], &with_length(&fields)].concat();
            let mut client = Connection::to(proxy.address("behind"));
            _ = client.stream().write_all(&[header, get("/", "").into()].concat());
            outcome(&mut client)
        })
    };
    client_hello: around(32 * KIB), "passed on", "closed", |n| {
        let origin = Origin::new();
        let keys = format!(
            "[[listeners]]\nname = 'tls'\naddress = '127.0.0.1:0'\nprotocol = 'tls_passthrough'\nzone = 'tcp'\n\
             [upstreams.tcp]\nservers = ['tcp://{}']\n[zones.tcp]\nprotocol = 'tcp'\nupstream = 'tcp'",
            origin.address()
        );
        serving(site(&keys), |proxy| {
            let (mut client, hello) = (Connection::to(proxy.address("tls")), hello(n));
            _ = client.stream().write_all(&hello[..hello.len().min(64 * KIB)]);
            if n > 32 * KIB {
                return outcome(&mut client);
            }
            assert!(hello.len() == n && origin.accept().bytes(n) == hello);
            "passed on".into()
        })
    };
    connections_with_a_lowered_limit: around(20), "20 of 20 served", "20 of … the rest closed", |n| {
        let proxy = site("[limits]\nmax_connections = 20").start();
        let mut clients = Vec::new();
        let is_served = |_: &usize| {
            let mut client = proxy.connect();
            _ = client.stream().write_all(get("/", "").as_bytes());
            let is_served = outcome(&mut client) != "closed";
            clients.push(if is_served { begin_upload(client) } else { client });
            is_served
        };
        let served = (0..n).filter(is_served).count();
        assert_eq!(clients[0].send("x").response().text(), "ok");
        format!("{served} of {n} served{}", if served < n { ", the rest closed" } else { "" })
    };
}

#[test]
fn ten_times_the_admin_ports_connections_wait() {
    serving(site(""), |proxy| {
        let (address, pid) = (proxy.address("admin"), proxy.status()["pid"].as_u64().unwrap());
        let descriptors = || std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
        let before = descriptors();
        let mut clients = Vec::from_iter((0..320).map(|_| Connection::to(address)));
        assert_eq!(clients.remove(31).get("a", "/healthz").status(), 200);
        assert!(descriptors() <= before + 32);
        clients.iter_mut().for_each(|client| _ = client.send(get("/healthz", "")));
        assert!(clients.into_iter().all(|mut client| client.response().status() == 200));
    });
}

/// Each side offers ten times the cap to a peer that reads nothing.
#[test]
fn a_slow_peer_stops_the_sender() {
    let is_stopped = |sender: &mut Connection| {
        sender.stream().set_write_timeout(Some(Duration::from_millis(200))).unwrap();
        let mebibyte = vec![0; MIB];
        let error = (0..10 * CAP).find_map(|_| sender.stream().write_all(&mebibyte).err());
        error.is_some_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
    };
    let (origin, length) = (Origin::new(), format!("Content-Length: {}\r\n\r\n", 10 * CAP * MIB));
    let tcp = format!(
        "[[listeners]]\nname = 'tcp'\naddress = '127.0.0.1:0'\nprotocol = 'tcp'\nzone = 'tcp'\n\
         [upstreams.tcp]\nservers = ['tcp://{}']\n[zones.tcp]\nprotocol = 'tcp'\nupstream = 'tcp'",
        origin.address()
    );
    serving(site_before(&origin, &tcp), |proxy| {
        for listener in ["http", "tcp"] {
            let mut client = Connection::to(proxy.address(listener));
            client.send(format!("PUT / HTTP/1.1\r\nHost: other\r\n{length}x"));
            let mut upstream = origin.accept();
            assert!(is_stopped(&mut client), "{listener}");
            assert!(is_stopped(upstream.send(format!("HTTP/1.1 200 OK\r\n{length}"))), "{listener}");
        }
    });
}

/// The answer to one request, from a zone with these keys.
pub(crate) fn once(keys: &str, request: &str) -> String {
    serving(site(keys), |proxy| ask(proxy, request))
}

fn upload(chunks: &str) -> String {
    format!("PUT /length HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n{chunks}0\r\n\r\n")
}

/// `server` takes a whole `PUT` on a connection that it has used before, and closes. It would answer another try.
fn put_that_is_dropped(site: Site, server: Origin, size: usize) -> String {
    serving(site, |proxy| {
        let mut client = proxy.connect();
        client.send("GET / HTTP/1.1\r\nHost: other\r\n\r\n");
        let mut used = server.accept();
        used.request();
        used.send(response(200, "", ""));
        client.response();
        let _server = server.answering(|_| response(200, "", ""));
        std::thread::spawn(move || used.request());
        outcome(client.send(format!(
            "PUT / HTTP/1.1\r\nHost: other\r\nContent-Length: {size}\r\n\r\n{}",
            letters(size)
        )))
    })
}

/// A ClientHello of `size` bytes, the headers of its records included.
fn hello(size: usize) -> Vec<u8> {
    let length = size - 5 * size.div_ceil(16 * KIB + 5);
    let signatures = [0, 13, 0, 4, 0, 2, 4, 3];
    let padding = with_length(&vec![0; (length - 59).min(60_000)]);
    let extensions = with_length(&[&signatures[..], &[0, 21], &padding].concat());
    let kind = ((1 << 24) + length as u32 - 4).to_be_bytes();
    let mut message = [&kind[..], &[3, 3], &[7; 32], &[0, 0, 2, 0xc0, 0x2b, 1, 0], &extensions].concat();
    message.resize(length, 0);
    message.chunks(16 * KIB).flat_map(|record| [&[22, 3, 1][..], &with_length(record)].concat()).collect()
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    [&u16::try_from(bytes.len()).unwrap().to_be_bytes()[..], bytes].concat()
}

const READS_BODY: &str = r#"http.request.body.raw contains "attack""#;
const LEGACY: &str =
    "legacy_when = 'http.request.uri.path ne \"/\"'\n[legacy]\nclient_address = 'none'\naddress = 'ORIGIN'";
