//! Listings, several ranges, large files and rates.

use std::{os::unix::fs::symlink, time::Instant};

use phasegate_testbed::{Origin, Site, eventually, one_zone};

use super::{answer, pattern, site};

fn folder(keys: &str) -> Site {
    Site::new(crate::binary(), &one_zone("x", keys).replace("servers = ['x']", "folder = 'public'"))
}

#[test]
fn a_listing_shows_what_is_served_with_names_as_text() {
    let site = folder("listing = true");
    site.write("public/a/<b> #1.txt", "12345").write("public/a/sub/x", "").write("public/a/.secret", "");
    symlink("../../phasegate.toml", site.path("public/a/out")).unwrap();
    let proxy = site.start();
    let mut client = proxy.connect();
    assert_eq!(client.get("a", "/a").header("location"), Some("/a/"));
    let page = client.get("a", "/a/").text();
    let links: Vec<_> = page.split("href=\"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
    assert_eq!(links, ["../", "./sub/", "./%3Cb%3E%20%231.txt"]);
    assert!(page.contains(">&lt;b&gt; #1.txt</a><td>5<"), "{page}");
    assert_eq!(client.get("a", "/a/%3Cb%3E%20%231.txt").text(), "12345");
    assert_eq!(["/", "/none/", "/a/sub/x/"].map(|target| client.get("a", target).status()), [200, 404, 404]);
}

#[test]
fn a_large_file_and_several_of_its_ranges_arrive_whole() {
    let site = folder("");
    let file = pattern(24 << 20);
    site.write("public/a.bin", &file);
    let proxy = site.start();
    let mut client = proxy.connect();
    assert!(client.get("a", "/a.bin").body == file);

    let parts = client
        .send("GET /a.bin HTTP/1.1\r\nHost: a\r\nRange: bytes=5-9, 1000-9000999, -3\r\n\r\n")
        .response();
    let boundary =
        parts.header("content-type").unwrap().strip_prefix("multipart/byteranges; boundary=").unwrap();
    let size = file.len();
    let mut wanted = Vec::new();
    for (first, last) in [(5, 9), (1000, 9_000_999), (size - 3, size - 1)] {
        let head = format!(
            "\r\n--{boundary}\r\nContent-Type: application/octet-stream\r\nContent-Range: bytes {first}-{last}/{size}\r\n\r\n"
        );
        wanted.extend([head.as_bytes(), &file[first..=last]].concat());
    }
    wanted.extend(format!("\r\n--{boundary}--\r\n").bytes());
    assert!(parts.status() == 206 && parts.body == wanted);
    assert_eq!(client.get("a", "/none").status(), 404);
}

/// A slow machine only takes longer, so this holds the rate from one side.
#[test]
fn a_response_takes_as_long_as_its_rate_demands() {
    let files = folder("max_rate = '10KiB'\nmax_rate_after = '1MiB'");
    files.write("public/a", pattern((1 << 20) + 10_240));
    let origin =
        Origin::new().answering(|_| answer(200, "X-Accel-Limit-Rate: 10240\r\n", &"a".repeat(10_240)));
    for (site, length) in [(files, (1 << 20) + 10_240), (site(&origin.url(), "", ""), 10_240)] {
        let proxy = site.start();
        let began = Instant::now();
        assert_eq!(proxy.connect().get("a", "/a").body.len(), length);
        assert!(began.elapsed().as_millis() >= 850, "{:?}", began.elapsed());
    }
}

#[test]
fn a_file_that_is_asked_for_often_changes_at_once() {
    let site = folder("index = ['new.html', 'index.html']");
    site.write("public/a", "old").write("public/b", "old").write("public/index.html", "old");
    let changed = || site.path("public/index.html").metadata().unwrap().modified().unwrap();
    eventually("the files have settled", || (changed().elapsed().unwrap().as_secs() >= 3).then_some(()));
    let proxy = site.start();
    let mut client = proxy.connect();
    let mut read = || ["/a", "/b", "/"].map(|target| client.get("a", target).text());
    (0..3).for_each(|_| assert_eq!(read(), ["old"; 3]));
    proxy.write("public/a", "new").write("public/new.html", "new");
    std::fs::remove_file(proxy.path("public/b")).unwrap();
    assert_eq!(read(), ["new", "404 Not Found\n", "new"]);
}
