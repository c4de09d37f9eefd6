use crate::http::rig::each_streaming_pair;
use crate::http::rig::{complete, each_pair};

const GUARDED: &str = r#"
    [zones.shop.modules.firewall]
    body = { limit = 8, on_larger = "inspect" }
    rules = [{ when = 'http.request.body.raw contains "evil" and http.request.uri.path eq "/form"', action = "block" }]
"#;

#[test]
fn an_upload_to_an_unguarded_path_streams() {
    each_streaming_pair(GUARDED, |mut rig| {
        rig.client.begin("POST /upload").data("evil");
        rig.upstream.head();
        assert_eq!(rig.upstream.piece(), b"evil");
        rig.client.end("");
        rig.upstream.rest();
        rig.upstream.send_with("200", "ok");
        assert_eq!(rig.client.receive().status(), 200);
        rig.assert_in_step();
    });
}

#[test]
fn an_inspected_body_reaches_the_upstream_whole() {
    each_pair(GUARDED, |mut rig| {
        for pieces in [["", "short"], ["1234", "5678"], ["123456789", "evil, past the limit"]] {
            rig.client.begin("POST /form");
            for piece in pieces.iter().filter(|piece| !piece.is_empty()) {
                rig.client.data(piece);
            }
            rig.client.end("");
            assert_eq!(complete(&mut rig.client, &mut rig.upstream).text(), pieces.concat());
            rig.assert_in_step();
        }
    });
}

#[test]
fn a_match_is_found_across_pieces() {
    each_pair(GUARDED, |mut rig| {
        rig.client.begin("POST /form").data("an ev").data("il").end("");
        assert_eq!(rig.client.receive().status(), 403);
        rig.assert_in_step();
    });
}

#[test]
fn a_client_that_expects_continue_is_asked_once_for_the_body() {
    each_pair(GUARDED, |mut rig| {
        let head = "POST /form\nExpect: 100-continue\nContent-Length: 4";
        assert_eq!(rig.client.begin(head).head().status(), 100);
        rig.client.data("good").end("");
        assert_eq!(complete(&mut rig.client, &mut rig.upstream).text(), "good");
        assert_eq!(rig.client.begin(head).head().status(), 100);
        assert_eq!(rig.client.data("evil").end("").receive().status(), 403);
        rig.assert_in_step();
    });
}
