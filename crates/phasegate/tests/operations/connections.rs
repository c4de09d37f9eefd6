//! How many connections are held, and by which worker.

use std::{collections::BTreeMap, fs, process::Command, sync::Barrier, thread, time::Duration};

use phasegate_testbed::{Connection, Origin, Proxy, Site, eventually, one_zone, program};

use crate::{binary, limits::rig::begin_upload, operations::plumbing::*};

const OPEN: &str = "phasegate_open_connections";
const SHED: &str = "phasegate_connections_shed_total";

fn start_with_descriptors(config: &str, limit: u32) -> Proxy {
    let mut prlimit = Command::new(program("prlimit", "apt-get install util-linux"));
    prlimit.arg(format!("--nofile={limit}"));
    let proxy = start_under(Site::new(binary(), config), prlimit);
    wait_for_metric(&proxy, OPEN, 0.0);
    proxy
}

/// Connections that have each been served.
fn hold(proxy: &Proxy, count: usize) -> Vec<Connection> {
    let served = |_| {
        let mut client = proxy.connect();
        assert_eq!(client.get("a", "/").status(), 200);
        client
    };
    (0..count).map(served).collect()
}

fn cpu_time(pid: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let fields = stat.rsplit(')').next().unwrap().split_whitespace();
    let ticks: u64 = fields.skip(11).take(2).map(|field| field.parse::<u64>().unwrap()).sum();
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}

#[test]
fn a_connection_over_the_limit_is_closed_until_there_is_room() {
    let origin = Origin::saying("ok");
    let proxy = start(&with_workers(&limited(&origin, "max_connections = 3"), 2));
    wait_for_metric(&proxy, OPEN, 0.0);
    let mut held = Vec::from_iter((0..3).map(|_| begin_upload(proxy.connect())));
    assert_closed(&mut proxy.connect());
    proxy.wait_for_log("limits.max_connections is reached");
    assert_eq!((proxy.metric(SHED), proxy.metric(OPEN)), (1.0, 3.0));
    assert_eq!(held[0].send("x").response().status(), 200);

    held.pop();
    wait_for_metric(&proxy, OPEN, 2.0);
    assert_eq!(ask(&proxy, GET).status(), 200);
}

#[test]
fn at_the_limit_an_idle_connection_makes_room() {
    let origin = Origin::saying("ok");
    let proxy = start(&limited(&origin, "max_connections = 1"));
    wait_for_metric(&proxy, OPEN, 0.0);
    let mut idle = hold(&proxy, 1).remove(0);
    eventually("another is served", || proxy.connect().send(GET).try_response().ok());
    assert_closed(&mut idle);
}

#[test]
fn the_default_limit_follows_from_the_descriptors() {
    let origin = Origin::saying("ok");
    let proxy = start_with_descriptors(&limited(&origin, ""), 84);
    let _held = Vec::from_iter((0..(84 - 64) / 2).map(|_| begin_upload(proxy.connect())));
    assert_closed(&mut proxy.connect());
    assert_eq!(proxy.metric("process_max_fds"), 84.0);
}

#[test]
fn running_out_of_descriptors_sheds_load_calmly_and_recovers() {
    let origin = Origin::saying("ok");
    let keys = "keepalive_connections = 0\npassive_health = { failures = 1, eject_for = '1h' }\n\
                health_check = { interval = '100ms', timeout = '1h', failures = 1, passes = 1000 }";
    let config = format!("[limits]\nmax_connections = 1000\n{}", one_zone(&origin.url(), keys));
    let mut proxy = start_with_descriptors(&config, 64);
    let mut held = hold(&proxy, 1);
    held.extend((0..64).map(|_| proxy.connect()));
    proxy.wait_for_log("turned a connection away: too many files are open");
    assert!(proxy.metric(SHED) >= 1.0);

    let pid = proxy.child().id();
    let before = cpu_time(pid);
    thread::sleep(Duration::from_secs(1));
    let used = cpu_time(pid) - before;
    assert!(used < Duration::from_millis(100), "it used {used:?} of CPU while it could do nothing");

    drop(held);
    wait_for_metric(&proxy, OPEN, 0.0);
    assert_eq!(ask(&proxy, GET).status(), 200);
    assert_eq!(proxy.metric("phasegate_upstream_failures_total"), 0.0);
    assert_eq!(proxy.metric("phasegate_upstream_server_up"), 1.0);
}

#[test]
fn connections_spread_evenly_and_new_ones_fill_the_gaps() {
    // Each worker has a pool of its own, so the upstream connection tells the worker.
    let origin = naming_connections();
    let proxy = start(&with_workers(&one_zone(&origin.url(), "keepalive_timeout = '1h'"), 4));
    wait_for_metric(&proxy, OPEN, 0.0);
    let by_worker = |count| {
        let mut workers = BTreeMap::<_, Vec<_>>::new();
        for mut client in hold(&proxy, count) {
            workers.entry(client.get("a", "/").text()).or_default().push(client);
        }
        workers
    };
    let mut workers = by_worker(20);
    assert_eq!(Vec::from_iter(workers.values().map(Vec::len)), [5; 4]);

    let emptied = workers.pop_first().unwrap().0;
    wait_for_metric(&proxy, OPEN, 15.0);
    assert_eq!(Vec::from_iter(by_worker(5).into_keys()), [emptied]);
}

#[test]
fn four_workers_share_one_rate_limit() {
    let origin = Origin::saying("ok");
    let rule = "[[zones.shop.modules.rate_limit.rules]]\nrequests = 6\nper = '1m'\n";
    let proxy = start(&with_workers(&(one_zone(&origin.url(), "") + rule), 4));
    let (clients, together) = ([(); 7].map(|()| proxy.connect()), &Barrier::new(7));
    let mut answers = thread::scope(|scope| {
        let asking = clients.map(|mut client| {
            scope.spawn(move || {
                together.wait();
                client.get("a", "/")
            })
        });
        asking.map(|asking| asking.join().unwrap())
    });
    answers.sort_by_key(|answer| answer.status());
    assert_eq!(answers.each_ref().map(|answer| answer.status()), [200, 200, 200, 200, 200, 200, 429]);
    let retry_after: u32 = answers[6].header("retry-after").unwrap().parse().unwrap();
    assert!((1..=60).contains(&retry_after), "{retry_after}");
}
