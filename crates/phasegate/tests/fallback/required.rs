//! What a config must say once it has a legacy proxy.

use phasegate_testbed::{Authority, Origin, Site};

use crate::fallback::rig::site;

const ADVICE: &str = r#"add "*" to the hosts"#;
const LOGIN: &str = "modules.basic_auth.rules = [{ users = {} }]";
const APP: &str = "[upstreams.app]\nservers = ['http://127.0.0.1:1']\nzones = ['*']\n";
const SHOP: &str = "hosts = ['shop.example']\nupstream = 'app'\n";

fn edit(site: &Site, from: &str, to: &str) {
    let main = std::fs::read_to_string(site.path("phasegate.toml")).unwrap();
    assert!(main.contains(from), "{main}");
    site.write("phasegate.toml", main.replace(from, to));
}

#[test]
fn the_clients_address_has_no_default() {
    let site = site("127.0.0.1:1", "");
    edit(&site, "client_address = 'none'", "");
    let ran = site.cli("check", &[]);
    for part in [r#"client_address = "proxy_protocol""#, "real_ip_header X-Forwarded-For", "allow 127.0.0.1"]
    {
        assert!(ran.code == 1 && ran.stderr.contains(part), "{ran:?}");
    }
    let ran = site.run("run --listen 127.0.0.1:0 --legacy 127.0.0.1:1");
    assert!(ran.code == 2 && ran.stderr.contains("--client-address header"), "{ran:?}");
}

#[test]
fn the_flag_says_how_the_address_travels() {
    let (legacy, site) = (Origin::new(), site("unused", ""));
    let mut command = site.binary();
    command.args(["run", "--listen", "127.0.0.1:0", "--client-address", "header", "--legacy", &legacy.url()]);
    let proxy = site.start_with(command);
    let mut client = proxy.connect();
    client.send(crate::fallback::rig::GET);
    assert_eq!(legacy.accept().request().header("x-forwarded-for"), Some("127.0.0.1"));
}

#[test]
fn a_protected_zone_needs_some_zone_to_take_every_other_host() {
    let certificates = "client_certificates.ca = 'ca.pem'";
    for (keys, is_refused) in [
        (LOGIN.into(), true),
        (certificates.into(), true),
        (format!("{certificates}\nmode = 'legacy'"), true),
        (format!("{LOGIN}\nmode = 'legacy'"), true),
        (format!("{LOGIN}\nmode = 'shadow'"), false),
        (format!("{LOGIN}\n[zones.rest]\nhosts = ['*']\nmode = 'legacy'"), false),
        ("modules.headers.response = [{ set = { a = 'b' } }]".into(), false),
    ] {
        let site = site("127.0.0.1:1", &format!("{APP}[zones.shop]\n{SHOP}{keys}"));
        let ran = site.write("ca.pem", Authority::new("ca").pem()).cli("check", &[]);
        assert_eq!((ran.code == 1, ran.stderr.contains(ADVICE)), (is_refused, is_refused), "{keys}: {ran:?}");
    }
}

#[test]
fn a_tenant_waits_for_it_and_then_it_cannot_go() {
    let legacy = Origin::saying("legacy");
    let site = site(legacy.address(), APP);
    edit(&site, "[server]", "[server]\nzones_dir = 'zones'");
    site.write("zones/shop.toml", format!("{SHOP}{LOGIN}"));
    let proxy = site.start();
    let status = |host| proxy.connect().get(host, "/").status();
    assert_eq!([status("shop.example"), status("old.example")], [503, 200]);
    proxy.wait_for_log(ADVICE);

    proxy.write("zones/rest.toml", "hosts = ['*']\nmode = 'legacy'");
    assert_eq!(proxy.cli("reload", &[]).code, 0);
    std::fs::remove_file(proxy.path("zones/rest.toml")).unwrap();
    let ran = proxy.cli("reload", &["--zone", "rest"]);
    assert!(ran.stderr.contains(ADVICE) && ran.stderr.contains("changed nothing"), "{ran:?}");
    assert_eq!(status("shop.example"), 401);
}
