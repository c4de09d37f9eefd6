//! What goes wrong behind a proxy without the lines that the report names, and not with them.

use crate::import::{
    requests::{Request, echo},
    rig::{Migrated, Site},
};

const REAL_IP: &[&str] = &["+ set_real_ip_from", "+ real_ip_header"];

fn status(site: &Site, migrated: &Migrated, client: u8) -> u16 {
    Request { client, ..Request::get("http://a.example/static/a.css") }.send(site, migrated.front).status()
}

#[test]
fn a_loopback_allow_list_opens_without_the_real_ip_lines() {
    let site =
        Site::new("server { listen 80; location / { allow 127.0.0.1; deny all; root @DIR@/www; ssi on; } }");
    assert_eq!(status(&site, &site.migrated_without(REAL_IP, &[]), 9), 200);

    let migrated = site.migrated();
    assert_eq!([9, 1].map(|client| status(&site, &migrated, client)), [403, 200]);
    assert!(migrated.imported.stderr.contains("loopback allow-lists open"));
}

#[test]
fn rate_limits_merge_without_the_real_ip_lines() {
    let site = Site::new(
        "limit_req_zone $binary_remote_addr zone=all:1m rate=1r/m;
         server { listen 80; location / { limit_req zone=all; root @DIR@/www; } }",
    );
    let merged = site.migrated_without(REAL_IP, &[]);
    assert_eq!([2, 3].map(|client| status(&site, &merged, client)), [200, 503]);

    let migrated = site.migrated();
    assert_eq!([2, 3, 2].map(|client| status(&site, &migrated, client)), [200, 200, 503]);
}

#[test]
fn an_https_redirect_loops_unless_tls_is_kept_to_nginx() {
    let site = Site::new(
        "server { listen 80; return 301 https://$host$request_uri; }
         server { listen 443 ssl; ssl_certificate site.pem; ssl_certificate_key site.key; root @DIR@/www; ssi on; }",
    );
    let url = "https://a.example/static/a.css";
    let looping = site.migrated_without(&["tls_address", "tls = "], &[]);
    assert_eq!(Request::get(url).send(&site, looping.front).header("location"), Some(url));

    assert_eq!(Request::get(url).send(&site, site.migrated().front).status(), 200);
}

#[test]
fn redirects_name_the_hidden_port_without_port_in_redirect() {
    let site = Site::new("server { listen 80; root @DIR@/www; ssi on; }");
    let location = |migrated: Migrated| {
        Request::get("http://a.example/static")
            .send(&site, migrated.front)
            .header("location")
            .unwrap()
            .to_owned()
    };
    assert!(location(site.migrated_without(&["+ port_in_redirect"], &[])).starts_with("http://a.example:"));
    assert_eq!(location(site.migrated()), "http://a.example/static/");
}

#[test]
fn an_approximate_limit_lets_the_same_burst_pass() {
    let origin = echo("one");
    let site = Site::new(&format!(
        "limit_req_zone $binary_remote_addr zone=all:1m rate=1r/m; limit_req_status 429;
         server {{ listen 80; location / {{ limit_req zone=all burst=2 nodelay; proxy_pass {}; }} }}",
        origin.url()
    ));
    let (alone, migrated) = (site.alone(), site.migrated_without(&[], &["--approximate-limits"]));
    for (front, server) in [(alone.front, true), (migrated.front, false)] {
        let answers = [(); 4].map(|()| Request::get("http://a.example/").send(&site, front));
        assert_eq!(answers.each_ref().map(|answer| answer.status()), [200, 200, 200, 429]);
        assert_eq!(answers[3].header("server").is_some(), server);
    }
    assert!(migrated.imported.stderr.contains("Rate limits are approximate"));
}

#[test]
fn the_default_limit_on_bodies_holds() {
    let origin = echo("one");
    let site = Site::new(&format!("server {{ listen 80; location / {{ proxy_pass {}; }} }}", origin.url()));
    let migrated = site.migrated();
    let post = |length: usize, body| {
        let headers = format!("Content-Length: {length}\r\n");
        Request { method: "POST", headers, body, ..Request::get("http://a.example/") }
            .send(&site, migrated.front)
    };
    assert_eq!(post(1 << 20, "x".repeat(1 << 20)).status(), 200);
    assert_eq!(post((1 << 20) + 1, String::new()).status(), 413);
}

#[test]
fn off_the_usual_ports_both_proxies_redirect_relatively() {
    let origin = echo("one");
    let site = Site::new(&format!(
        "server {{ listen 8000; location /app/ {{ proxy_pass {}; }} location /old {{ return 301 /new; }} }}",
        origin.url()
    ));
    let migrated = site.migrated();
    for (path, location) in [("/app", "/app/"), ("/old", "/new"), ("/app/to-self", "/app/next?a=1")] {
        // A request that brings `Via` goes to NGINX.
        for (headers, is_by_nginx) in [("", false), ("Via: 1.1 cache\r\n", true)] {
            let request =
                Request { headers: headers.into(), ..Request::get(&format!("http://a.example{path}")) };
            let answer = request.send(&site, migrated.front);
            assert_eq!(
                (answer.header("location"), answer.header("server").is_some()),
                (Some(location), is_by_nginx)
            );
        }
    }
}
