//! What `check` says of the machine, and the sysctl profile.

use std::process::Command;

use phasegate_testbed::Site;

use crate::{binary, tuning::rig::*};

#[test]
fn check_and_run_warn_of_low_limits_and_strict_judges_only_the_files() {
    with_sysctls(&[("net.core.somaxconn", "128"), ("net.ipv4.ip_local_port_range", "40000 40999")], || {
        let site = Site::new(binary(), &config("http://127.0.0.1:1", "", "", ""));
        let mut limited = Command::new("sh");
        limited.args(["-c", "ulimit -n 256; exec \"$0\" check -c phasegate.toml"]).arg(binary());
        let output = limited.current_dir(site.path("")).output().unwrap();
        let printed = String::from_utf8(output.stderr).unwrap();
        for text in ["warning: the limit of 256 open files", "somaxconn is 128", "only 1000 ports"] {
            assert!(output.status.success() && printed.contains(text), "{printed}");
        }
        let strict = site.cli("check", &["--strict"]);
        assert_eq!((strict.code, &*strict.stderr), (0, ""));
        site.start().wait_for_log("warning: net.core.somaxconn is 128");
    });
}

#[test]
fn profile_gives_reasons_is_taken_by_the_kernel_and_satisfies_check() {
    let profile = include_str!("../../../../deploy/sysctl.conf");
    let mut settings = Vec::new();
    for paragraph in profile.split("\n\n") {
        assert!(paragraph.starts_with("# "), "{paragraph}");
        settings.extend(
            paragraph
                .lines()
                .filter(|line| !line.starts_with('#'))
                .map(|line| line.split_once(" = ").unwrap()),
        );
    }
    with_sysctls(&settings, || {
        let ran = Site::new(binary(), &config("http://127.0.0.1:1", "", "", "")).cli("check", &[]);
        assert!(ran.code == 0 && !ran.stderr.contains("net."), "{ran:?}");
    });
}
