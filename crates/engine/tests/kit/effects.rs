use phasegate_engine::kit::{Response, Test};
use phasegate_module::prelude::*;

const PAGE: &str = "http://pages.example/a";

macro_rules! fetcher {
    ($module:ident $phase:ident $fail:ident) => {
        module!($module {} "fetcher" $fail ($phase,));
        phase!($phase: $module in Answer, () => (Fetch, Respond), |_, cx| {
            cx.ask(Fetch::get(PAGE.parse().unwrap()).max_size(4), "carried");
        });

        impl Resume<Fetch> for $phase {
            type Carry = &'static str;

            fn resume(_: &$module, mut cx: Cx<Self>, carry: &str, page: Fetched) {
                cx.emit(Respond::new(200).text(format!("{carry} Ok({})", page.status)));
            }

            fn failed(_: &$module, mut cx: Cx<Self>, carry: &str, why: Failed) {
                cx.emit(Respond::new(200).text(format!("{carry} Err({why:?})")));
            }
        }
    };
}

fetcher!(Lenient GetOrDecide Open);
fetcher!(Strict GetOrRefuse Closed);

module!(Tally { counts: u32 } "tally" Open (Start, After));
phase!(Start: Tally in Answer, () => (Count, LogField), |_, cx| cx.ask(minute(), 1));
phase!(After: Tally in Answer, () => (LogField,), |_, mut cx| cx.emit(LogField("after", "".into())));

impl Resume<Count> for Start {
    type Carry = u32;

    fn resume(zone: &Tally, mut cx: Cx<Self>, asked: u32, counted: Counted) {
        if asked < zone.counts {
            return cx.ask(minute(), asked + 1);
        }
        cx.emit(LogField("count", counted.count.to_string().into()));
    }
}

fn minute() -> Count {
    Count::per(Duration::from_secs(60))
}

#[test]
fn a_phase_resumes_with_its_carry_and_any_status() {
    let outcome = Test::new::<Strict>("").page(PAGE, Response::new(404)).get("/");
    assert_eq!((&*outcome.body, outcome.fetches.len()), ("carried Ok(404)", 1));
}

#[test]
fn failing_open_hands_the_error_to_the_module() {
    let mut test = Test::new::<Lenient>("");
    assert_eq!(test.get("/").body, "carried Err(Unreachable)");
    assert_eq!(test.page(PAGE, Response::new(200).body("12345")).get("/").body, "carried Err(TooLarge)");
}

#[test]
fn failing_closed_answers_503_without_resuming() {
    let mut test = Test::new::<Strict>("");
    let outcome = test.get("/");
    assert_eq!((outcome.status, outcome.forwarded.is_none()), (503, true));
    assert_eq!(test.page(PAGE, Response::new(200)).get("/").body, "carried Ok(200)");
}

#[test]
fn a_phase_may_ask_again_and_ends_before_the_next_begins() {
    let fields = Test::new::<Tally>("counts = 3").get("/").log_fields;
    assert_eq!(fields, [("tally.count".into(), "3".into()), ("tally.after".into(), "".into())]);
}

#[test]
fn a_counter_lasts_for_its_window() {
    let mut test = Test::new::<Tally>("counts = 1");
    let counts =
        [0, 59, 1].map(|wait| test.advance(Duration::from_secs(wait)).get("/").log_fields.remove(0).1);
    assert_eq!(counts, ["1", "2", "1"]);
}

#[test]
fn each_request_may_ask_for_256_effects_and_no_more() {
    let mut test = Test::new::<Tally>("counts = 256");
    assert_eq!((test.get("/").status, test.get("/").status), (200, 200));
    let over = Test::new::<Tally>("counts = 257").get("/");
    assert_eq!((over.status, over.forwarded.is_none()), (500, true));
    assert_eq!(over.faults, ["tally: asked for more than 256 effects in one request"]);
}
