//! A fleet on a pretend clock, around a pretend store. `tests/fleet` of the `phasegate` crate has the real one.

use std::sync::Arc;

use super::*;
use crate::counters::tests::{Random, most_in_any_window};

const SHARING: Sharing = Sharing { secret: [7; 16], burst: 1, patience: Duration::from_millis(250) };
const WINDOW: Duration = Duration::from_secs(60);
const LENGTH: u64 = 60_000;

struct Fleet {
    limit: u64,
    now: u64,
    sharing: Sharing,
    instances: Vec<SharedCounters>,
    store: Window,
    /// Each instance's answers that are on their way back.
    answers: Vec<Vec<(Tally, Stored)>>,
    /// When each request passed.
    passed: Arc<Mutex<Vec<u64>>>,
    /// The time, for those who wait.
    clock: Arc<AtomicU64>,
    waits: u64,
}

impl Fleet {
    fn new(size: usize, limit: u64) -> Self {
        let instances: Vec<_> = (0..size).map(|_| SharedCounters::new(6400)).collect();
        instances.iter().for_each(|instance| instance.expect_store(size as u64));
        Self {
            limit,
            now: 1000,
            sharing: SHARING,
            instances,
            store: Window::default(),
            answers: (0..size).map(|_| Vec::new()).collect(),
            passed: Arc::default(),
            clock: Arc::default(),
            waits: 0,
        }
    }

    fn time(&self) -> Duration {
        Duration::from_millis(self.now)
    }

    fn passed(&self) -> u64 {
        self.passed.lock().unwrap().len() as u64
    }

    /// So many requests come to one instance at once.
    fn offer(&mut self, instance: usize, requests: u64) {
        let limit = self.limit;
        let count = Count::per(WINDOW).key("client").shared_up_to(limit);
        for _ in 0..requests {
            let mut waits = false;
            let wait = || -> Waiter {
                waits = true;
                let passed = self.passed.clone();
                let clock = self.clock.clone();
                Box::new(move |counted| {
                    passed.lock().unwrap().extend((counted.count <= limit).then(|| clock.load(Relaxed)));
                })
            };
            let owner = (&"shop".into(), "limit");
            let (counted, _) =
                self.instances[instance].count(owner, &count, &self.sharing, self.time(), wait);
            self.waits += u64::from(waits);
            self.passed.lock().unwrap().extend((!waits && counted.count <= limit).then_some(self.now));
        }
    }

    /// Half a round trip: the instance's tallies reach the store, or their answers come back.
    fn step(&mut self, instance: usize) {
        self.clock.store(self.now, Relaxed);
        let answers = std::mem::take(&mut self.answers[instance]);
        if answers.is_empty() {
            for tally in self.instances[instance].take_tallies(&self.sharing, self.time()).0 {
                let stored = self.store(&tally);
                self.answers[instance].push((tally, stored));
            }
        }
        for (tally, stored) in answers {
            self.instances[instance].settle(tally, Some(stored), self.time());
        }
    }

    fn store(&mut self, tally: &Tally) -> Stored {
        let now = self.now;
        self.store.expire(now);
        for &[left, count] in &tally.passed {
            self.store.add(Slot { ends_at: now + left, count }, LENGTH);
        }
        let granted = tally.limit.saturating_sub(self.store.total()).min(tally.waiting.len() as u64);
        if granted > 0 {
            self.store.add(Slot { ends_at: now + LENGTH, count: granted }, LENGTH);
        }
        Stored {
            granted,
            slots: self.store.slots(now).map(|slot| [slot.ends_at - now, slot.count]).collect(),
        }
    }

    fn settle_all(&mut self) {
        for instance in 0..self.instances.len() {
            if !self.answers[instance].is_empty() {
                self.step(instance);
            }
        }
        for _ in ["there", "back"] {
            (0..self.instances.len()).for_each(|instance| self.step(instance));
        }
    }
}

#[test]
fn in_any_order_of_bursts_and_round_trips_no_window_has_over_a_tenth_too_many() {
    for seed in 0..100 {
        let mut random = Random(seed);
        let limit = 1 + random.below(if seed % 4 == 0 { 1000 } else { 60 });
        let size = 1 + random.below(5);
        let mut fleet = Fleet::new(size as usize, limit);
        fleet.sharing.burst = 1 + random.below(32);
        for _ in 0..40 {
            for _ in 0..20 {
                let instance = random.below(size) as usize;
                if random.below(2) == 0 {
                    fleet.offer(instance, random.below(limit / 8 + 2))
                } else {
                    fleet.step(instance)
                }
            }
            fleet.settle_all();
            fleet.now += random.below(LENGTH / 4);
        }
        let most = most_in_any_window(&fleet.passed.lock().unwrap(), LENGTH);
        assert!((limit..=limit + limit / 10).contains(&most), "seed {seed}: {most} of {limit}");
    }
}

#[test]
fn a_burst_within_the_limit_passes_whole_wherever_it_arrives() {
    for limit in [1, 6, 20, 100, 1000] {
        let mut fleet = Fleet::new(3, limit);
        fleet.offer(0, limit);
        fleet.settle_all();
        assert_eq!(fleet.passed(), limit);
    }
}

#[test]
fn a_steady_client_gets_nearly_all_of_the_limit() {
    for limit in [1, 6, 20, 400] {
        // One who keeps a tenth under it is never refused, and one who goes over gets within a tenth of it.
        for (offered, least) in [(9 * limit, 9 * limit), (30 * limit, 9 * limit)] {
            let mut fleet = Fleet::new(3, limit);
            for request in 0..offered {
                fleet.now = 1000 + request * 10 * LENGTH / offered;
                fleet.offer(request as usize % 3, 1);
                fleet.settle_all();
            }
            assert!(fleet.passed() >= least, "{} of {offered} under {limit}", fleet.passed());
        }
    }
}

#[test]
fn nobody_waits_far_from_a_large_limit() {
    let mut fleet = Fleet::new(3, 60_000);
    for _ in 0..5 {
        (0..3).for_each(|instance| fleet.offer(instance, 1000));
        fleet.settle_all();
    }
    assert_eq!((fleet.passed(), fleet.waits), (15_000, 0));
}

#[test]
fn without_the_store_an_instance_goes_on_from_what_it_knew() {
    let mut fleet = Fleet::new(3, 20);
    fleet.offer(0, 5);
    fleet.settle_all();
    // These wait, and pass when they are let go.
    fleet.offer(0, 3);
    fleet.instances[0].lose_store(fleet.time());
    fleet.offer(0, 100);
    assert_eq!((fleet.passed(), fleet.waits), (5 + 12, 5 + 3));

    fleet.instances[0].expect_store(3);
    fleet.settle_all();
    assert_eq!(fleet.store.total(), 20);
}

#[test]
fn a_lost_tally_is_among_what_the_next_restores_unless_it_is_nearly_over() {
    let mut fleet = Fleet::new(3, 1000);
    let lose_tally = |fleet: &mut Fleet, requests| {
        fleet.offer(0, requests);
        let tally = fleet.instances[0].take_tallies(&SHARING, fleet.time()).0.remove(0);
        let known: u64 = tally.known.iter().map(|[_, count]| count).sum();
        fleet.instances[0].settle(tally, None, fleet.time());
        known
    };
    assert_eq!(lose_tally(&mut fleet, 40), 0);
    fleet.now += LENGTH / 2;
    assert_eq!(lose_tally(&mut fleet, 1), 40);
    fleet.now += LENGTH / 2 - 100;
    assert_eq!(lose_tally(&mut fleet, 1), 1);
}

#[test]
fn a_flood_of_keys_spares_a_client_that_a_limit_of_one_has_refused() {
    let counters = SharedCounters::new(1000);
    let ask = |key: u32| {
        let count = Count::per(WINDOW).key(key.to_le_bytes()).shared_up_to(1);
        counters.count((&"shop".into(), "limit"), &count, &SHARING, Duration::ZERO, || unreachable!()).0.count
    };
    assert_eq!([ask(0), ask(0)], [1, 2]);
    (1..20_000).for_each(|key| _ = ask(key));
    assert_eq!(ask(0), 2);
}

#[test]
fn a_flood_of_keys_stays_bounded_and_neither_frees_nor_delays_a_busy_one() {
    let mut fleet = Fleet::new(3, 20);
    let flood = |fleet: &Fleet, keys: std::ops::Range<u32>| {
        for key in keys {
            let count = Count::per(WINDOW).key(key.to_le_bytes()).shared_up_to(1000);
            let owner = (&"other".into(), "limit");
            fleet.instances[0].count(owner, &count, &SHARING, fleet.time(), || unreachable!());
        }
    };
    flood(&fleet, 0..5000);
    fleet.offer(0, 10);
    flood(&fleet, 5000..50_000);
    let counters = &fleet.instances[0];
    let sizes = |index| {
        let shard = counters.shard(index);
        shard.counters.len().max(shard.queues[URGENT].len()).max(shard.queues[ROUTINE].len())
    };
    assert!((0..counters.shards.len() as u128).map(sizes).sum::<usize>() <= 6400);
    let (tallies, has_more) = counters.take_tallies(&SHARING, fleet.time());
    assert!(has_more && tallies.iter().any(|tally| &*tally.zone == "shop" && tally.waiting.len() == 10));
}

#[test]
fn slots_pass_to_a_successor() {
    let mut fleet = Fleet::new(2, 10);
    fleet.instances.iter().for_each(|instance| instance.lose_store(Duration::ZERO));
    fleet.offer(0, 4);
    fleet.now += LENGTH / 2;
    fleet.offer(0, 3);
    fleet.instances[1].import(&fleet.instances[0].export(fleet.time()));
    fleet.offer(1, 10);
    assert_eq!(fleet.passed(), 10);
    fleet.now += LENGTH / 2;
    fleet.offer(1, 10);
    assert_eq!(fleet.passed(), 14);
}

#[test]
fn a_key_is_the_same_in_every_build_and_differs_by_zone_and_secret() {
    let key = |zone, secret| key(zone, "rate_limit", &Count::per(WINDOW).key([192, 0, 2, 1]), &[secret; 16]);
    assert_eq!(key("shop", 7), 0x3077_2afd_9c25_6617_42cd_6c87_4989_85af);
    assert!(key("blog", 7) != key("shop", 7) && key("shop", 8) != key("shop", 7));
}

#[test]
fn what_the_store_is_owed_passes_to_the_successor_and_is_told_once() {
    let [old, new] = [(); 2].map(|()| SharedCounters::new(1000));
    let count = Count::per(WINDOW).shared_up_to(100);
    let now = Duration::from_secs(1);
    for _ in 0..7 {
        old.count((&"shop".into(), "limit"), &count, &SHARING, now, || unreachable!());
    }
    new.import(&old.export(now));
    old.debts(now).into_iter().for_each(|debt| new.take_over(debt));
    old.forgive_debts();
    assert!(old.take_tallies(&SHARING, now).0.is_empty());
    let [tally] = &new.take_tallies(&SHARING, now).0[..] else { panic!("one counter is owed") };
    assert_eq!(
        (&*tally.zone, tally.limit, &tally.passed[..], tally.known.len()),
        ("shop", 100, &[[LENGTH, 7]][..], 0)
    );
}
