//! Crashes, restarts and damage while the disk is being written, in a seeded order.
//!
//! `PHASEGATE_CRASH_ROUNDS=200` runs it for longer.

use std::{
    env, fs,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use fastrand::Rng;
use phasegate_testbed::{Origin, Proxy, Site, eventually};

use crate::{cache::rig::*, fleet::rig::SetOnDrop};

const OBJECTS: usize = 48;

/// What the origin has, and what clients may still see.
struct World {
    versions: [AtomicUsize; OBJECTS],
    /// For each object, the oldest version that no confirmed purge has covered.
    oldest_allowed: [AtomicUsize; OBJECTS],
    checked: AtomicUsize,
    hits: AtomicUsize,
}

/// In the entry's file, in memory and in slices, and in slices alone.
fn length_of(object: usize) -> usize {
    [900, 30_000, 90_000, 5 * SLICE + 17][object % 4]
}

fn body_of(object: usize, version: usize) -> String {
    film(format!("{object}.{version}"), length_of(object))
}

impl World {
    /// Asks for some object or a part of it, and checks every byte that comes. Returns whether all came.
    fn check_one(&self, address: SocketAddr, object: usize, rng: &mut Rng) -> bool {
        let oldest_allowed = self.oldest_allowed[object].load(SeqCst);
        let start = if rng.bool() { 0 } else { rng.usize(..length_of(object)) };
        let range = if start == 0 { String::new() } else { format!("Range: bytes={start}-\r\n") };
        // One in four has the origin asked again, so that writing never ends.
        let headers = range + if rng.u8(..4) == 0 { "Cache-Control: no-cache\r\n" } else { "" };
        let Some((head, body)) = download(address, &format!("/{object}"), &headers) else { return false };
        let version = head.split_once("X-Version: ").unwrap_or_else(|| panic!("{head}")).1;
        let version: usize = version.lines().next().unwrap().parse().unwrap();
        assert!(version >= oldest_allowed, "the purged version {version} of /{object} is back:\n{head}");
        let expected = &body_of(object, version)[if head.starts_with("HTTP/1.1 206") { start } else { 0 }..];
        assert!(expected.starts_with(&body), "/{object} has a wrong body:\n{head}");
        self.checked.fetch_add(1, SeqCst);
        self.hits.fetch_add(head.contains("; hit").into(), SeqCst);
        expected.len() == body.len()
    }

    fn purge_some(&self, proxy: &Proxy, rng: &mut Rng) {
        let object = rng.usize(..OBJECTS);
        let (line, objects): (_, Vec<_>) = match rng.u8(..16) {
            0 => ("--zone shop --all".into(), (0..OBJECTS).collect()),
            1..4 => {
                (format!("--zone shop --tag t{}", object % 7), (object % 7..OBJECTS).step_by(7).collect())
            }
            4..6 => ("--prefix http://a/2".into(), (20..30).chain([2]).collect()),
            _ => (format!("http://a/{object}"), vec![object]),
        };
        let versions: Vec<_> =
            objects.iter().map(|&object| self.versions[object].fetch_add(1, SeqCst) + 1).collect();
        succeed(proxy, "purge", &line.split(' ').collect::<Vec<_>>());
        objects
            .iter()
            .zip(versions)
            .for_each(|(&object, version)| self.oldest_allowed[object].store(version, SeqCst));
    }
}

/// Any file may be hit, now and then also the ledger.
fn damage_some(site: &Site, rng: &mut Rng) {
    let files = stored_files(site);
    let ledger = (rng.u8(..20) == 0).then(|| site.path("cache/phasegate-v1/ledger"));
    let chosen: Vec<_> = (0..4).filter_map(|_| rng.choice(&files).cloned()).chain(ledger).collect();
    for file in chosen {
        _ = match rng.u8(..4) {
            0 => fs::File::options()
                .write(true)
                .open(&file)
                .and_then(|it| it.set_len(it.metadata()?.len() / 2)),
            1 => fs::remove_file(&file),
            2 => rng.choice(&files).map_or(Ok(()), |other| fs::copy(other, &file).map(drop)),
            _ => flip_a_bit(&file),
        };
    }
}

#[test]
fn no_body_is_wrong_and_no_purged_one_returns() {
    let rounds = env::var("PHASEGATE_CRASH_ROUNDS").map_or(12, |rounds| rounds.parse().unwrap());
    let world = Arc::new(World {
        versions: std::array::from_fn(|_| 0.into()),
        oldest_allowed: std::array::from_fn(|_| 0.into()),
        checked: 0.into(),
        hits: 0.into(),
    });
    let known = world.clone();
    let origin = Origin::new().answering(move |request| {
        let object: usize = request.target()[1..].parse().unwrap();
        let version = known.versions[object].load(SeqCst);
        let headers = format!("{FRESH}Cache-Tag: t{}\r\nX-Version: {version}\r\n", object % 7);
        match body_of(object, version) {
            body if object.is_multiple_of(3) => reply(200, &headers, body),
            body => ranged(request, &version.to_string(), &headers, &body),
        }
    });
    let config = config(&origin, &format!("{DISK}size = '1MiB'\ndisk_size = '5MiB'"))
        .replace("workers = 1", "workers = 2");
    let mut proxy = site(&config).start();
    let mut rng = Rng::with_seed(19);
    let mut damaged = 0.0;
    for _ in 0..rounds {
        let address = proxy.address("http");
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            let _ending = SetOnDrop(&is_over);
            for mut rng in [rng.fork(), rng.fork(), rng.fork()] {
                let (world, is_over) = (&world, &is_over);
                scope.spawn(move || {
                    while !is_over.load(SeqCst) {
                        // The origin also changes without a purge, so that versions could mix.
                        let object = rng.usize(..OBJECTS);
                        world.versions[object].fetch_add((rng.u8(..8) == 0).into(), SeqCst);
                        world.check_one(address, object, &mut rng);
                    }
                });
            }
            let enough = world.checked.load(SeqCst) + rng.usize(10..60);
            eventually("clients are served", || (world.checked.load(SeqCst) >= enough).then_some(()));
            if rng.bool() {
                succeed(&proxy, "restart", &[]);
            }
            damaged += disk_events(&proxy, "damaged");
            world.purge_some(&proxy, &mut rng);
            proxy.crash();
        });
        damage_some(&proxy, &mut rng);
        proxy.crash_and_start_again();
        for object in 0..OBJECTS {
            // A version that changes under a download cuts it, but only once.
            let mut is_served = || world.check_one(proxy.address("http"), object, &mut rng);
            assert!(is_served() || is_served() || is_served(), "/{object} is not served");
        }
    }
    let (checked, hits) = (world.checked.load(SeqCst), world.hits.load(SeqCst));
    println!(
        "{rounds} rounds: {checked} answers checked, {hits} of them hits; {damaged} damaged files were met"
    );
    assert!(hits > checked / 5 && damaged > 0.0);
}
