//! Data files that change while the proxy runs, with no reload.

use std::{fs, os::unix::fs::symlink};

use phasegate_testbed::{Origin, Proxy, Site, eventually, one_zone};

use crate::binary;

/// The password is `sesame`.
const HASH: &str = "$apr1$k7LUsicA$fTn0THmAOTqC4vpQVHjn9/";
const LOGIN: &str = "modules.basic_auth.rules = [{ users_file = 'FOLDER/users' }]\n";

fn users(names: &[&str]) -> String {
    names.iter().map(|name| format!("{name}:{HASH}\n")).collect()
}

/// The operator's zone `shop` and the tenant's zone `blog` have `keys`, with files in folders of their own.
fn site(origin: &Origin, keys: &str) -> Site {
    let main = one_zone(&origin.url(), "zones = ['shop', 'blog']")
        .replace("[server]", "[server]\nzones_dir = 'zones'");
    let main = main.replace("hosts = ['*']", "hosts = ['shop']") + &keys.replace("FOLDER", "zones/own");
    let site = Site::new(binary(), &main);
    site.write(
        "zones/blog.toml",
        format!("hosts = ['blog']\nupstream = 'app'\n{}", keys.replace("FOLDER", "blog")),
    );
    write_both(&site, "users", &users(&["ada", "bob"]));
    site
}

fn write_both(site: &Site, file: &str, text: &str) {
    site.write(&format!("zones/own/{file}"), text).write(&format!("zones/blog/{file}"), text);
}

/// Waits until both zones give these statuses to ada and to bob.
#[track_caller]
fn wait_for_statuses(proxy: &Proxy, expected: [u16; 2]) {
    let status = |host: &str, login: &str| {
        let request = format!("GET / HTTP/1.1\r\nHost: {host}\r\nAuthorization: Basic {login}\r\n\r\n");
        proxy.connect().send(request).response().status()
    };
    let holds = |host| ["YWRhOnNlc2FtZQ==", "Ym9iOnNlc2FtZQ=="].map(|login| status(host, login)) == expected;
    eventually(&format!("ada and bob get {expected:?}"), || (holds("shop") && holds("blog")).then_some(()));
}

#[test]
fn a_users_file_is_followed_however_it_is_replaced() {
    let origin = Origin::saying("ok");
    let proxy = site(&origin, LOGIN).start();
    let folders = ["zones/own", "zones/blog"].map(|folder| proxy.path(folder));
    wait_for_statuses(&proxy, [200, 200]);
    write_both(&proxy, "users", &users(&["bob"]));
    wait_for_statuses(&proxy, [401, 200]);

    write_both(&proxy, "next", &users(&["ada"]));
    folders.iter().for_each(|folder| fs::rename(folder.join("next"), folder.join("users")).unwrap());
    wait_for_statuses(&proxy, [200, 401]);

    // As Kubernetes does it: the file is a link into a linked folder, and only the latter is swapped.
    write_both(&proxy, "one/users", &users(&["bob"]));
    write_both(&proxy, "two/users", "");
    let link = |name: &str, target: &str| {
        for folder in &folders {
            symlink(target, folder.join("next")).unwrap();
            fs::rename(folder.join("next"), folder.join(name)).unwrap();
        }
    };
    link("data", "one");
    link("users", "data/users");
    wait_for_statuses(&proxy, [401, 200]);
    link("data", "two");
    wait_for_statuses(&proxy, [401, 401]);
}

#[test]
fn a_garbled_file_is_logged_once_and_holds_back_no_other() {
    let origin = Origin::saying("ok");
    let keys = "lists.blocked = { file = 'FOLDER/blocked' }\n\
                modules.firewall.rules = [{ when = 'ip.src in $blocked', action = 'block' }]\n";
    let site = site(&origin, &format!("{keys}{LOGIN}"));
    write_both(&site, "blocked", "192.0.2.1\n");
    let mut proxy = site.start();
    wait_for_statuses(&proxy, [200, 200]);

    write_both(&proxy, "blocked", "no address\n");
    proxy.wait_for_log("own/blocked stay in force");
    proxy.wait_for_log("blog/blocked stay in force");
    write_both(&proxy, "users", &users(&["bob"]));
    wait_for_statuses(&proxy, [401, 200]);

    proxy.write("zones/own/blocked", "192.0.2.1\n").write("zones/own/users", users(&["ada"]));
    proxy.write("zones/blog/users", users(&["ada"]));
    wait_for_statuses(&proxy, [200, 401]);
    // The commit, which keeps the last good copy, is over before a reload begins.
    assert_eq!(proxy.cli("reload", &[]).code, 1);
    assert_eq!(proxy.log().matches("stay in force").count(), 2);
    proxy.crash_and_start_again();
    wait_for_statuses(&proxy, [200, 401]);

    write_both(&proxy, "blocked", "127.0.0.1\n");
    wait_for_statuses(&proxy, [403, 403]);
    eventually("no zone is held back", || (proxy.status()["holding"]["broken_zones"] == 0).then_some(()));
}

#[test]
fn edits_to_the_config_itself_wait_for_a_reload() {
    let origin = Origin::saying("ok");
    let proxy = site(&origin, LOGIN).start();
    wait_for_statuses(&proxy, [200, 200]);
    for file in ["phasegate.toml", "zones/blog.toml"] {
        let text = fs::read_to_string(proxy.path(file)).unwrap();
        proxy.write(file, text.replace("modules.basic_auth", "# modules.basic_auth"));
    }
    write_both(&proxy, "users", &users(&["bob"]));
    wait_for_statuses(&proxy, [401, 200]);
    assert_eq!(proxy.cli("reload", &[]).code, 0);
    wait_for_statuses(&proxy, [200, 200]);
}
