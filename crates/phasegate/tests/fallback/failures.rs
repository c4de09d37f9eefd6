//! A legacy proxy that is down, silent, slow or looping.

use phasegate_testbed::Origin;

use crate::fallback::{
    nginx::Nginx,
    rig::{GET, OK, begin, passes, played, receives, site},
};

#[test]
fn a_legacy_proxy_that_is_down_gives_502_until_it_is_back() {
    let nginx = Nginx::new();
    let proxy = site(nginx.address(), "").start();
    let mut client = proxy.connect();
    for _ in 0..10 {
        assert_eq!(client.get("a", "/").status(), 502);
    }
    client.send("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n");
    assert_eq!(client.response().status(), 502);
    let _nginx = nginx.start("server { listen HERE; return 200 back; }");
    assert_eq!(client.get("a", "/").text(), "back");
}

#[test]
fn a_garbled_answer_gives_502_and_none_in_time_504() {
    let (legacy, proxy) = played("");
    for answer in ["nonsense\r\n\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n"] {
        let (mut client, mut behind) = begin(&proxy, &legacy, GET);
        behind.send(answer);
        assert_eq!(client.response().status(), 502);
    }
    let (_silent, proxy) = played("timeout = '50ms'");
    assert_eq!(proxy.connect().get("a", "/").status(), 504);
}

#[test]
fn return_444_closes_without_an_answer() {
    let servers = "server { listen HERE; location /drop { return 444; } location / { return 200 ok; } }";
    let nginx = Nginx::new().start(servers);
    let proxy = site(nginx.address(), "").start();
    for method in ["GET", "POST"] {
        let mut client = proxy.connect();
        assert_eq!(client.get("a", "/").text(), "ok");
        assert_eq!(client.send(format!("{method} /drop HTTP/1.1\r\nHost: a\r\n\r\n")).rest().unwrap(), b"");
    }
}

#[test]
fn only_an_idempotent_request_is_repeated_when_a_pooled_connection_closes() {
    let (legacy, proxy) = played("");
    let (mut client, mut behind) = begin(&proxy, &legacy, GET);
    passes(&mut behind, &mut client, OK);
    let put = "PUT / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n01;a\r\nx\r\n0\r\nA: 1\r\n\r\n";
    passes(&mut client, &mut behind, put);
    drop(behind);
    let mut behind = legacy.accept();
    receives(&mut behind, put);
    passes(&mut behind, &mut client, OK);

    passes(&mut client, &mut behind, put.replace("PUT", "POST"));
    drop(behind);
    assert_eq!(client.rest().unwrap(), b"");
    assert!(!legacy.has_waiting_connection());
}

#[test]
fn a_loop_through_nginx_gives_508() {
    let nginx = Nginx::new();
    let proxy = site(nginx.address(), "").start();
    let back = proxy.address("http");
    let _nginx = nginx.start(&format!(
        "server {{ listen HERE; location / {{ proxy_pass http://{back}; }} location /ok {{ return 200 ok; }} }}"
    ));
    assert_eq!(proxy.connect().get("a", "/").status(), 508);
    proxy.wait_for_log("sends this request back to us");
    assert_eq!(proxy.connect().get("a", "/ok").text(), "ok");
}

#[test]
fn many_clients_on_one_slow_url_are_no_loop_and_gain_no_header() {
    let legacy = Origin::new();
    let proxy = site(legacy.address(), "").start();
    let mut clients: Vec<_> = (0..100).map(|_| proxy.connect()).collect();
    clients.iter_mut().for_each(|client| _ = client.send(GET));
    let mut waiting: Vec<_> = clients.iter().map(|_| legacy.accept()).collect();
    waiting.iter_mut().for_each(|behind| receives(behind, GET));
    waiting.iter_mut().for_each(|behind| _ = behind.send(OK));
    clients.iter_mut().for_each(|client| receives(client, OK));
}
