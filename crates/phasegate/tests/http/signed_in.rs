//! NTLM and Negotiate sign in a connection, which must then stay with its client.

use phasegate_testbed::{Origin, one_zone};

use crate::http::rig::site;

const GET: &str = "GET / HTTP/1.1\r\nHost: shop.example\r\n\r\n";
const PAGE: &str = "HTTP/1.1 200 OK\r\nCache-Control: max-age=60\r\nContent-Length: 3\r\n\r\nada";

fn signing_in(scheme: &str) -> String {
    format!("GET /in HTTP/1.1\r\nHost: shop.example\r\nAuthorization: {scheme} YWRh\r\n\r\n")
}

#[test]
fn a_signed_in_connection_serves_its_client_alone_and_closes_with_it() {
    let origin = Origin::new();
    let served = one_zone(&origin.url(), "keepalive_timeout = '5m'");
    let cached = served.clone() + "[zones.shop.modules.cache]";
    let handed_over = format!(
        "{served}mode = 'legacy'\n[legacy]\naddress = '{}'\nclient_address = 'header'\nkeepalive_timeout = '5m'",
        origin.address()
    );
    for (config, scheme) in [(served, "NTLM"), (cached, "negotiate"), (handed_over, "NTLM")] {
        let proxy = site(&config).start();
        let mut ada = proxy.connect();
        ada.send(signing_in(scheme));
        let mut hers = origin.accept();
        for _ in 0..2 {
            hers.head();
            hers.send(PAGE);
            assert_eq!(ada.response().text(), "ada");
            ada.send(GET);
        }
        hers.head();
        hers.send(PAGE);
        ada.response();

        let mut eve = proxy.connect();
        eve.send(GET);
        assert_eq!(origin.accept().head().header("authorization"), None);
        drop(ada);
        assert_eq!(hers.rest().unwrap_or_default(), b"");
    }
}

#[test]
fn the_handshake_stays_with_one_server() {
    let (one, two) = (Origin::saying("one"), Origin::saying("two"));
    let proxy = site(&one_zone(&format!("{}', '{}", one.url(), two.url()), "")).start();
    let mut ada = proxy.connect();
    let answers =
        [signing_in("NTLM"), signing_in("NTLM"), GET.into()].map(|it| ada.send(it).response().text());
    assert!(answers.iter().all(|answer| *answer == answers[0]), "{answers:?}");
}

#[test]
fn a_service_is_not_asked_about_anybody_else_on_that_connection() {
    let (origin, service) = (Origin::saying("page"), Origin::new());
    let rule =
        format!("[[zones.shop.modules.forward_auth.rules]]\nurl = '{}/'\ntimeout = '30s'", service.url());
    let proxy = site(&(one_zone(&origin.url(), "") + &rule)).start();
    let mut ada = proxy.connect();
    ada.send(signing_in("Negotiate"));
    let mut asked = service.accept();
    asked.head();
    asked.send("HTTP/1.1 204 No Content\r\n\r\n");
    assert_eq!(ada.response().status(), 200);
    assert_eq!(asked.rest().unwrap_or_default(), b"");
}
