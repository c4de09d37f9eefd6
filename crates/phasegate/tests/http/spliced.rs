//! Large responses between two plain HTTP/1 connections, which pass through a pipe that a worker's requests share.

use std::thread;

use phasegate_testbed::Origin;

use crate::http::{
    peer::Protocol::Http1,
    rig::{config, raw, site},
};

#[test]
fn clients_that_stall_or_vanish_leave_nothing_for_the_others() {
    let origin = Origin::new().answering(|request| response(request.target()[1..].parse().unwrap(), SIZE));
    let proxy = site(&config(&origin.url(), Http1, "")).start();
    let ask = |seed: u8| {
        let mut client = proxy.connect();
        client.send(format!("GET /{seed} HTTP/1.1\r\nHost: a\r\n\r\n")).head();
        client
    };
    let mut stalled = ask(0);
    thread::scope(|scope| {
        for seed in 1..5 {
            scope.spawn(move || {
                assert!(ask(seed + 100).bytes(SIZE / 8) == body(seed + 100, SIZE / 8));
                let mut client = ask(seed);
                assert!(client.bytes(SIZE) == body(seed, SIZE));
                assert!(client.get("a", "/9").body == body(9, SIZE));
            });
        }
    });
    assert!(stalled.bytes(SIZE) == body(0, SIZE));
}

#[test]
fn the_length_decides_where_the_body_ends() {
    let (origin, proxy) = raw(Http1);
    let (whole, mut client) = (response(1, SIZE), proxy.connect());
    let answer = |bytes: &[u8]| {
        let mut upstream = origin.accept();
        upstream.request();
        upstream.send(bytes);
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            answer(&[&whole[..], b"stray"].concat());
            answer(&whole[..whole.len() - SIZE / 2]);
        });
        assert!(client.get("a", "/").body == body(1, SIZE));
        assert_eq!(client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").head().first_line(), "HTTP/1.1 200 OK");
        assert!(client.rest().unwrap() == body(1, SIZE / 2));
    });
}

fn response(seed: u8, size: usize) -> Vec<u8> {
    [format!("HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n").into_bytes(), body(seed, size)].concat()
}

fn body(seed: u8, size: usize) -> Vec<u8> {
    let mut body = Vec::from_iter((0..=250).map(|byte| byte ^ seed)).repeat(size / 251 + 1);
    body.truncate(size);
    body
}

/// More than the sockets hold.
const SIZE: usize = 16 << 20;
