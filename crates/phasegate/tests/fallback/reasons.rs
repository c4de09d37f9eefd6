//! What the operator is told.

use phasegate_testbed::{Origin, eventually};
use serde_json::Value;

use crate::fallback::rig::{CHECKOUT, assert_counted, site};

const AHEAD: &str = "[zones.ahead]\nhosts = ['ahead.example']\non_unknown = 'legacy'\n";

#[test]
fn each_reason_is_counted_and_logged() {
    let (app, legacy) = (Origin::saying("app"), Origin::saying("legacy"));
    let zones = format!(
        "[zones.shop]\nhosts = ['shop.example']\nupstream = 'app'\n{CHECKOUT}\n\
         [zones.old]\nhosts = ['old.example']\nmode = 'legacy'\n\
         [zones.trial]\nhosts = ['trial.example']\nupstream = 'app'\nmode = 'shadow'\n\
         [zones.later]\nhosts = ['later.example']\nupstream = 'app'\ncohort = 'free'\n\
         [cohorts.free]\nshare = 0\n{AHEAD}[zones.ahead.modules.teleport]"
    );
    let proxy =
        site(legacy.address(), &(format!("[upstreams.app]\nservers = ['{}']\n", app.url()) + &zones)).start();
    let cases = [
        ("unknown_host", "other.example", "/"),
        ("unknown_config", "ahead.example", "/"),
        ("mode", "old.example", "/"),
        ("shadow", "trial.example", "/"),
        ("cohort", "later.example", "/"),
        ("legacy_when", "shop.example", "/checkout"),
        ("odd_request", "old.example", "/#"),
    ];
    let mut client = proxy.connect();
    for (reason, host, target) in cases {
        assert_eq!(client.get(host, target).text(), "legacy", "{reason}");
        assert_counted(&proxy, reason, 1);
        proxy.wait_for_log(&format!("for {host:?} went to the legacy proxy: {reason}"));
    }
    assert_eq!(client.get("shop.example", "/").text(), "app");

    let lines: Vec<Value> = eventually("all are logged", || {
        let log = std::fs::read_to_string(proxy.path("access.log")).ok()?;
        let lines: Vec<_> = log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        (lines.len() > cases.len()).then_some(lines)
    });
    let logged: Vec<_> = lines.iter().map(|it| (it["served_by"].as_str(), it["fallback"].as_str())).collect();
    assert_eq!(logged[..cases.len()], cases.map(|case| (Some("legacy"), Some(case.0))));
    assert_eq!(logged[cases.len()..], [(Some("self"), None)]);
    let served_by = |who| proxy.metric(&format!("phasegate_requests_total{{served_by=\"{who}\""));
    assert_eq!((served_by("legacy"), served_by("self")), (7.0, 1.0));
}

#[test]
fn check_log_status_and_metrics_say_what_is_unknown() {
    let legacy = Origin::saying("legacy");
    for unknown in [
        "teleport = true",
        "[zones.ahead.modules.teleport]",
        "[[zones.ahead.modules.firewall.rules]]\naction = 'block'\nteleport = 1",
        "[[zones.ahead.modules.firewall.rules]]\naction = 'teleport'",
        "[[zones.ahead.modules.firewall.rules]]\naction = 'block'\nwhen = 'http.teleport eq 1'",
    ] {
        let site = site(legacy.address(), &format!("{AHEAD}{unknown}"));
        for (flags, code) in [(&[][..], 0), (&["--strict"], 1)] {
            let ran = site.cli("check", flags);
            assert!(ran.code == code && ran.stderr.contains("teleport"), "{unknown}: {ran:?}");
        }
        let proxy = site.start();
        assert_eq!(proxy.connect().get("ahead.example", "/").text(), "legacy");
        proxy.wait_for_log("teleport");
        proxy.wait_for_log(r#"the zone "ahead" falls back"#);
        let status = proxy.cli("status", &[]).stdout;
        assert!(status.contains(r#"the zone "ahead" falls back"#) && status.contains("teleport"), "{status}");
        assert!(proxy.cli("status", &["--json"]).stdout.contains("teleport"));
        assert_eq!(proxy.metric("phasegate_zones{state=\"unknown_config\""), 1.0);
    }
}

#[test]
fn settings_that_cannot_work_fail_the_check() {
    for (address, keys, message) in [
        ("127.0.0.1:81", "client_address_header = 'X-Real-IP'", r#"needs client_address = "header""#),
        ("127.0.0.1:81", "tls = { verify = false }", "tls has no use here"),
        ("127.0.0.1:81", "[[listeners]]\nname = 'own'\naddress = '0.0.0.0:81'", "requests would loop"),
        ("127.0.0.1:81", "[zones.a]\nhosts = ['a']\nupstream = '@legacy'", "unknown upstream"),
        ("127.0.0.1:81", "[zones.a]\nhosts = ['a']\nmode = 'legacy'\nteleport = 1", "teleport"),
        (
            "127.0.0.1:81",
            "client_address = 'header'\nclient_address_header = 'X_Forwarded_Proto'",
            "cannot carry",
        ),
        ("127.0.0.1:81", "client_address = 'header'\nclient_address_header = 'Host'", "cannot carry"),
        ("ftp://127.0.0.1", "", "ftp://127.0.0.1"),
    ] {
        let ran = site(address, keys).cli("check", &[]);
        assert!(ran.code == 1 && ran.stderr.contains(message), "{keys}: {ran:?}");
    }
}
