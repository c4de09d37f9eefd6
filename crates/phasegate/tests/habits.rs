//! What people bring along from NGINX either works or is refused with advice.

use std::process::Command;

use phasegate_testbed::{Connection, Origin, Site, one_zone, program};

use crate::binary;

fn site(config: &str) -> Site {
    Site::new(binary(), config)
}

/// Makes `NAME.pem` and `NAME.key` the way that every guide does.
fn self_sign(site: &Site, name: &str, subject_alt_name: &str) {
    let made = Command::new(program("openssl", "apt-get install openssl"))
        .args(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext".split(' '),
        )
        .arg(format!("subjectAltName={subject_alt_name}"))
        .args(["-out", &format!("{name}.pem"), "-keyout", &format!("{name}.key")])
        .current_dir(site.path(""))
        .output();
    assert!(made.unwrap().status.success());
}

fn with_tls(config: &str) -> String {
    config.replace("name = 'http'", "name = 'http'\ncertificates = [{ cert = 'own.pem', key = 'own.key' }]")
}

#[test]
fn settings_that_would_silently_mean_something_else_are_refused() {
    for (keys, advice) in [
        ("max_body_size = 0", "for no real limit"),
        ("[limits]\nmax_body_size = '0k'", "for no real limit"),
        ("[zones.other]\nhosts = ['_']\nupstream = 'app'", r#"write "*""#),
        (
            "modules.firewall.rules = [{ when = 'http.request.uri.path eq \"/admin/*\"', action = 'block' }]",
            "wildcard",
        ),
        ("modules.redirects.rules = [{ to = 'https://example.com$request_uri' }]", "{{raw_path}}"),
        ("modules.headers.request = [{ set = { x-real-ip = '$remote_addr' } }]", "write {{ip}}"),
        ("modules.headers.request = [{ remove = ['x-*'] }]", "list each header"),
    ] {
        let ran = site(&(one_zone("http://127.0.0.1:1", "") + keys)).cli("check", &[]);
        assert!(ran.code == 1 && ran.stderr.contains(advice), "{keys}: {ran:?}");
    }
}

#[test]
fn a_dollar_sign_that_is_no_variable_is_text() {
    let keys = "modules.headers.response = [{ set = { x-price = '$5 $hostile' } }]";
    assert_eq!(site(&(one_zone("http://127.0.0.1:1", "") + keys)).cli("check", &[]).code, 0);
}

#[test]
fn plain_http_on_a_tls_port_is_told_so() {
    let site = site(&with_tls(&one_zone("http://127.0.0.1:1", "")));
    self_sign(&site, "own", "DNS:localhost");
    let proxy = site.start();
    let response = Connection::to(proxy.address("http")).get("localhost", "/");
    assert_eq!((response.status(), &*response.text()), (400, "This port speaks TLS; use https://\n"));
}

#[test]
fn a_self_signed_upstream_is_trusted_by_its_own_certificate_and_for_its_own_name() {
    let origin = Origin::saying("hello");
    let upstream = site(&with_tls(&one_zone(&origin.url(), "")));
    self_sign(&upstream, "own", "IP:127.0.0.1");
    self_sign(&upstream, "stranger", "IP:127.0.0.1");
    let upstream = upstream.start();

    let status = |ca: &str, more: &str| {
        let tls = format!("tls = {{ ca = '{}' {more} }}", upstream.path(ca).display());
        let proxy = site(&one_zone(&format!("https://{}", upstream.address("http")), &tls)).start();
        proxy.connect().get("shop.example", "/").status()
    };
    assert_eq!(status("own.pem", ""), 200);
    assert_eq!(status("stranger.pem", ""), 502);
    assert_eq!(status("own.pem", ", server_name = 'other.example'"), 502);
}
