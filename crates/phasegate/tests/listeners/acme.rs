//! Obtaining and renewing certificates.

use phasegate_testbed::{Authority, Origin, eventually};
use serde_json::json;

use crate::listeners::{
    pebble::{FAILED, Pebble, certificates},
    reload, tls,
};

const SHOP: &str = "shop.example";
const BLOG: &str = "blog.example";

#[test]
fn tls_alpn_01_gets_each_host_a_certificate_that_serves() {
    let pebble = Pebble::start();
    let config = pebble.config(&[SHOP, "Blog.Example"]) + "contact = ['ops@shop.example']";
    let proxy = pebble.site(&config).start();
    assert_ne!(pebble.wait_for(SHOP), pebble.wait_for(BLOG));
    assert_eq!(pebble.get(SHOP), "shop");
    assert_eq!(pebble.shown("other.example"), None);
    assert_eq!((pebble.orders(), pebble.count("accounts in memory"), pebble.count("w/ HTTP")), (2, 1, 0));
    assert_eq!(["current", "due", "missing"].map(|state| certificates(&proxy, state)), [2.0, 0.0, 0.0]);
    assert_eq!(proxy.metric(FAILED), 0.0);
}

#[test]
fn http_01_passes_a_firewall_that_blocks_everything() {
    let pebble = Pebble::start();
    let rule = "[[zones.shop.modules.firewall.rules]]\naction = 'block'";
    let proxy = pebble.site(&format!("{}challenges = ['http-01']\n{rule}", pebble.config(&[SHOP]))).start();
    pebble.wait_for(SHOP);
    assert!(pebble.count("w/ HTTP") > 0);
    let asked = crate::listeners::logged(&proxy, "status", 200);
    // The proof is withdrawn with the order's end.
    assert_eq!(proxy.connect().get(SHOP, asked["target"].as_str().unwrap()).status(), 403);
}

#[test]
fn only_our_own_token_is_answered_before_the_legacy_proxy() {
    let (pebble, legacy) = (Pebble::start(), Origin::saying("certbot's"));
    let keys = format!(
        "challenges = ['http-01']\nnames = ['{BLOG}']\n[legacy]\nclient_address = 'none'\naddress = '{}'",
        legacy.address()
    );
    let (config, gate) = pebble.gate(&(pebble.config(&[SHOP]) + &keys));
    let site = pebble.site(&config);
    let order = site.path("phasegate.state/acme/orders/blog.example.json");
    *gate.lock().unwrap() = Some(order.clone());
    let proxy = site.start();
    let order = eventually("an order is open", || std::fs::read(&order).ok());
    let proof = &serde_json::from_slice::<serde_json::Value>(&order).unwrap()["proof"];

    let mut client = proxy.connect();
    let mut get = |token: &str| client.get(BLOG, &format!("/.well-known/acme-challenge/{token}")).text();
    // It is published when the order is stored and its authorization is known.
    eventually("ours is answered", || {
        (get(proof["token"].as_str().unwrap()) == proof["key_authorization"]).then_some(())
    });
    assert_eq!(get("another-token"), "certbot's");
    gate.lock().unwrap().take();
    pebble.wait_for(BLOG);
    assert_eq!((pebble.shown(SHOP), pebble.orders()), (None, 1));
}

#[test]
fn names_follow_reloads() {
    let pebble = Pebble::start();
    let without_acme = pebble.config(&[SHOP]).replace("acme = true", "");
    let proxy = pebble.site(without_acme.split_once("[acme]").unwrap().0).start();
    reload(&proxy, &pebble.config(&[SHOP]));
    let first = pebble.wait_for(SHOP);
    reload(&proxy, &pebble.config(&[BLOG]));
    pebble.wait_for(BLOG);
    assert_eq!(pebble.shown(SHOP), None);
    reload(&proxy, &pebble.config(&[SHOP, BLOG]));
    assert_eq!((pebble.wait_for(SHOP), pebble.orders()), (first, 2));
}

#[test]
fn a_configured_certificate_wins_and_is_not_ordered() {
    let (pebble, own) = (Pebble::start(), Authority::new("own"));
    let listed = "acme = true\ncertificates = [{ cert = 'own.pem', key = 'own.key' }]";
    let site = pebble.site(&pebble.config(&["a.shop.example", BLOG]).replace("acme = true", listed));
    let identity = own.issue(&["*.shop.example"]);
    site.write("own.pem", identity.cert).write("own.key", identity.key);
    let proxy = site.start();
    pebble.wait_for(BLOG);
    assert!(tls(proxy.address("https"), &own.pem(), "a.shop.example").is_ok());
    assert_eq!((pebble.orders(), certificates(&proxy, "missing")), (1, 0.0));
}

#[test]
fn a_short_lived_certificate_is_renewed_again_and_again() {
    let pebble = Pebble::start_with(json!({ "certificateValidityPeriod": 9 }));
    let proxy = pebble.site(&pebble.config(&[SHOP])).start();
    let expiry = || {
        proxy.metric(&format!(
            r#"phasegate_certificate_expiry_timestamp_seconds{{source="acme",name="{SHOP}"}}"#
        ))
    };
    let earliest = || proxy.metric("phasegate_acme_earliest_expiry_timestamp_seconds");
    let mut shown = pebble.wait_for(SHOP);
    for _ in 0..2 {
        let before = expiry();
        shown = eventually("it is renewed", || pebble.shown(SHOP).filter(|new| *new != shown));
        // Not before two thirds of its time, less the rounding to seconds.
        assert!(expiry() >= before + 5.0);
    }
    eventually("both gauges agree", || (earliest() == expiry()).then_some(()));
    assert_eq!(proxy.metric(FAILED), 0.0);
}

#[test]
fn names_that_fail_wait_and_hold_up_no_other() {
    let pebble = Pebble::start();
    let hosts = ["a.example", "b.example", "c.example", "d.example", "e.example", SHOP];
    hosts[..5].iter().for_each(|name| pebble.misdirect(name));
    let mut proxy = pebble.site(&(pebble.config(&hosts) + "retry_after = '1h'")).start();
    pebble.wait_for(SHOP);
    let why = proxy.wait_for_log("no new certificate for a.example");
    assert!(why.contains("Failed to connect") && why.contains("trying again at"), "{why}");
    eventually("all five have failed", || (proxy.metric(FAILED) == 5.0).then_some(()));
    assert_eq!(certificates(&proxy, "missing"), 5.0);
    let status = proxy.cli("status", &[]).stdout;
    assert!(status.contains("ACME: valid certificates for 1 of 6 names"), "{status}");
    assert!(status.contains("\"a.example\" has no valid certificate") && !status.contains(SHOP), "{status}");

    // The wait outlasts a crash: only the new name is ordered.
    let kept = |name: &str| proxy.path(&format!("phasegate.state/acme/names/{name}.json")).exists();
    eventually("the failures are stored", || hosts.iter().all(|name| kept(name)).then_some(()));
    proxy.write("phasegate.toml", pebble.config(&[&hosts[..], &[BLOG]].concat()) + "retry_after = '1h'");
    proxy.crash_and_start_again();
    pebble.wait_for(BLOG);
    assert_eq!((pebble.orders(), pebble.count("w/ HTTP")), (7, 0));

    // The second attempt uses the other challenge.
    pebble.redirect("a.example");
    reload(&proxy, &(pebble.config(&["a.example"]) + "retry_after = '1s'"));
    pebble.wait_for("a.example");
    assert!(pebble.count("w/ HTTP") > 0);
}

#[test]
fn an_authority_that_hangs_delays_no_request_and_no_restart() {
    let (pebble, silent) = (Pebble::start(), Origin::new());
    let hosts = ["a.example", "b.example", SHOP];
    let config = pebble.config(&hosts);
    let (start, _) = config.split_once("directory").unwrap();
    let keys =
        format!("directory = 'https://{}/dir'\naccept_terms = true\nca = 'api-ca.pem'", silent.address());
    let proxy = pebble.site(&format!("{start}{keys}")).start();
    let mut held = silent.accept();
    assert_eq!(proxy.connect().get(SHOP, "/").text(), "shop");
    crate::listeners::succeed(&proxy, "restart");
    // The old generation has given up its request, and the new one makes its own.
    held.rest().unwrap();
    silent.accept();
    assert_eq!(certificates(&proxy, "missing"), 3.0);
}

#[test]
fn an_authority_that_is_not_trusted_is_reported_with_the_key_to_set() {
    let pebble = Pebble::start();
    let site = pebble.site(&pebble.config(&[SHOP]));
    site.write("api-ca.pem", Authority::new("another").pem());
    let why = site.start().wait_for_log("no new certificate");
    assert!(why.contains("set ca in [acme]"), "{why}");
}

#[test]
fn an_external_account_is_bound() {
    let keys = json!({ "kid-1": "-_-_c2VjcmV0IGtleSBvZiB0aGUgYWNjb3VudCBmb3IgdGVzdHM" });
    let pebble =
        Pebble::start_with(json!({ "externalAccountBindingRequired": true, "externalAccountMACKeys": keys }));
    let config = pebble.config(&[SHOP]) + "retry_after = '1s'\n";
    let proxy = pebble.site(&config).start();
    proxy.wait_for_log("externalAccountRequired");
    proxy.write("eab.txt", "\u{feff}+/+/c2VjcmV0IGtleSBvZiB0aGUgYWNjb3VudCBmb3IgdGVzdHM=\r\n");
    reload(&proxy, &(config + "external_account = { key_id = 'kid-1', key_file = 'eab.txt' }"));
    pebble.wait_for(SHOP);
}
