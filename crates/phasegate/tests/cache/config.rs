//! `[cache]`, and what a reload does to stored responses.

use phasegate_testbed::Origin;

use crate::cache::rig::*;

#[test]
fn a_reload_keeps_responses_unless_their_policy_or_their_zone_is_gone() {
    let rig = Rig::counting("", FRESH);
    let after_reload = |config: String| {
        rig.proxy.write("phasegate.toml", config);
        assert_eq!(rig.proxy.cli("reload", &[]).code, 0);
        rig.get("/", "").text()
    };
    assert_eq!(rig.get("/", "").text(), "1");
    assert_eq!(
        after_reload(config(&rig.origin, "[[zones.shop.modules.headers.response]]\nremove = ['x']")),
        "1"
    );
    assert_eq!(after_reload(config(&rig.origin, "force_lifetime = '1h'")), "2");
    assert_eq!(after_reload(config(&rig.origin, "").replace("zones.shop", "zones.other")), "3");
    assert_eq!(after_reload(config(&rig.origin, "")), "4");
    assert_eq!(rig.proxy.metric("phasegate_cache_entries"), 1.0);
}

#[test]
fn one_zones_flood_stays_within_the_size_and_spares_another_zone() {
    let rest =
        "[cache]\nsize = '1MiB'\n[zones.quiet]\nhosts = ['quiet']\nupstream = 'app'\nmodules.cache = {}";
    let rig = Rig::new(rest, |_, _| reply(200, FRESH, "x".repeat(50_000)));
    let mut client = rig.proxy.connect();
    client.get("quiet", "/");
    (0..60).for_each(|number| _ = client.get("a", &format!("/{number}")));
    assert!((900_000.0..=1_048_576.0).contains(&rig.proxy.metric("phasegate_cache_bytes")));
    assert!(rig.proxy.metric("phasegate_cache_evictions_total") >= 40.0);
    assert_eq!(status(&client.get("quiet", "/")), "phasegate; hit");
}

#[test]
fn mistakes_in_the_cache_table_are_named() {
    for (keys, message) in [
        ("sise = '1GiB'", r#"did you mean "size"?"#),
        ("size = 256", r#"from "1MiB" to "1TiB""#),
        ("size = '2MiB'\nmax_object_size = '2MiB'", "half of cache.size"),
        ("disk_size = '1GiB'", r#"add folder = "PATH""#),
        ("folder = ''", "this is empty"),
        ("folder = 'phasegate.toml/cache'", "phasegate.toml is not a folder"),
        ("folder = 'cache'\ndisk_size = 100", r#"from "1MiB" to "1024TiB""#),
        ("folder = 'cache'\nslice_size = '1KiB'", r#"from "64KiB" to "16MiB""#),
        ("folder = 'cache'\ndisk_size = '2MiB'\nslice_size = '1MiB'", "a quarter of cache.disk_size"),
        ("name = 'a, b'", "a cache's name"),
    ] {
        let ran = site(&config(&Origin::new(), &format!("[cache]\n{keys}"))).cli("check", &[]);
        assert!(
            ran.code == 1 && ran.stderr.contains(message) && ran.stderr.contains("phasegate.toml:"),
            "{ran:?}"
        );
    }
}
