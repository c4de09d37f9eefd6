//! Requests and responses over uwsgi.

use std::process::Command;

use phasegate_testbed::program;
use serde_json::Value;

use super::{Server, post, site};

#[test]
fn a_wsgi_application_gets_the_path_the_variables_and_the_body() {
    for uwsgi in [Server::uwsgi(APPLICATION), Server::uwsgi_on_unix_socket(APPLICATION)] {
        let proxy = site(&uwsgi.url, "protocol = 'uwsgi'\nvariables = { TIER = 'gold' }", "").start();
        let mut client = proxy.connect();
        let answer =
            post(&mut client, "/a%20b//c?x=%31", "Content-Type: text/plain\r\nX_User: forged\r\n", b"");
        let environ: Value = serde_json::from_slice(&answer.body).unwrap();
        for (name, value) in [
            ("REQUEST_METHOD", "POST"),
            ("SCRIPT_NAME", ""),
            ("PATH_INFO", "/a b/c"),
            ("QUERY_STRING", "x=%31"),
            ("CONTENT_TYPE", "text/plain"),
            ("CONTENT_LENGTH", "0"),
            ("wsgi.url_scheme", "http"),
            ("TIER", "gold"),
        ] {
            assert_eq!(environ[name], value, "{name}");
        }
        assert!(environ["HTTP_X_USER"].is_null());
        for length in [1, 1_000_000, 2] {
            let body: Vec<_> = (0..length).map(|at| (at % 251) as u8).collect();
            assert!(post(&mut client, "/echo", "", &body).body == body, "{length} bytes");
        }
    }
}

#[test]
fn a_client_may_speak_http2() {
    let uwsgi = Server::uwsgi(APPLICATION);
    let listener = "[[listeners]]\nname = 'h2c'\naddress = '127.0.0.1:0'\nprotocols = ['http2']\n";
    let proxy = site(&uwsgi.url, "protocol = 'uwsgi'", listener).start();
    let mut curl = Command::new(program("curl", "apt-get install curl"));
    curl.args(["-s", "--noproxy", "*", "--http2-prior-knowledge", "-d", "hello"]);
    assert_eq!(curl.arg(format!("http://{}/echo", proxy.address("h2c"))).output().unwrap().stdout, b"hello");
}

#[test]
fn an_upgrade_becomes_a_websocket() {
    let uwsgi = Server::uwsgi(APPLICATION);
    let proxy = site(&uwsgi.url, "protocol = 'uwsgi'", "").start();
    let mut client = proxy.connect();
    client.send(
        "GET /socket HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n",
    );
    assert_eq!(client.head().status(), 101);
    assert_eq!(client.send(b"\x81\x82\0\0\0\0hi").bytes(4), b"\x81\x02HI");
}

#[test]
fn a_request_too_large_for_uwsgi_does_not_eject_it() {
    let uwsgi = Server::uwsgi(APPLICATION);
    let proxy = site(&uwsgi.url, "protocol = 'uwsgi'\npassive_health = { failures = 1 }", "").start();
    let many_headers: String = (0..118).map(|number| format!("A{number}: 1\r\n")).collect();
    for headers in [format!("Cookie: {}\r\n", "c".repeat(5000)), many_headers] {
        assert_eq!(post(&mut proxy.connect(), "/", &headers, b"").status(), 502);
    }
    assert_eq!(proxy.connect().get("a", &format!("/?{}", "q".repeat(33_000))).status(), 431);
    proxy.wait_for_log("raise uWSGI's buffer-size");
    assert!(!proxy.log().contains("keeps failing"));
}

#[test]
fn a_health_check_asks_the_application() {
    let uwsgi = Server::uwsgi(APPLICATION);
    let keys = "protocol = 'uwsgi'\nhealth_check = { path = '/sick', interval = '50ms', timeout = '20s' }";
    site(&uwsgi.url, keys, "").start().wait_for_log("fails its health check: status 503");
}

const APPLICATION: &str = r#"
import json
from typing import Any

import uwsgi

def application(environ: dict[str, Any], start_response: Any) -> list[bytes]:
    path = environ["PATH_INFO"]
    if path == "/socket":
        uwsgi.websocket_handshake()
        uwsgi.websocket_send(uwsgi.websocket_recv().upper())
        return []
    start_response("503 Sick" if path == "/sick" else "200 OK", [])
    if path == "/echo":
        return [environ["wsgi.input"].read()]
    return [json.dumps(environ, default=str).encode()]
"#;
