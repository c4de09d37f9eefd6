//! The `Fetch` effect, as `custom_errors` uses it.

use std::time::{Duration, Instant};

use phasegate_testbed::{Origin, eventually, one_zone};

use crate::operations::plumbing::*;

fn failing() -> Origin {
    Origin::new().answering(|_| response(500, "raw"))
}

fn config(origin: &Origin, page_url: &str, keys: &str) -> String {
    let rule = "[[zones.shop.modules.custom_errors.rules]]\nbody = 'fallback'";
    format!("{}{rule}\nurl = '{page_url}'\n{keys}\n", one_zone(&origin.url(), ""))
}

const PATIENT: &str = "timeout = '30s'";

#[test]
fn the_page_is_fetched_without_the_clients_headers_and_then_kept() {
    let (origin, pages) = (failing(), Origin::new());
    let proxy = start(&config(&origin, &format!("{}/sorry?v=1", pages.url()), PATIENT));
    let mut client = proxy.connect();
    client.send("GET /one HTTP/1.1\r\nHost: a\r\nCookie: secret\r\n\r\n");
    let mut fetch = pages.accept();
    let request = fetch.request();
    assert_eq!(request.first_line(), "GET /sorry?v=1 HTTP/1.1");
    assert_eq!(
        (request.header("host"), request.header("cookie")),
        (Some(&*pages.address().to_string()), None)
    );
    fetch.send("HTTP/1.1 103 Early Hints\r\n\r\n").send(response(200, "sorry about {{path}}"));

    let answer = client.response();
    assert_eq!((answer.status(), &*answer.text()), (500, "sorry about /one"));
    assert_eq!(client.get("a", "/two").text(), "sorry about /two");
    assert!(!pages.has_waiting_connection());
    wait_for_metric(
        &proxy,
        r#"phasegate_module_events_total{module="custom_errors",event="pages_served"}"#,
        2.0,
    );
}

#[test]
fn every_kind_of_failure_gives_the_rules_own_body() {
    let (origin, dead) = (failing(), ClosedPort::new());
    assert_eq!(ask(&start(&config(&origin, &dead.url(), PATIENT)), GET).text(), "fallback");
    for answer in [
        "",
        "nonsense\r\n\r\n",
        "HTTP/1.1 404 Not Found\r\nContent-Length: 2\r\n\r\nno",
        "HTTP/1.1 302 Found\r\nLocation: /other\r\nContent-Length: 0\r\n\r\n",
        "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf",
    ] {
        let pages = Origin::new();
        let proxy = start(&config(&origin, &pages.url(), PATIENT));
        let mut client = proxy.connect();
        client.send(GET);
        let mut fetch = pages.accept();
        fetch.request();
        fetch.send(answer);
        drop(fetch);
        assert_eq!(client.response().text(), "fallback", "{answer:?}");
        assert!(!pages.has_waiting_connection());
    }
}

#[test]
fn a_slow_page_times_out_and_is_asked_for_again_later() {
    let (origin, pages) = (failing(), Origin::new());
    let proxy = start(&config(&origin, &format!("{}/?key=secret", pages.url()), "timeout = '300ms'"));
    let (mut client, asked) = (proxy.connect(), Instant::now());
    assert_eq!(client.get("a", "/").text(), "fallback");
    assert_waited(asked, Duration::from_millis(300));
    assert!(!proxy.wait_for_log("timed out").contains("secret"));

    let _pages = pages.answering(|_| response(200, "page"));
    eventually("the failure is forgotten", || (client.get("a", "/").text() == "page").then_some(()));
    assert_waited(asked, Duration::from_millis(1300));
}

#[test]
fn a_page_may_be_as_large_as_the_cap() {
    let origin = failing();
    for (size, served) in [(1 << 20, 1 << 20), ((1 << 20) + 1, "fallback".len())] {
        let pages = Origin::saying(&"x".repeat(size));
        assert_eq!(ask(&start(&config(&origin, &pages.url(), PATIENT)), GET).body.len(), served);
    }
}

#[test]
fn concurrent_errors_share_one_fetch_even_if_its_client_leaves() {
    let (dead, pages) = (ClosedPort::new(), Origin::new());
    let origin = failing();
    let proxy = start(&config(&origin, &pages.url(), PATIENT).replace(&origin.url(), &dead.url()));
    let mut first = proxy.connect();
    first.send(GET);
    let mut fetch = pages.accept();
    let mut others = [(); 20].map(|()| proxy.connect());
    others.iter_mut().for_each(|client| _ = client.send(GET));
    wait_for_metric(&proxy, "phasegate_upstream_failures_total", 21.0);
    drop(first);

    fetch.request();
    fetch.send(response(200, "page"));
    others.iter_mut().for_each(|client| assert_eq!(client.response().text(), "page"));
    assert!(!pages.has_waiting_connection());
}

#[test]
fn a_page_that_leads_back_to_its_own_zone_ends_at_the_limit_on_hops() {
    let origin = failing();
    let proxy = start(&one_zone(&origin.url(), ""));
    let own_url = format!("http://{}", proxy.address("http"));
    proxy.write("phasegate.toml", config(&origin, &own_url, "timeout = '30s'\ncache_for = '0s'"));
    assert_eq!(proxy.cli("reload", &[]).code, 0);
    assert_eq!(ask(&proxy, GET).text(), "fallback");
    assert_eq!(proxy.metric("phasegate_upstream_requests_total"), 17.0);
    proxy.wait_for_log("sends this request back to us");
}

#[test]
fn a_denied_address_is_never_connected_to() {
    let (origin, pages) = (failing(), Origin::new());
    for host in ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"] {
        let config = config(&origin, &format!("http://{host}:{}", pages.address().port()), PATIENT);
        let proxy = start(&with_server_keys(&config, "fetch_deny = ['127.0.0.0/8', '::1']"));
        assert_eq!(ask(&proxy, GET).text(), "fallback", "{host}");
        proxy.wait_for_log("its address is in server.fetch_deny");
        assert!(!pages.has_waiting_connection());
    }
}
