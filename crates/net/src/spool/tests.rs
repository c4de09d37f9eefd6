//! Spools at and over their limits.

use std::{future::poll_fn, os::unix::fs::MetadataExt, path::Path};

use super::*;

const MIB: usize = 1 << 20;

fn spool(direction: Direction, folder: &Path, disk: usize, usage: &SpoolUsage) -> Spool {
    let limits = SpoolLimits { folder: folder.into(), memory: MIB as u64, disk: disk as u64 };
    Spool::new(direction, &Arc::new(limits), usage)
}

fn pattern(length: usize) -> Vec<u8> {
    (0..=250).cycle().take(length).collect()
}

/// Returns whether it has room for more.
async fn send(spool: &mut Spool, data: &[u8]) -> bool {
    spool.send_data(data).unwrap();
    poll_fn(|cx| spool.poll_flush(cx)).await.is_ok()
}

/// Returns whether it has ended.
async fn read_piece(spool: &mut Spool, into: &mut Vec<u8>) -> bool {
    let mut take = |piece: Piece<'_>| match piece {
        Piece::Data(data) => {
            into.extend_from_slice(data);
            false
        }
        Piece::End(_) => true,
    };
    poll_fn(|cx| spool.poll_piece(cx).map_ok(&mut take)).await.unwrap()
}

#[tokio::test]
async fn an_upload_of_any_size_is_read_whole_twice_and_has_no_name() {
    let folder = tempfile::tempdir().unwrap();
    let usage = SpoolUsage::default();
    for length in [0, 1, ALWAYS_IN_MEMORY + 1, MAX_IN_MEMORY, MAX_IN_MEMORY + 1, 3 * MIB] {
        let body = pattern(length);
        let mut spool = spool(Direction::Upload, folder.path(), 64 * MIB, &usage);
        for piece in body.chunks(10_007) {
            assert!(send(&mut spool, piece).await);
        }
        spool.send_end(None).unwrap();
        assert_eq!(spool.file.is_some(), length > MAX_IN_MEMORY, "{length}");
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        for _ in 0..2 {
            let mut read = Vec::new();
            while !read_piece(&mut spool, &mut read).await {}
            assert!(read == body, "{length}");
            spool.rewind();
        }
    }
    assert_eq!(usage.memory.get(), 0);
}

#[tokio::test]
async fn a_download_loses_nothing_when_the_budget_or_the_disk_ends() {
    let folder = tempfile::tempdir().unwrap();
    let body = pattern(12 * MIB);
    for (folder, disk) in
        [(folder.path(), 6 * MIB), (folder.path(), 0), (Path::new("/dev/null/none"), 6 * MIB)]
    {
        let usage = SpoolUsage::default();
        let mut spool = spool(Direction::Download, folder, disk, &usage);
        let mut random = fastrand::Rng::with_seed(7);
        let mut rest = &body[..];
        let mut read = Vec::new();
        let mut refusals = 0;
        while !rest.is_empty() {
            let piece = rest.split_off(..random.usize(1..100_000).min(rest.len())).unwrap();
            let mut has_room = send(&mut spool, piece).await;
            refusals += usize::from(!has_room);
            while !has_room && !spool.clear_if_read() {
                read_piece(&mut spool, &mut read).await;
                has_room = poll_fn(|cx| spool.poll_flush(cx)).await.is_ok();
            }
            let stored = spool.file.as_ref().map_or(0, |file| file.metadata().unwrap().blocks() * 512);
            assert!(stored <= (disk / 2 + MIB) as u64, "{stored}");
        }
        spool.send_end(None).unwrap();
        while !read_piece(&mut spool, &mut read).await {}
        assert!(refusals > 0 && read == body, "{folder:?} with {disk}");
    }
}
