//! A process takes over only if it serves every zone as its predecessor does.
//!
//! An older release serves zones for which this one needs a line in the main file. Taking that line out from under a
//! running process gives its successor the same files to judge.

use std::fs;

use phasegate_testbed::{Origin, Proxy};

use crate::restarts::{
    support::*,
    zone_files::{marks, zone},
};

/// Each line, with what a refusal says to write.
const STEPS: [(&str, &str); 6] = [
    ("client_address = 'none'", r#"client_address = "none""#),
    (", '*'", r#"add "*" to the hosts"#),
    ("zones = ['*']", "under [upstreams.app]"),
    ("hosts.'b.shop' = ['b']", r#""b.shop" = ["b"] under [tenants.hosts]"#),
    ("networks = ['127.0.0.1']", r#"networks = ["127.0.0.1"] under [tenants]"#),
    ("[cohorts.free]\nshare = 100", "share = 100 under [cohorts.free]"),
];

/// The tenant `b` needs all of [`STEPS`]. The tenant `never` has always been wrong.
fn serving() -> (Proxy, [Origin; 3]) {
    let [origin, legacy, login] = [(); 3].map(|()| Origin::saying("ok"));
    let tables = format!(
        "[legacy]\naddress = '{}'\nclient_address = 'none'\n[cohorts.free]\nshare = 100\n\
         [tenants]\nnetworks = ['127.0.0.1']\nhosts.'b.shop' = ['b']",
        legacy.address()
    );
    let site = site(&origin, "zones_dir = 'zones'", &tables);
    let main = fs::read_to_string(site.path("phasegate.toml")).unwrap();
    site.write("phasegate.toml", main.replace("hosts = ['*']", "hosts = ['*.shop', '*']"));
    let rule = format!("[[modules.forward_auth.rules]]\nurl = '{}'\ntimeout = '30s'", login.url());
    site.write("zones/b.toml", format!("cohort = 'free'\n{}{rule}", zone("'b.shop'", "b1")));
    site.write("zones/never.toml", "hosts = ['never']\nupstream = ");
    let proxy = start(site);
    // It returns once the last good copy is on disk.
    succeeded(proxy.cli("reload", &["--zone", "b"]));
    (proxy, [origin, legacy, login])
}

fn assert_each_step_is_asked_for(proxy: &Proxy) {
    let main = fs::read_to_string(proxy.path("phasegate.toml")).unwrap();
    let stored = || fs::read(proxy.path("phasegate.state/last-good/zones")).unwrap();
    let before = stored();
    for (line, step) in STEPS {
        proxy.write("phasegate.toml", main.replace(line, ""));
        assert_failed(&proxy.cli("restart", &[]), &[step]);
        assert_eq!(marks(proxy, ["b.shop", "never"]), ["b1", "503"], "{line}");
        assert_eq!(stored(), before, "{line}");
    }
    proxy.write("phasegate.toml", main);
    proxy.restart();
    assert_eq!(marks(proxy, ["b.shop", "never"]), ["b1", "503"]);
}

#[test]
fn a_restart_is_refused_with_the_line_that_a_zone_needs() {
    let (proxy, _servers) = serving();
    assert_each_step_is_asked_for(&proxy);
}

#[test]
fn so_it_is_for_a_zone_that_serves_its_last_good_config() {
    let (proxy, _servers) = serving();
    proxy.write("zones/b.toml", "hosts = [");
    assert_failed(&proxy.cli("reload", &[]), &[r#""b" keeps its last good config"#]);
    assert_each_step_is_asked_for(&proxy);
}
