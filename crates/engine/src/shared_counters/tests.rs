use super::*;

const SHARING: Sharing = Sharing { secret: [7; 16], burst: 32, patience: Duration::from_millis(250) };
const START: Duration = Duration::from_secs(1);
const WINDOW: Duration = Duration::from_secs(60);

fn instance(of: u64) -> SharedCounters {
    let counters = SharedCounters::new(1000);
    counters.set_instances(of);
    counters
}

/// How many of `offered` requests pass.
fn offer(counters: &SharedCounters, offered: u64, limit: u64, now: Duration) -> u64 {
    let count = Count::per(WINDOW).key("client").shared_up_to(limit);
    let passes =
        |_: &u64| counters.count((&"shop".into(), "limit"), &count, &SHARING, now, || ()).count <= limit;
    (0..offered).filter(passes).count() as u64
}

/// One round trip to a store that holds one counter.
fn sync(counters: &SharedCounters, store: &mut u64) {
    for tally in counters.take_tallies(&SHARING, START).0 {
        *store = tally.at_least.max(*store) + tally.add;
        counters.settle(&tally, Some(Counted::new(*store, WINDOW)), START);
    }
}

#[test]
fn in_any_order_of_bursts_and_round_trips_the_overshoot_is_bounded() {
    for seed in 0..60_u64 {
        let mut state = seed;
        let mut below = |bound: u64| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            (state >> 33) % bound
        };
        let (limit, size) = (1 + below(if seed % 2 == 0 { 3000 } else { 40 }), 2 + below(4));
        let fleet: Vec<_> = (0..size).map(|_| (instance(size), Mutex::new(Vec::new()))).collect();
        let (mut store, mut passed) = (0, 0);
        for _ in 0..2000 {
            let (counters, answers) = &fleet[below(size) as usize];
            let mut answers = answers.lock().unwrap();
            match below(2) {
                0 => passed += offer(counters, below(100), limit, START),
                _ if answers.is_empty() => {
                    for tally in counters.take_tallies(&SHARING, START).0 {
                        store += tally.add;
                        answers.push((tally, Counted::new(store, WINDOW)));
                    }
                }
                _ => answers.drain(..).for_each(|(tally, total)| counters.settle(&tally, Some(total), START)),
            }
        }
        let bound = limit + (limit / 10).max(size * SHARING.burst).min(size * limit.div_ceil(size));
        assert!((limit..=bound).contains(&passed), "seed {seed}: {passed} of {limit}");
    }
}

#[test]
fn three_flooded_instances_hold_a_small_limit_too() {
    for limit in (1..100).chain((100..1000).step_by(13)) {
        let (fleet, mut store, mut passed) = ([(); 3].map(|()| instance(3)), 0, 0);
        while store < limit {
            passed += fleet.iter().map(|counters| offer(counters, 34, limit, START)).sum::<u64>();
            fleet.iter().for_each(|counters| sync(counters, &mut store));
        }
        passed += fleet.iter().map(|counters| offer(counters, 34, limit, START)).sum::<u64>();
        assert!((limit..=limit + (limit / 10).clamp(4, 11)).contains(&passed), "{passed} of {limit}");
        assert!(limit != 6 || passed == 8, "{passed} of 6");
    }
}

#[test]
fn one_instance_of_three_can_use_the_whole_limit() {
    let (counters, mut store, mut passed) = (instance(3), 0, 0);
    for _ in 0..80 {
        passed += offer(&counters, 100, 1000, START);
        sync(&counters, &mut store);
    }
    assert_eq!((passed, store), (1000, 1000));
}

#[test]
fn without_the_store_or_with_a_slow_one_the_limit_is_local() {
    assert_eq!(offer(&instance(0), 2000, 1000, START), 1000);
    let counters = instance(3);
    assert_eq!(offer(&counters, 2000, 1000, START), 33);
    assert_eq!(offer(&counters, 2000, 1000, START + SHARING.patience), 967);
    assert_eq!(offer(&counters, 2000, 1000, START + WINDOW), 33);
}

#[test]
fn a_store_that_lost_its_data_and_a_tally_gets_both_back() {
    let (counters, mut store) = (instance(3), 500);
    offer(&counters, 10, 1000, START);
    sync(&counters, &mut store);
    offer(&counters, 5, 1000, START);
    counters.take_tallies(&SHARING, START).0.iter().for_each(|tally| counters.settle(tally, None, START));
    store = 0;
    offer(&counters, 1, 1000, START);
    sync(&counters, &mut store);
    assert_eq!(store, 516);
}

#[test]
fn a_window_inherits_nothing_from_the_one_before() {
    let (counters, almost) = (instance(3), START + WINDOW - Duration::from_millis(1));
    offer(&counters, 1, 1000, START);
    sync(&counters, &mut 900);
    offer(&counters, 1, 1000, almost);
    let late = counters.take_tallies(&SHARING, almost).0.remove(0);
    assert_eq!(late.at_least, 0);
    assert_eq!(offer(&counters, 1, 1000, START + WINDOW), 1);
    counters.settle(&late, Some(Counted::new(1000, WINDOW)), START + WINDOW);
    assert_eq!(offer(&counters, 1, 1000, START + WINDOW), 1);
}

#[test]
fn a_flood_of_keys_stays_bounded_and_neither_frees_nor_delays_a_busy_one() {
    let counters = SharedCounters::new(6400);
    counters.set_instances(3);
    let flood = |keys: std::ops::Range<u32>| {
        for key in keys {
            let count = Count::per(WINDOW).key(key.to_le_bytes()).shared_up_to(5);
            counters.count((&"other".into(), "limit"), &count, &SHARING, START, || ());
        }
    };
    flood(0..5000);
    offer(&counters, 30, 1000, START);
    flood(5000..50_000);
    let sizes = |index| {
        let shard = counters.shard(index);
        shard.windows.len().max(shard.queues[0].len()).max(shard.queues[1].len())
    };
    assert!((0..counters.shards.len() as u128).map(sizes).sum::<usize>() <= 6400);
    let (tallies, has_more) = counters.take_tallies(&SHARING, START);
    assert!(has_more && tallies.iter().any(|tally| &*tally.zone == "shop" && tally.add == 30));
}

#[test]
fn a_counter_that_waits_on_a_single_request_goes_before_a_flood_of_keys() {
    let counters = SharedCounters::new(100_000);
    counters.set_instances(3);
    for key in 0..10_000_u32 {
        let count = Count::per(WINDOW).key(key.to_le_bytes()).shared_up_to(5);
        counters.count((&"other".into(), "limit"), &count, &SHARING, START, || ());
    }
    assert_eq!(offer(&counters, 2, 3, START), 1);
    assert!(counters.take_tallies(&SHARING, START).0.iter().any(|tally| &*tally.zone == "shop"));
}

#[test]
fn totals_pass_to_a_successor() {
    let (old, new) = (instance(0), instance(0));
    offer(&old, 7, 10, START);
    new.import(&old.export(START));
    assert_eq!(offer(&new, 10, 10, START), 3);
}

#[test]
fn a_key_is_the_same_in_every_build_and_differs_by_zone_and_secret() {
    let key = |zone, secret| key(zone, "rate_limit", &Count::per(WINDOW).key([192, 0, 2, 1]), &[secret; 16]);
    assert_eq!(key("shop", 7), 0x3077_2afd_9c25_6617_42cd_6c87_4989_85af);
    assert!(key("blog", 7) != key("shop", 7) && key("shop", 8) != key("shop", 7));
}
