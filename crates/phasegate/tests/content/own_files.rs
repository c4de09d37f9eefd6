//! No folder serves the proxy's config, keys, data files, logs or state.

use std::{fs, os::unix::fs::symlink};

use phasegate_testbed::{Authority, Site};

use crate::content::{files::folder, refusal};

const USERS: &str = "ann:{SHA}qUqP5cyxm6YcTAhz05Hph5gvu9M=\n";

fn with_server_key(key: &str) -> Site {
    let site = folder("", "");
    let config = fs::read_to_string(site.path("phasegate.toml")).unwrap();
    site.write("phasegate.toml", config.replace("[server]", &format!("[server]\n{key}")));
    site
}

#[track_caller]
fn assert_refused(site: &Site, file: &str) {
    let said = refusal(site);
    assert!(said.contains("cannot be served") && said.contains(&format!("{file}, wh")), "{said}");
}

#[test]
fn a_folder_that_holds_the_config_is_refused() {
    for path in [".", "public/..", "/"] {
        let said = refusal(&folder(&format!("[upstreams.b]\nfolder = '{path}'"), ""));
        assert!(
            said.contains("phasegate.toml, which clients") && said.contains(r#"folder = "public""#),
            "{said}"
        );
    }
}

#[test]
fn so_is_one_that_holds_or_will_hold_a_log_the_state_or_zones() {
    for (key, path) in [
        ("access_log", "public/logs/access.log"),
        ("state_dir", "public/state"),
        ("control", "public/control"),
        ("zones_dir", "public/zones"),
    ] {
        assert_refused(&with_server_key(&format!("{key} = '{path}'")), path);
    }
    let site = with_server_key("access_log = 'link.log'");
    symlink("public/real.log", site.path("link.log")).unwrap();
    assert_refused(&site, "public/real.log");

    let site = with_server_key("zones_dir = 'zones'");
    site.write("zones/.keep", "").write("public/blog.toml", "hosts = ['blog']");
    symlink("../public/blog.toml", site.path("zones/blog.toml")).unwrap();
    assert_refused(&site, "public/blog.toml");
}

#[test]
fn so_is_one_among_the_tenants_files() {
    let site = with_server_key("zones_dir = 'zones'");
    fs::create_dir(site.path("zones")).unwrap();
    fs::rename(site.path("public"), site.path("zones/blog")).unwrap();
    symlink("zones/blog", site.path("public")).unwrap();
    assert_refused(&site, "zones");
}

#[test]
fn so_is_one_that_holds_a_key_or_a_data_file_but_an_error_page_may_be_in_it() {
    let tls = "[[listeners]]\nname = 'tls'\naddress = '127.0.0.1:0'\n\
               certificates = [{ cert = 'cert.pem', key = 'public/key.pem' }]";
    let site = folder(tls, "");
    let identity = Authority::new("test").issue(&["shop.example"]);
    site.write("cert.pem", identity.cert).write("public/key.pem", identity.key);
    assert_refused(&site, "public/key.pem");

    let site = folder("", "modules.basic_auth.rules = [{ users_file = 'public/users' }]");
    assert_refused(site.write("public/users", USERS), "public/users");

    let site = folder("", "modules.responses.rules = [{ file = 'public/index.html' }]");
    assert_eq!(site.cli("check", &[]).code, 0);
}

#[test]
fn a_hard_link_to_one_of_them_is_not_served() {
    let site = folder("", "modules.basic_auth.rules = [{ when = 'ssl', users_file = 'users' }]");
    site.write("users", USERS);
    let proxy = site.start();
    for (file, status) in [("phasegate.toml", 404), ("users", 404), ("secret.txt", 200)] {
        fs::hard_link(proxy.path(file), proxy.path("public").join(file)).unwrap();
        assert_eq!(proxy.connect().get("a", &format!("/{file}")).status(), status, "{file}");
    }
}

#[test]
fn a_deploy_that_points_the_folder_at_the_config_gets_502() {
    let site = folder("", "");
    fs::rename(site.path("public"), site.path("v1")).unwrap();
    symlink("v1", site.path("public")).unwrap();
    let proxy = site.start();
    let deploy = |target| {
        symlink(target, proxy.path("next")).unwrap();
        fs::rename(proxy.path("next"), proxy.path("public")).unwrap();
    };
    assert_eq!(proxy.connect().get("a", "/").text(), "home");
    deploy(".");
    assert_eq!(proxy.connect().get("a", "/phasegate.toml").status(), 502);
    proxy.wait_for_log("clients could then download");
    deploy("v1");
    assert_eq!(proxy.connect().get("a", "/").text(), "home");
}
