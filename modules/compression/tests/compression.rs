//! What the module decides. The proxy's own tests decode the bodies.

use phasegate_compression::Compression;
use phasegate_engine::{
    Modules,
    kit::{Outcome, Request, Response, Test},
};
use phasegate_module::prelude::*;

fn page(status: u16) -> Response {
    Response::new(status).header("Content-Type", "Text/HTML; charset=utf-8").body("<p>hello</p>".repeat(100))
}

fn accepting(codings: &str) -> Request {
    Request::get("/").header("Accept-Encoding", codings)
}

fn answer(toml: &str, response: Response) -> Outcome {
    Test::new::<Compression>(toml).upstream(response).send(accepting("gzip"))
}

fn coding_and_vary(outcome: &Outcome) -> (Option<&str>, Option<&str>) {
    (outcome.header("content-encoding"), outcome.header("vary"))
}

const VARY: Option<&str> = Some("Accept-Encoding");

#[test]
fn the_clients_weights_decide_and_the_zones_order_breaks_ties() {
    let mut test = Test::new::<Compression>("");
    test.upstream(page(200));
    for (accepted, chosen) in [
        ("gzip, deflate, br, zstd", Some("zstd")),
        ("gzip, br", Some("br")),
        ("br;q=0.5, GZIP ; Q=0.501", Some("gzip")),
        ("x-gzip", Some("gzip")),
        ("*", Some("zstd")),
        ("*, zstd;q=0", Some("br")),
        ("gzip;q=1.000, *;q=0", Some("gzip")),
        ("gzip;q=0.5, identity", None),
        ("gzip;q=0.000", None),
        ("gzip;q=2, br;q=high, zstd;q=1.5", None),
        ("gzip, gzip;q=0", None),
        ("deflate, gzipped", None),
        ("", None),
    ] {
        assert_eq!(coding_and_vary(&test.send(accepting(accepted))), (chosen, VARY), "{accepted}");
    }
    assert_eq!(coding_and_vary(&test.get("/")), (None, VARY));

    let mut test = Test::new::<Compression>("encodings = ['GZIP', 'br']");
    test.upstream(page(200));
    assert_eq!(test.send(accepting("zstd, br, gzip")).metrics, ["gzip"]);
    assert_eq!(test.send(accepting("zstd")).header("content-encoding"), None);
}

#[test]
fn what_must_not_be_compressed_is_left_as_it_is() {
    let of_type = |kind| Response::new(200).header("Content-Type", kind).body([b'a'; 300]);
    for (toml, response, expected) in [
        ("", page(404), (Some("gzip"), VARY)),
        ("", of_type("application/problem+json"), (Some("gzip"), VARY)),
        ("", of_type("image/svg+xml"), (Some("gzip"), VARY)),
        ("", of_type("image/png"), (None, None)),
        ("", of_type("application/grpc"), (None, None)),
        ("", Response::new(200).body([b'a'; 300]), (None, None)),
        ("", page(206), (None, VARY)),
        ("", page(204), (None, None)),
        ("", page(200).header("Content-Encoding", "br"), (Some("br"), VARY)),
        ("", page(200).header("Cache-Control", "public, No-Transform"), (None, None)),
        ("min_size = 1200", page(200), (Some("gzip"), VARY)),
        ("min_size = 1201", page(200), (None, VARY)),
        ("min_size = 0", page(200).body(""), (None, VARY)),
        ("types = ['image/*']", of_type("image/png"), (Some("gzip"), VARY)),
        ("types = ['image/*']", page(200), (None, None)),
        ("when = 'http.request.uri.path ne \"/\"'", page(200), (None, None)),
    ] {
        let outcome = answer(toml, response.clone());
        assert_eq!(coding_and_vary(&outcome), expected, "{toml} {response:?}");
        assert_eq!(outcome.body_bytes.starts_with(&[0x1f, 0x8b]), expected.0 == Some("gzip"), "{response:?}");
    }
    let request = accepting("gzip").header("Cache-Control", "no-transform");
    assert_eq!(
        coding_and_vary(&Test::new::<Compression>("").upstream(page(200)).send(request)),
        (None, VARY)
    );
}

#[test]
fn another_site_cannot_have_a_users_page_compressed() {
    let mut test = Test::new::<Compression>("");
    test.upstream(page(200));
    for (site, header, coding) in [
        ("cross-site", "Cookie", None),
        ("cross-site", "Authorization", None),
        ("cross-site", "Referer", Some("gzip")),
        ("same-origin", "Cookie", Some("gzip")),
    ] {
        let request = accepting("gzip").header("Sec-Fetch-Site", site).header(header, "a");
        assert_eq!(coding_and_vary(&test.send(request)), (coding, VARY), "{site} {header}");
    }
}

#[test]
fn vary_is_merged() {
    let vary = |lines: &[&str]| {
        let response = lines.iter().fold(page(200), |response, line| response.header("Vary", line));
        answer("", response).header("vary").unwrap().to_owned()
    };
    assert_eq!(vary(&["Origin", "Cookie"]), "Origin, Cookie, Accept-Encoding");
    assert_eq!(vary(&["origin, accept-encoding"]), "origin, accept-encoding");
    assert_eq!(vary(&["*"]), "*");
}

#[test]
fn a_304_has_the_vary_and_the_tag_of_the_copy_that_the_client_holds() {
    let mut test = Test::new::<Compression>("");
    test.upstream(Response::new(304).header("ETag", "\"v1\""));
    for held in ["W/\"v1-compressed\"", "W/\"v1\"", "\"v1\""] {
        let outcome = test.send(accepting("gzip").header("If-None-Match", held));
        assert_eq!((outcome.header("etag"), coding_and_vary(&outcome)), (Some(held), (None, VARY)));
    }
}

#[derive(Deserialize)]
struct Late {}

impl Module for Late {
    const NAME: &str = "late";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Self;
    type Phases = (Overwrite,);

    fn compile(config: Self, _: &mut Setup) -> Result<Self, ConfigError> {
        Ok(config)
    }
}

struct Overwrite;

impl Phase for Overwrite {
    type Module = Late;
    type Stage = stage::Response;
    type Inputs = (ResponseHeaders,);
    type Outputs = (TransformBody, ResponseHeader);

    fn run(_: &Late, mut cx: Cx<Self>) {
        assert_eq!(cx.get(ResponseHeaders).get("content-encoding"), None);
        cx.emit(ResponseHeader::set(HeaderName::from_static("vary"), HeaderValue::from_static("Cookie")));
        cx.emit(TransformBody::new(Overwrite));
    }
}

impl Transform for Overwrite {
    fn piece(&mut self, piece: &[u8], out: &mut Vec<u8>) {
        out.extend(piece.to_ascii_uppercase());
    }
}

#[test]
fn compression_comes_after_the_transforms_and_edits_of_later_modules() {
    let mut test =
        Test::with_modules(Modules::new().module::<Compression>().module::<Late>(), "[compression]\n[late]");
    let outcome = test.upstream(page(200)).send(accepting("gzip"));
    assert_eq!(coding_and_vary(&outcome), (Some("gzip"), Some("Cookie, Accept-Encoding")));
    assert_eq!(outcome.body_bytes, answer("", page(200).body("<P>HELLO</P>".repeat(100))).body_bytes);
}

#[test]
fn mistakes_are_named() {
    for (toml, message) in [
        ("levels.brotli = 11", "from 1 to 6"),
        ("levels.gzip = 0", "from 1 to 9"),
        ("levels.zstd = 259", "from 1 to 9"),
        ("encodings = ['gzip']\nlevels.zstd = 1", "has no effect"),
        ("encodings = []", "at least one"),
        ("encodings = ['br', 'brotli']", "listed twice"),
        ("encodings = ['gzp']", "gzip"),
        ("types = ['html']", "such as \"text/html\""),
        ("types = ['text/html; charset=utf-8']", "without parameters"),
        ("types = []", "from 1 to 256"),
    ] {
        let error = Test::try_new::<Compression>(toml).err().unwrap();
        assert!(error.contains(message) && error.contains("test.toml:"), "{error}");
    }
}
