//! The log of mismatches, and `phasegate mismatches`.

use phasegate_testbed::{Origin, Proxy};

use crate::{
    binary,
    migration::rig::{causes_after, mismatches, response, shadowed},
};

/// Only the legacy proxy refuses, with the status in the first segment of the path.
fn refusing() -> (Proxy, Origin) {
    let legacy = Origin::new().answering(|request| response(request.target()[1..4].parse().unwrap(), "", ""));
    (Proxy::start(binary(), &shadowed(&legacy, &legacy)), legacy)
}

#[test]
fn mismatches_are_grouped_by_cause_and_can_be_cleared() {
    let (proxy, _legacy) = refusing();
    for target in ["/429", "/403/a", "/403/b"] {
        proxy.connect().get("shop", target);
    }
    causes_after(&proxy, 3);
    let expected = "2 in zone shop: legacy blocked with 403, new passed\n  latest: GET shop/403/b\n  \
                    legacy: blocked with 403\n  new:    passed\n\
                    1 in zone shop: legacy blocked with 429, new passed\n  latest: GET shop/429\n  \
                    legacy: blocked with 429\n  new:    passed\n";
    assert_eq!(proxy.cli("mismatches", &["--clear"]).stdout, expected);
    assert_eq!(proxy.cli("mismatches", &[]).stdout, "no mismatches\n");
    proxy.wait_for_log("a new shadow mismatch: legacy blocked with 403");
}

#[test]
fn mismatches_survive_a_reload_and_a_restart() {
    let (proxy, _legacy) = refusing();
    proxy.connect().get("shop", "/403");
    let before = (causes_after(&proxy, 1), mismatches(&proxy));
    assert_eq!(before.0, ["1 legacy blocked with 403, new passed"]);
    for verb in ["reload", "restart"] {
        assert_eq!(proxy.cli(verb, &[]).code, 0);
        assert_eq!(mismatches(&proxy), before.1, "{verb}");
    }
    proxy.connect().get("shop", "/403");
    assert_eq!(causes_after(&proxy, 2), ["2 legacy blocked with 403, new passed"]);
}

#[test]
fn a_full_log_is_bounded_and_can_still_be_read_and_handed_over() {
    let long = "𝄞".repeat(400);
    let headers = move |target: &str| format!("x-{}: {long}\r\n", &target[1..4]);
    let legacy = Origin::new().answering(move |request| response(403, &headers(request.target()), ""));
    let config = shadowed(&legacy, &legacy) + "modules.firewall.rules = [{ action = 'block' }]";
    let proxy = Proxy::start(binary(), &config);
    let mut client = proxy.connect();
    (0..520).for_each(|number| _ = client.get("shop", &format!("/{number:03}/{}", "a".repeat(1000))));
    assert_eq!(causes_after(&proxy, 520).len(), 500);
    drop(client);
    assert_eq!(proxy.cli("restart", &[]).code, 0);
    let log = mismatches(&proxy);
    let recent = log["recent"].as_array().unwrap();
    assert_eq!((recent.len(), log["ungrouped"].as_u64()), (200, Some(20)));
    assert_eq!(recent[199]["cause"], "only legacy sends x-519");
    assert_eq!(
        ["request", "legacy"].map(|key| recent[199][key].as_str().unwrap().chars().count()),
        [300, 300]
    );
    assert!(proxy.cli("mismatches", &[]).stdout.ends_with("20 more with other causes\n"));
}

#[test]
fn no_credential_reaches_the_log() {
    let lines = [
        "Set-Cookie: id=s3cr3t",
        "Set-Cookie: s3cr3t",
        "X-Auth-Token: s3cr3t",
        "Link: //u:s3cr3t@a/?k=s3cr3t",
    ];
    let line = move |target: &str| lines[target[1..2].parse::<usize>().unwrap()];
    let legacy =
        Origin::new().answering(move |request| response(403, &format!("{}\r\n", line(request.target())), ""));
    let config = shadowed(&legacy, &legacy) + "modules.firewall.rules = [{ action = 'block' }]";
    let proxy = Proxy::start(binary(), &config);
    for number in 0..lines.len() {
        let headers = "Host: shop\r\nAuthorization: Bearer s3cr3t\r\nCookie: id=s3cr3t";
        let request = format!("GET /{number}?token=s3cr3t&s3cr3t== HTTP/1.1\r\n{headers}\r\n\r\n");
        proxy.connect().send(request).response();
    }
    assert_eq!(causes_after(&proxy, lines.len()).len(), 3);
    let everything = format!("{}{}{}", mismatches(&proxy), proxy.log(), proxy.metrics());
    assert!(everything.contains("GET shop/0?token=REDACTED&REDACTED") && everything.contains("id=REDACTED"));
    assert!(!everything.contains("s3cr3t"), "{everything}");
}
