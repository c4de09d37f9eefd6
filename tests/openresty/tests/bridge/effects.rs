//! Counts, fetches and password checks, none of which may hold up the worker.

use std::collections::BTreeSet;

use phasegate_testbed::{Authority, Origin, eventually};

use crate::rig::{Nginx, Port, SHOP, Site, assert_has, echo, response};

fn page_module(timeout: &str, cache_for: &str) -> String {
    format!("{SHOP}modules.page = {{ timeout = '{timeout}', cache_for = '{cache_for}' }}")
}

fn fetch(nginx: &Nginx, url: &str) -> String {
    nginx.get(&format!("/page?{url}")).text()
}

#[test]
fn a_count_is_of_all_workers_and_one_zone_and_outlives_a_reload() {
    let limit = |zone| format!("[[zones.{zone}.modules.rate_limit.rules]]\nrequests = 41\nper = '1h'\n");
    let blog = "[zones.blog]\nhosts = ['blog.example']\n";
    let origin = Origin::saying("");
    let nginx = Site::stock(&origin, &format!("{SHOP}{}{blog}{}", limit("shop"), limit("blog")))
        .replace("worker_processes 1", "worker_processes 2")
        .replace(";\n        rewrite_by_lua", " reuseport; add_header x-worker $pid;\n        rewrite_by_lua")
        .start();
    let workers: BTreeSet<_> =
        (0..40).map(|_| nginx.get("/").header("x-worker").unwrap().to_owned()).collect();
    assert_eq!(workers.len(), 2);

    nginx.reload(2);
    assert_eq!(nginx.get("/").status(), 200);
    let refused = nginx.get("/");
    let wait: u32 = refused.header("retry-after").unwrap().parse().unwrap();
    assert!(refused.status() == 429 && (3000..=3600).contains(&wait), "{}", refused.head);
    assert_eq!(nginx.connect().get("blog.example", "/").status(), 200);
}

#[test]
fn a_limit_slides_so_that_no_window_has_more() {
    let limit = "[[zones.shop.modules.rate_limit.rules]]\nrequests = 3\nper = '500ms'\n";
    let origin = Origin::saying("");
    let nginx = Site::stock(&origin, &format!("{SHOP}{limit}")).start();
    // When each request that passed was sent and answered. A slow machine only widens the gaps.
    let mut passed = Vec::new();
    while passed.len() < 7 {
        let sent = std::time::Instant::now();
        if nginx.get("/").status() == 200 {
            passed.push((sent, std::time::Instant::now()));
        }
        // The first count is early in its window, and the next two are late.
        std::thread::sleep(std::time::Duration::from_millis(if passed.len() == 1 { 400 } else { 10 }));
    }
    for four in passed.windows(4) {
        assert!((four[3].1 - four[0].0).as_millis() >= 490, "{passed:?}");
    }
}

#[test]
fn a_fetch_waits_while_the_worker_serves_others() {
    let (origin, pages) = (Origin::saying("app"), Origin::new());
    let nginx = Site::new(&origin, &page_module("30s", "0s")).start();
    let mut client = nginx.ask(&format!("/page?http://localhost:{}/a?b", pages.address().port()), "");
    let mut server = pages.accept();
    assert_has(&server.request().head, &["GET /a?b HTTP/1.1", "x-from: page", "Host: localhost:"]);
    server
        .send("HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 404 X\r\nTransfer-Encoding: chunked\r\n\r\n3\r\non");
    assert_eq!(nginx.get("/").text(), "app");

    server.send("e\r\n3\r\ntwo\r\n0\r\n\r\n");
    let page = client.response();
    assert_eq!((page.status(), &*page.text()), (404, "onetwo"));
}

#[test]
fn a_fetch_ends_as_its_framing_and_its_cap_say() {
    let (origin, pages) = (echo(), Origin::new());
    let nginx = Site::new(&origin, &page_module("30s", "0s")).start();
    let most = "x".repeat(100_000);
    for (sent, result) in [
        ("HTTP/1.0 200 OK\r\n\r\nuntil closed".into(), "until closed"),
        (response(200, "", &most), &*most),
        (response(200, "", &format!("{most}x")), "too large"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort".into(), "unreachable"),
        ("no HTTP\r\n\r\n".into(), "unreachable"),
        (String::new(), "unreachable"),
    ] {
        let mut client = nginx.ask(&format!("/page?{}", pages.url()), "");
        let mut server = pages.accept();
        server.request();
        server.send(sent);
        drop(server);
        assert_eq!(client.response().text(), result);
    }
    let closed = Port::reserve();
    assert_eq!(fetch(&nginx, &format!("http://{}", closed.address)), "unreachable");
}

#[test]
fn a_fetch_has_a_deadline() {
    let (origin, silent) = (echo(), Origin::new());
    assert_eq!(fetch(&Site::new(&origin, &page_module("100ms", "0s")).start(), &silent.url()), "timed out");
}

#[test]
fn a_denied_address_is_not_fetched_by_any_name() {
    let (origin, pages) = (echo(), Origin::new());
    let config = format!("[server]\nfetch_deny = ['127.0.0.0/8', '::1']\n{}", page_module("30s", "0s"));
    let nginx = Site::new(&origin, &config).start();
    for host in ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"] {
        assert_eq!(fetch(&nginx, &format!("http://{host}:{}", pages.address().port())), "refused");
    }
    assert!(!pages.has_waiting_connection());
    nginx.wait_for_log("its address is in server.fetch_deny");
}

#[test]
fn a_fetch_verifies_the_certificate_and_its_name() {
    let (origin, trusted, stranger) = (echo(), Authority::new("trusted"), Authority::new("stranger"));
    let servers = [
        (Port::reserve(), trusted.issue(&["localhost"]), "secret"),
        (Port::reserve(), trusted.issue(&["other.example"]), "unreachable"),
        (Port::reserve(), stranger.issue(&["localhost"]), "unreachable"),
    ];
    let mut site = Site::new(&origin, &page_module("30s", "0s")).http("lua_ssl_trusted_certificate ca.pem;");
    site.write("ca.pem", trusted.pem());
    for (at, (port, identity, _)) in servers.iter().enumerate() {
        site.write(&format!("{at}.pem"), format!("{}{}", identity.cert, identity.key));
        site = site.http(&format!(
            "server {{ listen {} ssl; ssl_certificate {at}.pem; ssl_certificate_key {at}.pem; return 200 secret; }}",
            port.address
        ));
    }
    let nginx = site.start();
    for (port, _, result) in &servers {
        assert_eq!(fetch(&nginx, &format!("https://localhost:{}", port.address.port())), *result);
    }
}

#[test]
fn equal_fetches_share_one_request_and_survive_the_first_client() {
    let (origin, pages) = (echo(), Origin::new());
    let nginx = Site::new(&origin, &page_module("30s", "1h")).http("lua_check_client_abort on;").start();
    let target = format!("/page?{}", pages.url());
    let first = nginx.ask(&target, "");
    let mut abandoned = pages.accept();
    abandoned.request();
    let mut others = [nginx.ask(&target, ""), nginx.ask(&target, "")];
    drop(first);

    let mut server = pages.accept();
    server.request();
    server.send(response(200, "", "once"));
    others.iter_mut().for_each(|client| assert_eq!(client.response().text(), "once"));
    assert_eq!(nginx.get(&target).text(), "once");
    assert!(!pages.has_waiting_connection());
}

#[test]
fn a_fetch_may_prefer_an_old_or_empty_result_to_a_failure() {
    let (origin, pages) = (echo(), Origin::new());
    let nginx = Site::new(&origin, &page_module("30s", "1ms")).start();
    let exchange = |path: &str, sent: String| {
        let mut client = nginx.ask(&format!("/page/lenient?{}{path}", pages.url()), "");
        let mut server = pages.accept();
        server.request();
        server.send(sent);
        let page = client.response();
        (page.status(), page.text())
    };
    assert_eq!(exchange("/large", response(200, "", &"x".repeat(100_001))), (200, String::new()));
    assert_eq!(exchange("/a", response(200, "", "old")), (200, "old".into()));
    // The result must be older than `cache_for`.
    std::thread::sleep(std::time::Duration::from_millis(2));
    assert_eq!(exchange("/a", response(500, "", "down")), (200, "old".into()));
    nginx.wait_for_log(&format!("cannot fetch from {}: it answered 500", pages.address()));
}

#[test]
fn an_error_page_is_fetched_through_error_page_and_not_in_a_filter() {
    let pages = Origin::saying("fetched for {{path}}");
    let origin = Origin::new()
        .answering(|request| response(request.target()[1..].parse().unwrap(), "Retry-After: 5\r\n", "trace"));
    let rule = format!("[[zones.shop.modules.custom_errors.rules]]\nurl = '{}'\nbody = 'plain'", pages.url());
    let nginx = Site::stock(&origin, &format!("{SHOP}{rule}"))
        .server("proxy_intercept_errors on; error_page 500 503 @error; location /closed { return 503; }")
        .start();
    let page = nginx.get("/503");
    assert_eq!(
        (page.status(), &*page.text(), page.header("retry-after")),
        (503, "fetched for /503", Some("5"))
    );
    assert_eq!(nginx.get("/closed").text(), "fetched for /closed");

    assert_eq!(nginx.get("/404").text(), "plain");
    nginx.wait_for_log("module custom_errors cannot wait in a filter");
}

#[test]
fn a_slow_password_hash_is_checked_beside_the_worker() {
    let origin = Origin::saying("app");
    let hash = bcrypt::hash("secret", 4).unwrap();
    let nginx = Site::new(&origin, &format!("{SHOP}modules.login.hash = '{hash}'")).start();
    // They take turns.
    let mut clients: Vec<_> =
        (0..20).map(|at| nginx.ask(["/login?secret", "/login?guess"][at % 2], "")).collect();
    for (at, client) in clients.iter_mut().enumerate() {
        assert_eq!(client.response().status(), [200, 401][at % 2]);
    }

    // These take many seconds. A worker that did them itself would never be seen holding one.
    let slowest = hash.replace("$04$", "$14$");
    let config = format!("{SHOP}modules.login.hash = '{slowest}'\nmodules.census = {{}}");
    let nginx = Site::new(&origin, &config).start();
    let _waiting: Vec<_> = (0..10).map(|_| nginx.ask("/login?guess", "")).collect();
    eventually("a check is under way", || (!nginx.get("/census").text().starts_with("0 held")).then_some(()));
    assert_eq!(nginx.get("/").text(), "app");
}
