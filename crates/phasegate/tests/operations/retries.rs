use std::time::Instant;

use phasegate_testbed::{Origin, one_zone};

use crate::operations::plumbing::*;

const RETRIES: &str = "phasegate_upstream_retries_total";

fn echo() -> Origin {
    Origin::new().answering(|request| response(200, &request.text()))
}

#[test]
fn a_post_that_was_never_sent_goes_to_another_server() {
    let (dead, echo) = (ClosedPort::new(), echo());
    let proxy = start(&servers(&[dead.url(), echo.url()], ""));
    assert_eq!(ask(&proxy, POST).text(), "hi");
    assert_eq!((proxy.metric(RETRIES), proxy.metric("phasegate_upstream_requests_total")), (1.0, 1.0));
}

#[test]
fn a_sent_request_is_repeated_only_if_idempotent_kept_whole_and_unanswered() {
    for (method, size, partial_answer, is_repeated) in [
        ("GET", 0, "", true),
        ("DELETE", 0, "", true),
        ("PUT", 65_536, "", true),
        ("PUT", 65_537, "", false),
        ("POST", 0, "", false),
        ("POST", 2, "", false),
        ("PATCH", 2, "", false),
        ("GET", 0, "HTTP/1.1 2", false),
    ] {
        let (failing, echo, body) = (Origin::new(), echo(), "x".repeat(size));
        let proxy = start(&servers(&[failing.url(), echo.url()], "buffer_requests = false"));
        let mut client = proxy.connect();
        client.send(format!("{method} / HTTP/1.1\r\nHost: a\r\nContent-Length: {size}\r\n\r\n{body}"));
        let mut upstream = failing.accept();
        upstream.request();
        upstream.send(partial_answer);
        drop(upstream);

        let answer = client.response();
        assert_eq!(answer.status(), if is_repeated { 200 } else { 502 }, "{method} of {size}");
        assert!(!is_repeated || answer.text() == body);
        assert_eq!(proxy.metric(RETRIES), f64::from(is_repeated));
    }
}

#[test]
fn an_error_status_is_passed_on() {
    let (unwell, other) = (Origin::new().answering(|_| response(503, "busy")), Origin::new());
    let proxy = start(&servers(&[unwell.url(), other.url()], ""));
    assert_eq!(ask(&proxy, GET).text(), "busy");
    assert!(!other.has_waiting_connection());
}

#[test]
fn retries_bounds_the_servers_tried_and_none_is_tried_twice() {
    let dead = [(); 4].map(|()| ClosedPort::new());
    for (keys, attempts) in [("retries = 0", 1.0), ("", 3.0), ("retries = 10", 4.0)] {
        let proxy = start(&servers(&dead.each_ref().map(ClosedPort::url), keys));
        assert_eq!(ask(&proxy, GET).status(), 502);
        assert_eq!(proxy.metric("phasegate_upstream_failures_total"), attempts, "{keys}");
    }
}

#[test]
fn the_budget_holds_retries_to_a_share_of_requests() {
    let dead = [(); 2].map(|()| ClosedPort::new());
    for percent in [0.0, 20.0] {
        let proxy =
            start(&servers(&dead.each_ref().map(ClosedPort::url), &format!("retry_budget = {percent}")));
        let (mut client, began) = (proxy.connect(), Instant::now());
        (0..501).for_each(|_| assert_eq!(client.get("a", "/").status(), 502));
        let (retries, least) = (proxy.metric(RETRIES), 100.0 + 5.0 * percent);
        let most = least + 5.0 * began.elapsed().as_secs_f64() + 1.0;
        assert!((least..=most).contains(&retries), "{retries} is not from {least} to {most}");
    }
}

#[test]
fn a_pooled_connection_that_closes_costs_no_retry_and_no_failure() {
    let origin = Origin::new();
    let proxy = start(&one_zone(&origin.url(), "retries = 0\nkeepalive_timeout = '1h'"));
    let mut client = proxy.connect();
    client.send(GET);
    for is_last in [false, true] {
        let mut upstream = origin.accept();
        upstream.request();
        upstream.send(response(200, ""));
        assert_eq!(client.response().status(), 200);
        client.send(if is_last { POST } else { GET });
        upstream.request();
    }
    assert_eq!(client.response().status(), 502);
    assert!(!origin.has_waiting_connection());
    assert_eq!((proxy.metric(RETRIES), proxy.metric("phasegate_upstream_failures_total")), (0.0, 0.0));
}
