use std::io::Read;

use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};
use phasegate::kit::{Response, Test};
use phasegate_examples::html_links::HtmlLinks;
use phasegate_testbed::Origin;

use crate::site;

const KEYS: &str = "from = 'http://blog.internal'\nto = 'https://blog.example'";

fn page(address: &str) -> String {
    (0..5000).map(|post| format!("<a href=\"{address}/{post}\">http://blog.</a>")).collect()
}

fn all_of(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn a_gzip_origin_is_rewritten_and_stays_compressed() {
    let origin = Origin::new().answering(|request| {
        let body = all_of(GzEncoder::new(page("http://blog.internal").as_bytes(), Compression::fast()));
        let (kind, length) = (&request.target()[1..], body.len());
        let head = format!("HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Encoding: gzip\r\nContent-Length: {length}\r\n\r\n");
        [head.into_bytes(), body].concat()
    });
    let proxy = site(&origin, &format!("[zones.shop.modules.html_links]\n{KEYS}")).start();
    let mut client = proxy.connect();
    for (kind, address) in [("text/html", "https://blog.example"), ("text/plain", "http://blog.internal")] {
        let response = client
            .send(format!("GET /{kind} HTTP/1.1\r\nHost: a\r\nAccept-Encoding: gzip\r\n\r\n"))
            .response();
        assert_eq!(response.header("content-encoding"), Some("gzip"));
        assert!(all_of(GzDecoder::new(&response.body[..])) == page(address).as_bytes(), "{kind}");
    }
}

#[test]
fn a_link_may_be_cut_anywhere() {
    let mut test = Test::new::<HtmlLinks>(KEYS);
    test.upstream(
        Response::new(200)
            .header("content-type", "text/html")
            .body("http://http://blog.internal/ http://blog"),
    );
    assert_eq!(test.get("/").body, "http://https://blog.example/ http://blog");
}
