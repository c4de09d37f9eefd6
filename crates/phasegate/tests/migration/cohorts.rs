use phasegate_testbed::{Origin, Proxy, Site};

use crate::binary;

/// The places of the zones and clients in the cohort `free` are SipHash-1-3, with a key of zeros, of `free\0` and
/// the name or address, modulo 10,000. A release that moved them would move live traffic.
#[test]
fn each_zone_joins_at_its_pinned_share() {
    let rig = Rig::new("[cohorts.free]\nshare = 0");
    for (share, expected) in [
        ("0", ""),
        ("18.79", ""),
        ("18.8", "blog"),
        ("25.11", "blog"),
        ("25.12", "blog mail"),
        ("61.07", "blog mail shop"),
        ("83.33", "blog mail shop"),
        ("100", "blog docs mail shop"),
    ] {
        rig.cohort(&["free", share]);
        assert_eq!(rig.zones_served(), expected, "{share}");
    }
    assert_eq!(rig.proxy.metric("phasegate_fallbacks_total{reason=\"cohort\""), 18.0);
}

#[test]
fn each_client_joins_at_its_pinned_share_in_every_zone() {
    let rig = Rig::new("[cohorts.free]\nshare = 0\nby = 'client'");
    for (client, last_out, first_in) in [
        ("198.51.100.7", "22.91", "22.92"),
        ("2001:db8:1:2::9", "26.9", "26.91"),
        ("2001:db8:1:2:aaaa::1", "26.9", "26.91"),
        ("192.0.2.1", "61.83", "61.84"),
        ("::ffff:192.0.2.1", "61.83", "61.84"),
    ] {
        for (share, is_in) in [(last_out, false), (first_in, true)] {
            rig.cohort(&["free", share]);
            assert_eq!(ZONES.map(|zone| rig.serves(zone, client)), [is_in; 4], "{client} at {share}");
        }
    }
}

#[test]
fn a_growing_share_only_adds_clients() {
    let (rig, mut before) = (Rig::new("[cohorts.free]\nshare = 0\nby = 'client'"), Vec::new());
    for (share, about) in [("10", 10..30), ("50", 80..120), ("100", 200..201)] {
        rig.cohort(&["free", share]);
        let served: Vec<_> = (0..200).filter(|last| rig.serves("shop", &format!("192.0.2.{last}"))).collect();
        assert!(about.contains(&served.len()), "{} at {share}", served.len());
        assert!(before.iter().all(|client| served.contains(client)));
        before = served;
    }
}

#[test]
fn the_lists_hold_at_any_share_and_opting_out_wins() {
    let rig = Rig::new(
        "[cohorts.free]\nshare = 0\nopt_in = ['docs', '198.51.100.0/24']\nopt_out = ['blog', '198.51.100.9']",
    );
    assert_eq!(rig.zones_served(), "docs");
    assert_eq!(ZONES.map(|zone| rig.serves(zone, "198.51.100.7")), [false, true, true, true]);
    rig.cohort(&["free", "100"]);
    assert_eq!(rig.zones_served(), "docs mail shop");
    assert_eq!(ZONES.map(|zone| rig.serves(zone, "198.51.100.9")), [false; 4]);
}

#[test]
fn a_share_survives_a_reload_a_restart_and_a_crash_until_it_is_reset() {
    let mut rig = Rig::new("[cohorts.free]\nshare = 100");
    let set = "free: 20% (set at run time; the config says 100%)\n";
    assert_eq!(rig.cohort(&["free", "20%"]), set);
    for verb in ["reload", "restart"] {
        assert_eq!(rig.proxy.cli(verb, &[]).code, 0);
        assert_eq!((&*rig.cohort(&[]), &*rig.zones_served()), (set, "blog"), "{verb}");
    }
    rig.proxy.crash_and_start_again();
    assert_eq!(rig.zones_served(), "blog");
    assert_eq!(rig.proxy.metric("phasegate_cohort_share_ratio{cohort=\"free\""), 0.2);
    assert_eq!(rig.cohort(&["free", "--reset"]), "free: 100%\n");
    rig.proxy.crash_and_start_again();
    assert_eq!(rig.zones_served(), "blog docs mail shop");
}

#[test]
fn a_wrong_name_or_share_changes_nothing() {
    let rig = Rig::new("[cohorts.free]\nshare = 20");
    for (args, code, says) in [
        (&["fere", "50"][..], 1, "\"free\""),
        (&["fere"], 1, "\"free\""),
        (&["free", "101"], 2, "not a percentage"),
        (&["free", "NaN"], 2, "not a percentage"),
        (&["free", "0.001"], 2, "not a percentage"),
    ] {
        let ran = rig.proxy.cli("cohort", args);
        assert!(ran.code == code && ran.stderr.contains(says), "{ran:?}");
    }
    let json: serde_json::Value = serde_json::from_str(&rig.cohort(&["--json"])).unwrap();
    assert_eq!(
        json,
        serde_json::json!({ "free": { "share": 20.0, "configured": 20.0, "is_overridden": false } })
    );
}

#[test]
fn a_share_that_cannot_be_saved_is_not_in_force() {
    let rig = Rig::new("[cohorts.free]\nshare = 20");
    rig.proxy.write("state/cohorts.json/in-the-way", "");
    let ran = rig.proxy.cli("cohort", &["free", "100"]);
    assert!(ran.code == 1 && ran.stderr.contains("cannot save the share"), "{ran:?}");
    assert_eq!(rig.zones_served(), "blog");
}

#[test]
fn a_damaged_file_stops_a_start_and_not_the_running_process() {
    let rig = Rig::new("[cohorts.free]\nshare = 100");
    rig.cohort(&["free", "20"]);
    for damaged in [
        "",
        "{\"version\": 1, \"sha",
        r#"{"version": 1, "shares": {"free": 700}}"#,
        r#"{"version": 2, "shares": {}}"#,
    ] {
        let ran = rig.proxy.write("state/cohorts.json", damaged).cli("restart", &[]);
        assert!(ran.code == 1 && ran.stderr.contains("cohorts.json"), "{ran:?}");
        assert_eq!(rig.zones_served(), "blog");
        let cold = Site::new(binary(), &std::fs::read_to_string(rig.proxy.path("phasegate.toml")).unwrap());
        let ran = cold.write("state/cohorts.json", damaged).cli("run", &[]);
        assert!(ran.code == 2 && ran.stderr.contains("remove it to use the config's shares"), "{ran:?}");
    }
    rig.proxy.write("state/cohorts.json", "\u{feff}{\"version\": 1,\r\n\"shares\": {\"free\": 30}}\r\n");
    assert_eq!(rig.proxy.cli("restart", &[]).code, 0);
    assert_eq!(rig.zones_served(), "blog mail");
}

#[test]
fn a_zone_cannot_name_a_cohort_that_is_not_described() {
    let rig = Rig::new("[cohorts.free]\nshare = 0");
    let config = std::fs::read_to_string(rig.proxy.path("phasegate.toml")).unwrap();
    for (instead, says) in [
        ("[cohorts.fere]\nshare = 0", r#"unknown cohort "free"; did you mean "fere"?"#),
        ("", "write share = 100 under [cohorts.free]"),
        ("[cohorts.free]\nshare = 100\nopt_out = ['blgo']", r#"did you mean "blog"?"#),
    ] {
        rig.proxy.write("phasegate.toml", config.replace("[cohorts.free]\nshare = 0", instead));
        let ran = rig.proxy.cli("reload", &[]);
        assert!(ran.code == 1 && ran.stderr.contains(says), "{ran:?}");
        assert_eq!(rig.zones_served(), "");
    }
}

/// Four zones in the cohort `free`.
struct Rig {
    proxy: Proxy,
    _origins: [Origin; 2],
}

impl Rig {
    fn new(cohorts: &str) -> Self {
        let (new, old) = (Origin::saying("new"), Origin::saying("old"));
        let zone = |name| format!("[zones.{name}]\nhosts = ['{name}']\nupstream = 'app'\ncohort = 'free'\n");
        let config = format!(
            "[server]\nworkers = 2\nadmin = '127.0.0.1:0'\nstate_dir = 'state'\ntrusted_proxies = ['127.0.0.1']\n\
             [[listeners]]\nname = 'http'\naddress = '127.0.0.1:0'\n\
             [legacy]\nclient_address = 'none'\naddress = '{}'\n[upstreams.app]\nservers = ['{}']\n{}{cohorts}",
            old.address(),
            new.url(),
            ZONES.map(zone).concat()
        );
        let proxy = Proxy::start(binary(), &config);
        proxy.status();
        Self { proxy, _origins: [new, old] }
    }

    #[track_caller]
    fn cohort(&self, args: &[&str]) -> String {
        let ran = self.proxy.cli("cohort", args);
        assert_eq!(ran.code, 0, "{ran:?}");
        ran.stdout
    }

    fn serves(&self, zone: &str, client: &str) -> bool {
        let request = format!("GET / HTTP/1.1\r\nHost: {zone}\r\nX-Forwarded-For: {client}\r\n\r\n");
        let answer = self.proxy.connect().send(request).response();
        assert_eq!(answer.status(), 200);
        answer.text() == "new"
    }

    fn zones_served(&self) -> String {
        ZONES.into_iter().filter(|zone| self.serves(zone, "192.0.2.1")).collect::<Vec<_>>().join(" ")
    }
}

const ZONES: [&str; 4] = ["blog", "docs", "mail", "shop"];
