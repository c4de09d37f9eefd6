//! What the zone's own `response` phases say of a response limits how it is shared.

use phasegate_testbed::eventually;

use crate::cache::rig::*;

const ANN: &str = "Cookie: session=ann\r\n";
const BOB: &str = "Cookie: session=bob\r\n";
const SIGNED_IN: &str = r#"http.cookie contains "session=""#;

fn rule(when: &str, edit: &str) -> String {
    format!("[[zones.shop.modules.headers.response]]\nwhen = '{when}'\n{edit}\n")
}

fn private(when: &str) -> String {
    rule(when, "set = { cache-control = 'private' }")
}

#[test]
fn a_refusal_in_any_header_keeps_a_response_out() {
    let edits = [
        "set.cache-control = 'private, max-age=60'",
        "add.cache-control = 'no-store'",
        "set.cdn-cache-control = 'no-store'",
        "set.surrogate-control = 'no-store'",
        "set.x-accel-expires = '0'",
        "add.vary = '*'",
    ];
    let rules = edits
        .iter()
        .enumerate()
        .map(|(at, edit)| rule(&format!(r#"http.request.uri.path eq "/{at}""#), edit));
    let rig = Rig::counting(&rules.collect::<String>(), "CDN-Cache-Control: max-age=600\r\n");
    for (at, edit) in edits.iter().enumerate() {
        let [first, second] = [0; 2].map(|_| rig.get(&format!("/{at}"), ""));
        assert_ne!(first.text(), second.text(), "{edit}");
        assert!(!status(&first).contains("stored"), "{edit}");
    }
    assert_eq!(rig.get("/other", "").text(), rig.get("/other", "").text());
}

#[test]
fn a_cookie_of_the_zones_an_overruled_refusal_and_one_for_browsers_keep_nothing_out() {
    for rules in [
        rule("not ssl", "add.set-cookie = 'id={{request_id}}'"),
        private("not ssl") + &rule("not ssl", "set.cache-control = 'max-age=1'"),
        rule("not ssl", "set = { cache-control = 'no-store', cdn-cache-control = 'max-age=600' }"),
    ] {
        let rig = Rig::counting(&rules, FRESH);
        let [miss, hit] = [0; 2].map(|_| rig.get("/", ""));
        assert_eq!(hit.text(), "1", "{rules}");
        assert!(miss.headers("set-cookie").iter().all(|first| !hit.headers("set-cookie").contains(first)));
    }
}

#[test]
fn a_request_that_a_rule_makes_private_neither_gives_nor_takes() {
    let rig = Rig::counting(&private(SIGNED_IN), FRESH);
    assert_eq!([ANN, "", BOB, "", ANN].map(|who| rig.get("/", who).text()), ["1", "2", "3", "2", "4"]);
}

#[test]
fn a_rule_sees_the_whole_response_and_not_the_part_that_one_client_gets() {
    let rig =
        Rig::counting(&private("http.response.code eq 200"), "Cache-Control: max-age=600\r\nETag: \"v\"\r\n");
    assert_eq!(rig.get("/", "If-None-Match: \"v\"\r\n").status(), 304);
    assert_eq!(rig.get("/", "").text(), "2");
}

#[test]
fn a_fetch_is_shared_only_if_it_is_private_for_neither_request() {
    for (fetching, waiting) in [(ANN, ""), ("", ANN)] {
        let (origin, proxy) = by_hand(&private(SIGNED_IN));
        let answer = |body| reply(200, &format!("{FRESH}Connection: close\r\n"), body);
        let mut first = ask(&proxy, "/", fetching);
        let mut upstream = fetched(&origin);
        let mut second = ask_and_wait(&proxy, "/", waiting);
        upstream.send(answer("first"));
        fetched(&origin).send(answer("second"));
        assert_eq!([first.response().text(), second.response().text()], ["first", "second"]);
    }
}

#[test]
fn a_vary_of_the_zones_keeps_variants_apart() {
    let rig = Rig::counting(&rule("not ssl", "add.vary = 'Cookie'"), FRESH);
    assert_eq!([ANN, BOB, ANN, "", BOB].map(|who| rig.get("/", who).text()), ["1", "2", "1", "3", "2"]);

    let rig = Rig::counting(&rule(SIGNED_IN, "add.vary = 'Cookie'"), FRESH);
    assert_eq!(["", ANN, BOB, ""].map(|who| rig.get("/", who).text()), ["1", "2", "3", "4"]);
}

#[test]
fn a_stale_response_stands_in_for_no_private_request() {
    let rig = Rig::new(&format!("stale_if_error = '1h'\n{}", private(SIGNED_IN)), |_, number| match number {
        1 => reply(200, "Cache-Control: max-age=60\r\nAge: 61\r\n", "old"),
        _ => reply(503, "", "down"),
    });
    assert_eq!(["", ANN, ""].map(|who| rig.get("/", who).text()), ["old", "down", "old"]);
}

#[test]
fn a_refresh_stores_nothing_that_a_rule_makes_private() {
    // The rule reads what only the route's phase, through its module value, makes of the response.
    let modules = format!(
        "stale_while_revalidate = '1h'\n\
         [[zones.shop.modules.routes.rules]]\nupstream = 'app'\nredirects = [{{ from = '/in', to = '/account' }}]\n{}",
        private(r#"any(http.response.headers["location"][*] eq "/account")"#)
    );
    let rig = Rig::new(&modules, |_, number| match number {
        1 => reply(200, "Cache-Control: max-age=60\r\nAge: 61\r\n", "old"),
        2 => reply(200, &format!("{FRESH}Location: /in\r\n"), "ann's"),
        _ => reply(200, FRESH, "new"),
    });
    assert_eq!(["", ANN].map(|who| rig.get("/", who).text()), ["old", "old"]);
    let next = eventually("the refresh ends", || Some(rig.get("/", "").text()).filter(|it| it != "old"));
    assert_eq!(next, "new");
}
