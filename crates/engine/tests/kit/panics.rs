use std::marker::PhantomData;

use phasegate_engine::kit::Test;
use phasegate_module::{prelude::*, stage::*};

module!(Crash {} "crash" Closed (
    In<Normalize>, In<Rewrite>, In<Protect>, In<Answer>, In<Route>, In<Forward>, In<Error>, In<Response>, In<Log>
));

/// Panics when the query names its stage.
struct In<S>(PhantomData<S>);

impl<S: Stage> Phase for In<S> {
    type Module = Crash;
    type Stage = S;
    type Inputs = (Query,);
    type Outputs = ();

    fn run(_: &Crash, cx: Cx<Self>) {
        assert!(cx.get(Query) != S::ID.name(), "in {}", S::ID.name());
    }
}

struct Note;

impl ModuleValue for Note {
    type Producer = Work;
}

module!(Fragile { at: String } "fragile" Open (Work, Stamp));
phase!(Work: Fragile in Answer, () => (Metric, Publish<Note>, Count), |zone, mut cx| {
        cx.emit(Metric("worked"));
        cx.emit(Publish(Note));
        cx.ask(Count::per(Duration::from_secs(1)), ());
        zone.pass("run");
    },
    const FILTERS: &[Filter<Self>] = &[
        Filter::Zone("loads", |zone| zone.pass("zone filter")),
        Filter::Request("runs", |zone, _| zone.pass("request filter")),
    ];
);
phase!(Stamp: Fragile in Response, (Value<Note>,) => (Metric, TransformBody), |zone, mut cx| {
    cx.emit(Metric(if cx.get(Value::<Note>).is_some() { "noted" } else { "no note" }));
    cx.emit(TransformBody::new(Fragile { at: zone.at.clone() }));
});

impl Resume<Count> for Work {
    type Carry = ();

    fn resume(zone: &Fragile, _: Cx<Self>, (): (), _: Counted) {
        zone.pass("resume");
    }
}

impl Transform for Fragile {
    fn piece(&mut self, piece: &[u8], out: &mut Vec<u8>) {
        if piece == b"s" {
            self.pass("piece");
        }
        out.extend(piece);
    }

    fn finish(&mut self, _: &mut Vec<u8>) {
        self.pass("finish");
    }
}

impl Fragile {
    fn pass(&self, place: &str) -> bool {
        assert!(self.at != place, "in {place}");
        true
    }
}

#[test]
fn a_panic_in_any_stage_costs_only_that_request() {
    let mut test = Test::new::<Crash>("");
    let before =
        ["normalize", "rewrite", "protect", "answer", "route", "forward"].map(|stage| (stage, 500, false));
    let after = [("error", 500, true), ("response", 500, true), ("log", 200, true)];
    for (stage, status, is_forwarded) in before.into_iter().chain(after) {
        let outcome = test.get(&format!("/?{stage}"));
        assert_eq!((outcome.status, outcome.forwarded.is_some()), (status, is_forwarded), "{stage}");
        assert_eq!(outcome.faults, [format!("crash: in {stage}")]);
        assert_eq!(outcome.body == "upstream", status == 200);
        assert_eq!(test.get("/").body, "upstream");
    }
}

#[test]
fn without_legacy_a_panic_is_a_500_even_when_failing_open_and_undoes_what_that_call_emitted() {
    for (at, metrics) in
        [("request filter", &["no note"][..]), ("run", &["no note"]), ("resume", &["worked", "noted"])]
    {
        let outcome = Test::new::<Fragile>(&format!("at = '{at}'")).get("/");
        assert_eq!((outcome.status, &*outcome.metrics), (500, metrics), "{at}");
        assert_eq!(outcome.faults, [format!("fragile: in {at}")]);
    }
}

#[test]
fn a_panic_in_a_transform_ends_the_body_there() {
    for (at, body) in [("piece", "up"), ("finish", "upstream")] {
        let outcome = Test::new::<Fragile>(&format!("at = '{at}'")).get("/");
        assert_eq!((&*outcome.body, outcome.faults), (body, vec![format!("fragile: in {at}")]));
    }
}

#[test]
fn a_panic_in_a_zone_filter_is_a_config_error() {
    let error = Test::try_new::<Fragile>("at = 'zone filter'").err().unwrap();
    assert!(error.starts_with("the module panicked: in zone filter"), "{error}");
}
