//! `PHASEGATE_TEST_MEGABYTES` sets the size of each body.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
    time::Duration,
};

use crate::http::peer::Peer;
use crate::http::rig::each_streaming_pair;

#[test]
fn large_bodies_wait_for_their_reader_and_take_no_memory() {
    let megabytes = std::env::var("PHASEGATE_TEST_MEGABYTES").map_or(200, |size| size.parse().unwrap());
    each_streaming_pair("max_body_size = '1TiB'", |mut rig| {
        let (megabytes, pid) =
            (if rig.from == rig.to { megabytes } else { megabytes / 2 }, rig.proxy.status()["pid"].clone());
        let peak_kib = || -> usize {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
            status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
        };
        let before = peak_kib();
        transfer(rig.client.begin("PUT /"), &mut rig.upstream, megabytes);
        let head = format!("200\nContent-Length: {}", megabytes * MEGABYTE);
        transfer(rig.upstream.begin(&head), &mut rig.client, megabytes);
        let growth = peak_kib().saturating_sub(before);
        println!("{megabytes} MB each way: the peak grew by {growth} KiB");
        assert!(growth < 16 * 1024);
        rig.assert_in_step();
    });
}

fn transfer(sender: &mut Peer, reader: &mut Peer, megabytes: usize) {
    let (pattern, sent) = (Vec::from_iter((0..=249).cycle().take(2 * MEGABYTE)), AtomicUsize::new(0));
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..megabytes {
                sender.data(&pattern[..MEGABYTE]);
                sent.fetch_add(1, Relaxed);
            }
            sender.end("");
        });
        reader.head();
        // A stall is the absence of events. A busy machine only makes it seem to come sooner.
        let mut before = usize::MAX;
        while std::mem::replace(&mut before, sent.load(Relaxed)) != before {
            thread::sleep(Duration::from_millis(100));
        }
        assert!(before < megabytes, "all was taken while nobody read");
        let mut received = 0;
        while received < megabytes * MEGABYTE {
            let piece = reader.piece();
            assert!(!piece.is_empty() && pattern[received % MEGABYTE..].starts_with(&piece), "at {received}");
            received += piece.len();
        }
        assert_eq!(reader.rest().text(), "");
    });
}

const MEGABYTE: usize = 1_000_000;
