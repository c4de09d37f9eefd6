//! Large bodies, which the disk keeps in slices.

use std::{
    fs,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use phasegate_testbed::{Message, eventually};

use crate::cache::rig::*;

const LENGTH: usize = 10 * SLICE + 123;

/// An origin that gives ranges of the film whose version the test sets.
fn cinema(headers: &'static str) -> (Rig, Arc<AtomicUsize>) {
    let version = Arc::new(AtomicUsize::new(1));
    let current = version.clone();
    let rig = Rig::new(DISK, move |request, _| {
        let version = current.load(SeqCst);
        ranged(request, &version.to_string(), headers, &film(version, LENGTH))
    });
    (rig, version)
}

fn seek(rig: &Rig, part: Range<usize>) -> Message {
    rig.get("/", &format!("Range: bytes={}-{}\r\n", part.start, part.end - 1))
}

/// The number of the slice that each request to the origin has asked for.
fn slices_asked(rig: &Rig) -> Vec<Option<usize>> {
    let start = |range: &str| range["bytes=".len()..].split('-').next().unwrap().parse::<usize>().unwrap();
    rig.seen().iter().map(|request| Some(start(request.header("range")?) / SLICE)).collect()
}

#[test]
fn a_seek_fetches_only_its_slices_and_only_once() {
    let (mut rig, _) = cinema(FRESH);
    let part = 5 * SLICE + 10..6 * SLICE + 20;
    let answer = seek(&rig, part.clone());
    assert_eq!(answer.status(), 206);
    assert_eq!(
        answer.header("content-range"),
        Some(&*format!("bytes {}-{}/{LENGTH}", part.start, part.end - 1))
    );
    assert!(answer.text() == film(1, LENGTH)[part.clone()]);
    assert!(rig.get("/", "Range: bytes=-100\r\n").text() == film(1, LENGTH)[LENGTH - 100..]);
    assert_eq!(slices_asked(&rig), [5, 6, 10].map(Some));

    wait_for_files(&rig.proxy, 4);
    rig.proxy.crash_and_start_again();
    assert_eq!(status(&seek(&rig, part)), "phasegate; hit");
    let whole = rig.get("/", "");
    assert!(whole.status() == 200 && whole.text() == film(1, LENGTH));
    assert_eq!(slices_asked(&rig), [5, 6, 10, 0, 1, 2, 3, 4, 7, 8, 9].map(Some));
}

#[test]
fn a_whole_download_is_one_fetch_and_then_answers_every_kind_of_request() {
    let (rig, _) = cinema(FRESH);
    assert!(rig.get("/", "").text() == film(1, LENGTH));
    wait_for_files(&rig.proxy, 12);
    let mut client = rig.proxy.connect();
    let mut ask =
        |headers: &str| client.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{headers}\r\n")).response();
    for part in [0..1, SLICE - 1..SLICE + 1, SLICE..2 * SLICE, 1000..9 * SLICE, LENGTH - 1..LENGTH] {
        assert!(
            ask(&format!("Range: bytes={}-{}\r\n", part.start, part.end - 1)).text() == film(1, LENGTH)[part]
        );
    }
    assert_eq!(ask(&format!("Range: bytes={LENGTH}-\r\n")).status(), 416);
    assert_eq!(ask("If-None-Match: \"1\"\r\n").status(), 304);
    assert!(ask("Range: bytes=0-9\r\nIf-Range: \"0\"\r\n").text() == film(1, LENGTH));
    assert_eq!(slices_asked(&rig), [None]);
    assert_eq!(succeed(&rig.proxy, "purge", &["http://a/"]), "purged 1 response\n");
    wait_for_files(&rig.proxy, 0);
}

#[test]
fn a_range_of_a_small_body_stores_all_of_it() {
    let rig = Rig::new(DISK, |request, _| ranged(request, "v", FRESH, "0123456789"));
    assert_eq!(seek(&rig, 2..4).text(), "23");
    let whole = rig.get("/", "");
    assert_eq!((whole.status(), whole.header("content-range"), &*whole.text()), (200, None, "0123456789"));
    assert_eq!(rig.seen().len(), 1);
    assert_eq!(rig.get("/other", "Range: bytes=70000-\r\n").status(), 416);
}

#[test]
fn clients_at_once_share_each_slices_fetch() {
    let (rig, _) = cinema(FRESH);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert!(seek(&rig, 0..LENGTH).text() == film(1, LENGTH)));
        }
    });
    let mut asked = slices_asked(&rig);
    asked.sort_unstable();
    assert_eq!(asked, Vec::from_iter((0..=10).map(Some)));
}

#[test]
fn a_change_that_shows_before_the_head_is_a_miss() {
    let (rig, version) = cinema(FRESH);
    seek(&rig, 0..2 * SLICE);
    version.store(2, SeqCst);
    assert!(rig.get("/", "").text() == film(2, LENGTH));
    assert!(seek(&rig, 0..10).text() == film(2, 10));
}

#[test]
fn a_change_in_the_middle_cuts_the_download_and_mixes_nothing() {
    let rig = Rig::new(DISK, |request, number| {
        let version = if number <= 3 { 1 } else { 2 };
        // It ignores If-Range, so only the ETag of its answer tells.
        let tag = request.header("if-range").map_or(version.to_string(), |tag| tag.trim_matches('"').into());
        let answer = ranged(request, &tag, FRESH, &film(version, LENGTH));
        answer.replace(&format!("ETag: \"{tag}\""), &format!("ETag: \"{version}\""))
    });
    let (_, cut) = download(rig.proxy.address("http"), "/", "Range: bytes=0-\r\n").unwrap();
    assert!(cut == film(1, 3 * SLICE), "{}", cut.len());
    assert!(seek(&rig, 0..LENGTH).text() == film(2, LENGTH));
}

#[test]
fn a_slice_of_a_plain_body_is_not_asked_for_compressed() {
    let (rig, _) = cinema(FRESH);
    seek(&rig, 0..10);
    rig.get("/", &format!("Range: bytes={SLICE}-{SLICE}\r\nAccept-Encoding: gzip\r\n"));
    assert_eq!(rig.seen()[1].header("accept-encoding"), None);
}

#[test]
fn a_revalidation_keeps_the_slices() {
    let (rig, version) = cinema("Cache-Control: no-cache\r\n");
    seek(&rig, 0..10);
    let again = seek(&rig, 0..10);
    assert!(again.text() == film(1, 10) && status(&again).contains("fwd-status=304"));
    assert_eq!(rig.seen().len(), 2);
    version.store(2, SeqCst);
    assert!(seek(&rig, 0..10).text() == film(2, 10));
}

#[test]
fn a_slice_that_is_damaged_or_gone_is_fetched_again() {
    let (rig, _) = cinema(FRESH);
    rig.get("/", "");
    wait_for_files(&rig.proxy, 12);
    assert!(rig.get("/", "").text() == film(1, LENGTH));
    let files = stored_files(&rig.proxy);
    flip_a_bit(&files[0]).unwrap();
    fs::File::options().write(true).open(&files[1]).unwrap().set_len(100).unwrap();
    fs::remove_file(&files[2]).unwrap();
    fs::copy(&files[4], &files[3]).unwrap();
    assert!(rig.get("/", "").text() == film(1, LENGTH));
    assert_eq!(rig.seen().len(), 5);
    assert_eq!(disk_events(&rig.proxy, "damaged"), 3.0);
}

#[test]
fn a_body_without_ranges_or_a_length_is_stored_whole_and_is_a_miss_once_damaged() {
    for is_chunked in [false, true] {
        let rig = Rig::new(DISK, move |_, number| match film(number, LENGTH) {
            body if is_chunked => {
                format!(
                    "HTTP/1.1 200 X\r\n{FRESH}Transfer-Encoding: chunked\r\n\r\n{LENGTH:x}\r\n{body}\r\n0\r\n\r\n"
                )
            }
            body => reply(200, FRESH, body),
        });
        assert!(rig.get("/", "").text() == film(1, LENGTH));
        wait_for_files(&rig.proxy, 12);
        assert!(rig.get("/", "").text() == film(1, LENGTH));
        assert!(seek(&rig, 7 * SLICE..LENGTH).text() == film(1, LENGTH)[7 * SLICE..]);
        flip_a_bit(&stored_files(&rig.proxy)[5]).unwrap();
        assert!(rig.get("/", "").text() == film(2, LENGTH));
    }
}

#[test]
fn a_body_that_breaks_off_leaves_nothing_that_could_pass_for_it() {
    let (origin, proxy) = by_hand(DISK);
    let address = proxy.address("http");
    let client = thread::spawn(move || download(address, "/", ""));
    fetched(&origin).send(&reply(200, FRESH, film(1, LENGTH))[..5 * SLICE]);
    assert!(client.join().unwrap().unwrap().1.len() < 5 * SLICE);
    assert_eq!(ask(&proxy, "/", "Cache-Control: only-if-cached\r\n").response().status(), 504);
    eventually("its slices were written", || (disk_events(&proxy, "write") >= 4.0).then_some(()));
    wait_for_files(&proxy, 0);
}

#[test]
fn ranges_without_a_strong_validator_are_passed_on() {
    let rig = Rig::new(DISK, |request, number| {
        ranged(request, "v", FRESH, &film(number, LENGTH)).replace("ETag: ", "ETag: W/")
    });
    for _ in 0..2 {
        let answer = seek(&rig, SLICE - 5..SLICE + 500);
        assert!(answer.text() == film(rig.seen().len(), LENGTH)[SLICE - 5..SLICE + 500]);
    }
    assert!(stored_files(&rig.proxy).is_empty());
}

#[test]
fn an_origin_that_offers_ranges_and_ignores_them_is_read_once_for_each_gap() {
    let rig = Rig::new(DISK, |_, _| {
        reply(200, &format!("{FRESH}ETag: \"v\"\r\nAccept-Ranges: bytes\r\n"), film(1, LENGTH))
    });
    assert!(seek(&rig, 3 * SLICE + 7..LENGTH).text() == film(1, LENGTH)[3 * SLICE + 7..]);
    assert!(rig.get("/", "").text() == film(1, LENGTH));
    assert_eq!(rig.seen().len(), 2);
}

#[test]
fn a_slice_that_comes_as_private_is_for_its_client_alone() {
    let rig = Rig::new(DISK, |request, number| {
        ranged(request, "v", if number == 1 { FRESH } else { "Cache-Control: private\r\n" }, &film(1, LENGTH))
    });
    for _ in 0..2 {
        assert!(seek(&rig, 0..SLICE + 9).text() == film(1, SLICE + 9));
    }
    assert!(slices_asked(&rig).iter().filter(|&&slice| slice == Some(1)).count() >= 2);
    wait_for_files(&rig.proxy, 2);
    assert_eq!(disk_events(&rig.proxy, "write"), 2.0);
}

#[test]
fn slices_pass_through_a_transform() {
    let rig = Rig::new(&format!("[zones.shop.modules.compression]\n{DISK}"), |request, _| {
        ranged(request, "v", &format!("{FRESH}Content-Type: text/plain\r\n"), &film(1, LENGTH))
    });
    rig.get("/", "");
    wait_for_files(&rig.proxy, 12);
    let answer = rig.get("/", "Accept-Encoding: gzip\r\n");
    let plain = std::io::read_to_string(flate2::read::GzDecoder::new(&answer.body[..])).unwrap();
    assert!(plain == film(1, LENGTH) && rig.seen().len() == 1);
}
