//! What one request does not show: caches, limits, and servers that fail.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use phasegate_testbed::{Connection, Origin, eventually};

use crate::nginx::{
    differential::essence,
    requests::{Request, echo},
    rig::{Front, Site},
};

fn get(url: &str, headers: &str) -> Request {
    Request { headers: headers.into(), ..Request::get(url) }
}

/// Returns the statuses, once both proxies have answered each request alike.
pub(crate) fn statuses(site: &Site, requests: &[Request]) -> Vec<u16> {
    let (nginx, ours) = (site.nginx(), site.ours());
    assert!(ours.behind.is_none(), "{}", ours.proxy.log());
    let status = |request: &Request| {
        let [expected, got] = [nginx.front, ours.front].map(|front| essence(&request.send(site, front)));
        assert_eq!(got, expected, "{request:?}");
        got.0
    };
    requests.iter().map(status).collect()
}

#[test]
fn a_limit_lets_the_same_burst_pass_for_each_client() {
    let site = Site::new(
        "limit_req_zone $binary_remote_addr zone=all:1m rate=1r/m; limit_req_status 429;
         server { listen 80; root @DIR@/www; location / { limit_req zone=all burst=2 nodelay; } }",
    );
    let requests = [2, 2, 2, 2, 3].map(|client| Request { client, ..Request::get("http://a/a.png") });
    assert_eq!(statuses(&site, &requests), [200, 200, 200, 429, 200]);
}

#[test]
fn a_server_that_is_down_gives_way_to_the_backup() {
    let (down, backup) = (Front::unused().plain, echo("backup"));
    let site = Site::new(&format!(
        "upstream app {{ server {down}; server {} backup; }}
         server {{ listen 80; root @DIR@/www; error_page 502 /50x.html;
           location / {{ proxy_pass http://app; }} location /down {{ proxy_pass http://{down}; }} }}",
        backup.address()
    ));
    let requests = ["http://a/", "http://a/", "http://a/down"].map(Request::get);
    assert_eq!(statuses(&site, &requests), [200, 200, 502]);
}

#[test]
fn a_maintenance_file_closes_its_server_at_once() {
    let site = Site::new("server { listen 80; if (-f @DIR@/down) { return 503; } return 204; }");
    let ours = site.ours();
    assert_eq!(Request::get("http://a/").send(&site, ours.front).status(), 204);
    site.write("down", "");
    assert_eq!(Request::get("http://a/").send(&site, ours.front).status(), 503);
}

#[test]
fn a_line_end_in_a_variable_does_not_split_a_header() {
    let site = Site::new("server { listen 80; return 302 https://a$uri; }");
    let answer = Request::get("http://a/%0d%0aX-A:b").send(&site, site.ours().front);
    assert_eq!((answer.header("location"), answer.header("x-a")), (Some("https://a/%0D%0AX-A:b"), None));
}

#[test]
fn files_answer_conditions_and_ranges_alike() {
    let site = Site::new("server { listen 80; root @DIR@/www; gzip_static on; }");
    let packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()).finish().unwrap();
    fs::write(site.path("www/index.html.gz"), packed).unwrap();
    let headers = [
        "Accept-Encoding: gzip",
        "Range: bytes=-4",
        "Range: bytes=900-",
        "If-Match: \"other\"",
        "If-Modified-Since: Fri, 01 Jan 2100 00:00:00 GMT",
        "If-Range: \"other\"\r\nRange: bytes=0-1",
    ];
    let requests = headers.map(|line| get("http://a/", &format!("{line}\r\n")));
    assert_eq!(statuses(&site, &requests), [200, 206, 416, 412, 200, 200]);
}

#[test]
fn grpc_pass_speaks_http2_to_its_server() {
    let origin = Site::new("server { listen 80 http2; return 200 \"$request $http_te $http_x_a\"; }");
    let server = origin.nginx();
    let site = Site::new(&format!(
        "server {{ listen 80; location / {{ grpc_set_header X-A $host; grpc_pass {}; }} }}",
        server.front.plain
    ));
    let answer = get("http://a/shop.Cart/Add", "TE: trailers\r\n").send(&site, site.ours().front);
    assert_eq!(answer.text(), "GET /shop.Cart/Add HTTP/2.0 trailers a");
}

#[test]
fn the_cache_stores_and_bypasses_what_nginx_does() {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    let origin = Origin::new().answering(move |request| {
        let status = if request.target() == "/missing" { 404 } else { 200 };
        let number = counter.fetch_add(1, Ordering::SeqCst);
        format!("HTTP/1.1 {status} So\r\nContent-Length: 3\r\n\r\n{number:03}")
    });
    let site = Site::new(&format!(
        "proxy_cache_path @DIR@/cache-@WHO@ keys_zone=pages:1m max_size=10g inactive=1h;
         server {{ listen 80; proxy_cache pages; proxy_cache_valid 200 10m; proxy_cache_lock on;
           proxy_cache_bypass $cookie_session $arg_fresh $http_x_new; proxy_no_cache $cookie_session $arg_fresh;
           add_header X-Cache $upstream_cache_status;
           location / {{ proxy_pass {0}; }}
           location /set {{ set $page $uri$arg_page; proxy_cache_key $page; proxy_pass {0}; }}
           location /keyed {{ proxy_cache_key $host$uri$cookie_lang$http_x_tenant; proxy_pass {0}; }}
           location /live {{ proxy_cache off; proxy_pass {0}; }} }}",
        origin.url()
    ));
    let requests = [
        ("/a", "", 0, "MISS"),
        ("/a", "", 0, "HIT"),
        ("/a?b", "", 1, "MISS"),
        ("/a", "Cache-Control: no-cache\r\n", 0, "HIT"),
        ("/a", "Cookie: a=1; SESSION=ada\r\n", 2, "BYPASS"),
        ("/a", "", 0, "HIT"),
        ("/a?fresh=1", "", 3, "BYPASS"),
        ("/a?fresh=1", "", 4, "BYPASS"),
        ("/missing", "", 5, ""),
        ("/missing", "", 6, ""),
        ("/live", "", 7, ""),
        ("/live", "", 8, ""),
        ("/keyed", "Cookie: lang=no\r\n", 9, "MISS"),
        ("/keyed", "Cookie: lang=no\r\n", 9, "HIT"),
        ("/keyed", "Cookie: lang=se\r\n", 10, "MISS"),
        ("/keyed", "Cookie: lang=se\r\nX-Tenant: b\r\n", 11, "MISS"),
        ("/a", "X-New: 1\r\n", 12, "BYPASS"),
        ("/a", "", 12, "HIT"),
        ("/set?page=1&token=a", "", 13, "MISS"),
        ("/set?page=1&token=b", "", 13, "HIT"),
        ("/set?page=2&token=b", "", 14, "MISS"),
    ];
    let (nginx, ours) = (site.nginx(), site.ours());
    for front in [nginx.front, ours.front] {
        count.store(0, Ordering::SeqCst);
        for (path, headers, fetch, state) in requests {
            let answer = get(&format!("http://a{path}"), headers).send(&site, front);
            let got = (answer.text(), answer.header("x-cache").unwrap_or(""));
            assert_eq!(got, (format!("{fetch:03}"), state), "{path} {headers}");
        }
        Request { method: "DELETE", ..get("http://a/a", "") }.send(&site, front);
        assert_eq!(get("http://a/a", "").send(&site, front).text(), "012");
    }
}

#[test]
fn a_body_that_ends_by_closing_is_cached_even_for_a_head_request() {
    let origin = Origin::new();
    let site = Site::new(&format!(
        "proxy_cache_path @DIR@/cache keys_zone=a:1m; server {{ listen 80; location / {{ proxy_cache a; proxy_pass {}; }} }}",
        origin.url()
    ));
    let ours = site.ours();
    let mut client = Connection::to(ours.front.plain);
    client.send("HEAD / HTTP/1.1\r\nHost: a\r\n\r\n");
    let mut server = origin.accept();
    assert_eq!(server.request().first_line(), "GET / HTTP/1.0");
    server.send("HTTP/1.0 200 OK\r\nCache-Control: max-age=60\r\n\r\nwhole");
    drop((server, origin));
    assert_eq!(client.head().status(), 200);
    assert_eq!(client.get("a", "/").text(), "whole");
}

#[test]
fn an_upgraded_connection_carries_bytes_both_ways() {
    let origin = Origin::new();
    let site = Site::new(&format!(
        "server {{ listen 80; location / {{ proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade;
           proxy_set_header Connection upgrade; proxy_pass {}; }} }}",
        origin.url()
    ));
    let ours = site.ours();
    let mut client = Connection::to(ours.front.plain);
    client.send("GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n");
    let mut server = origin.accept();
    assert_eq!(server.request().header("upgrade"), Some("websocket"));
    server.send("HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\nhello");
    assert_eq!((client.head().status(), client.bytes(5)), (101, b"hello".to_vec()));
    client.send("again");
    assert_eq!(server.bytes(5), b"again");

    // Requests within such a tunnel would pass no rule.
    let mut client = Connection::to(ours.front.plain);
    client.send("GET / HTTP/1.1\r\nHost: a\r\nUpgrade: h2c\r\nConnection: Upgrade\r\n\r\n");
    assert_eq!(origin.accept().request().header("upgrade"), None);
}

#[test]
fn a_server_takes_no_more_than_max_conns() {
    let (small, other) = (Origin::new(), echo("other"));
    let site = Site::new(&format!(
        "upstream app {{ server {} max_conns=1; server {} backup; }}
         server {{ listen 80; location / {{ proxy_pass http://app; }} }}",
        small.address(),
        other.address()
    ));
    let (nginx, ours) = (site.nginx(), site.ours());
    for front in [nginx.front, ours.front] {
        let mut client = Connection::to(front.plain);
        client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
        let mut held = small.accept();
        held.request();
        assert!(Request::get("http://a/").send(&site, front).text().contains("called other"));
        held.send("HTTP/1.1 204 Done\r\n\r\n");
        assert_eq!(client.response().status(), 204);
    }
}

#[test]
fn a_broken_head_goes_to_the_next_server_only_if_invalid_header_is_listed() {
    let (broken, whole) =
        (Origin::new().answering(|_| "HTTP/1.1 200 OK\r\nA B\0: c\r\n\r\n".to_owned()), echo("whole"));
    let site = Site::new(&format!(
        "upstream app {{ server {} max_fails=0; server {} backup; }}
         server {{ listen 80; location / {{ proxy_pass http://app; }}
           location /listed {{ proxy_next_upstream invalid_header; proxy_pass http://app; }} }}",
        broken.address(),
        whole.address()
    ));
    assert_eq!(statuses(&site, &["http://a/", "http://a/listed"].map(Request::get)), [502, 200]);
}

#[test]
fn a_stale_response_stands_in_for_the_listed_statuses_and_outlasts_the_others() {
    let origin = Origin::new().answering(|request| {
        let status = request.header("x-status").unwrap_or("200");
        format!("HTTP/1.1 {status} So\r\nContent-Length: 0\r\n\r\n")
    });
    let site = Site::new(&format!(
        "proxy_cache_path @DIR@/cache-@WHO@ keys_zone=pages:1m;
         server {{ listen 80; proxy_cache pages; proxy_cache_valid 200 1s; proxy_cache_use_stale http_503;
           add_header X-Cache $upstream_cache_status always; location / {{ proxy_pass {}; }} }}",
        origin.url()
    ));
    let (nginx, ours) = (site.nginx(), site.ours());
    for front in [nginx.front, ours.front] {
        let ask = |status: u16| {
            let answer = get("http://a/", &format!("X-Status: {status}\r\n")).send(&site, front);
            format!("{} {}", answer.status(), answer.header("x-cache").unwrap())
        };
        assert_eq!(ask(200), "200 MISS");
        eventually("the response is stale", || (ask(503) == "200 STALE").then_some(()));
        assert_eq!([500, 503].map(ask), ["500 EXPIRED", "200 STALE"]);
    }
}

#[test]
fn an_upstream_connection_closes_after_its_keepalive_requests_or_time() {
    for (limit, served) in [("keepalive_requests 3", 3), ("keepalive_time 0", 1)] {
        let origin = Origin::new();
        let site = Site::new(&format!(
            "upstream app {{ server {}; keepalive 1; {limit}; }}
             server {{ listen 80; proxy_http_version 1.1; proxy_set_header Connection '';
               location / {{ proxy_pass http://app; }} }}",
            origin.address()
        ));
        let ours = site.ours();
        let mut client = Connection::to(ours.front.plain);
        let mut server = None;
        for _ in 0..served {
            client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
            let server = server.get_or_insert_with(|| origin.accept());
            server.request();
            server.send("HTTP/1.1 204 Done\r\n\r\n");
            assert_eq!(client.response().status(), 204);
        }
        client.send("GET /next HTTP/1.1\r\nHost: a\r\n\r\n");
        assert_eq!(origin.accept().request().target(), "/next", "{limit}");
    }
}

#[test]
fn a_request_that_gave_up_on_the_cache_lock_stores_nothing() {
    let origin = Origin::new();
    let site = Site::new(&format!(
        "proxy_cache_path @DIR@/cache keys_zone=a:1m;
         server {{ listen 80; proxy_cache a; proxy_cache_valid 1m; proxy_cache_lock on; proxy_cache_lock_timeout 1ms;
           location / {{ proxy_pass {}; }} }}",
        origin.url()
    ));
    let ours = site.ours();
    let mut exchanges = ["first", "later"].map(|body| {
        let mut client = Connection::to(ours.front.plain);
        client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
        (client, origin.accept(), body)
    });
    for (client, server, body) in &mut exchanges {
        server.request();
        server.send(format!("HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\n{body}"));
        assert_eq!(client.response().text(), *body);
    }
    assert_eq!(Connection::to(ours.front.plain).get("a", "/").text(), "first");
}

#[test]
fn a_426_names_the_protocol_that_it_asks_for() {
    let origin = Origin::new().answering(|_| {
        "HTTP/1.1 426 Upgrade Required\r\nUpgrade: websocket\r\nContent-Length: 0\r\n\r\n".to_owned()
    });
    let site = Site::new(&format!("server {{ listen 80; location / {{ proxy_pass {}; }} }}", origin.url()));
    assert_eq!(statuses(&site, &[Request::get("http://a/")]), [426]);
}

#[test]
fn worker_shutdown_timeout_ends_what_a_restart_waits_for() {
    let origin = Origin::new();
    let site = Site::new(&format!(
        "server {{ listen 80; access_log @DIR@/log; location / {{ proxy_pass {}; }} }}",
        origin.url()
    ))
    .with_main("worker_shutdown_timeout 10ms;");
    let ours = site.ours();
    let mut client = Connection::to(ours.front.plain);
    client.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n");
    let _silent = origin.accept();
    assert_eq!(ours.proxy.cli("restart", &[]).code, 0);
    ours.proxy.wait_for_log("drain_timeout has passed; closing 1 connection");
    assert_eq!(client.response().status(), 503);
    let has_line = |log: &String| log.contains("\"GET / HTTP/1.1\" 503");
    eventually("it is logged", || fs::read_to_string(site.path("log")).ok().filter(has_line));
}
