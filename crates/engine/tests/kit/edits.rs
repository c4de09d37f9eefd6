use phasegate_engine::kit::{Outcome, Request, Response, Test};
use phasegate_module::prelude::*;

module!(Rewrite { path: Option<String>, query: Option<String> } "rewrite" Open (Change, Watch));
phase!(Change: Rewrite in Rewrite, () => (SetPath, SetQuery), |zone, mut cx| {
    zone.path.iter().for_each(|path| cx.emit(SetPath(path.clone())));
    zone.query.iter().for_each(|query| cx.emit(SetQuery(query.clone())));
});
phase!(Watch: Rewrite in Forward, (Path, ReceivedTarget) => (LogField,), |_, mut cx| {
    cx.emit(LogField("path", cx.get(Path).into()));
    cx.emit(LogField("received", cx.get(ReceivedTarget).into()));
});

module!(Edit {} "edit" Open (Inbound, Outbound));
phase!(Inbound: Edit in Forward, (Query,) => (RequestHeader, Respond), |_, mut cx| {
    cx.emit(RequestHeader::set(HeaderName::from_static("x-set"), 3.into()));
    cx.emit(RequestHeader::add(HeaderName::from_static("x-add"), 3.into()));
    cx.emit(RequestHeader::remove(HeaderName::from_static("x-remove")));
    match cx.get(Query) {
        "framing" => cx.emit(RequestHeader::set(HeaderName::from_static("Content-Length"), 0.into())),
        "status" => cx.emit(Respond::new(101)),
        _ => {}
    }
});
phase!(Outbound: Edit in Response, () => (ResponseHeader,), |_, mut cx| {
    cx.emit(ResponseHeader::set(HeaderName::from_static("x-set"), 3.into()));
    cx.emit(ResponseHeader::add(HeaderName::from_static("x-add"), 3.into()));
    cx.emit(ResponseHeader::remove(HeaderName::from_static("x-remove")));
});

struct Steer(UpstreamName);

impl Module for Steer {
    const NAME: &str = "steer";
    const ON_FAILURE: Fail = Fail::Open;
    type Config = std::collections::BTreeMap<String, Spanned<String>>;
    type Phases = (Choose,);

    fn compile(config: Self::Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        setup.upstream(&config["to"]).map(Self)
    }
}

phase!(Choose: Steer in Route, (Path,) => (UseUpstream,), |zone, mut cx| {
    if cx.get(Path) == "/api" {
        cx.emit(UseUpstream(zone.0.clone()));
    }
});

fn rewritten(toml: &str) -> Outcome {
    Test::new::<Rewrite>(toml).get("/old?a=1")
}

#[test]
fn a_new_path_or_query_is_escaped_for_the_upstream() {
    for (toml, target) in [
        ("path = '/new'", "/new?a=1"),
        ("path = './c?d#e'", "/c%3Fd%23e?a=1"),
        (r#"path = "/a b""#, "/a%20b?a=1"),
        (r#"query = "b=%26 #\r\n""#, "/old?b=%26%20%23%0D%0A"),
        ("query = ''", "/old"),
        ("path = '/new'\nquery = 'b'", "/new?b"),
    ] {
        assert_eq!(rewritten(toml).forwarded.unwrap().target, target, "{toml}");
    }
}

#[test]
fn later_phases_see_the_new_path_and_can_still_see_what_was_received() {
    let fields = rewritten("path = '/a//b'\nquery = 'c'").log_fields;
    assert_eq!((&*fields[0].1, &*fields[1].1), ("/a/b", "/old?a=1"));
}

#[test]
fn headers_are_set_added_and_removed_in_any_letter_case() {
    let lines = [("X-Set", "1"), ("X-SET", "2"), ("X-Add", "1"), ("X-Remove", "1"), ("X-REMOVE", "2")];
    let request = lines.iter().fold(Request::get("/"), |request, (name, value)| request.header(name, value));
    let response =
        lines.iter().fold(Response::new(200), |response, (name, value)| response.header(name, value));
    let outcome = Test::new::<Edit>("").upstream(response).send(request);
    for headers in [outcome.forwarded.unwrap().headers, outcome.headers] {
        let lines = headers.iter().map(|(name, value)| format!("{name}: {value}").to_lowercase());
        let mut lines: Vec<_> = lines.filter(|line| line.starts_with("x-")).collect();
        lines.sort();
        assert_eq!(lines, ["x-add: 1", "x-add: 3", "x-set: 3"]);
    }
}

#[test]
fn an_impossible_output_is_a_500() {
    let mut test = Test::new::<Edit>("");
    for (outcome, fault) in [
        (
            test.get("/?framing"),
            r#"edit: edited "Content-Length", which frames the message or the connection"#,
        ),
        (test.get("/?status"), "edit: responded with the status 101"),
    ] {
        assert_eq!(
            (outcome.status, outcome.forwarded.is_none(), outcome.faults),
            (500, true, vec![fault.into()])
        );
    }
}

#[test]
fn a_route_holds_for_one_request() {
    let mut test = Test::new::<Steer>("to = 'other'");
    assert_eq!(["/api", "/"].map(|path| test.get(path).forwarded.unwrap().upstream), ["other", "app"]);
}

module!(Raw { path: String } "raw" Open (Respell,));
phase!(Respell: Raw in Normalize, () => (SetRawPath,), |zone, mut cx| cx.emit(SetRawPath(zone.path.clone())));

#[test]
fn a_raw_path_keeps_its_escapes() {
    for (path, target) in [("/a%2Fb;v=1", "/a%2Fb;v=1?q"), ("a b?#", "/a%20b%3F%23?q")] {
        let outcome = Test::new::<Raw>(&format!("path = '{path}'")).get("/?q");
        assert_eq!(outcome.forwarded.unwrap().target, target);
    }
}

#[test]
fn no_module_sets_a_path_that_climbs() {
    for path in ["/a/../b", "..", "/a/.%2e/b", "/a/..;v/b", r"/a\..\b", "/;a%2F..", "/a%00"] {
        let toml = format!("path = '{path}'");
        for outcome in [rewritten(&toml), Test::new::<Raw>(&toml).get("/")] {
            assert_eq!(
                (outcome.status, outcome.forwarded.is_none(), outcome.faults.len()),
                (400, true, 0),
                "{path}"
            );
        }
    }
}
