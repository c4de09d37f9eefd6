//! Kills, pauses, aborts and rivals.

use super::fleet::{Fleet, TWO_STAGES};

/// The hook hears of a step once it is saved, and the prefix sees a command end before the rollout does. Each
/// kills the rollout the first time that it gets to a place.
const KILL_AT_EVENTS: &str = r#"notify = ['sh', '-c', '[ $FLAMINGO_EVENT = resumed ] || kill -9 $PPID']"#;
const KILL_AFTER_COMMANDS: &str = r#"via = ['sh', '-c', '''script=$(cat); printf '%s\n' "$script" | sh
    mkdir "seen-$({ printf %s "$script"; cat plan.toml.state/state.json; } | cksum)" 2>/dev/null && kill -9 $PPID''']"#;

/// Runs the same command until it is not killed, and returns its code and the number of kills.
fn persist(fleet: &Fleet) -> (i32, usize) {
    let mut codes = (0..200).map(|kills| (fleet.spawn(&[]).finish().code, kills));
    codes.find(|(code, _)| *code != -1).expect("the rollout makes no progress")
}

fn killing(fleet: &Fleet, second: &str) {
    fleet.plan(&format!(
        "{KILL_AT_EVENTS}\nstages = [{{ name = '1', instances = ['a'], config = 'new.toml', binary = 'NEXT' }},
                                     {{ name = '2', instances = ['b'], config = '{second}' }}]"
    ));
    // The figures are reported before the pass is saved, so a kill there would come round for ever.
    fleet.edit("= resumed ]", "= resumed ] || [ $FLAMINGO_EVENT = figures ]");
    fleet.edit("[instances.a]", &format!("[instances.a]\n{KILL_AFTER_COMMANDS}"));
    fleet.edit("[instances.b]", &format!("[instances.b]\n{KILL_AFTER_COMMANDS}"));
}

#[test]
fn killed_at_every_step_and_after_every_command_the_same_command_completes() {
    let fleet = Fleet::new();
    killing(&fleet, "new.toml");
    let (code, kills) = persist(&fleet);
    assert!(code == 0 && kills > 25, "{code} after {kills} kills: {}", fleet.status());
    assert_eq!((fleet.versions(), fleet.binaries()), (["new"; 2], ["new", "old"]));
    assert_eq!(fleet.a.status()["generation"], 2);
}

#[test]
fn killed_all_through_a_failure_and_its_rollback_the_exact_old_files_come_back() {
    let fleet = Fleet::new();
    killing(&fleet, "bad.toml");
    let (code, kills) = persist(&fleet);
    assert!(code == 1 && kills > 30, "{code} after {kills} kills: {}", fleet.status());
    assert_eq!((fleet.versions(), fleet.binaries()), (["old"; 2], ["old"; 2]));
}

#[test]
fn abort_wins_at_every_event_whether_the_rollout_is_alive_or_killed() {
    let fleet = Fleet::new();
    let ask = format!(
        "{:?} rollout plan.toml abort >/dev/null 2>&1 & until [ -e plan.toml.state/abort ]; do sleep 0.01; done",
        crate::flamingo()
    );
    for (interrupt, code) in [("kill -9 $PPID", -1), (&*ask, 1)] {
        // The thirteenth event is `complete`.
        for nth in 1..=12 {
            fleet.write("events", "");
            let hook = format!("cat >>events; if [ $(wc -l <events) = {nth} ]; then {interrupt}; fi");
            fleet.plan(&format!("notify = ['sh', '-c', '{hook}']\n{TWO_STAGES}")).expect(&[], code, "");
            fleet.expect(&["abort"], 0, "rolled back");
            assert_eq!(fleet.versions(), ["old"; 2], "{}", fleet.read("events"));
            phasegate_testbed::eventually("it is reset", || {
                (fleet.spawn(&["reset"]).finish().code == 0).then_some(())
            });
        }
    }
}

#[test]
fn abort_waits_for_a_command_that_outlived_its_rollout() {
    let fleet = Fleet::new();
    let slow = r#"via = ['sh', '-c', '''script=$(cat); case $script in *readlink*) mkdir once && kill -9 $PPID && sleep 1 && late=late ;; esac
        printf '%s\n' "$script" | sh; touch "ended-$late"''']"#;
    fleet.plan(TWO_STAGES).edit("[instances.a]", &format!("[instances.a]\n{slow}")).expect(&[], -1, "");
    fleet.expect(&["abort"], 0, "rolled back");
    assert!(fleet.path("ended-late").exists());
    assert_eq!(fleet.versions(), ["old"; 2]);
}

#[test]
fn a_second_run_is_refused_and_pause_and_abort_reach_the_first() {
    let fleet = Fleet::new();
    fleet.plan(TWO_STAGES).edit("'200ms'", "'1m'");
    for verb in ["abort", "abort", "pause"] {
        fleet.expect(&[verb], 0, "nothing to do");
    }
    let run = fleet.spawn(&[]);
    fleet.wait_for_step("bake");
    for verb in ["run", "resume", "reset"] {
        fleet.expect(&[verb], 2, "another process is running this plan");
    }
    fleet.expect(&["pause"], 0, "paused: on request");
    assert_eq!((run.finish().code, fleet.versions()), (3, ["new", "old"]));

    let run = fleet.spawn(&["resume"]);
    phasegate_testbed::eventually("it runs", || (fleet.status()["status"] == "running").then_some(()));
    let codes = [fleet.spawn(&["abort"]), fleet.spawn(&["abort"]), run].map(|it| it.finish().code);
    assert_eq!((codes, fleet.versions()), ([0, 0, 1], ["old"; 2]));
}

#[test]
fn only_approve_passes_an_approval() {
    let fleet = Fleet::new();
    fleet.plan(TWO_STAGES).edit("{ name = 'rest'", "{ name = 'look', approval = true }, { name = 'rest'");
    fleet.expect(&["approve"], 2, "has not been started");
    for verb in ["run", "run", "resume"] {
        fleet.expect(&[verb], 3, "look: paused: waiting for `approve`");
    }
    assert_eq!(fleet.versions(), ["new", "old"]);
    fleet.expect(&["approve"], 0, "complete");
    fleet.expect(&["approve"], 2, "no stage is waiting");
}

#[test]
fn a_state_that_cannot_be_read_is_left_alone() {
    let fleet = Fleet::new();
    fleet.plan("stages = [{ name = 'look', approval = true }]").expect(&[], 3, "");
    for (state, message) in [(r#"{"version": 2}"#, "has format 2"), (r#"{"vers"#, "is damaged")] {
        fleet.write("plan.toml.state/state.json", state);
        fleet.expect(&[], 2, message);
        assert_eq!(fleet.read("plan.toml.state/state.json"), state);
    }
}
