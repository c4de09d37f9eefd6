//! Backup servers, `retry_on`, and health checks on a port of their own.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use phasegate_testbed::{Origin, Proxy, one_zone};

use super::{answer, post, site};

/// `others` are tried before `backup`.
fn with_backup(others: &[String], backup: &Origin, keys: &str) -> Proxy {
    let servers =
        format!("{others:?}").replace(']', &format!(", {{ url = '{}', backup = true }}]", backup.url()));
    Proxy::start(crate::binary(), &one_zone("x", keys).replace("['x']", &servers))
}

#[test]
fn a_backup_serves_only_when_no_other_server_can() {
    let main = Origin::saying("main");
    let backup = Origin::saying("backup");
    let dead = |count| Vec::from_iter((0..count).map(|number| format!("unix:dead-{number}.sock")));
    for (others, wanted) in [([dead(1), vec![main.url()]].concat(), "main"), (dead(5), "backup")] {
        let proxy = with_backup(&others, &backup, "");
        for _ in 0..8 {
            assert_eq!(post(&mut proxy.connect(), "/", "", b"a").text(), wanted);
        }
    }
}

#[test]
fn a_listed_status_or_a_timeout_repeats_a_get_but_never_a_post() {
    let busy = Origin::new().answering(|request| answer(request.target()[1..].parse().unwrap(), "", "busy"));
    let silent = Origin::new();
    let asked = Arc::new(AtomicUsize::new(0));
    let count = asked.clone();
    let backup = Origin::new().answering(move |_| {
        count.fetch_add(1, Relaxed);
        answer(200, "", "backup")
    });
    let keys = "retry_on = [503, 'timeout']\nheader_timeout = '2s'\npassive_health = { failures = 0 }";
    let proxy = with_backup(&[busy.url()], &backup, keys);
    assert_eq!(["/503", "/500"].map(|target| proxy.connect().get("a", target).text()), ["backup", "busy"]);
    assert_eq!(post(&mut proxy.connect(), "/503", "", b"a").text(), "busy");

    let proxy = with_backup(&[silent.url()], &backup, keys);
    assert_eq!(proxy.connect().get("a", "/").text(), "backup");
    assert_eq!(post(&mut proxy.connect(), "/", "", b"a").status(), 504);
    assert_eq!(asked.load(Relaxed), 2);
}

#[test]
fn the_last_server_s_own_answer_reaches_the_client() {
    let [first, last] = ["first", "last"].map(|name| Origin::new().answering(move |_| answer(503, "", name)));
    assert_eq!(with_backup(&[first.url()], &last, "retry_on = [503]").connect().get("a", "/").text(), "last");
}

#[test]
fn a_health_check_asks_its_own_port() {
    let main = Origin::saying("main");
    let status = Origin::new().answering(|_| answer(503, "", ""));
    let keys = format!("health_check = {{ port = {}, interval = '50ms' }}", status.address().port());
    site(&main.url(), &keys, "")
        .start()
        .wait_for_log(&format!("{} fails its health check on port", main.address()));
}
