//! Compression on the wire.

use std::{io::Write, process::Command};

use phasegate_testbed::{Origin, Proxy, one_zone, program};

use crate::content::{ask, site};

const CODINGS: [&str; 3] = ["gzip", "br", "zstd"];

fn proxy(origin: &Origin, keys: &str) -> Proxy {
    site(&format!("{}[zones.shop.modules.compression]\n{keys}", one_zone(&origin.url(), ""))).start()
}

/// All that a decoder can make of `bytes` so far. The zstd one refuses a window of over 8 MiB, as browsers do.
fn decode(coding: &str, bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    let mut decoder: Box<dyn Write> = match coding {
        "gzip" => Box::new(flate2::write::GzDecoder::new(&mut plain)),
        // Until the stream ends, it gives no more than one buffer for each write.
        "br" => Box::new(brotli::DecompressorWriter::new(&mut plain, 1 << 20)),
        _ => {
            let mut decoder = zstd::stream::write::Decoder::new(&mut plain).unwrap();
            decoder.window_log_max(23).unwrap();
            Box::new(decoder)
        }
    };
    decoder.write_all(bytes).and_then(|()| decoder.flush()).unwrap();
    drop(decoder);
    plain
}

fn chunk(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

fn lines(count: usize) -> impl Iterator<Item = String> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(move |at| {
        format!("{{\"id\": {at}, \"name\": \"walking boots\", \"size\": {}}}\n", random.u8(..9))
    })
}

fn whole(body: &str) -> String {
    format!(
        "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nETag: \"v1\"\r\nAccept-Ranges: bytes\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

const STREAM: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";

#[test]
fn curl_decodes_every_coding_at_its_lowest_and_highest_level() {
    let body: String = lines(14_000).collect();
    let response = whole(&body);
    let origin = Origin::new().answering(move |_| response.clone());
    for levels in ["{ gzip = 1, brotli = 1, zstd = 1 }", "{ gzip = 9, brotli = 6, zstd = 9 }"] {
        let proxy = proxy(&origin, &format!("levels = {levels}"));
        for coding in CODINGS {
            let output = Command::new(program("curl", "scripts/install-test-tools"))
                .args(["-qsS", "--noproxy", "*", "-m", "60", "--compressed", "-H"])
                .arg(format!("Accept-Encoding: {coding}"))
                .args(["-w", "%{stderr}%header{content-encoding} %{size_download}"])
                .arg(format!("http://{}/", proxy.address("http")))
                .output()
                .unwrap();
            let said = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success() && output.stdout == body.as_bytes(), "{coding} {levels}: {said}");
            let size: usize = said.strip_prefix(coding).unwrap().trim().parse().unwrap();
            assert!(size < body.len() / 4, "{levels}: {said}");
        }
    }
}

#[test]
fn each_event_can_be_decoded_before_the_next_is_sent() {
    let origin = Origin::new();
    for levels in ["{}", "{ gzip = 1, brotli = 1, zstd = 1 }", "{ gzip = 9, brotli = 6, zstd = 9 }"] {
        let proxy = proxy(&origin, &format!("levels = {levels}"));
        for coding in CODINGS {
            let mut client = proxy.connect();
            client.send(format!("GET / HTTP/1.1\r\nHost: a\r\nAccept-Encoding: {coding}\r\n\r\n"));
            let mut upstream = origin.accept();
            upstream.request();
            upstream.send(STREAM);
            assert_eq!(client.head().header("content-encoding"), Some(coding));

            let (mut sent, mut received) = (String::new(), Vec::new());
            // The large one is noise, whose flush fills a codec's own buffer several times.
            let mut random = fastrand::Rng::with_seed(1);
            let large: String = std::iter::repeat_with(|| random.alphanumeric()).take(100_000).collect();
            for data in ["1", "two", &large, "1"] {
                let event = format!("data: {data}\n\n");
                upstream.send(chunk(&event));
                sent += &event;
                while decode(coding, &received) != sent.as_bytes() {
                    received.extend(client.chunk());
                }
            }
            // What came just before the upstream broke off still arrives, and the body has no end.
            upstream.send(chunk("data: last\n\n") + "broken\r\n");
            while decode(coding, &received) != format!("{sent}data: last\n\n").as_bytes() {
                received.extend(client.chunk());
            }
            assert!(!client.rest().unwrap_or_default().ends_with(b"0\r\n\r\n"));
        }
    }
}

#[test]
fn a_body_in_many_small_chunks_compresses_about_as_well_as_a_whole_one() {
    let body: String = lines(5000).collect();
    let (at_once, chunked) =
        (whole(&body), lines(5000).fold(STREAM.to_owned(), |all, line| all + &chunk(&line)));
    let origin = Origin::new().answering(move |request| match request.target() {
        "/whole" => at_once.clone(),
        _ => format!("{chunked}0\r\n\r\n"),
    });
    let proxy = proxy(&origin, "");
    for coding in CODINGS {
        let get =
            |target| ask(&mut proxy.connect(), "GET", target, &format!("Accept-Encoding: {coding}")).body;
        let (at_once, chunked) = (get("/whole"), get("/chunked"));
        assert_eq!(decode(coding, &chunked), body.as_bytes());
        assert!(
            chunked.len() < at_once.len() * 5 / 4,
            "{coding}: {} against {}",
            chunked.len(),
            at_once.len()
        );
    }
}

#[test]
fn head_has_the_headers_of_get_and_the_upstream_need_not_see_accept_encoding() {
    let body: String = lines(20).collect();
    let response = whole(&body);
    let origin = Origin::new().answering(move |request| {
        assert_eq!(request.header("accept-encoding"), None);
        let head = response.find("\r\n\r\n").unwrap() + 4;
        response[..if request.head.starts_with("HEAD") { head } else { response.len() }].to_owned()
    });
    let proxy = proxy(&origin, "[[zones.shop.modules.headers.request]]\nremove = ['accept-encoding']");
    let mut client = proxy.connect();
    let [head, get] = ["HEAD", "GET"].map(|method| ask(&mut client, method, "/", "Accept-Encoding: br"));
    for response in [&head, &get] {
        let names = ["content-encoding", "vary", "etag", "content-length", "accept-ranges"];
        let expected = [Some("br"), Some("Accept-Encoding"), Some("W/\"v1-compressed\""), None, None];
        assert_eq!(names.map(|name| response.header(name)), expected);
    }
    assert_eq!(decode("br", &get.body), body.as_bytes());

    client.send("GET / HTTP/1.0\r\nAccept-Encoding: gzip\r\n\r\n");
    assert_eq!(decode("gzip", &client.response().body), body.as_bytes());
}

#[test]
fn a_compressed_file_validates_by_its_weak_tag() {
    let site = crate::content::files::folder("", "[zones.shop.modules.compression]");
    // Each piece of it compresses to almost nothing, so the socket never makes the response wait.
    let body = vec![b'a'; 3 << 20];
    site.write("public/a.txt", &body);
    let proxy = site.start();
    let mut client = proxy.connect();
    let first = ask(&mut client, "GET", "/a.txt", "Accept-Encoding: zstd");
    assert!(decode("zstd", &first.body) == body);
    let tag = first.header("etag").filter(|tag| tag.starts_with("W/")).unwrap();

    let again = ask(&mut client, "GET", "/a.txt", &format!("Accept-Encoding: zstd\nIf-None-Match: {tag}"));
    assert_eq!((again.status(), again.header("etag")), (304, Some(tag)));
    assert_eq!(again.header("vary"), Some("Accept-Encoding"));
    let part = ask(&mut client, "GET", "/a.txt", "Accept-Encoding: zstd\nRange: bytes=1-500");
    assert_eq!((part.status(), &part.body[..]), (206, &body[1..501]));

    // The plain bytes do not continue the compressed ones.
    let mut status = |condition| {
        ask(&mut client, "GET", "/a.txt", &format!("{condition}: {tag}\nRange: bytes=1-")).status()
    };
    assert_eq!([status("If-Range"), status("If-Match")], [200, 412]);
}

#[test]
fn an_upstream_gets_its_own_tag_back_whether_it_is_strong_or_weak() {
    for own in ["\"v1\"", "W/\"v1\""] {
        let page = whole(&"a".repeat(300)).replace("\"v1\"", own);
        let origin = Origin::new().answering(move |request| {
            let status = match (request.header("if-match"), request.header("if-none-match")) {
                (Some(tags), _) if tags == format!("W/\"v0\", {own}") => 204,
                (Some(_), _) => 412,
                (_, Some(tag)) if tag == own => 304,
                _ => return page.clone(),
            };
            format!("HTTP/1.1 {status} X\r\nETag: {own}\r\nContent-Length: 0\r\n\r\n")
        });
        let proxy = proxy(&origin, "");
        let mut client = proxy.connect();
        let first = ask(&mut client, "GET", "/", "Accept-Encoding: gzip");
        let tag = first.header("etag").unwrap();
        let again = ask(&mut client, "GET", "/", &format!("Accept-Encoding: gzip\nIf-None-Match: {tag}"));
        assert_eq!((again.status(), again.header("etag")), (304, Some(tag)));
        let mut save =
            |tag: &str| ask(&mut client, "PUT", "/", &format!("If-Match: W/\"v0\", {tag}")).status();
        assert_eq!([save(tag), save(&tag.replace("v1", "v2"))], [204, 412], "{own}");
    }
}
