//! Where figures come from, and what happens without them.

use std::{
    fs::File,
    net::{SocketAddr, TcpListener},
    process::Command,
    sync::atomic::Ordering::Relaxed,
};

use phasegate_testbed::{eventually, program};
use rustix::process::{Pid, Signal, kill_process};

use super::fleet::{Background, Fleet, TWO_STAGES, get, origin};

#[test]
fn a_canary_with_too_little_traffic_pauses_until_there_is_more() {
    let fleet = Fleet::new();
    fleet.is_loaded.store(false, Relaxed);
    fleet.plan(TWO_STAGES).edit("'30s'", "'0s'").expect(&[], 3, "requests, and min_requests is 10");
    assert_eq!(fleet.versions(), ["new", "old"]);
    fleet.is_loaded.store(true, Relaxed);
    fleet.edit("'0s'", "'30s'").expect(&[], 3, "`resume` carries on");
    fleet.expect(&["resume"], 0, "complete");
}

#[test]
fn a_misspelled_metric_is_never_a_pass() {
    let fleet = Fleet::new();
    let counter = "bounds.counters = [{ metric = 'phasegate_upstream_retrys_total', rate.max = '50%' }]";
    fleet.plan(&format!("{counter}\n{TWO_STAGES}")).edit("'30s'", "'0s'");
    fleet.expect(&["--dry-run"], 2, "a has no metric phasegate_upstream_retrys_total");
    fleet.expect(&[], 3, "a has no metric phasegate_upstream_retrys_total");
    fleet.edit("retrys", "retries").edit("'0s'", "'30s'").expect(&["resume"], 0, "complete");
}

#[test]
fn a_canary_that_no_longer_knows_its_hosts_is_rolled_back() {
    let fleet = Fleet::new();
    fleet.write("new.toml", &fleet.old.replace("['*']", "['typo.example']"));
    fleet.plan(TWO_STAGES).expect(&[], 1, "rolled back: client_error_rate of a is");
    assert_eq!(fleet.versions(), ["old"; 2]);
}

#[test]
fn a_canary_that_hands_its_requests_to_legacy_is_rolled_back() {
    let fleet = Fleet::with(&format!(
        "mode = 'serve'\n[legacy]\nclient_address = 'none'\naddress = '{}'\n",
        origin(200)
    ));
    fleet.write("legacy.toml", &fleet.old.replace("'serve'", "'legacy'"));
    fleet.plan(&TWO_STAGES.replace("new.toml", "legacy.toml"));
    fleet.expect(&[], 1, "rolled back: fallback_rate of a is");
    assert_eq!(fleet.versions(), ["old"; 2]);
    fleet.plan(TWO_STAGES).expect(&[], 0, "complete");
}

#[test]
fn a_change_that_only_legacy_answers_for_pauses_unless_that_is_expected() {
    let legacy = format!("[legacy]\naddress = '{}'\nclient_address = 'header'\n", origin(200));
    let fleet = Fleet::with(&format!("mode = 'legacy'\n{legacy}"));
    let plan = |reasons: &str| fleet.plan(&format!("bounds.expected_fallbacks = {reasons}\n{TWO_STAGES}"));
    plan("[]").edit("'30s'", "'3s'").expect(&[], 3, "legacy answered");
    plan("['mode']").expect(&["resume"], 0, "complete");
}

#[test]
fn other_zones_requests_do_not_pass_an_idle_cohort() {
    let zone = "[zones.idle]\nhosts = ['idle.example']\nupstream = 'app'\n";
    let fleet = Fleet::with(&format!("{zone}{}", super::changes::cohort()));
    fleet.plan("stages = [{ name = 'all', instances = ['a'], cohort = 'free', share = 100 }]");
    fleet.edit("'30s'", "'3s'").expect(&[], 3, "none has moved");
}

#[test]
fn a_canary_whose_shadow_disagrees_with_legacy_is_rolled_back() {
    let fleet = Fleet::with(&format!(
        "mode = 'shadow'\nshadow.deep = 100\n[legacy]\nclient_address = 'none'\naddress = '{}'\n",
        origin(200)
    ));
    let plan = |config| {
        fleet.plan(&format!(
            "bounds.shadow_mismatches.max = '20%'\n{}",
            TWO_STAGES.replace("new.toml", config)
        ))
    };
    plan("bad.toml").expect(&[], 1, "rolled back: shadow_mismatches of a is");
    assert_eq!(fleet.versions(), ["old"; 2]);
    fleet.write("same.toml", &format!("{}# Only a comment is new.\n", fleet.old));
    plan("same.toml").expect(&[], 0, "complete");
}

#[test]
fn a_canary_that_dies_fails_and_has_its_old_file_when_it_starts_again() {
    let mut fleet = Fleet::new();
    let run = fleet.plan(TWO_STAGES).edit("'200ms'", "'1m'").spawn(&[]);
    fleet.wait_for_step("bake");
    kill_process(Pid::from_raw(fleet.a.status()["pid"].as_i64().unwrap() as i32).unwrap(), Signal::KILL)
        .unwrap();
    let ran = run.finish();
    assert!(ran.code == 2 && ran.stderr.contains("the rollback is not complete"), "{ran:#?}");
    fleet.a.crash_and_start_again();
    fleet.a.status();
    fleet.expect(&[], 1, "rolled back: a gives no status");
    assert_eq!(fleet.versions(), ["old"; 2]);
}

#[test]
fn prometheus_decides_and_its_absence_pauses() {
    let fleet = Fleet::new();
    let (prometheus, address) = start_prometheus(&fleet);
    let plan = |config: &str| {
        fleet.plan(&format!(
            "prometheus.url = 'http://{address}'\n{}",
            TWO_STAGES.replace("new.toml", config)
        ));
        for admin in [&fleet.a, &fleet.b].map(|proxy| proxy.address("admin")) {
            fleet.edit(
                &format!("metrics = 'http://{admin}/metrics'"),
                &format!("labels.instance = '{admin}'"),
            );
        }
        &fleet
    };
    plan("new.toml");
    eventually("Prometheus has scraped", || (fleet.spawn(&["--dry-run"]).finish().code == 0).then_some(()));
    plan("new.toml").edit("labels.instance =", "labels.job = 'edge' #").expect(
        &["--dry-run"],
        2,
        "2 series match",
    );
    plan("new.toml").edit("labels.instance = '", "labels.instance = '\"}").expect(
        &["--dry-run"],
        2,
        "0 series match",
    );

    plan("bad.toml").expect(&[], 1, "error_rate of a is");
    plan("new.toml").expect(&[], 0, "complete");
    fleet.expect(&["rollback"], 0, "rolled back");
    fleet.expect(&["reset"], 0, "");

    let run = fleet.edit("'200ms'", "'1m'").spawn(&[]);
    fleet.wait_for_step("bake");
    drop(prometheus);
    let ran = run.finish();
    assert!(ran.code == 3 && ran.stdout.contains("cannot read the metrics of a: Prometheus"), "{ran:#?}");
    fleet.expect(&["abort"], 0, "rolled back");
    fleet.expect(&["reset"], 0, "");
    fleet.expect(&[], 3, "Prometheus");
    assert_eq!(fleet.versions(), ["old"; 2]);
}

fn start_prometheus(fleet: &Fleet) -> (Background, SocketAddr) {
    let targets = [&fleet.a, &fleet.b].map(|proxy| proxy.address("admin").to_string());
    let job =
        format!("{{ job_name: edge, scrape_interval: 1s, static_configs: [{{ targets: {targets:?} }}] }}");
    fleet.write("prometheus.yml", &format!("scrape_configs: [{job}]"));
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = Command::new(program("prometheus", "apt-get install prometheus"));
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]).current_dir(fleet.path(""));
    command
        .arg(format!("--web.listen-address={address}"))
        .stderr(File::create(fleet.path("prometheus.log")).unwrap());
    let process = Background::start(&mut command);
    eventually("Prometheus is ready", || get(address, "/-/ready").ok().filter(|it| it.contains(" 200 ")));
    (process, address)
}
