use phasegate_engine::kit::{Request, Response, Test};
use phasegate_module::prelude::*;

module!(Peek { limit: usize } "peek" Closed (Wide, Narrow));
phase!(Wide: Peek in Rewrite, (Body,) => (LogField,), |_, mut cx| cx.emit(seen(cx.get(Body))),
    fn body_limit(zone: &Peek) -> usize {
        zone.limit
    }
);
phase!(Narrow: Peek in Protect, (Body,) => (LogField,), |_, mut cx| cx.emit(seen(cx.get(Body))));

fn seen(body: BodyPrefix) -> LogField {
    LogField("seen", format!("{} {}", body.bytes.len(), body.is_complete).into())
}

module!(Wrap {} "wrap" Open (Twice,));
phase!(Twice: Wrap in Response, () => (TransformBody,), |_, mut cx| {
    cx.emit(TransformBody::new(Close(b')')));
    cx.emit(TransformBody::new(Close(b']')));
});

/// Writes its byte after each piece that it gets, and a dot at the end.
struct Close(u8);

impl Transform for Close {
    fn piece(&mut self, piece: &[u8], out: &mut Vec<u8>) {
        out.extend([piece, &[self.0]].concat());
    }

    fn finish(&mut self, out: &mut Vec<u8>) {
        out.push(b'.');
    }
}

#[test]
fn each_phase_sees_the_body_up_to_its_own_limit() {
    for (limit, length, expected) in [
        (4, 0, ["0 true", "0 true"]),
        (4, 4, ["4 true", "4 true"]),
        (4, 5, ["4 false", "5 true"]),
        (100_000, 65_537, ["65537 true", "65536 false"]),
        (1 << 30, (16 << 20) + 1, ["16777216 false", "65536 false"]),
    ] {
        let outcome =
            Test::new::<Peek>(&format!("limit = {limit}")).send(Request::post("/").body(vec![0; length]));
        assert_eq!(outcome.log_fields.iter().map(|field| &field.1).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_body_ends_with_its_request() {
    let mut test = Test::new::<Peek>("limit = 4");
    test.send(Request::post("/").body("abc"));
    assert_eq!(test.get("/").log_fields[0].1, "0 true");
}

#[test]
fn transforms_apply_in_the_order_emitted() {
    let mut test = Test::new::<Wrap>("");
    assert_eq!(test.upstream(Response::new(200).body("ab")).get("/").body, "a)]b)].].");
    assert_eq!(test.upstream(Response::new(200)).get("/").body, ".].");
}

#[test]
fn a_transformed_response_makes_no_claims_about_the_old_bytes() {
    let response = Response::new(200).header("ETag", "\"v1\"").header("Accept-Ranges", "bytes").body("a");
    assert_eq!(
        Test::new::<Wrap>("").upstream(response).get("/").headers,
        [("ETag".into(), "W/\"v1\"".into())]
    );
}

#[test]
fn ranges_and_responses_without_a_body_are_not_transformed() {
    for (status, body) in [(204, ""), (206, "a"), (304, "")] {
        assert_eq!(Test::new::<Wrap>("").upstream(Response::new(status).body(body)).get("/").body, body);
    }
}
