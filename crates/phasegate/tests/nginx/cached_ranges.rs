//! A location with a cache asks its upstream for the whole, and cuts a range from it only where NGINX does.

use phasegate_testbed::{Connection, Origin, eventually};

use crate::nginx::{requests::Request, rig::Site, state::statuses};

/// Its response has the headers that the path's first segment stands for, and shows the range that it was asked for.
fn origin(length: usize) -> Origin {
    Origin::new().answering(move |request| {
        let headers = match request.target().split('/').nth(1).unwrap() {
            "unannounced" => "Cache-Control: max-age=60",
            "stored" | "packed" => "Accept-Ranges: bytes\r\nCache-Control: max-age=60",
            "timeless" => "Accept-Ranges: bytes",
            "private" => "Accept-Ranges: bytes\r\nCache-Control: private",
            "expired" => "Accept-Ranges: bytes\r\nExpires: 0",
            "session" => "Accept-Ranges: bytes\r\nSet-Cookie: a=1",
            other => panic!("{other}"),
        };
        let body: String = (0..length).map(|at| char::from(b'a' + (at % 23) as u8)).collect();
        format!(
            "HTTP/1.1 200 OK\r\n{headers}\r\nETag: \"1\"\r\nContent-Type: text/html\r\nX-Asked: {:?} {:?}\r\n\
             Content-Length: {length}\r\n\r\n{body}",
            request.header("range"),
            request.header("if-range"),
        )
    })
}

fn site(origin: &Origin) -> Site {
    Site::new(&format!(
        "proxy_cache_path @DIR@/cache-@WHO@ keys_zone=pages:1m;
         server {{ listen 80; proxy_cache pages; proxy_no_cache $http_x_private;
           location / {{ proxy_pass {0}; }} location /packed/ {{ gzip on; proxy_pass {0}; }}
           location /stored/rare {{ proxy_cache_min_uses 3; proxy_pass {0}; }}
           location /stored/far {{ proxy_cache_max_range_offset 10; proxy_pass {0}; }}
           location /stored/sliced {{ slice 1m; proxy_set_header Range $slice_range; proxy_pass {0}; }} }}",
        origin.url()
    ))
}

/// Each header goes with a miss, and then with what may be a hit.
fn twice_each(kind: &str, headers: &[&str]) -> Vec<Request> {
    let request = |(number, header)| Request {
        headers: format!("Accept-Encoding: gzip\r\n{header}\r\n"),
        ..Request::get(&format!("http://a/{kind}/{number}"))
    };
    headers.iter().enumerate().map(request).flat_map(|request| [request.clone(), request]).collect()
}

#[test]
fn a_range_is_cut_if_the_response_offers_ranges_and_does_not_refuse_the_cache() {
    let origin = origin(100);
    let headers = [
        "Range: bytes=2-8",
        "Range: bytes=-3\r\nX-Private: 1",
        "Range: bytes=200-",
        "Range: bytes=2-8\r\nIf-Range: \"2\"",
        "If-None-Match: \"1\"",
    ];
    let kinds = [
        ("stored", [206, 206, 416, 200, 304]),
        ("timeless", [206, 206, 416, 200, 304]),
        ("unannounced", [200, 200, 200, 200, 304]),
        ("packed", [200, 200, 200, 200, 304]),
        ("private", [200; 5]),
        ("expired", [200; 5]),
        ("session", [200; 5]),
    ];
    let requests: Vec<_> = kinds.iter().flat_map(|(kind, _)| twice_each(kind, &headers)).collect();
    let expected: Vec<_> = kinds.iter().flat_map(|(_, all)| all.iter().flat_map(|&it| [it, it])).collect();
    assert_eq!(statuses(&site(&origin), &requests), expected);
}

#[test]
fn a_range_is_cut_from_a_body_that_the_memory_does_not_hold() {
    let origin = origin(12 << 20);
    let whole = Request::get("http://a/stored/0");
    let far = ["Range: bytes=11000000-11000020"];
    let requests =
        [twice_each("timeless", &far), vec![whole], twice_each("stored", &[far[0], "Range: bytes=5-9"])];
    assert_eq!(statuses(&site(&origin), &requests.concat()), [206, 206, 200, 206, 206, 206, 206]);
}

#[test]
fn a_miss_that_is_not_admitted_keeps_its_range() {
    let origin = origin(100);
    let get = |path: &str, range: &str| Request {
        headers: format!("Range: bytes={range}\r\n"),
        ..Request::get(&format!("http://a/stored/{path}"))
    };
    let far = ["10-", "-1", "9-", "10-"].map(|range| get("far", range));
    let requests = [vec![get("rare", "1-2"); 4], far.into()].concat();
    // This origin ignores a range.
    assert_eq!(statuses(&site(&origin), &requests), [200, 200, 206, 206, 200, 200, 206, 206]);
}

#[test]
fn only_a_location_with_slice_asks_for_one() {
    let origin = origin(100);
    let requests = ["http://a/stored/sliced", "http://a/stored/whole"].map(Request::get);
    assert_eq!(statuses(&site(&origin), &requests), [200, 200]);
}

#[test]
fn conditions_come_before_the_range_of_a_slice() {
    let headers = ["Range: bytes=2-8\r\nIf-Match: \"2\"", "Range: bytes=2-8\r\nIf-None-Match: \"1\""];
    assert_eq!(statuses(&site(&origin(100)), &twice_each("stored/sliced", &headers)), [412, 412, 304, 304]);
}

#[test]
fn a_large_body_is_stored_whole_although_its_client_took_only_the_start() {
    const LENGTH: usize = 12 << 20;
    let origin = Origin::new();
    let site = site(&origin);
    let ours = site.ours();
    let mut client = Connection::to(ours.front.plain);
    client.send("GET / HTTP/1.1\r\nHost: a\r\nRange: bytes=0-2\r\n\r\n");
    let mut server = origin.accept();
    server.request();
    server.send(format!(
        "HTTP/1.1 200 OK\r\nAccept-Ranges: bytes\r\nETag: \"1\"\r\nCache-Control: max-age=60\r\n\
         Content-Length: {LENGTH}\r\n\r\nabc"
    ));
    assert_eq!(client.response().text(), "abc");
    server.send("z".repeat(LENGTH - 3));
    assert_eq!(server.rest().unwrap(), b"");
    drop(origin);
    let mut last = || client.send("GET / HTTP/1.1\r\nHost: a\r\nRange: bytes=-2\r\n\r\n").response();
    eventually("the end is on disk", || (last().text() == "zz").then_some(()));
}
