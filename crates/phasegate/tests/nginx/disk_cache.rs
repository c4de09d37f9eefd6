//! `proxy_cache_path` and `slice`, with workers that are not root.

use std::{os::unix::fs::MetadataExt, sync::mpsc};

use phasegate_testbed::{Connection, Origin};

use crate::nginx::rig::Site;

#[test]
fn a_seek_fetches_one_slice_which_outlasts_the_process_and_not_a_purge() {
    let (seen, ranges) = mpsc::channel();
    let origin = Origin::new().answering(move |request| {
        let range = request.header("range").unwrap().trim_start_matches("bytes=").to_owned();
        seen.send(range.clone()).unwrap();
        let head = format!("Content-Range: bytes {range}/104857600\r\nETag: \"1\"\r\nContent-Length: 131072");
        format!("HTTP/1.1 206 Part\r\n{head}\r\n\r\n{}", "v".repeat(131_072))
    });
    let site = Site::new(&format!(
        "proxy_cache_path @DIR@/videos/ keys_zone=a:1m max_size=1g;
         server {{ listen 80; server_name a; location / {{ slice 128k; proxy_cache a; proxy_cache_key $uri$slice_range;
           proxy_set_header Range $slice_range; proxy_cache_valid 200 206 1h; proxy_pass {}; }} }}",
        origin.url()
    ));
    let mut ours = site.ours();
    let front = ours.front.plain;
    let seek = || {
        let request = "GET /film HTTP/1.1\r\nHost: a\r\nRange: bytes=1310730-1310732\r\n\r\n";
        let answer = Connection::to(front).send(request).response();
        assert_eq!((answer.status(), &*answer.text()), (206, "vvv"));
        ranges.try_iter().collect::<Vec<_>>()
    };
    let start_again = |proxy: &mut phasegate_testbed::Proxy| {
        assert_eq!(proxy.cli("stop", &[]).code, 0);
        proxy.crash_and_start_again();
        proxy.status();
    };
    assert_eq!(seek(), ["1310720-1441791"]);
    assert_eq!(ours.proxy.cli("reload", &[]).code, 0);
    start_again(&mut ours.proxy);
    assert_eq!(seek(), [""; 0]);
    assert_eq!(ours.proxy.cli("restart", &[]).code, 0);
    assert_eq!(seek(), [""; 0]);

    let purged = ours.proxy.cli("purge", &["http://a/film"]);
    assert_eq!(purged.code, 0, "{purged}");
    assert_ne!(site.path("videos.phasegate/phasegate-v1/ledger").metadata().unwrap().uid(), 0);
    assert!(!site.path("videos").exists());
    start_again(&mut ours.proxy);
    assert_eq!(seek(), ["1310720-1441791"]);
}
