use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use phasegate_testbed::{Origin, Proxy, eventually, one_zone};

use crate::operations::{http2_client::Http2Client, plumbing::*};

const UP: &str = "phasegate_upstream_server_up";
const FAILURES: &str = "phasegate_upstream_failures_total";

/// An origin that says `name`, or what is not HTTP while the flag is set. It starts broken.
fn breakable(name: &'static str) -> (Origin, Arc<AtomicBool>) {
    let is_broken = Arc::new(AtomicBool::new(true));
    let flag = is_broken.clone();
    let answer = move |_: &_| if flag.load(SeqCst) { "nonsense\r\n\r\n".into() } else { response(200, name) };
    (Origin::new().answering(answer), is_broken)
}

fn statuses(proxy: &Proxy, count: usize) -> Vec<u16> {
    (0..count).map(|_| ask(proxy, GET).status()).collect()
}

#[test]
fn the_third_failure_in_a_row_ejects() {
    let ((a, _), b) = (breakable("a"), Origin::saying("b"));
    let proxy = start(&servers(&[a.url(), b.url()], "passive_health.eject_for = '1h'"));
    assert_eq!(statuses(&proxy, 4), [502, 200, 502, 200]);
    assert_eq!(proxy.metric(UP), 2.0);
    assert_eq!(statuses(&proxy, 6), [502, 200, 200, 200, 200, 200]);
    assert_eq!(proxy.metric(&format!(r#"{UP}{{upstream="app",server="{}"}}"#, b.address())), 1.0);
    assert_eq!(proxy.metric(UP), 1.0);
    proxy.wait_for_log(&format!("server {} keeps failing", a.address()));
}

#[test]
fn an_answer_starts_the_count_again() {
    let (origin, is_broken) = breakable("a");
    let proxy = start(&one_zone(&origin.url(), "passive_health.eject_for = '1h'"));
    for breaks in [true, true, false, true, true] {
        is_broken.store(breaks, SeqCst);
        assert_eq!(ask(&proxy, GET).status(), if breaks { 502 } else { 200 });
    }
    assert_eq!((proxy.metric(FAILURES), proxy.metric(UP)), (4.0, 1.0));
}

#[test]
fn an_ejected_server_gets_another_try() {
    let ((a, is_broken), b) = (breakable("a"), Origin::saying("b"));
    let proxy =
        start(&servers(&[a.url(), b.url()], "passive_health = { failures = 1, eject_for = '500ms' }"));
    let mut client = proxy.connect();
    let ejected = Instant::now();
    assert_eq!(client.get("a", "/").status(), 502);
    is_broken.store(false, SeqCst);
    eventually("it is back", || (client.get("a", "/").text() == "a").then_some(()));
    assert_waited(ejected, Duration::from_millis(499));
    assert_eq!(bodies(&mut client, 4), "baba");
}

#[test]
fn when_all_are_ejected_one_is_still_tried() {
    let ((a, _), (b, is_broken)) = (breakable("a"), breakable("b"));
    let proxy = start(&servers(&[a.url(), b.url()], "passive_health = { failures = 1, eject_for = '1h' }"));
    assert_eq!(statuses(&proxy, 2), [502, 502]);
    assert_eq!(proxy.metric(UP), 0.0);
    is_broken.store(false, SeqCst);
    assert_eq!(statuses(&proxy, 4), [502, 200, 200, 200]);
    assert_eq!(proxy.metric(UP), 1.0);
}

#[test]
fn error_statuses_do_not_eject_and_zero_turns_ejection_off() {
    let (unwell, dead) = (Origin::new().answering(|_| response(503, "")), ClosedPort::new());
    for (url, failures, status) in [(unwell.url(), 1, 503), (dead.url(), 0, 502)] {
        let proxy = start(&one_zone(&url, &format!("passive_health.failures = {failures}")));
        assert_eq!(statuses(&proxy, 5), [status; 5]);
        assert_eq!(proxy.metric(UP), 1.0);
    }
}

#[test]
fn clients_that_hang_up_never_count() {
    let origin = Origin::new();
    let proxy = start(&one_zone(
        &origin.url(),
        "passive_health = { failures = 1, eject_for = '1h' }\nbuffer_requests = false",
    ));
    let half_a_body = "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n";
    let half_an_answer = "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n";
    let mut abandoned = Vec::new();
    for (request, answer) in [(GET, ""), (half_a_body, ""), (GET, half_an_answer)] {
        for resets in [false, true] {
            let mut client = proxy.connect();
            client.send(request);
            let mut upstream = origin.accept();
            upstream.head();
            if !answer.is_empty() {
                upstream.send(answer);
                client.head();
            }
            socket2::SockRef::from(&*client.stream()).set_linger(resets.then_some(Duration::ZERO)).unwrap();
            abandoned.push(upstream);
        }
    }
    let mut client = Http2Client::to(&proxy);
    let (_response, mut stream) = client.open("GET", "a", &[]);
    let mut upstream = origin.accept();
    upstream.head();
    stream.send_reset(h2::Reason::CANCEL);
    abandoned.push(upstream);

    abandoned.iter_mut().for_each(assert_closed);
    wait_for_metric(&proxy, "phasegate_requests_total", 7.0);
    assert_eq!((proxy.metric(FAILURES), proxy.metric(UP)), (0.0, 1.0));
}

#[test]
fn a_server_that_gives_up_on_a_stalled_upload_is_not_blamed() {
    let origin = Origin::new();
    let proxy = start(&one_zone(
        &origin.url(),
        "passive_health = { failures = 1, eject_for = '1h' }\nbuffer_requests = false",
    ));
    let mut client = proxy.connect();
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n");
    origin.accept().head();
    assert_eq!(client.response().status(), 502);
    assert_eq!(proxy.metric(UP), 1.0);
}

#[test]
fn checks_in_a_row_take_a_server_out_and_bring_it_back() {
    let origin = Origin::new();
    let keys = "health_check = { path = '/up?x', host = 'probe', interval = '10ms', timeout = '1h', \
                failures = 2, passes = 3 }";
    let proxy = start(&one_zone(&origin.url(), keys));
    let mut check = origin.accept();
    for (status, up) in [(500, 1), (302, 1), (500, 1), (404, 0), (200, 0), (200, 0), (500, 0)]
        .into_iter()
        .chain([(200, 0), (200, 0), (200, 1)])
    {
        let request = check.request();
        assert_eq!((request.first_line(), request.header("host")), ("GET /up?x HTTP/1.1", Some("probe")));
        check.send(response(status, ""));
        // The next check starts only when this one has been judged.
        check = origin.accept();
        assert_eq!(proxy.metric(UP), f64::from(up), "after {status}");
    }
    proxy.wait_for_log("fails its health check: status 404");
    proxy.wait_for_log("passes its health check again");
    assert_eq!(proxy.metric("phasegate_upstream_requests_total"), 0.0);
}

#[test]
fn a_server_that_fails_its_check_gets_no_requests() {
    let with_check = |name: &'static str, status| {
        Origin::new()
            .answering(move |request| response(if request.target() == "/up" { status } else { 200 }, name))
    };
    let (a, b, dead) = (with_check("a", 200), with_check("b", 401), ClosedPort::new());
    let keys = "health_check = { path = '/up', interval = '20ms', timeout = '1h', statuses = [401] }";
    let proxy = start(&servers(&[a.url(), b.url(), dead.url()], keys));
    wait_for_metric(&proxy, UP, 1.0);
    assert_eq!(bodies(&mut proxy.connect(), 6), "bbbbbb");
    assert_eq!(proxy.metric(FAILURES), 0.0);
}

#[test]
fn a_check_without_an_answer_fails() {
    let silent = Origin::new();
    let proxy = start(&one_zone(&silent.url(), "health_check = { interval = '20ms', timeout = '50ms' }"));
    proxy.wait_for_log("fails its health check: the upstream timed out");
    assert_eq!(proxy.metric(UP), 0.0);
}
