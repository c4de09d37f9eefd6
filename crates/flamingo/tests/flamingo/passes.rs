//! A pass means that it was checked, and checking loses no file.

use super::{Desk, always};

#[test]
fn a_report_replaces_only_an_earlier_report() {
    let (desk, target) = (Desk::with("urls", "/"), always("", ""));
    let run = |flags: &str| desk.flamingo(&format!("run urls {flags} --target {}", target.url()));
    for _ in 0..2 {
        run("--junit a.xml --html a.html").assert(0, "PASS");
    }
    let har = r#"{"log":{"entries":[]}}"#;
    std::fs::write(desk.path("a.har"), har).unwrap();
    std::fs::hard_link(desk.path("urls"), desk.path("twin")).unwrap();
    for flags in ["--html a.har", "--junit twin", "--junit new --html ./new"] {
        run(flags).assert(2, "would overwrite");
    }
    assert_eq!([desk.read("a.har"), desk.read("urls")], [har, "/"]);

    run("absent.toml --html a.html").assert(2, "absent.toml");
    assert_eq!(desk.read("a.html"), "", "an old pass is left behind");
}
