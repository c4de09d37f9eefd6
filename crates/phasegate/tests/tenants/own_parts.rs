//! A zone's own upstreams and certificates.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use phasegate_testbed::{Authority, Identity, Origin, Proxy, eventually};

use super::{site, zone};
use crate::{fleet::servers::Etcd, listeners::tls};

fn inline(identity: &Identity) -> String {
    format!("certificates = [{{ cert = {:?}, key = {:?} }}]\n", identity.cert, identity.key)
}

fn whole(name: &str, origin: &Origin, ca: &Authority) -> String {
    zone(name, origin) + &inline(&ca.issue(&[&format!("{name}.example")]))
}

fn get(proxy: &Proxy, ca: &Authority, name: &str) -> Option<String> {
    let host = format!("{name}.example");
    Some(tls(proxy.address("https"), &ca.pem(), &host).ok()?.get(&host, "/").text())
}

/// The modes of the files under `folder` that hold a private key.
fn key_modes(folder: &Path) -> Vec<u32> {
    let of = |path: &Path| match fs::read(path) {
        Ok(bytes) if String::from_utf8_lossy(&bytes).contains("PRIVATE KEY") => {
            vec![path.metadata().unwrap().permissions().mode() & 0o777]
        }
        _ if path.is_dir() => key_modes(path),
        _ => Vec::new(),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| of(&entry.unwrap().path())).collect()
}

#[test]
fn a_tenants_mistake_stays_its_own_also_at_a_cold_start() {
    let (one, two, ca) = (Origin::saying("one"), Origin::saying("two"), Authority::new("ca"));
    let (site, identity) = (site(""), ca.issue(&["b.example"]));
    site.write("zones/a.toml", whole("a", &one, &ca));
    site.write(
        "zones/b.toml",
        zone("b", &two) + "certificates = [{ cert = 'b/cert.pem', key = 'b/key.pem' }]",
    );
    site.write("zones/b/cert.pem", identity.cert).write("zones/b/key.pem", identity.key);
    let mut proxy = site.start();
    let answers = |proxy: &Proxy| ["a", "b", "c"].map(|name| get(proxy, &ca, name).unwrap_or_default());
    assert_eq!(answers(&proxy), ["one", "two", ""]);

    proxy.write("zones/a.toml", whole("a", &one, &ca).replace("http://", "gopher://"));
    proxy.write("zones/b/key.pem", ca.issue(&["b.example"]).key).write("zones/c.toml", whole("c", &two, &ca));
    assert_ne!(proxy.cli("reload", &[]).code, 0);
    assert_eq!(answers(&proxy), ["one", "two", "two"]);
    proxy.crash_and_start_again();
    assert_eq!(answers(&proxy), ["one", "two", "two"]);

    let modes = key_modes(&proxy.path("phasegate.state"));
    assert!(modes.len() >= 2 && modes.iter().all(|&mode| mode == 0o600), "{modes:?}");
}

#[test]
fn a_value_in_etcd_brings_both_and_outlasts_etcd() {
    let (origin, ca, mut etcd) = (Origin::saying("one"), Authority::new("ca"), Etcd::start());
    let mut proxy = site(&etcd.table()).start();
    etcd.put("a", whole("a", &origin, &ca));
    assert_eq!(eventually("it is live", || get(&proxy, &ca, "a")), "one");
    etcd.server.kill();
    proxy.crash_and_start_again();
    assert_eq!(get(&proxy, &ca, "a").as_deref(), Some("one"));
}

#[test]
fn a_certificate_serves_only_the_hosts_of_the_zone_that_brought_it() {
    let (origin, ca, rogue) = (Origin::saying("ok"), Authority::new("ca"), Authority::new("rogue"));
    let site = site("");
    site.write(
        "zones/a.toml",
        zone("a", &origin) + &inline(&rogue.issue(&["a.example", "b.example", "c.example"])),
    );
    site.write("zones/b.toml", whole("b", &origin, &ca)).write("zones/c.toml", zone("c", &origin));
    let proxy = site.start();
    assert_eq!(["a", "b", "c"].map(|name| get(&proxy, &rogue, name).is_some()), [true, false, false]);
    assert!(get(&proxy, &ca, "b").is_some());
}

#[test]
fn a_tenants_upstream_reaches_no_further_than_the_tenant() {
    let site = site("");
    for (keys, cause) in [
        ("servers = ['http://127.0.0.2:1']", "[tenants]"),
        ("servers = ['unix:/run/app.sock']", "http"),
        ("folder = '/etc'", "folder"),
    ] {
        let ran = site
            .write("zones/a.toml", format!("hosts = ['a']\nupstream = 'app'\n[upstreams.app]\n{keys}"))
            .cli("check", &[]);
        assert!(ran.code == 1 && ran.stderr.lines().next().unwrap().contains(cause), "{keys}\n{ran}");
    }
}

#[test]
fn no_message_shows_an_inline_key() {
    let (origin, ca) = (Origin::new(), Authority::new("ca"));
    let (identity, site) = (ca.issue(&["a.example"]), site(""));
    let secret = &identity.key.lines().nth(2).unwrap()[..20];
    let mismatched = Identity { cert: ca.issue(&["a.example"]).cert, key: identity.key.clone() };
    let tall = format!(
        "[[certificates]]\ncert = 'a'\nkey = \"\"\"\n{}\"\"\"",
        identity.key.replacen(secret, &format!("{secret}\\q"), 1)
    );
    for text in [
        inline(&mismatched),
        inline(&identity).replace("cert =", "crt ="),
        inline(&identity).replace("}]", "]"),
        tall,
    ] {
        let ran = site.write("zones/a.toml", zone("a", &origin) + &text).cli("check", &[]);
        assert!(ran.code == 1 && !ran.to_string().contains(secret), "{ran}");
    }
}
