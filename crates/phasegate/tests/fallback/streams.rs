//! Interim responses, streaming, upgrades and the end of a connection.

use std::net::Shutdown;

use phasegate_testbed::eventually;

use crate::fallback::rig::{GET, OK, begin, passes, played};

#[test]
fn the_legacy_proxy_answers_expect_itself() {
    let (legacy, proxy) = played("");
    let head = "PUT / HTTP/1.1\r\nHost: a\r\nexpect: 100-Continue\r\nContent-Length: 2\r\n\r\n";
    let (mut client, mut behind) = begin(&proxy, &legacy, head);
    passes(&mut behind, &mut client, "HTTP/1.1 100 Go ahead\r\nX: 1\r\n\r\n");
    passes(&mut client, &mut behind, "hi");
    passes(&mut behind, &mut client, OK);

    passes(&mut client, &mut behind, head);
    passes(&mut behind, &mut client, "HTTP/1.1 413 No\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    assert_eq!(client.rest().unwrap(), b"");
}

#[test]
fn neither_body_is_held_back() {
    let (legacy, proxy) = played("");
    let (mut client, mut behind) =
        begin(&proxy, &legacy, "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n");
    passes(&mut behind, &mut client, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n");
    for piece in ["04;x\r\nab", "cd\r\n1\r\ne", "\r\n0\r\nSum: 5\r\n\r\n"] {
        passes(&mut client, &mut behind, piece);
        passes(&mut behind, &mut client, piece);
    }
    passes(&mut client, &mut behind, GET);
}

#[test]
fn our_limit_on_a_body_is_left_to_the_legacy_proxy() {
    let (legacy, proxy) = played("[zones.old]\nhosts = ['a']\nmode = 'legacy'\nmax_body_size = 2");
    let (mut client, mut behind) =
        begin(&proxy, &legacy, "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 5\r\n\r\nhello");
    passes(&mut behind, &mut client, OK);
}

#[test]
fn the_rest_of_a_body_that_was_answered_early_is_no_request() {
    let (legacy, proxy) = played("");
    let head = format!("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: {}\r\n\r\n", GET.len());
    let (mut client, mut behind) = begin(&proxy, &legacy, &head);
    passes(&mut behind, &mut client, "HTTP/1.1 403 No\r\nContent-Length: 0\r\n\r\n");
    assert_eq!(behind.rest().unwrap(), b"", "half a request is not left on a pooled connection");
    client.send(GET).send("GET /next HTTP/1.1\r\nHost: a\r\n\r\n");
    assert_eq!(legacy.accept().head().target(), "/next");
}

#[test]
fn an_upgrade_becomes_a_tunnel() {
    let (legacy, proxy) = played("");
    let head =
        "GET /chat HTTP/1.1\r\nHost: a\r\nupgrade: WebSocket\r\nconnection: keep-alive, Upgrade\r\n\r\n";
    let (mut client, mut behind) = begin(&proxy, &legacy, head);
    passes(
        &mut behind,
        &mut client,
        "HTTP/1.1 101 Yes\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\nhi",
    );
    passes(&mut client, &mut behind, b"\x81\0not HTTP\r\n\r\n");
    client.stream().shutdown(Shutdown::Write).unwrap();
    assert_eq!(behind.rest().unwrap(), b"");
    behind.send("bye");
    drop(behind);
    assert_eq!(client.rest().unwrap(), b"bye");
}

#[test]
fn a_switch_that_could_carry_requests_past_the_rules_gives_502() {
    let (legacy, proxy) = played("");
    for lines in ["", "Connection: Upgrade\r\nUpgrade: h2c\r\n"] {
        let (mut client, mut behind) =
            begin(&proxy, &legacy, &format!("GET / HTTP/1.1\r\nHost: a\r\n{lines}\r\n"));
        behind.send("HTTP/1.1 101 Yes\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n");
        assert_eq!(client.response().status(), 502);
    }
}

#[test]
fn a_response_that_ends_by_closing_does_so_for_the_client() {
    let (legacy, proxy) = played("");
    let (mut client, mut behind) = begin(&proxy, &legacy, GET);
    behind.send("HTTP/1.0 200 OK\r\n\r\nall of it");
    drop(behind);
    assert_eq!(client.rest().unwrap(), b"HTTP/1.0 200 OK\r\n\r\nall of it");
}

#[test]
fn a_response_that_breaks_off_is_not_completed() {
    let (legacy, proxy) = played("");
    let (mut client, mut behind) = begin(&proxy, &legacy, GET);
    passes(&mut behind, &mut client, "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhe");
    drop(behind);
    assert_eq!(client.rest().unwrap_or_default(), b"");
}

#[test]
fn a_draining_process_adds_connection_close() {
    let (legacy, proxy) = played("");
    let (mut client, mut behind) = begin(&proxy, &legacy, GET);
    assert_eq!(proxy.cli("restart", &[]).code, 0);
    let answer = "HTTP/1.1 204 OK\r\nconnection: keep-alive\r\nKeep-Alive: timeout=5\r\nx:1\r\n\r\n";
    let changed = eventually("the old process drains", || {
        behind.send(answer);
        let head = client.head().head;
        if head == answer {
            passes(&mut client, &mut behind, GET);
        }
        (head != answer).then_some(head)
    });
    assert_eq!(changed, "HTTP/1.1 204 OK\r\nx:1\r\nConnection: close\r\n\r\n");
    assert_eq!(client.rest().unwrap(), b"");
}
