//! What ACME keeps in the state dir, and what restarts, crashes and damage do to it.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use phasegate_testbed::{Proxy, eventually};
use serde_json::Value;

use crate::listeners::{
    pebble::{FAILED, Pebble, certificates},
    reload, succeed,
};

const SHOP: &str = "shop.example";
const BLOG: &str = "blog.example";
const RECORD: &str = "phasegate.state/acme/names/shop.example.json";

fn account_file(proxy: &Proxy) -> PathBuf {
    let mut files =
        fs::read_dir(proxy.path("phasegate.state/acme/accounts")).unwrap().map(|it| it.unwrap().path());
    files.find(|path| path.extension().is_some_and(|it| it == "json")).unwrap()
}

#[test]
fn a_restart_and_a_crash_order_nothing_anew_and_need_no_authority() {
    let mut pebble = Pebble::start();
    let mut proxy = pebble.site(&pebble.config(&[SHOP])).start();
    let first = pebble.wait_for(SHOP);
    for file in [proxy.path(RECORD), account_file(&proxy)] {
        assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap()["version"], 1);
    }
    succeed(&proxy, "restart");
    assert_eq!(pebble.shown(SHOP).as_ref(), Some(&first));

    // A new name shows that the schedule has run, and with which account.
    proxy.write("phasegate.toml", pebble.config(&[SHOP, BLOG]) + "contact = ['new@shop.example']");
    proxy.crash_and_start_again();
    pebble.wait_for(BLOG);
    assert_eq!((pebble.orders(), pebble.count("accounts in memory")), (2, 1));
    assert!(fs::read_to_string(account_file(&proxy)).unwrap().contains("mailto:new@shop.example"));

    pebble.stop_authority();
    proxy.crash_and_start_again();
    proxy.address("https");
    assert_eq!((pebble.shown(SHOP), pebble.get(BLOG)), (Some(first), "shop".into()));
}

#[test]
fn an_open_order_is_finished_by_the_next_process() {
    for (challenge, crashes) in [("tls-alpn-01", false), ("http-01", true)] {
        let pebble = Pebble::start();
        let (config, gate) = pebble.gate(&format!("{}challenges = ['{challenge}']", pebble.config(&[SHOP])));
        let site = pebble.site(&config);
        let order = site.path("phasegate.state/acme/orders/shop.example.json");
        *gate.lock().unwrap() = Some(order.clone());
        let mut proxy = site.start();
        let open: Value =
            serde_json::from_slice(&eventually("an order is open", || fs::read(&order).ok())).unwrap();
        if crashes {
            proxy.crash_and_start_again();
            // It answers from its first request on, although it cannot reach the authority.
            let target = format!("/.well-known/acme-challenge/{}", open["proof"]["token"].as_str().unwrap());
            assert_eq!(proxy.connect().get(SHOP, &target).text(), open["proof"]["key_authorization"]);
        } else {
            // The old generation stays, draining.
            let mut lingering = proxy.connect();
            lingering.get(SHOP, "/");
            lingering.send("GET / HTTP/1.1\r\n");
            succeed(&proxy, "restart");
            gate.lock().unwrap().take();
            pebble.wait_for(SHOP);
        }
        gate.lock().unwrap().take();
        pebble.wait_for(SHOP);
        assert_eq!((pebble.orders(), pebble.count("Issued certificate"), proxy.metric(FAILED)), (1, 1, 0.0));
        assert!(!order.exists());
    }
}

#[test]
fn corrupt_files_are_reported_set_aside_and_replaced() {
    let pebble = Pebble::start();
    let mut proxy = pebble.site(&pebble.config(&[SHOP])).start();
    let mut shown = pebble.wait_for(SHOP);
    let damages: [fn(&str) -> String; 3] = [
        |text| text[..text.len() / 2].into(),
        |text| text.replace("\"version\": 1", "\"version\": 2"),
        |text| text.replace("MIG", "AAA"),
    ];
    for damage in damages {
        let files = [proxy.path(RECORD), account_file(&proxy)];
        let damaged = files.each_ref().map(|file| damage(&fs::read_to_string(file).unwrap()));
        files.iter().zip(&damaged).for_each(|(file, text)| fs::write(file, text).unwrap());
        proxy.crash_and_start_again();
        let new = pebble.wait_for(SHOP);
        assert_ne!(std::mem::replace(&mut shown, new.clone()), new);
        for (file, text) in files.iter().zip(damaged) {
            proxy.wait_for_log(&format!("{} is corrupt", file.file_name().unwrap().display()));
            assert_eq!(fs::read_to_string(file.with_extension("bad")).unwrap(), text);
        }
    }
}

#[test]
fn nothing_is_ordered_that_could_not_be_kept() {
    let pebble = Pebble::start();
    let site = pebble.site(&(pebble.config(&[SHOP]) + "retry_after = '1s'"));
    site.write("phasegate.state/acme", "a file, where the folder should be");
    let proxy = site.start();
    proxy.wait_for_log("no new certificate for shop.example: cannot use");
    assert_eq!((pebble.orders(), certificates(&proxy, "missing")), (0, 1.0));
    fs::remove_file(proxy.path("phasegate.state/acme")).unwrap();
    pebble.wait_for(SHOP);
}

#[test]
fn an_account_that_the_authority_has_lost_is_replaced() {
    let mut pebble = Pebble::start();
    let proxy = pebble.site(&pebble.config(&[SHOP])).start();
    pebble.wait_for(SHOP);
    pebble.stop_authority();
    pebble.start_authority();
    reload(&proxy, &pebble.config(&[SHOP, BLOG]));
    pebble.wait_for(BLOG);
    proxy.wait_for_log("does not know the account");
}

#[test]
fn another_directory_replaces_certificates_which_serve_until_then() {
    let pebble = Pebble::start();
    let proxy = pebble.site(&pebble.config(&[SHOP])).start();
    let first = pebble.wait_for(SHOP);
    let (config, gate) = pebble.gate(&pebble.config(&[SHOP]));
    *gate.lock().unwrap() = Some(proxy.path(RECORD));
    reload(&proxy, &config);
    assert_eq!(pebble.shown(SHOP).as_ref(), Some(&first));
    gate.lock().unwrap().take();
    eventually("it is replaced", || pebble.shown(SHOP).filter(|new| *new != first));
}
