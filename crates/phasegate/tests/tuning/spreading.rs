//! Which worker gets a connection.

use std::collections::BTreeMap;

use phasegate_testbed::{Proxy, eventually};

use crate::tuning::rig::*;

/// Opens `count` connections at once, and returns how many each worker holds.
fn spread(proxy: &Proxy, count: usize) -> Vec<usize> {
    eventually("no connection is open", || (proxy.status()["holding"]["connections"] == 0).then_some(()));
    let (mut clients, mut workers) = (Vec::from_iter((0..count).map(|_| proxy.connect())), BTreeMap::new());
    for client in &mut clients {
        *workers.entry(client.get("a", "/worker").text()).or_default() += 1;
    }
    workers.into_values().collect()
}

#[test]
fn connections_spread_evenly_from_an_own_socket_and_from_an_inherited_one() {
    let config = config(&telling_origin(), "workers = 4", "", "");
    for proxy in [start(&config), start_activated(&config)] {
        assert_eq!(spread(&proxy, 100), [25; 4]);
        assert_ran(&proxy.cli("restart", &[]), 0, "");
        assert_eq!(spread(&proxy, 100), [25; 4]);
    }
}

#[test]
fn reuse_port_spreads_evenly_also_over_fewer_workers_than_sockets() {
    let origin = telling_origin();
    let with_workers = |count| config(&origin, &format!("workers = {count}"), "reuse_port = true", "");
    // The kernel chooses by chance. The bounds are five standard deviations out.
    let assert_even = |held: Vec<usize>, workers: usize, bounds: std::ops::Range<usize>| {
        assert!(held.len() == workers && held.iter().all(|count| bounds.contains(count)), "{held:?}");
    };
    let proxy = start(&with_workers(3));
    assert_even(spread(&proxy, 600), 3, 142..258);
    assert_ran(&apply(&proxy, "restart", &with_workers(2)), 0, "");
    assert_even(spread(&proxy, 600), 2, 239..361);
}

#[test]
fn steered_connection_is_served_on_the_cpu_that_received_it() {
    let (origin, cpus) = (telling_origin(), two_cpus());
    let with =
        |listener| config(&origin, "workers = 2\npin_workers = true\nsteer_by_cpu = true", listener, "");
    // On loopback a packet is received on the CPU that sent it.
    let assert_steered = |proxy: &Proxy| {
        for cpu in cpus {
            let ask = || Vec::from_iter((0..12).map(|_| proxy.connect().get("a", "/cpu").text()));
            assert_eq!(on_cpus(&[cpu], ask), vec![cpu.to_string(); 12]);
        }
    };
    assert_steered(&start_activated(&with("")));
    assert_steered(&start(&with("reuse_port = true")));

    let proxy = start(&with(""));
    assert_ran(&apply(&proxy, "restart", &with("reuse_port = true")), 0, "");
    // It answers commands only once its sockets are added.
    proxy.status();
    assert_steered(&proxy);
}

#[test]
fn connection_from_a_cpu_without_a_worker_is_served_all_the_same() {
    let [first, second] = two_cpus();
    let config = config(&telling_origin(), "workers = 1\npin_workers = true\nsteer_by_cpu = true", "", "");
    let proxy = start(&config);
    assert_eq!(on_cpus(&[second], || proxy.connect().get("a", "/cpu").text()), first.to_string());
}
