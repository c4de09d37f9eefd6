//! `legacy_when`, and what never falls back.

use phasegate_testbed::Origin;

use crate::fallback::{
    nginx::Nginx,
    rig::{CHECKOUT, played, shop, site},
};

#[test]
fn legacy_when_sees_the_normal_form_and_the_legacy_proxy_the_spelling() {
    let app = Origin::saying("app");
    let legacy = Origin::new().answering(|request| {
        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{}", request.target().len(), request.target())
    });
    let proxy = site(legacy.address(), &shop(&app, CHECKOUT)).start();
    let mut client = proxy.connect();
    for target in ["//checkout", "/a%2F..%2Fcheckout", "/x/..;/checkout", "/x\\..\\checkout", "/%2563heckout"]
    {
        assert_eq!(client.get("shop.example", target).text(), target);
        let closed = target.replace("checkout", "admin").replace("63heckout", "61dmin");
        assert_eq!(client.get("shop.example", &closed).status(), 403, "{closed}");
    }
    assert_eq!(client.get("shop.example", "/checkout/../cart").text(), "app");
}

#[test]
fn a_path_that_nginx_reads_as_a_closed_one_meets_the_firewall() {
    let servers =
        "server { listen HERE; location /admin { return 200 admin; } location / { return 200 other; } }";
    let (nginx, app) = (Nginx::new().start(servers), Origin::new());
    let proxy = site(nginx.address(), &shop(&app, CHECKOUT)).start();
    for target in [
        "/admin/..;/checkout",
        "/admin\\..\\checkout",
        "/admin/%252e%252e/checkout",
        "/%61dmin/..%3b/checkout",
        "/x/../admin/..;/checkout",
    ] {
        assert_eq!(nginx.connect().get("shop.example", target).text(), "admin", "{target}");
        assert_eq!(proxy.connect().get("shop.example", target).status(), 403, "{target}");
    }
    assert_eq!(proxy.connect().get("shop.example", "/cart/../checkout").text(), "other");
}

#[test]
fn a_path_that_only_we_read_as_matching_meets_the_firewall() {
    let (app, legacy) = (Origin::new(), Origin::saying("legacy"));
    let rule = r#"legacy_when = 'ends_with(http.request.uri.path, ".php")'"#;
    let proxy = site(legacy.address(), &shop(&app, rule)).start();
    let mut client = proxy.connect();
    assert_eq!(client.get("shop.example", "/admin/a.php;x").status(), 403);
    assert_eq!(client.get("shop.example", "/a.php;x").text(), "legacy");
}

#[test]
fn protection_runs_before_a_hand_over_except_where_a_rollback_needs_none() {
    let (app, legacy) = (Origin::new(), Origin::saying("legacy"));
    let tidy = "[zones.shop.modules.normalization]\nlowercase = true\naction = 'redirect'\n[cohorts.none]\nshare = 0";
    for (keys, status) in [
        ("legacy_when = 'true'", 403),
        ("mode = 'legacy'", 403),
        ("mode = 'shadow'", 200),
        ("cohort = 'none'", 200),
    ] {
        let proxy = site(legacy.address(), &(shop(&app, keys) + tidy)).start();
        assert_eq!(proxy.connect().get("shop.example", "/admin").status(), status, "{keys}");
        assert_eq!(proxy.connect().get("shop.example", "/Cart").text(), "legacy", "{keys}");
    }
}

#[test]
fn a_changed_path_is_still_judged_as_the_legacy_proxy_reads_it() {
    let (app, legacy) = (Origin::new(), Origin::saying("legacy"));
    let rule = r#"legacy_when = 'ends_with(http.request.uri.path, "/checkout")'"#;
    for (module, start) in [
        ("[[zones.shop.modules.rewrites.rules]]\nprefix = '/app/'\npath = '/'", "/app"),
        ("[zones.shop.modules.normalization]\nlowercase = true", ""),
    ] {
        let proxy = site(legacy.address(), &(shop(&app, rule) + module)).start();
        let get = |path| proxy.connect().get("shop.example", &format!("{start}{path}"));
        assert_eq!(get("/admin/..;/checkout").status(), 403, "{module}");
        assert_eq!(get("/cart/..;/checkout").text(), "legacy", "{module}");
    }
}

#[test]
fn legacy_when_sees_the_headers_as_they_came() {
    let (app, legacy) = (Origin::saying("app"), Origin::saying("legacy"));
    let rule = r#"legacy_when = 'http.x_forwarded_for ne ""'"#;
    let proxy = site(legacy.address(), &shop(&app, rule)).start();
    let mut client = proxy.connect();
    assert_eq!(client.get("shop.example", "/").text(), "app");
    client.send("GET / HTTP/1.1\r\nHost: shop.example\r\nX-Forwarded-For: 192.0.2.9\r\n\r\n");
    assert_eq!(client.response().text(), "legacy");
}

#[test]
fn a_request_that_an_upstream_has_seen_never_falls_back() {
    let app = Origin::new();
    let (legacy, proxy) = played(&shop(&app, CHECKOUT));
    for (answer, status) in [("", 502), ("nonsense\r\n\r\n", 502), ("HTTP/1.1 503 Busy\r\n\r\n", 503)] {
        let mut client = proxy.connect();
        client.send("POST / HTTP/1.1\r\nHost: shop.example\r\nContent-Length: 1\r\n\r\nx");
        let mut upstream = app.accept();
        upstream.request();
        upstream.send(answer);
        drop(upstream);
        assert_eq!(client.response().status(), status);
    }
    assert!(!legacy.has_waiting_connection());
}

#[test]
fn a_broken_zone_gives_503_and_never_falls_back() {
    let legacy = Origin::new();
    let site = site(legacy.address(), "");
    let config = std::fs::read_to_string(site.path("phasegate.toml")).unwrap();
    site.write("phasegate.toml", config.replace("[server]", "[server]\nzones_dir = 'zones'"));
    site.write("zones/fine.toml", "hosts = ['fine.example']\nmode = 'legacy'");
    let proxy = site.start();
    proxy.address("http");
    proxy.write("zones/typo.toml", "hosts = ['typo.example']\n[modules.firewal]");
    let invalid = "hosts = ['bad.example']\non_unknown = 'legacy'\nmode = 'legacy'\nmax_body_size = true";
    proxy.write("zones/invalid.toml", invalid);
    assert_eq!(proxy.cli("reload", &[]).code, 1);
    for host in ["typo.example", "bad.example"] {
        assert_eq!(proxy.connect().get(host, "/").status(), 503, "{host}");
        assert_eq!(proxy.connect().get(host, " /odd").status(), 400, "{host}");
    }
    assert!(!legacy.has_waiting_connection());
}
