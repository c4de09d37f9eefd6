//! The four modules with each other, with the firewall, and in shadow mode.

use phasegate_testbed::{Origin, Proxy, Site, eventually, one_zone};
use serde_json::json;

use crate::{auth::rig::*, binary};

/// Each way to log in has a path of its own, and all name the user in `X-User`.
fn rules(keys: &Origin, service: &Origin) -> String {
    let rule = |module, path| {
        format!("[[zones.shop.modules.{module}.rules]]\nwhen = 'http.request.uri.path eq \"{path}\"'")
    };
    [
        "[[zones.shop.modules.cors.rules]]\norigins = ['https://app.example']".into(),
        format!("{}\naction = 'block'", rule("firewall", "/blocked")),
        format!(
            "{}\nuser_header = 'X-User'\nusers.bo = '{}'",
            rule("basic_auth", "/basic"),
            htpasswd("-m", "sesame")
        ),
        format!(
            "{}\nclaim_headers.X-User = 'sub'\ntimeout = '30s'\njwks_url = '{}'",
            rule("jwt", "/jwt"),
            keys.url()
        ),
        format!(
            "{}\nupstream_headers = ['X-User']\ntimeout = '30s'\nurl = '{}'",
            rule("forward_auth", "/forward"),
            service.url()
        ),
    ]
    .join("\n")
}

fn request(start: &str, headers: &str) -> String {
    format!("{start} HTTP/1.1\r\nHost: a\r\n{headers}\r\n\r\n")
}

#[test]
fn a_client_never_names_itself_in_any_spelling_on_any_path() {
    let keys = Origin::saying(&json!({ "keys": [jwk("p256")] }).to_string());
    let service = Origin::new().answering(|_| response(200, "X-User: cy\r\n", ""));
    let origin = Origin::new().answering(|request| {
        response(
            200,
            "",
            &["x-user", "x_user", "x.user"].map(|name| request.headers(name)).concat().join("+"),
        )
    });
    let all = rules(&keys, &service);
    let bearer = format!("Bearer {}", token("ES256", "p256", json!({}), claims()));
    let forged = "X-User: root\r\nx_user: root\r\nX.USER: root\r\nx-user: root";
    let cases =
        [("/basic", basic("bo", "sesame"), "bo"), ("/jwt", bearer, "ada"), ("/forward", "a".into(), "cy")];
    for (at, (path, authorization, user)) in cases.iter().enumerate() {
        let alone = format!("[[{}", all.split("[[").nth(3 + at).unwrap());
        for rules in [&alone, &all] {
            let proxy = Proxy::start(binary(), &(one_zone(&origin.url(), "") + rules));
            let seen = |path, more| {
                let headers = format!("Authorization: {authorization}\r\n{forged}{more}");
                proxy.connect().send(request(&format!("GET {path}"), &headers)).response().text()
            };
            assert_eq!(
                [seen(*path, ""), seen(path, "\r\nConnection: x-user"), seen("/open", "")],
                [user, user, ""]
            );
        }
    }
}

#[test]
fn a_login_guards_a_path_of_the_upstream_by_every_way_to_it() {
    let (keys, service) = (Origin::new(), Origin::new().answering(|_| response(401, "", "")));
    let rewrites = "\n[zones.shop.modules.rewrites]\n\
                    rules = [{ prefix = '/api/', path = '/' }, { prefix = '/old', path = '/' }]";
    let (proxy, _origin) = start(&(rules(&keys, &service) + rewrites));
    for way in ["", "/api", "/old", "/api/x/.."] {
        for (path, status) in [("/basic", 401), ("/jwt", 401), ("/forward", 401), ("/open", 200)] {
            assert_eq!(proxy.connect().get("a", &format!("{way}{path}")).status(), status, "{way}{path}");
        }
    }
}

#[test]
fn a_login_without_rules_does_not_load() {
    for module in ["basic_auth", "jwt", "forward_auth"] {
        for keys in ["", "rules = []"] {
            let table = format!("[zones.shop.modules.{module}]");
            let config = format!("{}{table}\n{keys}", one_zone("http://127.0.0.1:1", ""));
            let ran = Site::new(binary(), &config).cli("check", &[]);
            assert_eq!(ran.code, 1, "{ran:?}");
            assert_has(&ran.stderr, "guards nothing");
            assert_has(&ran.stderr, &table);
        }
    }
}

#[test]
fn a_page_can_read_the_maintenance_answer() {
    let (proxy, _origin) = start(
        "[[zones.shop.modules.cors.rules]]\norigins = ['https://app.example']\n\
         [zones.shop.modules.maintenance]",
    );
    let headers = "Origin: https://app.example\r\nAccess-Control-Request-Method: GET";
    for (start, status) in [("OPTIONS /", 204), ("GET /", 503)] {
        let answer = proxy.connect().send(request(start, headers)).response();
        assert_eq!(
            (answer.status(), answer.header("access-control-allow-origin")),
            (status, Some("https://app.example"))
        );
    }
}

#[test]
fn preflights_need_no_login_and_pages_can_read_errors() {
    let service = Origin::new().answering(|_| "nonsense\r\n\r\n");
    let (proxy, _origin) = start(&rules(&service, &service));
    let mut client = proxy.connect();
    let origin = "Origin: https://app.example";
    for (path, status) in [("/basic", 401), ("/jwt", 401), ("/forward", 503), ("/blocked", 403)] {
        let refused = client.send(request(&format!("GET {path}"), origin)).response();
        assert_eq!(
            (refused.status(), refused.header("access-control-allow-origin"), refused.header("vary")),
            (status, Some("https://app.example"), Some("Origin"))
        );
        let preflight =
            request(&format!("OPTIONS {path}"), &format!("{origin}\r\nAccess-Control-Request-Method: GET"));
        assert_eq!(client.send(preflight).response().status(), if path == "/blocked" { 403 } else { 204 });
        assert_eq!(client.send(request(&format!("OPTIONS {path}"), origin)).response().status(), status);
    }
}

#[test]
fn shadow_mode_checks_passwords_and_skips_what_needs_a_fetch() {
    let (unasked, legacy) =
        (Origin::new(), Origin::new().answering(|_| response(200, "Vary: Origin\r\nX-Up: 200\r\n", "")));
    let table = format!(
        "[legacy]\nclient_address = 'none'\naddress = '{}'\nupstream_status_header = 'x-up'",
        legacy.address()
    );
    let config = one_zone(&unasked.url(), &table) + "mode = 'shadow'\n" + &rules(&unasked, &unasked);
    let proxy = Proxy::start(binary(), &config);
    let bearer = format!("Bearer {}", token("ES256", "p256", json!({}), claims()));
    for (path, authorization, series, count) in [
        ("/basic", basic("bo", "sesame"), r#"phasegate_shadow_total{result="match""#, 1.0),
        ("/basic", basic("bo", "barley"), r#"phasegate_shadow_total{result="mismatch""#, 1.0),
        ("/jwt", bearer, r#"phasegate_shadow_skipped_total{reason="fetch""#, 1.0),
        ("/forward", "a".into(), r#"phasegate_shadow_skipped_total{reason="fetch""#, 2.0),
    ] {
        let request = request(&format!("GET {path}"), &format!("Authorization: {authorization}"));
        assert_eq!(proxy.connect().send(request).response().status(), 200);
        eventually(series, || (proxy.metric(series) == count).then_some(()));
    }
    assert_eq!(proxy.metric("phasegate_shadow_total"), 2.0);
    assert!(!unasked.has_waiting_connection());
}
