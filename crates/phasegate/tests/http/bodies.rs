use crate::http::rig::each_streaming_pair;
use crate::http::{
    peer::Protocol::{Http1, Http2},
    rig::{Rig, complete, each_pair},
};

#[test]
fn an_upload_of_unknown_length_ends_once() {
    each_pair("", |mut rig| {
        rig.client.begin("POST /").data("a").data("b").end("");
        assert_eq!(complete(&mut rig.client, &mut rig.upstream).text(), "ab");
        rig.client.begin("GET /").end("");
        assert_eq!(complete(&mut rig.client, &mut rig.upstream).header("transfer-encoding"), None);
        rig.assert_in_step();
    });
}

#[test]
fn a_client_that_expects_continue_hears_at_once() {
    each_pair("max_body_size = 10", |mut rig| {
        assert_eq!(rig.client.begin("PUT /\nExpect: 100-continue\nContent-Length: 2").head().status(), 100);
        rig.client.data("hi").end("");
        assert_eq!(complete(&mut rig.client, &mut rig.upstream).text(), "hi");
        rig.assert_in_step();
        assert_eq!(rig.client.begin("PUT /\nExpect: 100-continue\nContent-Length: 11").head().status(), 413);
    });
}

#[test]
fn early_hints_arrive_before_the_response_exists() {
    each_pair("", |mut rig| {
        rig.client.send("GET /");
        rig.upstream.receive();
        rig.upstream.send(if rig.to == Http1 {
            "103\nLink: </a>\nContent-Length: 3"
        } else {
            "103\nLink: </a>"
        });
        let hints = rig.client.head();
        assert_eq!(
            (hints.status(), hints.header("link"), hints.header("content-length")),
            (103, Some("</a>"), None)
        );
        rig.upstream.send_with("200", "page");
        let response = rig.client.receive();
        assert_eq!((response.status(), &*response.text(), response.header("link")), (200, "page", None));
        rig.assert_in_step();
    });
}

#[test]
fn bodiless_answers_keep_their_length_and_gain_no_framing() {
    each_pair("", |mut rig| {
        for (method, status, length) in [("HEAD", 200, "7"), ("GET", 304, "7"), ("GET", 204, "0")] {
            for length in [None, Some(length)] {
                rig.client.send(&format!("{method} /"));
                rig.upstream.receive();
                let line = length.map(|length| format!("\nContent-Length: {length}"));
                rig.upstream.send(&format!("{status}{}", line.unwrap_or_default()));
                let head = rig.client.head();
                assert_eq!((head.status(), head.header("content-length")), (status, length));
                assert_eq!(head.header("transfer-encoding"), None);
                assert!(rig.from == Http1 || rig.client.has_ended());
                rig.assert_in_step();
            }
        }
    });
}

#[test]
fn unannounced_trailers_pass_both_ways_but_cannot_forge_our_headers() {
    each_pair("", |mut rig| {
        rig.client.begin("POST /\nTE: trailers").data("a").end("sum: 1\nx-forwarded-for: 192.0.2.1");
        let request = rig.upstream.receive();
        assert_eq!((&*request.trailers, request.header("te")), ("sum: 1\r\n", Some("trailers")));
        rig.upstream.begin("200").data("b").end("grpc-status: 0");
        assert_eq!(rig.client.receive().trailers, "grpc-status: 0\r\n");
        rig.assert_in_step();
    });
}

#[test]
fn trailers_cannot_name_a_user_or_bring_other_credentials() {
    for (module, keys) in [
        ("basic_auth", "users = {}\nuser_header = 'X-User'"),
        ("jwt", "jwks_url = 'http://127.0.0.1:1'\nclaim_headers.X-User = 'sub'"),
        ("forward_auth", "url = 'http://127.0.0.1:1'\nupstream_headers = ['X-User']"),
    ] {
        // The rule covers no request here, so nothing is fetched.
        let when = r#"when = 'http.request.uri.path eq "/closed"'"#;
        each_pair(&format!("[[zones.shop.modules.{module}.rules]]\n{when}\n{keys}"), |mut rig| {
            let forged = "x-user: root\nx_user: root\nx.user: root\nauthorization: Bearer forged";
            for (sent, passed) in [(format!("{forged}\nsum: 1"), "sum: 1\r\n"), (forged.into(), "")] {
                rig.client.begin("POST /").data("a").end(&sent);
                assert_eq!(complete(&mut rig.client, &mut rig.upstream).trailers, passed, "{module}");
            }
        });
    }
}

#[test]
fn trailers_cannot_bring_back_what_a_rule_sets_or_removes() {
    let rules = "[[zones.shop.modules.headers.request]]\nset.x-set = '1'\nadd.x-add = '1'\n\
                 [[zones.shop.modules.headers.request]]\nremove = ['x-gone']\n\
                 when = 'len(http.request.headers[\"x-gone\"][0]) gt 0'\n\
                 [[zones.shop.modules.rewrites.rules]]\npath = '/new'\nheaders.x-was = 'old'";
    each_pair(rules, |mut rig| {
        rig.client.begin("POST /").data("a").end("x-set: 2\nx_set: 2\nx-gone: 2\nx-was: 2\nx-add: 2");
        assert_eq!(complete(&mut rig.client, &mut rig.upstream).trailers, "x-add: 2\r\n");
    });
}

#[test]
fn announced_trailers_after_a_length_reach_http1_in_chunks() {
    let mut rig = Rig::new(Http2, Http1, "");
    rig.client.begin("POST /\ncontent-length: 1\ntrailer: sum").data("a").end("sum: 1");
    assert_eq!(complete(&mut rig.client, &mut rig.upstream).trailers, "sum: 1\r\n");

    let mut rig = Rig::new(Http1, Http2, "");
    rig.client.send("GET /");
    rig.upstream.receive();
    rig.upstream.begin("200\ncontent-length: 1\ntrailer: sum").data("a").end("sum: 1");
    assert_eq!(rig.client.receive().trailers, "sum: 1\r\n");
}

#[test]
fn a_grpc_error_stays_one_headers_frame() {
    let mut rig = Rig::new(Http2, Http2, "");
    rig.client.begin("POST /a.B/C\nte: trailers").data("a").end("");
    rig.upstream.receive();
    rig.upstream.send("200\ncontent-type: application/grpc\ngrpc-status: 5");
    let head = rig.client.head();
    assert_eq!((head.header("grpc-status"), head.header("content-length")), (Some("5"), None));
    assert!(rig.client.has_ended());
}

#[test]
fn a_stream_gives_its_head_and_each_event_as_they_come() {
    each_pair("", |mut rig| {
        rig.client.send("GET /");
        rig.upstream.receive();
        rig.upstream.begin("200\nContent-Type: text/event-stream");
        assert_eq!(rig.client.head().status(), 200);
        for event in ["data: 1\n\n", "data: 2\n\n"] {
            rig.upstream.data(event);
            assert_eq!(rig.client.piece(), event.as_bytes());
        }
        rig.upstream.end("");
        assert_eq!(rig.client.rest().text(), "");
        rig.assert_in_step();
    });
}

#[test]
fn an_early_413_reaches_a_client_that_is_still_uploading() {
    each_streaming_pair("", |Rig { mut client, mut upstream, from, proxy: _proxy, .. }| {
        let origin = std::thread::spawn(move || {
            upstream.head();
            upstream.piece();
            upstream.send_with("413", "too large");
        });
        let sent = client.begin("POST /\nContent-Length: 30000000").try_data(&vec![0; 30_000_000]);
        assert!(sent.is_ok() || from == Http2, "{sent:?}");
        let response = client.receive();
        assert_eq!((response.status(), &*response.text()), (413, "too large"));
        origin.join().unwrap();
    });
}

#[test]
fn a_response_that_stops_early_never_looks_whole() {
    for head in ["200", "200\nContent-Length: 9"] {
        each_pair("", |mut rig| {
            rig.client.send("GET /");
            rig.upstream.receive();
            rig.upstream.begin(head).data("part");
            rig.upstream.break_off();
            // An HTTP/2 reset may overtake the head.
            if let Ok(response) = rig.client.try_receive() {
                assert_eq!((rig.to, response.status()), (Http2, 502));
            }
        });
    }
}

#[test]
fn an_upload_that_stops_early_never_looks_whole() {
    each_streaming_pair("", |mut rig| {
        rig.client.begin("POST /").data("part");
        let Rig { client, mut upstream, proxy: _proxy, .. } = rig;
        upstream.head();
        assert_eq!(upstream.piece(), b"part");
        client.break_off();
        assert!(upstream.is_cut_short());
    });
}
