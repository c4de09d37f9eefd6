use phasegate_testbed::{Connection, Message, Origin, Proxy, Site, eventually, one_zone};

use crate::{
    binary,
    status_page::{
        browser::{open, render, rows, section},
        scene::{HOSTILE_PATH, HOSTILE_ZONE, Scene, wait_for},
    },
};

fn fetch(proxy: &Proxy, target: &str) -> Message {
    Connection::to(proxy.address("admin")).get("admin", target)
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[test]
fn a_browser_reads_nothing_under_a_public_name_until_that_is_listed() {
    let config = one_zone("http://127.0.0.1:1", "");
    let proxy = Proxy::start(binary(), &config);
    let shown =
        |path| open(&format!("http://rebound.example:{}{path}", proxy.address("admin").port()))[0].clone();
    for path in ["/", "/metrics"] {
        assert_has(&shown(path), "add the name to server.admin_hosts");
    }
    proxy.write("phasegate.toml", config.replace("[server]", "[server]\nadmin_hosts = ['Rebound.example']"));
    assert_eq!(proxy.cli("reload", &[]).code, 0);
    assert_has(&shown("/"), "<h2>Requests</h2>");

    proxy.write("phasegate.toml", config.replace("[server]", "[server]\nadmin_hosts = ['*.example']"));
    assert_has(&proxy.cli("reload", &[]).stderr, "write one whole name");
}

#[test]
fn scrapers_and_health_checks_may_use_any_name() {
    let proxy = Proxy::start(binary(), &one_zone("http://127.0.0.1:1", ""));
    let statuses = |host: &str, more: &str| {
        ["/", "/metrics", "/healthz"].map(|path| {
            let request = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n{more}\r\n");
            Connection::to(proxy.address("admin")).send(request).response().status()
        })
    };
    let browser = "Accept-Encoding: gzip, deflate\r\n";
    for host in ["10.0.0.1:9901", "[::1]:9901", "LOCALHOST.", "edge-3", "edge.ns.svc.cluster.local"] {
        assert_eq!(statuses(host, browser), [200; 3], "{host}");
    }
    for host in ["a.example", "127.0.0.1.a.example", "localhost.a.example:9901", "a!b.example"] {
        assert_eq!(statuses(host, browser), [421, 421, 200], "{host}");
        assert_eq!(statuses(host, "Accept-Encoding: identity\r\nRange: bytes=0-\r\n"), [421, 421, 200]);
        assert_eq!(statuses(host, "Accept-Encoding: gzip\r\n"), [421, 200, 200], "{host}");
        assert_eq!(statuses(host, ""), [421, 200, 200], "{host}");
    }
}

#[test]
fn a_wrong_zone_shows_no_secret_on_the_page_or_in_the_log() {
    let config = one_zone("http://127.0.0.1:1", "").replace("[server]", "[server]\nzones_dir = 'zones'");
    let site = Site::new(binary(), &config);
    for (name, rule) in [
        ("a", "forward_auth.rules = [{ url = 'http://svc:hush/word@a/?key=hush' }]"),
        ("b", "basic_auth.rules = [{ users = { ada = 'hush', bo = 'hush-too' } }]"),
        ("c", "headers.request = [{ set = { x-edge = 'hush-word' }, wehn = 'ssl' }]"),
    ] {
        site.write(&format!("zones/{name}.toml"), format!("hosts = ['{name}']\nmodules.{rule}"));
    }
    let proxy = site.start();
    proxy.wait_for_log("zones/c.toml:2");
    for said in [fetch(&proxy, "/").text(), proxy.log(), proxy.cli("check", &[]).stderr] {
        assert!(
            said.contains("zones/b.toml:2:47") && said.contains("REDACTED") && !said.contains("hush"),
            "{said}"
        );
    }
}

#[test]
fn chromium_shows_a_migration_across_a_restart() {
    let scene = Scene::after_traffic();
    let (proxy, first_pid) = (&scene.proxy, scene.proxy.status()["pid"].clone());
    let mut holding = proxy.connect();
    holding.get("shop", "/");
    wait_for(proxy, "phasegate_requests_total", 20.0);
    wait_for(proxy, "phasegate_open_connections", 1.0);
    assert_eq!(proxy.cli("restart", &[]).code, 0);
    proxy.write("zones/blog.toml", "hosts = ['blog']\nupstream = 'ap' # s3cret\n");
    proxy.write("zones/new.toml", "hosts = ['new']\nupstream = 'ap'\n");
    proxy.cli("reload", &[]);
    let dom = render(proxy);

    assert_has(section(&dom, "served"), "<strong>60.0%</strong> in the last 5 minutes · 12 of 20 requests");
    assert_has(section(&dom, "served"), "<rect data-part=\"served\"");
    assert_has(section(&dom, "fell-back"), "<strong>40.0%</strong>");
    for reason in ["unknown_host", "shadow", "unknown_config"] {
        assert_has(section(&dom, "fell-back"), &format!("<rect data-part=\"{reason}\""));
    }
    assert_eq!(
        rows(&dom, "reasons"),
        [
            "unknown_host | No zone has the host | 5 | 25.0%",
            "shadow | The zone is in shadow mode | 2 | 10.0%",
            "unknown_config | The zone holds unknown config | 1 | 5.0%",
        ]
    );
    assert_eq!(rows(&dom, "cohorts"), ["free | the config | 25% | 25%"]);

    let mismatch = &rows(&dom, "mismatches")[0];
    assert!(mismatch.starts_with(HOSTILE_ZONE) && mismatch.ends_with(" | 2"), "{mismatch}");
    assert_has(mismatch, &format!("GET shadowed{HOSTILE_PATH}"));
    assert!(!dom.contains("<script") && !dom.contains("<img"), "{dom}");

    let zones = rows(&dom, "zones");
    assert_eq!(zones.len(), 3, "{zones:?}");
    assert_has(&zones[0], "new | broken");
    assert_has(&zones[1], "blog | held back");
    assert_has(&zones[1], "blog.toml:2:");
    assert_has(&zones[2], "ahead | unknown config");
    assert_has(&zones[2], "teleport");
    assert!(!dom.contains("s3cret"), "{zones:?}");

    let upstreams = rows(&dom, "upstreams");
    assert_eq!(upstreams[0], format!("dead | {} | down | 1 | 1", scene.dead));
    assert!(upstreams[1].starts_with("@legacy | ") && upstreams[1].ends_with("up | 8 | 0"), "{upstreams:?}");
    let draining = &rows(&dom, "draining")[0];
    assert!(
        draining.starts_with(&format!("1 | {first_pid} | ")) && draining.ends_with("| 1 | 0"),
        "{draining}"
    );

    // What the old generation serves to its end is added once.
    holding.get("shop", "/");
    drop(holding);
    let page = eventually("the old generation has ended", || {
        Some(fetch(proxy, "/").text()).filter(|page| rows(page, "draining").is_empty())
    });
    assert_has(section(&page, "served"), "13 of 21 requests");
}

#[test]
fn no_traffic_is_a_gap_and_a_request_shows_at_once() {
    let origin = Origin::saying("ok");
    let proxy = Proxy::start(binary(), &one_zone(&origin.url(), ""));
    let page = fetch(&proxy, "/").text();
    assert_has(section(&page, "errors"), "<strong class=\"\">no traffic</strong>");
    assert!(!page.contains("<rect"), "{page}");

    proxy.connect().get("a", "/");
    wait_for(&proxy, "phasegate_requests_total", 1.0);
    let page = fetch(&proxy, "/").text();
    assert_has(section(&page, "requests"), "<rect");
    assert_has(section(&page, "errors"), ">0%</strong>");
}

#[test]
fn errors_lead_and_the_cards_of_a_migration_need_a_legacy_proxy() {
    let origin = Origin::new()
        .answering(|request| format!("HTTP/1.1 {} X\r\nContent-Length: 0\r\n\r\n", &request.target()[1..]));
    let proxy = Proxy::start(binary(), &one_zone(&origin.url(), ""));
    for path in ["/200", "/200", "/404", "/500", "/502"] {
        proxy.connect().get("a", path);
    }
    wait_for(&proxy, "phasegate_requests_total", 5.0);
    let page = fetch(&proxy, "/").text();
    assert_has(section(&page, "errors"), r#"<strong class="bad">40.0%</strong>"#);
    assert_has(section(&page, "top-zones"), "shop");
    assert!(!page.contains("Served by Phasegate") && !page.contains(r#"id="fell-back""#), "{page}");
}

#[test]
fn the_policy_allows_only_the_pages_own_style_and_refreshing_can_be_paused() {
    let origin = Origin::new();
    let proxy = Proxy::start(binary(), &one_zone(&origin.url(), ""));
    let (answer, paused) = (fetch(&proxy, "/"), fetch(&proxy, "/?paused").text());
    let page = answer.text();
    let nonce = page.split_once("<style nonce=\"").unwrap().1.split_once('"').unwrap().0;
    let closed = "base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    let policy = format!("default-src 'none'; style-src 'nonce-{nonce}'; {closed}");
    assert_eq!(answer.header("content-security-policy"), Some(&*policy));
    assert_eq!(answer.header("content-type"), Some("text/html; charset=utf-8"));
    assert_has(&page, r#"<meta http-equiv="refresh" content="10">"#);
    assert!(!paused.contains("http-equiv") && !paused.contains(nonce), "{paused}");
}

#[test]
fn a_long_list_is_capped_and_says_so() {
    let origin = Origin::new();
    let site = Site::new(
        binary(),
        &one_zone(&origin.url(), "zones = ['*']").replace("workers", "zones_dir = 'zones'\nworkers"),
    );
    site.write("zones/0.toml", "hosts = ['zero']\nupstream = 'app'\n");
    let proxy = site.start();
    proxy.wait_for_log("listening on ");
    (0..25).for_each(|zone| _ = proxy.write(&format!("zones/{zone}.toml"), "hosts = ["));
    proxy.cli("reload", &[]);
    let page = fetch(&proxy, "/").text();
    assert_eq!(rows(&page, "zones").len(), 20);
    assert_has(section(&page, "zones"), "Showing the first 20 of 25.");
}
