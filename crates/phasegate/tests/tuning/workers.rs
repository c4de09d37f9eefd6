//! `pin_workers` and `busy_poll`.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use phasegate_testbed::{Origin, Proxy, Site, eventually};

use crate::{binary, tuning::rig::*};

/// Whether the workers have `wanted`, in order, and every other thread all of `allowed`.
fn is_pinned(proxy: &Proxy, wanted: &[usize], allowed: &[usize]) -> bool {
    threads(proxy).into_iter().all(|(name, id)| match name.strip_prefix("worker-") {
        Some(index) => cpus_of(Some(id)) == [wanted[index.parse::<usize>().unwrap()]],
        None => cpus_of(Some(id)) == allowed,
    })
}

#[test]
fn workers_are_pinned_and_neither_helper_threads_nor_a_successor_inherit_that() {
    let (origin, cpus) = (Origin::saying("ok"), two_cpus());
    // A worker starts one thread to resolve the name, and another to export spans.
    let helpers = format!(
        "modules.forward_auth.rules = [{{ url = 'http://localhost:{}/' }}]\n[tracing]\nendpoint = '{}'",
        origin.address().port(),
        origin.url()
    );
    let config = config(&origin.url(), "workers = 3\npin_workers = true", "", "") + &helpers;
    let proxy = on_cpus(&cpus, || start(&config));
    for _ in 0..2 {
        assert_eq!(proxy.connect().get("a", "/").status(), 200);
        eventually("spans are exported", || threads(&proxy).into_iter().find(|(name, _)| name == "spans"));
        // Well before a helper that was left pinned would end by itself.
        let is_right = || is_pinned(&proxy, &[cpus[0], cpus[1], cpus[0]], &cpus);
        assert!((0..5).any(|_| is_right()), "{:?}", threads(&proxy));
        assert_ran(&proxy.cli("restart", &[]), 0, "");
    }
}

#[test]
fn pinning_stays_within_the_mask_of_the_process() {
    let ([_, cpu], origin) = (two_cpus(), telling_origin());
    let proxy = on_cpus(&[cpu], || start(&config(&origin, "workers = 2\npin_workers = true", "", "")));
    assert_eq!(proxy.connect().get("a", "/cpu").text(), cpu.to_string());
    assert!(is_pinned(&proxy, &[cpu, cpu], &[cpu]));

    let steered = config(&origin, "workers = 2\npin_workers = true\nsteer_by_cpu = true", "", "");
    assert_ran(
        &apply(&proxy, "restart", &steered),
        1,
        "a CPU for each of 2 workers, and this process may use 1",
    );
}

#[test]
fn polling_worker_stays_awake_between_requests_and_sleeps_when_they_end() {
    let origin = telling_origin();
    let sleeps_during_50_requests = |keys: &str| {
        let proxy = start(&config(&origin, &format!("workers = 1\n{keys}"), "", ""));
        let (_, id) = threads(&proxy).into_iter().find(|(name, _)| name == "worker-0").unwrap();
        let field = |name: &str| {
            let status = fs::read_to_string(format!("/proc/{id}/status")).unwrap();
            status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().to_owned()
        };
        let sleeps = || field("voluntary_ctxt_switches:").parse::<u128>().unwrap();
        let (mut client, before, started) = (proxy.connect(), sleeps(), Instant::now());
        for _ in 0..50 {
            assert_eq!(client.get("a", "/").status(), 200);
            // A pace, which leaves time to sleep.
            thread::sleep(Duration::from_millis(3));
        }
        let counted = (sleeps() - before, started.elapsed().as_millis());
        eventually("the worker sleeps", || field("State:").starts_with('S').then_some(()));
        counted
    };
    assert!(sleeps_during_50_requests("").0 > 20);
    let (sleeps, millis) = sleeps_during_50_requests("busy_poll = '100ms'");
    assert!(sleeps <= millis / 100 + 10, "{sleeps} in {millis} ms");
}

#[test]
fn reload_names_each_key_that_needs_a_restart() {
    let origin = telling_origin();
    let proxy = start(&config(&origin, "workers = 1", "", ""));
    for (server, listener, named) in [
        ("pin_workers = true", "", "server.pin_workers"),
        ("pin_workers = true\nsteer_by_cpu = true", "", "server.pin_workers or server.steer_by_cpu"),
        ("busy_poll = '1ms'", "", "server.busy_poll"),
        ("", "reuse_port = true", "a listener's reuse_port"),
        ("", "multipath = true", "a listener's multipath"),
        ("", "max_unsent = '16KiB'", "a listener's max_unsent"),
    ] {
        let changed = config(&origin, &format!("workers = 1\n{server}"), listener, "");
        assert_ran(&apply(&proxy, "reload", &changed), 1, &format!("a reload cannot change {named};"));
    }
}

#[test]
fn settings_that_could_not_act_are_refused() {
    let url = "http://127.0.0.1:1";
    let on_unix = |key| config(url, "", key, "").replace("127.0.0.1:0", "unix:a.sock");
    for (config, error) in [
        (config(url, "steer_by_cpu = true", "", ""), "this needs pin_workers = true"),
        (config(url, "busy_poll = '0.1ms'", "", ""), "from 1ms to 100ms"),
        (config(url, "busy_poll = '101ms'", "", ""), "from 1ms to 100ms"),
        (config(url, "", "max_unsent = 0", ""), "from 4KiB to 1GiB"),
        (config(url, "", "multipath = true\nreuse_port = true", ""), "cannot be combined"),
        (on_unix("reuse_port = true"), "is a Unix socket"),
        (on_unix("multipath = true"), "is a Unix socket"),
        (on_unix("max_unsent = '1M'"), "is a Unix socket"),
        (config(url, "", "", "source_addresses = []"), "from 1 to 256 addresses"),
        (config(url, "", "", "source_addresses = ['10.0.0.0/8']"), "one address of this machine"),
        (config(url, "", "", "source_addresses = ['0.0.0.0']"), "one address of this machine"),
        (config(url, "", "", "source_addresses = ['127.0.0.2', '127.0.0.2']"), "listed twice"),
        (config(url, "", "", "source_addresses = ['::1']"), "connect to the server 127.0.0.1:1"),
        (config("unix:/a.sock", "", "", "source_addresses = ['::1']"), "connect to the server unix:"),
    ] {
        let ran = Site::new(binary(), &config).cli("check", &[]);
        assert_ran(&ran, 1, error);
        assert_ran(&ran, 1, "--> phasegate.toml:");
    }
}
