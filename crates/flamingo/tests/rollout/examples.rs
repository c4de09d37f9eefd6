//! The demo, the commented plan and the manual.

use std::{fs, process::Command};

use phasegate_testbed::program;

use super::fleet::Fleet;
use crate::{flamingo, phasegate, repository};

#[test]
fn the_demo_completes_a_good_change_and_rolls_back_three_bad_ones() {
    let mut demo = Command::new(program("python3", "apt-get install python3"));
    demo.arg(repository().join("scripts/rollout-demo"))
        .env("PHASEGATE_BINARY", phasegate())
        .env("FLAMINGO_BINARY", flamingo());
    let output = demo.output().unwrap();
    let said =
        format!("{}{}", String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && said.matches("\nok: ").count() == 5, "{said}");
}

#[test]
fn the_commented_plan_is_valid() {
    let fleet = Fleet::new();
    fleet.write("plan.toml", &fs::read_to_string(repository().join("deploy/rollout.toml")).unwrap());
    fs::create_dir(fleet.path("smoke")).unwrap();
    fs::rename(fleet.path("new.toml"), fleet.path("phasegate.next.toml")).unwrap();
    // `status` refuses a plan that is wrong, and contacts no instance.
    fleet.expect(&["status"], 0, "not started");
}

#[test]
fn the_manual_s_plan_prints_what_the_manual_shows() {
    let (fleet, page) =
        (Fleet::new(), fs::read_to_string(repository().join("docs/guides/rollout.md")).unwrap());
    let block = |kind: &str| page.split(&format!("```{kind}\n")).nth(1).unwrap().split("```").next().unwrap();
    let mut plan =
        block("toml").replace("config = \"/etc", &format!("phasegate = {:?}\nconfig = \"/etc", phasegate()));
    for (proxy, name, port) in [(&fleet.a, "a", 9901), (&fleet.b, "b", 9902)] {
        plan = plan
            .replace(&format!("/etc/phasegate/{name}.toml"), proxy.path("phasegate.toml").to_str().unwrap());
        plan = plan.replace(&format!("127.0.0.1:{port}/"), &format!("{}/", proxy.address("admin")));
    }
    fleet.write("plan.toml", &plan);
    for example in block("console").split("$ flamingo rollout plan.toml ").skip(1) {
        let (argument, output) = example.split_once('\n').unwrap();
        assert_eq!(fleet.expect(&[argument], 0, "").stdout, output);
    }
}
