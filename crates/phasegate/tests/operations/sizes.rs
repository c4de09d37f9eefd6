//! Limits on size, just under and just over, in both protocols.

use phasegate_testbed::{Origin, Proxy};

use crate::operations::{
    http2_client::{Http2Client, status},
    plumbing::*,
};

/// `template` with its `*` grown until the whole is `size` bytes long.
fn padded(template: &str, size: usize) -> String {
    template.replace('*', &"x".repeat(size + 1 - template.len()))
}

#[test]
fn a_head_may_be_as_large_as_the_limit() {
    let origin = Origin::saying("ok");
    for (keys, limit) in [("", 65_536), ("max_head_size = '1KiB'", 1024), ("max_head_size = '1MiB'", 1 << 20)]
    {
        let proxy = start(&limited(&origin, keys));
        let head = |size| padded("GET / HTTP/1.1\r\nHost: a\r\nX-Pad: *\r\n\r\n", size);
        assert_eq!(ask(&proxy, head(limit)).status(), 200);
        let mut client = proxy.connect();
        assert_eq!(client.send(head(limit + 1)).response().status(), 431);
        assert_closed(&mut client);
        assert_eq!(ask(&proxy, padded("GET /* HTTP/1.1\r\n", limit + 1) + "Host: a\r\n\r\n").status(), 414);
        assert_eq!(proxy.metric("phasegate_upstream_requests_total"), 1.0);
    }
}

#[test]
fn an_http2_head_is_measured_as_a_header_list() {
    let origin = Origin::saying("ok");
    let proxy = start(&limited(&origin, "max_head_size = '4KiB'"));
    let mut client = Http2Client::to(&proxy);
    // Each field counts its name, its value and 32 (RFC 9113 §6.5.2).
    let others = ":methodGET:schemehttp:authoritya:path/x-pad".len() + 5 * 32;
    for (size, expected) in [(4095, 200), (4096, 431), (4095, 200)] {
        assert_eq!(client.get(&[("x-pad", &"x".repeat(size - others))]), expected, "{size}");
    }
}

#[test]
fn a_head_may_have_as_many_headers_as_the_limit() {
    let origin = Origin::saying("ok");
    for (keys, limit) in [("", 128), ("max_headers = 8", 8), ("max_headers = 300", 300)] {
        let proxy = start(&limited(&origin, keys));
        let mut http2 = Http2Client::to(&proxy);
        // The host is one of them.
        for (more, expected) in [(limit - 1, 200), (limit, 431), (0, 200)] {
            let head = format!("GET / HTTP/1.1\r\nHost: a\r\n{}\r\n", "X-A: 1\r\n".repeat(more));
            assert_eq!(ask(&proxy, head).status(), expected, "HTTP/1, {more}");
            assert_eq!(http2.get(&vec![("x-a", "1"); more]), expected, "HTTP/2, {more}");
        }
    }
}

/// Hosts, with the limit of each in [`with_body_limits`].
const BODY_LIMITS: [(&str, usize); 3] = [("other", 2048), ("small", 1024), ("large", 102_400)];

fn with_body_limits(origin: &Origin) -> Proxy {
    let zones = "[zones.small]\nhosts = ['small']\nupstream = 'app'\nmax_body_size = '1KiB'\n\
                 [zones.large]\nhosts = ['large']\nupstream = 'app'\nmax_body_size = '100KiB'\n";
    start(&(limited(origin, "max_body_size = '2KiB'") + zones))
}

/// An origin, and the sizes of the whole bodies that reach it.
fn measuring() -> (Origin, std::sync::mpsc::Receiver<usize>) {
    let (note, sizes) = std::sync::mpsc::channel();
    let answer = move |request: &phasegate_testbed::Message| {
        _ = note.send(request.body.len());
        response(200, "")
    };
    (Origin::new().answering(answer), sizes)
}

#[test]
fn an_http1_body_may_be_as_large_as_its_zones_limit() {
    let (origin, sizes) = measuring();
    let proxy = with_body_limits(&origin);
    for (host, limit) in BODY_LIMITS {
        for (size, expected) in [(limit + 1, 413), (limit, 200)] {
            let (head, body) = (format!("POST / HTTP/1.1\r\nHost: {host}\r\n"), "x".repeat(size - 1));
            let declared = format!("{head}Content-Length: {size}\r\n\r\n{body}x");
            let chunked = format!(
                "{head}Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n1\r\nx\r\n0\r\n\r\n",
                size - 1
            );
            assert_eq!(
                [declared, chunked].map(|it| ask(&proxy, it).status()),
                [expected; 2],
                "{host} {size}"
            );
        }
        assert_eq!(Vec::from_iter(sizes.try_iter()), [limit; 2]);
    }
    assert_eq!(proxy.metric("phasegate_upstream_failures_total"), 0.0);
}

#[test]
fn an_http2_body_may_be_as_large_as_its_zones_limit() {
    let (origin, sizes) = measuring();
    let proxy = with_body_limits(&origin);
    let mut client = Http2Client::to(&proxy);
    for (host, limit) in BODY_LIMITS {
        for (size, expected) in [(limit + 1, 413), (limit, 200)] {
            for headers in [&[("content-length", &*size.to_string())][..], &[]] {
                let (response, mut body) = client.open("POST", host, headers);
                // A refusal may have ended the stream already.
                _ = body.send_data(vec![b'x'; size].into(), true);
                assert_eq!(status(response), expected, "{host} {size} {headers:?}");
            }
        }
        assert_eq!(Vec::from_iter(sizes.try_iter()), [limit; 2]);
    }
}

#[test]
fn a_declared_size_over_the_default_is_refused_before_the_body_is_asked_for() {
    let origin = Origin::new();
    let proxy = start(&limited(&origin, ""));
    let head = |size: u64| {
        format!("POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: {size}\r\n\r\n")
    };
    assert_eq!(ask(&proxy, head((4 << 30) + 1)).status(), 413);
    assert!(!origin.has_waiting_connection());
    assert_eq!(ask(&proxy, head(4 << 30)).status(), 100);
}

#[test]
fn a_client_that_sends_all_before_it_reads_still_gets_its_413() {
    let origin = Origin::new();
    let proxy = start(&limited(&origin, "max_body_size = '1KiB'"));
    let mut client = proxy.connect();
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 20000000\r\n\r\n").send(vec![0; 20_000_000]);
    assert_eq!(client.response().status(), 413);
}
