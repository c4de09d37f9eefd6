//! What etcd, a certificate authority and the control socket's clients send.

use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
    sync::mpsc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use phasegate_testbed::{Authority, Origin, PATIENCE, eventually, limit::*, limits, one_zone};
use serde_json::json;

use crate::limits::rig::*;

limits! {
    etcd_value: around(MIB), "HTTP/1.1 200", "HTTP/1.1 503 … 1 MiB",
        |n| from_etcd("a", &padded("hosts = ['tenant']\nupstream = 'app'\n#~", n));
    etcd_name: around(128), "HTTP/1.1 403", "HTTP/1.1 503 … is ignored",
        |n| from_etcd(&letters(n), &format!("hosts = ['tenant']\nupstream = 'app'\n{}", when("true")));
    control_message: around(16 * MIB), "\"generation\"", "over the limit", |n| serving(site(""), |proxy| {
        proxy.address("http");
        let mut socket = UnixStream::connect(proxy.path("phasegate.sock")).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(&(n as u32).to_be_bytes()).unwrap();
        // The length alone must be enough for a refusal.
        if n == 16 * MIB {
            socket.write_all(padded(r#"{"version":1,"type":"status","pad":"~"}"#, n).as_bytes()).unwrap();
        }
        let mut answer = Vec::new();
        socket.read_to_end(&mut answer).unwrap();
        String::from_utf8_lossy(&answer).into_owned()
    });
    acme_response: around(MIB), "asked for a nonce", "limit", |n| {
        let (authority, (note, targets)) = (Authority::new("ca"), mpsc::channel());
        let server = Origin::new().answering(move |request| {
            _ = note.send(request.target().to_owned());
            let url = format!("https://{}/next", request.header("host").unwrap());
            let directory = json!({ "newNonce": url, "newAccount": url, "newOrder": url, "pad": "~" });
            sent(&chunked(200, "", &padded(&directory.to_string(), n)), n, MIB).to_owned()
        });
        let tls = "name = 'http'\ncertificates = [{ cert = 'own.pem', key = 'own.key' }]";
        let (front, own) = (site_with(&one_zone(&server.url(), "").replace("name = 'http'", tls)), authority.issue(&["127.0.0.1"]));
        front.write("own.pem", own.cert).write("own.key", own.key);
        let front = front.start();
        let site = site(&format!(
            "[[listeners]]\naddress = '127.0.0.1:0'\nacme = true\n\
             [acme]\ndirectory = 'https://{}/'\naccept_terms = true\nca = 'ca.pem'\nnames = ['a.example']",
            front.address("http")
        ));
        site.write("ca.pem", authority.pem());
        serving(site, |proxy| eventually("the directory is read or refused", || {
            let is_read = targets.try_iter().any(|target| target == "/next");
            let failure = || proxy.log().lines().find(|line| line.contains("limit")).map(String::from);
            is_read.then(|| "asked for a nonce".into()).or_else(failure)
        }))
    };
}

#[test]
fn an_endless_answer_from_etcd_is_given_up() {
    let etcd = Origin::new();
    serving(site(&format!("[etcd]\nendpoints = ['{}']\ntimeout = '30s'", etcd.url())).capped(128), |_| {
        let mut listing = etcd.accept();
        let first = listing.request();
        listing.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", 320 * MIB));
        let mebibyte = vec![b' '; MIB];
        let taken = (0..320).take_while(|_| listing.stream().write_all(&mebibyte).is_ok()).count();
        assert!((32..160).contains(&taken), "{taken}");
        let mut again = etcd.accept();
        let page =
            |request: &[u8]| serde_json::from_slice::<serde_json::Value>(request).unwrap()["limit"].as_u64();
        assert!(page(&again.request().body) < page(&first.body));
        again.send(response(200, "", r#"{"header":{"revision":"2"}}"#)).request();
        again.send(WATCH);
    });
}

/// The answer for the host `tenant`, and the status, when etcd has this one zone. etcd itself takes no value of
/// ten times the limit unless it is told to, so its listing is played here.
fn from_etcd(name: &str, value: &str) -> String {
    let (key, value) = (STANDARD.encode(format!("/phasegate/zones/{name}")), STANDARD.encode(value));
    let listing = json!({ "header": { "revision": "2" }, "kvs": [{ "key": key, "value": value, "mod_revision": "2" }] });
    let listing = response(200, "", &listing.to_string());
    let etcd = Origin::new().answering(move |request| {
        if request.target() == "/v3/kv/range" { listing.clone() } else { WATCH.into() }
    });
    serving(site(&format!("[etcd]\nendpoints = ['{}']\ntimeout = '30s'", etcd.url())).capped(128), |proxy| {
        proxy.connect().get("tenant", "/").head + &proxy.cli("status", &[]).stdout + &proxy.log()
    })
}

/// A watch that has begun, and stays open.
const WATCH: &str = "HTTP/1.1 200 OK\r\n\r\n{\"result\":{}}\n";
