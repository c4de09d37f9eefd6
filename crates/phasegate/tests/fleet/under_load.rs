//! Three instances, all busy. `benches/fleet` times the same.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
};

use phasegate_testbed::{Origin, Proxy, eventually};

use crate::fleet::{
    rig::*,
    servers::{Etcd, Redis},
};

const LIMIT: usize = 1000;

#[test]
fn zones_spread_a_limit_holds_and_losing_etcd_and_redis_fails_no_request() {
    let (mut etcd, mut redis, origin) = (Etcd::start(), Redis::start("", None), Origin::saying("ok"));
    let limited = |host: &str, requests: usize| {
        format!("{}[[modules.rate_limit.rules]]\nrequests = {requests}\nper = '1h'", zone(host, host))
    };
    etcd.put("busy", limited("busy", 1_000_000_000));
    let fleet = [(); 3].map(|()| site(&origin, &(etcd.table() + &redis.table())).start());
    let on_all = |series, value| fleet.iter().for_each(|proxy| wait_for_metric(proxy, series, value));
    on_all("phasegate_redis_instances", 3);
    on_all("phasegate_etcd_up", 1);

    let (is_over, answered) = (AtomicBool::new(false), [(); 3].map(|()| AtomicUsize::new(0)));
    let more_are_answered = || {
        for count in &answered {
            let target = count.load(Relaxed) + 200;
            eventually("the load goes on", || (count.load(Relaxed) >= target).then_some(()));
        }
    };
    thread::scope(|scope| {
        let _stop = SetOnDrop(&is_over);
        for (proxy, answered) in fleet.iter().zip(&answered) {
            scope.spawn(|| {
                let mut client = proxy.connect();
                while !is_over.load(Relaxed) {
                    assert_eq!(burst(&mut client, "busy", 4), 4);
                    answered.fetch_add(4, Relaxed);
                }
            });
        }
        more_are_answered();
        etcd.put("limited", limited("limited", LIMIT));
        on_all("phasegate_etcd_revision", etcd.revision());
        let floods = fleet.each_ref().map(|proxy| scope.spawn(move || flood(proxy)));
        let passed: usize = floods.into_iter().map(|flood| flood.join().unwrap()).sum();
        assert!((LIMIT..=LIMIT + LIMIT / 10).contains(&passed), "{passed} passed");

        etcd.server.kill();
        on_all("phasegate_etcd_up", 0);
        more_are_answered();
        redis.0.kill();
        on_all("phasegate_redis_up", 0);
        more_are_answered();

        redis.0.start();
        etcd.server.start();
        etcd.put("new", zone("new", "n1"));
        fleet.iter().for_each(|proxy| wait_for_marks(proxy, ["new"], ["n1"]));
        on_all("phasegate_redis_instances", 3);
        more_are_answered();
    });
}

/// Offers three times the limit, and returns how many passed.
fn flood(proxy: &Proxy) -> usize {
    let mut client = proxy.connect();
    (0..3 * LIMIT / 100).map(|_| burst(&mut client, "limited", 100)).sum()
}
