//! The Debian package, from `scripts/package` to its purge.

use std::{fs, path::Path, process::Command};

use phasegate_testbed::{Connection, Origin, program};
use tempfile::TempDir;

use crate::{
    binary,
    restarts::{
        examples::run_console_blocks,
        load::under_load,
        support::*,
        systemd::{CONFIG, HTTP, main_pid, property, sh, with_systemd},
    },
};

fn build(output: &TempDir) -> String {
    let mut command = Command::new(format!("{ROOT}/scripts/package"));
    command.arg("--binary").arg(binary()).arg("--output").arg(output.path());
    command.env("DEBFULLNAME", "Phasegate tests").env("DEBEMAIL", "tests@phasegate.example");
    command.env("DPKG_DEB_COMPRESSOR_TYPE", "gzip").env("DPKG_DEB_COMPRESSOR_LEVEL", "1");
    succeeded(run(&mut command)).trim().into()
}

#[test]
fn lintian_has_no_error_or_warning() {
    let (lintian, output) = (program("lintian", "apt-get install lintian"), TempDir::new().unwrap());
    succeeded(run(Command::new(lintian).args(["--fail-on", "error,warning", &build(&output)])));
}

#[test]
fn package_installs_upgrades_without_a_failed_request_and_purges() {
    with_systemd(|| {
        let output = TempDir::new().unwrap();
        let install = format!("dpkg --no-triggers --path-include='*' -i {}", build(&output));
        // As on a server: container images tell packages to leave services alone. And this manager does not
        // read /lib/systemd/system.
        sh(&format!(
            "rm -f /usr/sbin/policy-rc.d; {install}
             ln -s /lib/systemd/system/proxy.socket /lib/systemd/system/proxy.service /run/systemd/system
             systemctl daemon-reload"
        ));
        assert_eq!(shell("systemctl is-active proxy.socket").stdout, "inactive\n");
        assert!(sh("zcat /usr/share/man/man1/phasegate-restart.1.gz").contains("binary"));
        sh("bash -c '. /usr/share/bash-completion/completions/phasegate; complete -p phasegate'");

        let _origin = echo(Origin::on("127.0.0.1:3000"));
        run_console_blocks("deploy.md", output.path(), str::to_owned);
        under_load(HTTP, || {
            let old = main_pid();
            sh(&install);
            let new = main_pid();
            assert_ne!(new, old);
            assert_eq!(fs::read_link(format!("/proc/{new}/exe")).unwrap(), Path::new("/usr/bin/phasegate"));

            sh(&format!("sed -i s/zones_dir/zone_dir/ {CONFIG}"));
            assert_failed(&shell(&install), &["zone_dir", "the old process serves on"]);
            assert_eq!(main_pid(), new);
            sh(&format!("sed -i s/zone_dir/zones_dir/ {CONFIG}; dpkg --no-triggers --configure phasegate"));
            assert_ne!(main_pid(), new);
        });
        assert_eq!(property("NRestarts"), "0");
        assert_eq!(Connection::to(HTTP).get("a", "/").status(), 200);

        let last = main_pid();
        sh("dpkg --no-triggers --purge phasegate");
        assert!(has_exited(last));
        for path in ["/etc/phasegate", "/var/lib/phasegate", "/var/log/phasegate"] {
            assert!(!Path::new(path).exists(), "{path}");
        }
    });
}
