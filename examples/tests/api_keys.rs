use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use phasegate::kit::{Request, Test};
use phasegate_examples::api_keys::{ApiKeys, FindKey, Key};
use phasegate_testbed::{Message, Origin, Proxy, Site};

use crate::site;

const ON: &str = "[zones.shop.modules.api_keys]\n";
/// The SHA-256 of `one`, `two` and `three`.
const DIGESTS: [&str; 3] = [
    "7692c3ad3540bb803c020b3aee66cd8887123234ea0c6e7143c0add73ff431ed",
    "3fc4ccfe745870e2c0d99f71f30ff0656c8dedd41cc1d7d3d376b0dbe685e2f3",
    "8b5b9db0c13db24256c829aa364aa90c6d2eba318b9232a4ab9313b954d3555f",
];

pub(crate) fn with_keys(site: Site) -> Site {
    let keys = [("shop", "free", 2), ("shop", "gold", 3), ("other", "gold", 9)];
    for (digest, (zone, plan, limit)) in DIGESTS.iter().zip(keys) {
        let key = format!(
            r#"{{"zone": "{zone}", "owner": "{plan}-customer", "plan": "{plan}", "per_minute": {limit}}}"#
        );
        site.write(&format!("keys/{digest}.json"), key);
    }
    site
}

pub(crate) fn get(proxy: &Proxy, key: &str, path: &str) -> Message {
    proxy.connect().send(format!("GET {path} HTTP/1.1\r\nHost: a\r\nX-Api-Key: {key}\r\n\r\n")).response()
}

#[test]
fn each_key_has_its_own_limit_and_opens_one_zone() {
    let origin = Origin::new().answering(|request| {
        format!(
            "HTTP/1.1 {} OK\r\nContent-Length: 0\r\n\r\n",
            if request.header("x-api-key").is_some() { 500 } else { 200 }
        )
    });
    let proxy = with_keys(site(&origin, ON)).start();
    let statuses = |key| [(); 4].map(|()| get(&proxy, key, "/").status());
    assert_eq!(statuses("one"), [200, 200, 429, 429]);
    assert_eq!(statuses("two"), [200, 200, 200, 429]);
    assert_eq!(statuses("three"), [401; 4]);
    assert_eq!(statuses("four"), [401; 4]);
    assert_eq!(proxy.connect().get("a", "/").status(), 401);
}

#[test]
fn the_stock_firewall_names_the_plan_and_so_runs_after_the_keys() {
    let rule = r#"[[zones.shop.modules.firewall.rules]]
        when = 'api_key.plan eq "free" and http.request.uri.path eq "/export"'
        action = "block""#;
    let origin = Origin::saying("data");
    let proxy = with_keys(site(&origin, &format!("{ON}{rule}"))).start();
    assert_eq!(
        [get(&proxy, "one", "/export"), get(&proxy, "two", "/export")].map(|it| it.status()),
        [403, 200]
    );
}

#[test]
fn a_service_that_fails_or_hangs_lets_nobody_in() {
    let origin = Origin::saying("data");
    let site = site(&origin, ON);
    site.write(&format!("keys/{}.json", DIGESTS[0]), "{");
    // Nobody writes to the pipe, so only the deadline ends the call.
    let pipe = site.path(&format!("keys/{}.json", DIGESTS[1]));
    assert!(std::process::Command::new("mkfifo").arg(pipe).status().unwrap().success());
    let proxy = site.start();
    assert_eq!([get(&proxy, "one", "/"), get(&proxy, "two", "/")].map(|it| it.status()), [503, 503]);
}

#[test]
fn the_kit_plays_the_service() {
    let mut test = Test::new::<ApiKeys>("");
    test.effect(|asked: FindKey| {
        let key = Key { zone: "test".into(), owner: "acme".into(), plan: "free".into(), per_minute: 1 };
        Some((asked.sha256 == DIGESTS[0]).then_some(key))
    });
    assert!(test.send(Request::get("/").header("x-api-key", "one")).is_authenticated);
    assert_eq!(test.send(Request::get("/").header("x-api-key", "two")).status, 401);
}

#[test]
fn a_capture_records_the_services_answer_and_explain_replays_it() {
    let origin = Origin::saying("data");
    let proxy = with_keys(site(&origin, ON)).start();
    proxy.status();
    let mut capture = proxy.command("capture");
    capture.args(["true", "--count", "1"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut capture = capture.spawn().unwrap();
    BufReader::new(capture.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    assert_eq!(get(&proxy, "one", "/").status(), 200);
    proxy.write("captures.json", capture.wait_with_output().unwrap().stdout);

    std::fs::remove_dir_all(proxy.path("keys")).unwrap();
    let ran = proxy.cli("explain", &["--capture", "captures.json", "-H", "X-Api-Key: one"]);
    assert!(ran.stdout.contains("(recorded)") && ran.stdout.contains("same outcome as live"), "{ran}");
}
