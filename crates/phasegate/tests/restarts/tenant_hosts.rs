//! Which hosts a tenant gets, also when its file cannot be read.

use std::fs;

use crate::restarts::{
    support::*,
    zone_files::{marks, serving, zone},
};

#[test]
fn a_host_inside_another_zones_wildcard_needs_a_grant() {
    for host in ["login.a", "*.eu.a"] {
        let (mut proxy, _origin) = serving();
        proxy.write("zones/a.toml", zone("'a', '*.a'", "a2"));
        proxy.reload();
        proxy.write("zones/b.toml", zone(&format!("'b', '{host}'"), "b2"));
        let (step, asked) = (format!(r#""{host}" = ["b"]"#), host.replace('*', "www"));
        assert_failed(&proxy.cli("reload", &["--zone", "b"]), &["b.toml:1", &step, "[tenants.hosts]"]);
        assert_eq!(marks(&proxy, [&asked, "b"]), ["a2", "b1"]);

        // A machine with no history agrees.
        fs::remove_dir_all(proxy.path("phasegate.state")).unwrap();
        proxy.crash_and_start_again();
        assert_eq!(marks(&proxy, [&asked, "b"]), ["a2", "503"]);

        proxy.edit("[upstreams.app]", &format!("[tenants.hosts]\n{step}\n[upstreams.app]"));
        proxy.reload();
        assert_eq!(marks(&proxy, [&asked, "b", "www.a"]), ["b2", "b2", "a2"]);

        proxy.edit(&step, "");
        assert_failed(&proxy.cli("reload", &[]), &[&step]);
        assert_eq!(marks(&proxy, [&asked, "b"]), ["a2", "503"]);
    }
}

#[test]
fn a_tenants_new_wildcard_evicts_nobody_but_the_operators_does() {
    let (mut proxy, _origin) = serving();
    proxy.write("zones/b.toml", zone("'b.example'", "b2"));
    proxy.reload();
    proxy.write("zones/a.toml", zone("'a', '*.example'", "a2"));
    assert_failed(&proxy.cli("reload", &[]), &["a.toml:1", r#"of the zone "b""#]);
    proxy.crash_and_start_again();
    assert_eq!(marks(&proxy, ["a", "b.example"]), ["a1", "b2"]);
    // The refused wildcard is in no newcomer's way.
    proxy.write("zones/c.toml", zone("'c.example'", "c1"));
    assert_failed(&proxy.cli("reload", &[]), &["a.toml:1"]);
    assert_eq!(marks(&proxy, ["a", "b.example", "c.example"]), ["a1", "b2", "c1"]);

    proxy.edit("hosts = ['*']", "hosts = ['*', '*.example']");
    assert_failed(&proxy.cli("reload", &["--zone", "shop"]), &[r#""b.example" = ["b"]"#]);
    assert_eq!(marks(&proxy, ["b.example", "c.example"]), ["200", "200"]);
}

#[test]
fn the_hosts_of_an_unreadable_or_misnamed_file_get_503() {
    let (mut proxy, _origin) = serving();
    let text = |host: &str| zone(&format!("'{host}'"), "new");
    let wide: Vec<u8> = text("wide").encode_utf16().flat_map(u16::to_le_bytes).collect();
    proxy
        .write("zones/key.toml", text("key").replace("hosts", "host"))
        .write("zones/curly.toml", zone("“curly”", "new"))
        .write("zones/wide.toml", wide)
        .write("zones/large.toml", text("large"))
        .sparse("zones/large.toml", 65 << 20)
        .write("zones/notepad.toml.txt", text("notepad"))
        .write("zones/bare", text("bare"))
        .write("zones/a.TOML", text("twin"))
        .write("zones/shop.toml", text("taken"));
    let hosts = ["key", "curly", "wide", "large", "notepad", "bare", "twin", "taken"];
    assert_failed(
        &proxy.cli("reload", &[]),
        &["notepad.toml.txt is not read", r#"already a zone named "shop""#],
    );
    assert_eq!(marks(&proxy, hosts), ["503"; 8]);
    proxy.restart();
    assert_eq!(marks(&proxy, hosts), ["503"; 8]);
    proxy.crash_and_start_again();
    assert_eq!(marks(&proxy, hosts), ["503"; 8]);
    assert_eq!(marks(&proxy, ["a", "other"]), ["a1", "200"]);

    fs::rename(proxy.path("zones/notepad.toml.txt"), proxy.path("zones/notepad.toml")).unwrap();
    succeeded(proxy.cli("reload", &["--zone", "notepad"]));
    assert_eq!(marks(&proxy, ["notepad", "bare"]), ["new", "503"]);
}

#[test]
fn leftovers_and_broken_files_take_no_host_from_a_healthy_zone() {
    let (proxy, _origin) = serving();
    proxy.write("zones/a.toml", zone("'a', '*.a'", "a2"));
    for name in ["a.toml~", "a.toml.dpkg-old", "a.toml.2031-03-02", "gone.toml.rpmsave", "README"] {
        proxy.write(&format!("zones/{name}"), zone("'a', 'former'", "old"));
    }
    proxy.reload();
    assert_eq!(marks(&proxy, ["a", "former"]), ["a2", "200"]);

    proxy
        .write("zones/c.toml", "host = ['b', 'www.a', '*.eu.a', 'c']")
        .write("zones/d.txt", "hosts = ['b', 'x.a']");
    assert_failed(&proxy.cli("reload", &[]), &["c.toml", "d.txt"]);
    assert_eq!(marks(&proxy, ["b", "www.a", "www.eu.a", "x.a", "c"]), ["b1", "a2", "a2", "a2", "503"]);
}
