//! A client cannot forge what the proxy vouches for, and a loop ends early.

use phasegate_testbed::{Origin, Proxy, one_zone};
use proptest::{prelude::*, test_runner::TestRunner};

use crate::http::{
    protection::seeded,
    rig::{echo, echoed, site},
};

fn ask(proxy: &Proxy, host: &str, lines: &str) -> phasegate_testbed::Message {
    proxy.connect().send(format!("GET / HTTP/1.1\r\nHost: {host}\r\n{lines}\r\n")).response()
}

const LOGIN: &str = "hosts = ['staff.example']\nupstream = 'same_server'\n\
                     [[zones.staff.modules.basic_auth.rules]]\nusers = {}\nuser_header = 'X-User'\n";

#[test]
fn no_spelling_of_a_vouched_header_reaches_the_upstream() {
    let origin = echo();
    let zones = format!(
        "[[zones.shop.modules.headers.request]]\nset = {{ x-tier = 'free' }}\nremove = ['x-internal']\n\
         [upstreams.same_server]\nservers = ['{}']\n[zones.staff]\n{LOGIN}",
        origin.url()
    );
    let proxy = site(&(one_zone(&origin.url(), "") + &zones)).start();
    let names = [
        "x-forwarded-for",
        "x-forwarded-proto",
        "x-forwarded-host",
        "x-forwarded-port",
        "x-forwarded-user",
        "forwarded",
        "x-real-ip",
        "true-client-ip",
        "x-original-url",
        "x-request-id",
        "x-client-cert-sha256",
        "proxy",
        "x-tier",
        "x-internal",
        "x-user",
    ];
    let spellings = (prop::sample::select(names.to_vec()), "[-_.~]", any::<bool>());
    let checked = TestRunner::new(ProptestConfig { cases: 200, ..seeded() }).run(
        &spellings,
        |(name, dash, is_upper)| {
            let name = if is_upper { name.to_uppercase() } else { name.into() }.replace('-', &dash);
            let request =
                echoed(ask(&proxy, "shop.example", &format!("{name}: forged\r\nX-Other_Name: kept\r\n")));
            prop_assert!(
                !request.head.contains("forged") && request.head.contains("kept"),
                "{}",
                request.head
            );
            Ok(())
        },
    );
    checked.unwrap();
}

#[test]
fn a_login_takes_no_header_from_the_requests_to_another_server() {
    let (origin, other) = (echo(), Origin::new());
    let zones = format!("[upstreams.same_server]\nservers = ['{}']\n[zones.staff]\n{LOGIN}", other.url());
    let proxy = site(&(one_zone(&origin.url(), "") + &zones)).start();
    assert_eq!(echoed(ask(&proxy, "shop.example", "X-User: ada\r\n")).header("x-user"), Some("ada"));
}

#[test]
fn a_trusted_peer_is_believed_in_plain_spelling_only() {
    let origin = echo();
    let config = one_zone(&origin.url(), "").replace("[server]", "[server]\ntrusted_proxies = ['127.0.0.1']");
    let lines = "X-Forwarded-Port: 8443\r\nX_Forwarded_Port: 1\r\nProxy: a\r\nX-Forwarded-Proto: wss\r\n";
    let request = echoed(ask(&site(&config).start(), "shop.example", lines));
    assert_eq!(
        ["x-forwarded-port", "x_forwarded_port", "proxy", "x-forwarded-proto"]
            .map(|name| request.header(name)),
        [Some("8443"), None, None, Some("https")]
    );
}

#[test]
fn the_word_on_credentials_passes_only_between_tiers() {
    let origin = Origin::new().answering(|request| {
        let seen = request.header("phasegate-credentials").unwrap_or("no");
        format!("HTTP/1.1 200 OK\r\nPhasegate-Credentials: ?1\r\nContent-Length: 2\r\n\r\n{seen}")
    });
    let proxy = site(&one_zone(&origin.url(), "")).start();
    let direct = ask(&proxy, "shop.example", "Phasegate-Credentials: ?1\r\n");
    assert_eq!((&*direct.text(), direct.header("phasegate-credentials")), ("no", None));
    let by_edge = ask(&proxy, "shop.example", "Phasegate-Credentials: ?1\r\nVia: 1.1 phasegate\r\n");
    assert_eq!((&*by_edge.text(), by_edge.header("phasegate-credentials")), ("?1", Some("?1")));

    let echo = Origin::new().answering(|request| {
        let seen = request.header("phasegate_credentials").or(request.header("phasegate.credentials"));
        format!("HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}", seen.unwrap_or("no"))
    });
    let alone = site(&one_zone(&echo.url(), "")).start();
    for via in ["", "Via: 1.1 phasegate\r\n"] {
        let lines = format!("Phasegate_Credentials: ?1\r\nPhasegate.Credentials: ?1\r\n{via}");
        assert_eq!(ask(&alone, "shop.example", &lines).text(), "no");
    }

    let no_via = "[zones.shop.modules.cache]\n[[zones.shop.modules.headers.request]]\nremove = ['via']";
    let edge = site(&(one_zone(&format!("http://{}", proxy.address("http")), "") + no_via)).start();
    for _ in 0..2 {
        let through_both = ask(&edge, "shop.example", "");
        assert!(
            through_both
                .header("cache-status")
                .is_some_and(|it| !it.contains("stored") && !it.contains("hit"))
        );
        assert_eq!(through_both.header("phasegate-credentials"), None);
    }
}

#[test]
fn a_loop_through_an_upstream_or_a_service_ends_early() {
    let placeholder = "http://127.0.0.1:1";
    let service =
        format!("[[zones.shop.modules.forward_auth.rules]]\nurl = '{placeholder}/'\ntimeout = '30s'");
    let no_id = "[[zones.shop.modules.headers.request]]\nremove = ['x-request-id']";
    for (zone, status) in [("", 508), (no_id, 508), (&*service, 502)] {
        let config = one_zone(placeholder, "") + zone;
        let proxy = site(&config).start();
        proxy.write(
            "phasegate.toml",
            config.replace(placeholder, &format!("http://{}", proxy.address("http"))),
        );
        assert_eq!(proxy.cli("reload", &[]).code, 0);
        assert_eq!(ask(&proxy, "shop.example", "").status(), status);
        assert!(proxy.metric("phasegate_connections_total") < if zone == no_id { 500.0 } else { 20.0 });
    }
}
