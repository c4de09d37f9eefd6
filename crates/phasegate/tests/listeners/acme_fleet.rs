//! Several instances that share their orders through etcd.

use phasegate_testbed::{Proxy, eventually};
use serde_json::json;

use super::pebble::{FAILED, HTTP, HTTPS, Pebble};
use crate::fleet::servers::Etcd;

const SHOP: &str = "shop.example";

fn config(pebble: &Pebble, etcd: &Etcd, keys: &str) -> String {
    format!("{}etcd_prefix = '/phasegate/acme/'\n{keys}\n{}", pebble.config(&[SHOP]), etcd.table())
}

/// An instance on ports that the authority never connects to.
fn hidden(pebble: &Pebble, config: &str) -> Proxy {
    let config = [HTTP, HTTPS]
        .iter()
        .fold(config.to_owned(), |config, &port| config.replace(&pebble.at(port).to_string(), "127.0.0.1:0"));
    pebble.site(&config).start()
}

fn shown(pebble: &Pebble, proxy: &Proxy) -> Vec<u8> {
    eventually("it has a certificate", || pebble.shown_at(proxy.address("https"), SHOP))
}

#[test]
fn three_instances_order_one_certificate_and_all_serve_it() {
    let (pebble, mut etcd) = (Pebble::start(), Etcd::start());
    let config = config(&pebble, &etcd, "");
    let reached = pebble.site(&config).start();
    let mut proxies = [hidden(&pebble, &config), hidden(&pebble, &config), reached];
    let all = proxies.each_ref().map(|proxy| shown(&pebble, proxy));
    assert!(all[0] == all[1] && all[1] == all[2]);
    assert_eq!((pebble.orders(), pebble.count("accounts in memory")), (1, 1));

    eventually("it is stored", || {
        proxies[0].path("phasegate.state/acme/names/shop.example.json").exists().then_some(())
    });
    etcd.server.kill();
    proxies[0].crash_and_start_again();
    assert_eq!(shown(&pebble, &proxies[0]), all[0]);
}

#[test]
fn an_instance_answers_the_challenge_of_anothers_order() {
    for challenge in ["http-01", "tls-alpn-01"] {
        let (pebble, etcd) = (Pebble::start(), Etcd::start());
        let config = config(&pebble, &etcd, &format!("challenges = ['{challenge}']"));
        // It has another name to see to, so it cannot be the one that orders.
        let reached =
            pebble.site(&config.replace("challenges =", "names = ['other.example']\nchallenges =")).start();
        pebble.wait_for("other.example");
        let orderer = hidden(&pebble, &config);
        shown(&pebble, &orderer);
        assert_eq!(
            (pebble.orders(), orderer.metric(FAILED), reached.metric(FAILED)),
            (2, 0.0, 0.0),
            "{challenge}"
        );
    }
}

#[test]
fn a_renewal_reaches_all() {
    let (pebble, etcd) = (Pebble::start_with(json!({ "certificateValidityPeriod": 12 })), Etcd::start());
    let config = config(&pebble, &etcd, "");
    let proxies = [pebble.site(&config).start(), hidden(&pebble, &config)];
    let first = shown(&pebble, &proxies[0]);
    eventually("both have the next", || {
        let [one, two] = proxies.each_ref().map(|proxy| shown(&pebble, proxy));
        (one == two && one != first).then_some(())
    });
}

#[test]
fn a_machine_that_joins_gives_the_fleet_what_it_has() {
    let (pebble, etcd) = (Pebble::start(), Etcd::start());
    let mut veteran = pebble.site(&pebble.config(&[SHOP])).start();
    let first = pebble.wait_for(SHOP);
    veteran.write("phasegate.toml", config(&pebble, &etcd, ""));
    eventually("it is stored", || {
        veteran.path("phasegate.state/acme/names/shop.example.json").exists().then_some(())
    });
    veteran.crash_and_start_again();
    eventually("it is shared", || {
        etcd.ctl("get --keys-only --prefix /phasegate/acme/names/").contains(SHOP).then_some(())
    });
    assert_eq!((shown(&pebble, &hidden(&pebble, &config(&pebble, &etcd, ""))), pebble.orders()), (first, 1));
}
