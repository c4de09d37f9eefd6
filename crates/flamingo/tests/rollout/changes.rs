//! Each kind of change, made and taken back.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use super::fleet::{Fleet, TWO_STAGES, origin};

#[test]
fn a_good_config_reaches_every_instance_and_the_hook_hears_each_event() {
    let fleet = Fleet::new();
    fleet.plan(&format!("notify = ['sh', '-c', 'cat >>events; exit 1']\n{TWO_STAGES}"));
    fleet.expect(&["--dry-run"], 0, "rest: on b, install the config and reload");
    assert!(fleet.versions() == ["old"; 2] && !fleet.path("plan.toml.state").exists());

    let ran = fleet.expect(&["--json"], 0, "the notify command failed");
    assert_eq!((fleet.versions(), fleet.read("events")), (["new"; 2], ran.stdout.clone()));
    let events = ran.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["event"].take());
    let events = Vec::from_iter(events.filter(|event| event != "step"));
    assert_eq!(events, ["started", "figures", "stage_passed", "figures", "stage_passed", "complete"]);

    fleet.expect(&[], 0, "complete");
    fleet.expect(&["abort"], 0, "nothing to do");
    assert_eq!(fleet.versions(), ["new"; 2]);
    fleet.expect(&["rollback"], 0, "rolled back");
    assert_eq!(fleet.versions(), ["old"; 2]);
}

#[test]
fn a_failure_takes_back_every_stage_so_far() {
    let fleet = Fleet::new();
    fleet.plan(
        "stages = [{ name = '1', instances = ['a'], binary = 'NEXT', config = 'new.toml' },
                          { name = '2', instances = ['b'], config = 'bad.toml' }]",
    );
    fleet.expect(&[], 1, "2: rolled back: error_rate of b is");
    assert_eq!((fleet.versions(), fleet.binaries()), (["old"; 2], ["old"; 2]));
    fleet.expect(&[], 1, "`reset` first");

    fleet.edit("bad.toml", "new.toml").expect(&[], 0, "complete");
    assert_eq!((fleet.versions(), fleet.binaries()), (["new"; 2], ["new", "old"]));
}

#[test]
fn a_failure_pauses_if_the_plan_says_so_and_an_edit_since_is_not_lost() {
    let fleet = Fleet::new();
    fleet.plan("on_failure = 'pause'\nstages = [{ name = '1', instances = ['a'], config = 'bad.toml' }]");
    fleet.expect(&[], 3, "paused: failed: error_rate of a is");
    assert_eq!(fleet.versions(), ["other", "old"]);
    fleet.edit("bad.toml", "new.toml").expect(&["resume"], 2, "differ from those of the rollout under way");

    fleet.a.write("phasegate.toml", "edited");
    let others = ["phasegate.toml.edited", "phasegate.toml.next"];
    others.iter().for_each(|name| _ = fleet.a.write(name, "kept"));
    fleet.write("plan.toml", "not a plan");
    fleet.expect(&["abort"], 0, "rolled back");
    assert_eq!(fleet.versions(), ["old"; 2]);
    assert_eq!(fs::read(fleet.a.path("phasegate.toml.edited.2")).unwrap(), b"edited");
    assert_eq!(others.map(|name| fs::read_to_string(fleet.a.path(name)).unwrap()), ["kept"; 2]);
}

#[test]
fn what_an_instance_cannot_run_is_never_installed() {
    let fleet = Fleet::new();
    let moved = fleet.old.replace("[server]", "[server]\ncontrol = 'other.sock'");
    for (config, message) in
        [(fleet.old.clone() + "upstraem = 1", "did you mean"), (moved, "cannot move server.control")]
    {
        fleet.write("new.toml", &config);
        fleet.plan(TWO_STAGES).expect(&[], 1, message);
    }
    fleet.plan("stages = [{ name = '1', instances = ['a'], binary = '/bin/false' }]").expect(
        &[],
        1,
        "restart failed",
    );
    fleet.edit("/bin/false", "/absent").expect(&[], 2, "could not find the program /absent");
    fleet.edit("/absent", fleet.a.status()["binary"].as_str().unwrap()).expect(
        &[],
        2,
        "nothing to go back to",
    );
    assert_eq!((fleet.versions(), fleet.binaries()), (["old"; 2], ["old"; 2]));
}

#[test]
fn a_dry_run_checks_what_every_stage_would_install() {
    let fleet = Fleet::new();
    fleet.a.write("tenants/blog.toml", "hosts = ['blog.example']\nupstream = 'absent'");
    fleet.write("typo.toml", &(fleet.old.clone() + "upstraem = 1"));
    fleet.write("tenants.toml", &fleet.old.replace("[server]", "[server]\nzones_dir = 'tenants'"));
    for (stage, message) in [
        ("config = 'typo.toml'", "did you mean"),
        ("config = 'tenants.toml'", "2: the change breaks a zone on a"),
        ("binary = '/bin/false'", "2: a could not accept the new config"),
    ] {
        let first = "name = '1', instances = ['a'], config = 'new.toml'";
        fleet.plan(&format!("stages = [{{ {first} }}, {{ name = '2', instances = ['a'], {stage} }}]"));
        fleet.expect(&["--dry-run"], 2, message);
    }
    assert!(fleet.versions() == ["old"; 2] && !fleet.a.path("phasegate.flamingo-incoming").exists());
}

#[test]
fn through_a_remote_shell_names_stay_text_and_the_file_keeps_its_link_and_mode() {
    let fleet = Fleet::new();
    let (link, real) = (fleet.a.path("phasegate.toml"), fleet.a.path("it's $(real) *.toml"));
    fs::rename(&link, &real).unwrap();
    std::os::unix::fs::symlink(&real, &link).unwrap();
    fs::set_permissions(&real, PermissionsExt::from_mode(0o640)).unwrap();
    let binary = fleet.path("next; it's $(touch ran)");
    fs::rename(fleet.path("next"), &binary).unwrap();

    fleet.plan(&format!(
        "stages = [{{ name = '1', instances = ['a'], config = 'new.toml', binary = {binary:?} }}]"
    ));
    fleet.edit(
        "[instances.a]",
        "[instances.a]\nvia = ['sh', '-c', 'test -e down && exit 255; echo Welcome; sh -c \"$*\"', 'ssh']",
    );
    fleet.expect(&[], 0, "complete");
    assert_eq!((fleet.versions(), &fleet.a.status()["binary"]), (["new", "old"], &json!(binary)));

    fleet.write("down", "");
    fleet.expect(&["rollback"], 2, "cannot reach a");
    assert_eq!(fleet.status()["status"], "rolling_back");
    fs::remove_file(fleet.path("down")).unwrap();
    fleet.expect(&[], 1, "rolled back");
    assert_eq!((fleet.versions(), fleet.binaries()), (["old"; 2], ["old"; 2]));
    assert!(link.is_symlink() && !fleet.path("ran").exists());
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn suites_pass_fail_or_pause_a_stage() {
    let fleet = Fleet::new();
    let suite = |status: u16| {
        let expect = format!("expect = {{ status = {status}, headers = {{ x-new = 'yes' }} }}");
        fleet.write(
            "suite.toml",
            &format!("[[tests]]\nname = 'home'\nrequest.url = 'http://shop.example/'\n{expect}"),
        );
    };
    suite(418);
    fleet.plan(&format!("suites = ['suite.toml']\n{TWO_STAGES}")).expect(&[], 1, "the suites fail on a");
    assert_eq!(fleet.versions(), ["old"; 2]);

    fleet.expect(&["reset"], 0, "forgotten");
    fleet.write("suite.toml", "[[tests");
    fleet.expect(&[], 3, "the suites could not run on a");
    suite(200);
    fleet.expect(&["resume"], 0, "complete");
}

#[test]
fn a_cohort_moves_in_steps_and_goes_back_to_where_each_instance_was() {
    let fleet = Fleet::with(&cohort());
    assert_eq!(fleet.b.cli("cohort", &["free", "12.5"]).code, 0);
    fleet.plan("stages = [{ name = 'all', cohort = 'free', share = 100 }]").expect(&[], 0, "complete");
    assert_eq!(shares(&fleet), [json!([100.0, true]), json!([100.0, true])]);
    fleet.expect(&["rollback"], 0, "rolled back");
    assert_eq!(shares(&fleet), [json!([0.0, false]), json!([12.5, true])]);
    fleet.edit("'free'", "'fere'").expect(&[], 2, r#"has no cohort named "fere""#);
}

#[test]
fn a_cohort_that_fails_where_legacy_does_not_is_given_back() {
    let fleet = Fleet::with(&cohort());
    // Every other request is for a zone that stays with legacy.
    let other = "\n[zones.other]\nhosts = ['other.example']\nupstream = 'app'\nmode = 'legacy'\n";
    fleet.a.write("phasegate.toml", fleet.read("bad.toml") + other);
    assert_eq!(fleet.a.cli("reload", &[]).code, 0);
    fleet.plan("stages = [{ name = 'all', instances = ['a'], cohort = 'free', share = 100 }]");
    let run = fleet.spawn(&[]);
    phasegate_testbed::eventually("the rollout ends", || {
        (0..20).for_each(|_| assert_eq!(fleet.a.connect().get("other.example", "/").status(), 200));
        matches!(fleet.status()["status"].as_str(), Some("rolled_back" | "paused" | "complete")).then_some(())
    });
    let ran = run.finish();
    assert!(ran.code == 1 && ran.stdout.contains("error_rate of a"), "{ran:#?}");
    assert_eq!(shares(&fleet)[0], json!([0.0, false]));
}

pub(crate) fn cohort() -> String {
    format!(
        "cohort = 'free'\n[cohorts.free]\nshare = 0\n[legacy]\nclient_address = 'none'\naddress = '{}'\n",
        origin(200)
    )
}

fn shares(fleet: &Fleet) -> [Value; 2] {
    [&fleet.a, &fleet.b].map(|proxy| {
        let all: Value = serde_json::from_str(&proxy.cli("cohort", &["--json"]).stdout).unwrap();
        json!([all["free"]["share"], all["free"]["is_overridden"]])
    })
}
