//! Tests of the disk, on real files.

use std::{
    fs,
    path::Path,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use super::{
    Disk, Patience,
    index::Index,
    name::Name,
    queue::{Job, Queue},
};
use crate::{
    Purge, Store,
    key::url_of,
    record::Record,
    store::{
        Sieve,
        tests::{Page, pages},
    },
};

const PATIENCE: Duration = Duration::from_secs(30);

/// Returns once the folder has been listed. The memory holds hardly anything.
fn open(path: &Path) -> (Store, Arc<Disk>) {
    let store = Store::with_disk(8 * 1024, Some(Disk::new(path.into(), 1 << 30, 1 << 16, |_| ())));
    let disk = store.disk().unwrap().clone();
    store.open_disk();
    let began = Instant::now();
    while !disk.read().index.is_complete() {
        assert!(began.elapsed() < PATIENCE);
        thread::yield_now();
    }
    (store, disk)
}

fn is_on_disk(page: &Page, store: &Store) -> bool {
    store.find_on_disk(&page.key, &page.exchange.request, Patience::Wait, |_| true).unwrap().is_some()
}

#[test]
fn a_ban_voids_older_entries_only_and_ends_once_their_files_are_gone() {
    let folder = TempDir::new().unwrap();
    let (store, disk) = open(folder.path());
    let pages = pages("a", 30);
    pages.iter().for_each(|page| assert!(page.put(&store, 10)));
    assert!(disk.flush(PATIENCE));

    // As a purge does in a zone with too many files to sweep at once.
    assert!(disk.ban("a", &[Sieve::new(&Purge::Prefix(None, "/1".into()))]));
    pages[10].put(&store, 10);
    assert!(disk.flush(PATIENCE));
    let count = |store: &Store| pages.iter().filter(|page| is_on_disk(page, store)).count();
    assert_eq!((count(&store), disk.usage().files), (20, 30));

    let files = disk.read().folder.clone().unwrap();
    assert!(disk.sweep_and_lift(&files, true));
    assert_eq!((count(&store), disk.usage().files, disk.read().ledger.banned_zones().count()), (20, 20, 0));
    disk.finish(PATIENCE);
    assert_eq!(count(&open(folder.path()).0), 20);
}

#[test]
fn a_ledger_that_cannot_be_written_is_removed_so_that_the_purge_holds() {
    let folder = TempDir::new().unwrap();
    let (store, disk) = open(folder.path());
    let [purged, other] = ["/purged", "/other"].map(|target| Page::new("a", target));
    assert!(purged.put(&store, 10) && other.put(&store, 10) && disk.flush(PATIENCE));
    let obstacle = folder.path().join("phasegate-v1/ledger.new");
    fs::create_dir(&obstacle).unwrap();
    assert_eq!(store.purge("a", &[Purge::Url(None, "/purged".into())]).unwrap(), 1);
    assert!(is_on_disk(&other, &store));
    disk.finish(PATIENCE);

    fs::remove_dir(obstacle).unwrap();
    assert_eq!(open(folder.path()).1.usage().files, 0);
}

#[test]
fn eviction_takes_what_was_used_longest_ago_in_the_largest_zone() {
    let mut index = Index::default();
    let name = |page: &Page| Name::of(&page.key.0);
    let (quiet, busy) = (pages("quiet", 3), pages("busy", 40));
    quiet.iter().chain(&busy).for_each(|page| index.insert_new(name(page), 100, 0));
    index.touch(name(&busy[0]));
    for page in &busy[1..37] {
        assert_eq!(index.victim(), Some(name(page)));
        index.remove(name(page));
    }
    assert_eq!((index.files, index.bytes), (7, 7 * 4096));
}

#[test]
fn one_zones_writes_leave_room_in_the_queue_for_anothers() {
    let (queue, store) = (Queue::default(), Store::new(16 << 20));
    let [flood, quiet] = ["flood", "quiet"].map(|zone| Page::new(zone, "/"));
    flood.put(&store, 1 << 20);
    let entry = store.find(&flood.key, &flood.exchange.request).unwrap();
    let write = |page: &Page| {
        let (name, key) = (Name::of(&page.key.0), page.key.0[..].into());
        queue.add_write(Job::Entry { name, key, entry: Box::new((*entry).clone()), last_purge: 0 })
    };
    assert_eq!((0..100).filter(|_| write(&flood)).count(), 32);
    assert!(write(&quiet));
}

/// If this fails, what users have stored no longer opens: change the format's version.
#[test]
fn the_first_version_of_the_format_is_still_read() {
    let hex = "\
        0000276100612e6578616d706c65002f00547e0302917c687f000003000000617070000000000000000007c8\
        0100030d43616368652d436f6e74726f6c0a6d61782d6167653d363004446174651d5468752c203031204a61\
        6e20313937302030303a30303a303020474d540e436f6e74656e742d4c656e677468013200003c0000000000\
        01010000000000000081b9fafdedf1b49dbe0100960000004d7577595047434143484501";
    let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
    let record = Record::read(bytes.collect()).unwrap();
    assert_eq!((url_of(&record.key), record.last_purge), (["a", "a.example", "/"], 7));
    assert_eq!((record.entry.head.status, record.entry.body.length()), (200, Some(2)));
    assert_eq!(record.entry.freshness.ttl(Duration::ZERO), 60);

    let name = Name::of(&record.key);
    assert_eq!(name.to_string(), "33/407448d2b89b181360f9e4fa6491b13338000cbfd497177000000000");
    assert_eq!(Name::parse(name.subfolder(), &name.to_string()[3..]), Some(name));
}
