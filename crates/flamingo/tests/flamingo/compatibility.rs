//! Holds the promises of `docs/reference/compatibility.md`. `v1/` is never edited: if a test here fails, mend the product.

use std::process::Command;

use super::{Desk, always, flamingo, free_address};

#[test]
fn verbs_and_flags_remain() {
    for (verb, flags) in list("flags.txt") {
        let output = Command::new(flamingo()).args(verb.split_whitespace()).arg("--help").output().unwrap();
        assert!(output.status.success(), "`flamingo {verb}` is gone");
        // A flag starts a line, and so does each value of an argument, after a dash of its own.
        let help = String::from_utf8(output.stdout).unwrap().replace("  - ", "  -=");
        let offered: Vec<_> = help
            .lines()
            .flat_map(|line| line.split_whitespace().take_while(|word| word.starts_with('-')))
            .map(|word| word.trim_start_matches("-=").trim_end_matches([',', ':']))
            .collect();
        for flag in flags.split_whitespace() {
            assert!(offered.contains(&flag), "`flamingo {verb} {flag}` is gone");
        }
    }
}

#[test]
fn a_folder_of_suites_passes() {
    let (desk, origin) = (Desk::with("unused", ""), free_address());
    let settings = read("suites/flamingo.toml").replace("@ORIGIN@", &origin.to_string());
    std::fs::create_dir(desk.path("suites")).unwrap();
    std::fs::write(desk.path("suites/flamingo.toml"), settings).unwrap();
    std::fs::write(desk.path("suites/suite.toml"), read("suites/suite.toml")).unwrap();
    desk.flamingo("run suites").assert(0, "5 run, 5 passed");
    desk.flamingo("run suites --tag smoke").assert(0, "1 run, 1 passed");
    desk.flamingo("compare suites").assert(0, "5 compared, 5 alike");
}

#[test]
fn the_json_report_keeps_its_fields() {
    let side =
        |tag| always(&format!("Date: Fri, 25 Dec 2026 06:00:00 GMT\r\nServer: {tag}\r\nETag: {tag}\r\n"), "");
    let ran =
        Desk::with("urls", "/\nPOST /\n").compare("urls --ignore header.server", &side("a"), &side("b"));
    for pointer in read("report.txt").split_whitespace() {
        assert!(ran.json.pointer(pointer).is_some(), "the report has lost {pointer}: {}", ran.json);
    }
}

fn list(name: &str) -> Vec<(String, String)> {
    let entry = |line: &str| line.split_once(": ").map(|(verb, flags)| (verb.into(), flags.into())).unwrap();
    read(name).lines().map(entry).collect()
}

fn read(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/flamingo/v1/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}
