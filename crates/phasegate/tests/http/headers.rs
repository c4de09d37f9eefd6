use crate::http::{
    peer::Protocol::{Http1, Http2},
    rig::{Rig, each_pair},
};

#[test]
fn split_cookies_are_joined_and_modules_see_one_host() {
    let zone = "[[zones.shop.modules.headers.request]]\n\
                when = 'http.cookie eq \"a=1; b=2\"'\nset = { x-seen = '{{host}}' }";
    for to in [Http1, Http2] {
        let request =
            Rig::new(Http2, to, zone).forward("GET /\nhost: shop.example:8080\ncookie: a=1\ncookie: b=2");
        assert_eq!(request.headers("cookie"), ["a=1; b=2"]);
        assert_eq!(request.header("x-seen"), Some("shop.example"));
    }
}

#[test]
fn the_authority_takes_the_upstreams_form_and_a_get_has_no_framing() {
    each_pair("", |mut rig| {
        rig.client.send("GET /\nHost: shop.example:8080");
        let request = rig.upstream.head();
        if rig.to == Http1 {
            assert_eq!(request.headers("host"), ["shop.example:8080"]);
        } else {
            assert_eq!(
                (request.first_line(), request.header("host")),
                ("GET / HTTP/2 shop.example:8080", None)
            );
            assert!(rig.upstream.has_ended());
        }
        assert_eq!((request.header("transfer-encoding"), request.header("content-length")), (None, None));
    });
}

#[test]
fn hop_by_hop_headers_pass_in_neither_direction() {
    let hop = "Connection: keep-alive, X-Hop, X-Forwarded-For\nX-Hop: 1\nKeep-Alive: timeout=9";
    each_pair("", |mut rig| {
        rig.client.send(&if rig.from == Http1 { format!("GET /\n{hop}") } else { "GET /".into() });
        let request = rig.upstream.receive();
        assert_eq!(request.headers("x-forwarded-for"), ["127.0.0.1"]);
        rig.upstream.send(&if rig.to == Http1 { format!("204\n{hop}") } else { "204".into() });
        for message in [request, rig.client.receive()] {
            assert_eq!(["connection", "x-hop", "keep-alive"].map(|name| message.header(name)), [None; 3]);
        }
        rig.assert_in_step();
    });
}

#[test]
fn repeated_headers_stay_apart_and_keep_their_spelling() {
    each_pair("", |mut rig| {
        rig.client.send("GET /\nX-CSRF-TOKEN: t");
        let name = if (rig.from, rig.to) == (Http1, Http1) { "X-CSRF-TOKEN: t" } else { "x-csrf-token: t" };
        assert!(rig.upstream.receive().head.contains(name));
        rig.upstream.send("204\nSet-Cookie: a=1\nSet-Cookie: b=2");
        assert_eq!(rig.client.receive().headers("set-cookie"), ["a=1", "b=2"]);
    });
}

#[test]
fn max_forwards_counts_down_for_options_and_trace() {
    each_pair("", |mut rig| {
        for (method, sent, left) in [("OPTIONS", 2, "1"), ("TRACE", 1, "0"), ("GET", 0, "0")] {
            assert_eq!(
                rig.forward(&format!("{method} /\nMax-Forwards: {sent}")).headers("max-forwards"),
                [left]
            );
        }
        assert_eq!(rig.client.send("OPTIONS /\nMax-Forwards: 0").receive().status(), 204);
        assert_eq!(rig.client.send("TRACE /\nMax-Forwards: 0").receive().status(), 501);
        rig.assert_in_step();
    });
}

#[test]
fn a_cache_adds_via_and_a_rule_can_remove_it() {
    let cache = "[zones.shop.modules.cache]\n";
    let via = |zone: &str| Rig::new(Http2, Http1, zone).forward("GET /\nvia: 1.1 a").headers("via").join("|");
    assert_eq!(via(""), "1.1 a");
    assert_eq!(via(cache), "1.1 a, 2 phasegate");
    assert_eq!(via(&format!("{cache}[[zones.shop.modules.headers.request]]\nremove = ['via']")), "");
}

#[test]
fn an_upgrade_to_h2c_is_declined() {
    for to in [Http1, Http2] {
        let mut rig = Rig::new(Http1, to, "");
        let request =
            rig.forward("GET /\nConnection: Upgrade, HTTP2-Settings\nUpgrade: h2c\nHTTP2-Settings: AAA");
        assert_eq!(["upgrade", "http2-settings", "connection"].map(|name| request.header(name)), [None; 3]);
        rig.assert_in_step();
    }
}
