//! One fetch for concurrent misses, and nobody held up by it.

use phasegate_testbed::{Origin, eventually};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::cache::rig::*;

#[test]
fn a_thousand_concurrent_misses_on_four_workers_cause_one_fetch() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let origin = Origin::new();
    let proxy = site(&config(&origin, "max_wait = '1h'").replace("workers = 1", "workers = 4")).start();
    let mut clients: Vec<_> = (0..1000).map(|_| ask(&proxy, "/", "")).collect();
    let mut upstream = fetched(&origin);
    // Each has its head while the body is still to come, so none of them is a hit.
    upstream.send(format!("HTTP/1.1 200 OK\r\n{FRESH}Content-Length: 4\r\n\r\n"));
    clients.iter_mut().for_each(|client| assert_eq!(client.head().status(), 200));
    upstream.send("once");
    clients.iter_mut().for_each(|client| assert_eq!(client.bytes(4), b"once"));
    assert_eq!(proxy.metric("phasegate_upstream_requests_total"), 1.0);
    assert_eq!([results(&proxy, "miss"), results(&proxy, "collapsed")], [1.0, 999.0]);
}

#[test]
fn after_an_uncacheable_response_requests_do_not_wait_for_each_other() {
    let (origin, proxy) = by_hand("");
    let mut first = ask(&proxy, "/", "");
    fetched(&origin).send(reply(200, "Cache-Control: private\r\nConnection: close\r\n", ""));
    first.response();
    let mut clients = [0; 3].map(|_| ask(&proxy, "/", ""));
    for mut upstream in [0; 3].map(|_| fetched(&origin)) {
        upstream.send(reply(200, FRESH, "now public"));
    }
    clients.iter_mut().for_each(|client| assert_eq!(client.response().text(), "now public"));
    assert_eq!(status(&first.get("a", "/")), "phasegate; hit");
}

#[test]
fn waiters_for_another_variant_share_a_fetch_of_their_own() {
    let (origin, proxy) = by_hand("");
    let answer = |body| reply(200, &format!("{FRESH}Vary: Accept\r\nConnection: close\r\n"), body);
    let _first = ask(&proxy, "/", "Accept: a\r\n");
    let mut upstream = fetched(&origin);
    let waiting = ["a", "b", "b"].map(|it| ask_and_wait(&proxy, "/", &format!("Accept: {it}\r\n")));
    upstream.send(answer("for a"));
    fetched(&origin).send(answer("for b"));
    assert_eq!(waiting.map(|mut client| client.response().text()), ["for a", "for b", "for b"]);
}

#[test]
fn a_waiter_takes_over_when_the_first_client_leaves() {
    let (origin, proxy) = by_hand("");
    let mut first = ask(&proxy, "/", "");
    let _never_answers = fetched(&origin);
    let waiting = [0; 2].map(|_| ask_and_wait(&proxy, "/", ""));
    socket2::SockRef::from(&*first.stream()).set_linger(Some(std::time::Duration::ZERO)).unwrap();
    drop(first);
    fetched(&origin).send(reply(200, FRESH, "second"));
    assert_eq!(waiting.map(|mut client| client.response().text()), ["second", "second"]);
}

#[test]
fn a_fill_goes_on_when_its_client_does_not_read_or_leaves() {
    let body = "x".repeat(20 << 20);
    for leaves in [false, true] {
        let (origin, proxy) = by_hand("[cache]\nmax_object_size = '32MiB'");
        let mut first = ask(&proxy, "/", "");
        let mut upstream = fetched(&origin);
        upstream.send(format!("HTTP/1.1 200 OK\r\n{FRESH}Content-Length: {}\r\n\r\n", body.len()));
        first.head();
        let _stays = (!leaves).then_some(first);
        let mut second = ask(&proxy, "/", "");
        upstream.send(&body);
        assert!(second.response().body == body.as_bytes());
        assert_eq!(status(&second.get("a", "/")), "phasegate; hit");
    }
}

#[test]
fn a_waiter_fetches_for_itself_at_its_deadline() {
    let origin = Origin::new();
    let proxy = site(&config(&origin, "max_wait = '50ms'")).start();
    let (_first, _never_answers) = (ask(&proxy, "/", ""), fetched(&origin));
    let mut second = ask(&proxy, "/", "");
    fetched(&origin).send(reply(200, FRESH, "own"));
    assert_eq!(second.response().text(), "own");
}

#[test]
fn a_failure_releases_all_waiters_at_once() {
    let (origin, proxy) = by_hand("");
    let (_first, mut upstream) = (ask(&proxy, "/", ""), fetched(&origin));
    let waiting = [0; 2].map(|_| ask_and_wait(&proxy, "/", ""));
    upstream.send(reply(503, "Connection: close\r\n", ""));
    [0; 2].map(|_| fetched(&origin)).iter_mut().for_each(|upstream| _ = upstream.send(reply(200, "", "own")));
    assert_eq!(waiting.map(|mut client| client.response().text()), ["own", "own"]);
}

#[test]
fn a_stream_reaches_its_client_piece_by_piece_and_others_get_their_own() {
    let (origin, proxy) = by_hand("");
    let (mut first, mut upstream) = (ask(&proxy, "/", ""), fetched(&origin));
    upstream.send(format!("HTTP/1.1 200 OK\r\n{FRESH}Transfer-Encoding: chunked\r\n\r\n"));
    first.head();
    for piece in ["a", "b"] {
        upstream.send(format!("1\r\n{piece}\r\n"));
        assert_eq!(first.chunk(), piece.as_bytes());
    }
    let mut second = ask(&proxy, "/", "");
    fetched(&origin).send(reply(200, "", "own"));
    assert_eq!(second.response().text(), "own");
}

#[test]
fn a_body_over_the_limit_arrives_whole_and_is_not_stored() {
    let body: String = (0..60_000).map(|number| format!("{number},")).collect();
    let sent = body.clone();
    let rig = Rig::new("[cache]\nmax_object_size = '100KiB'", move |request, _| match request.target() {
        "/declared" => reply(200, FRESH, &sent),
        _ => format!(
            "HTTP/1.1 200 OK\r\n{FRESH}Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{sent}\r\n0\r\n\r\n",
            sent.len()
        ),
    });
    let mut client = rig.proxy.connect();
    for target in ["/declared", "/chunked", "/declared", "/chunked"] {
        assert!(client.get("a", target).text() == body, "{target}");
    }
    assert_eq!(rig.seen().len(), 4);
    eventually("its memory is free", || (rig.proxy.metric("phasegate_cache_bytes") == 0.0).then_some(()));
}
