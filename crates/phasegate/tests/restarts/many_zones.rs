//! A fleet so large that its zones are packed.

use std::fs;

use crate::restarts::{
    support::*,
    zone_files::{marks, serving, zone},
};

#[test]
fn a_large_fleet_serves_reloads_and_survives_a_crash_like_a_small_one() {
    let (mut proxy, _origin) = serving();
    for number in 0..2000 {
        proxy.write(&format!("zones/z{number}.toml"), zone(&format!("'z{number}'"), &format!("m{number}")));
    }
    let limit = "[[modules.rate_limit.rules]]\nrequests = 1\nper = '1h'";
    proxy.write("zones/z1.toml", format!("hosts = ['z1']\nupstream = 'app'\n{limit}"));
    assert_eq!(proxy.reload(), "reloaded: 2003 zones, 2001 compiled\n");
    assert_eq!(marks(&proxy, ["a", "z0", "z1", "z1", "z1999"]), ["a1", "m0", "200", "429", "m1999"]);

    let too_large =
        "[[modules.firewall.rules]]\naction = 'block'\nwhen = 'http.cookie ~ \"((a{99}){99}){99}\"'";
    proxy.write("zones/z2.toml", zone("'z2'", "new") + too_large);
    proxy.write("zones/z3.toml", zone("'z3', 'z4'", "new")).write("zones/z5.toml", zone("'z5'", "new"));
    fs::remove_file(proxy.path("zones/z6.toml")).unwrap();
    let causes = ["z2.toml:7", "compiles to over", "z3.toml:1", "already belongs to the zone \"z4\""];
    assert_failed(&proxy.cli("reload", &[]), &causes);
    proxy.write("zones/z7.toml", zone("'z7'", "new"));
    assert_eq!(succeeded(proxy.cli("reload", &["--zone", "z7"])), "reloaded: 2002 zones, 1 compiled\n");

    // A zone's first request is served from what was loaded, and not from its file.
    proxy.write("zones/z7.toml", "broken");
    let (hosts, expected) = (["z2", "z3", "z4", "z5", "z6", "z7"], ["m2", "m3", "m4", "new", "200", "new"]);
    assert_eq!(marks(&proxy, hosts), expected);
    proxy.crash_and_start_again();
    assert_eq!(marks(&proxy, hosts), expected);
}
