//! Rate limits, health and metrics outlive a restart and a reload.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    thread,
};

use phasegate_testbed::{Origin, Proxy};
use rustix::process::Signal;

use crate::restarts::{load::under_load, support::*};

fn limit(path: &str, requests: u32) -> String {
    format!(
        "[[zones.shop.modules.rate_limit.rules]]\nwhen = 'http.request.uri.path eq \"{path}\"'\n\
         requests = {requests}\nper = '1h'\n"
    )
}

const OTHER_ZONE: &str = "[zones.blog]\nhosts = ['blog.example']\nupstream = 'app'\n[zones.shop]";

#[test]
fn rate_limits_keep_their_counts_even_when_reordered() {
    let origin = echo(Origin::new());
    let (login, search) = (limit("/login", 3), limit("/search", 2));
    let proxy = start(site(&origin, "", &format!("{login}{search}")));
    let status = |path| proxy.get("shop.example", path).status();
    assert_eq!([status("/login"), status("/search")], [200, 200]);

    proxy.edit(&format!("{login}{search}"), &format!("{search}{login}"));
    proxy.edit("[zones.shop]", OTHER_ZONE);
    proxy.reload();
    assert_eq!([status("/login"), status("/search"), status("/search")], [200, 200, 429]);

    proxy.edit(&format!("{search}{login}"), &format!("{login}{search}"));
    proxy.restart();
    proxy.restart();
    assert_eq!([status("/login"), status("/login"), status("/search")], [200, 429, 429]);
}

/// Makes `app` of `sick` and a good server, waits until `sick` is out, and sees that it stays out.
fn assert_stays_out(sick: &Origin, keys: &str, asked: &AtomicU32) {
    let good = Origin::saying("good");
    let site = site(&good, "", "");
    site.edit(&format!("'{}']", good.url()), &format!("'{}', '{}']\n{keys}", good.url(), sick.url()));
    let proxy = start(site);
    let is_up = format!("phasegate_upstream_server_up{{upstream=\"app\",server=\"{}\"}}", sick.address());
    until("it is out", || {
        proxy.get("a", "/");
        proxy.metrics().contains(&format!("{is_up} 0"))
    });
    let before = asked.load(Relaxed);
    // From here on, no number of checks could take it out anew.
    proxy.edit("failures = 1", "failures = 1000");
    proxy.edit("[zones.shop]", OTHER_ZONE);
    for verb in ["reload", "restart", "restart"] {
        succeeded(proxy.cli(verb, &[]));
        assert!(proxy.metrics().contains(&format!("{is_up} 0")), "after {verb}");
        (0..6).for_each(|_| assert_eq!(proxy.get("a", "/").text(), "good"));
    }
    assert_eq!(asked.load(Relaxed), before);
}

/// A server that answers everything with `answer`, and how often it was asked for `/`.
fn counting(answer: &'static str) -> (Origin, Arc<AtomicU32>) {
    let asked = Arc::new(AtomicU32::new(0));
    let count = asked.clone();
    let origin = Origin::new().answering(move |request| {
        count.fetch_add((request.target() == "/").into(), Relaxed);
        answer
    });
    (origin, asked)
}

#[test]
fn ejected_server_stays_out() {
    let (sick, asked) = counting("not HTTP\r\n\r\n");
    assert_stays_out(&sick, "passive_health = { failures = 1, eject_for = '1h' }", &asked);
}

#[test]
fn server_that_fails_its_checks_stays_out() {
    let (sick, asked) = counting("HTTP/1.1 500 Sick\r\nContent-Length: 0\r\n\r\n");
    assert_stays_out(&sick, "health_check = { path = '/health', failures = 1 }", &asked);
}

fn counters(proxy: &Proxy) -> BTreeMap<String, f64> {
    let metrics = proxy.metrics();
    let series =
        metrics.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
    let is_counter = |name: &str| name.contains("_total") || name.contains("duration_seconds");
    series
        .filter(|(name, _)| is_counter(name))
        .map(|(name, value)| (name.into(), value.parse().unwrap()))
        .collect()
}

#[test]
fn no_counter_falls_or_vanishes() {
    let (origin, chat) = (echo(Origin::new()), Origin::new());
    let rest = format!(
        "[upstreams.chat]\nservers = ['{}']\n[zones.chat]\nhosts = ['chat.example']\nupstream = 'chat'\n{}",
        chat.url(),
        limit("/login", 1)
    );
    let proxy = start(site(&origin, "", &rest));
    assert_eq!([0, 1].map(|_| proxy.get("a", "/login").status()), [200, 429]);
    let mut waiting = proxy.connect();
    waiting.send("GET / HTTP/1.1\r\nHost: chat.example\r\n\r\n");
    let (_upstream, first) = (chat.accept(), proxy.pid());

    under_load(proxy.address("http"), || {
        thread::scope(|scope| {
            let operator = scope.spawn(|| {
                proxy.edit(&rest, "");
                for _ in 0..5 {
                    proxy.reload();
                    assert_eq!(proxy.cli("restart", &["--binary", "/bin/true"]).code, 1);
                    proxy.restart();
                }
                signal(first, Signal::KILL);
                until("all have ended", || proxy.draining().is_empty());
            });
            let (mut before, mut is_last) = (counters(&proxy), false);
            while !is_last {
                is_last = operator.is_finished();
                let now = counters(&proxy);
                for (name, value) in &before {
                    // Sums of seconds are rounded differently as generations end.
                    assert!(
                        now.get(name).is_some_and(|now| *now >= value - 1e-9),
                        "{name}: {value}, {now:?}"
                    );
                }
                before = now;
            }
        })
    });
    assert_eq!(proxy.metric("phasegate_reloads_total"), 5.0);
}

#[test]
fn each_request_is_counted_once_whichever_generation_serves_it() {
    let origin = echo(Origin::new());
    let proxy = start(site(&origin, "", ""));
    let mut kept = Vec::new();
    for _ in 0..3 {
        kept.push(proxy.connect());
        proxy.wait_for_connections(1);
        proxy.get("a", "/");
        proxy.restart();
    }
    kept.iter_mut().for_each(|client| assert_eq!(client.get("a", "/").status(), 200));
    drop(kept);
    until("all have ended", || proxy.draining().is_empty());
    assert_eq!(proxy.metric("phasegate_requests_total"), 6.0);
    assert_eq!(proxy.metric("phasegate_open_connections"), 0.0);
}
