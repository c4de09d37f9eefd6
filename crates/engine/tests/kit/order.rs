use std::marker::PhantomData;

use phasegate_engine::{
    Modules,
    kit::{Response, Test},
};
use phasegate_module::{prelude::*, stage::*};

module!(Trace {} "trace" Closed (
    Mark<Log>, Mark<stage::Response>, Mark<Error>, Mark<Forward>, Mark<Route>, Mark<Answer>, Mark<Protect>,
    Mark<Rewrite>, Mark<Normalize>
));

struct Mark<S>(PhantomData<S>);

impl<S: Stage> Phase for Mark<S>
where
    Metric: EmittableIn<S>,
{
    type Module = Trace;
    type Stage = S;
    type Inputs = ();
    type Outputs = (Metric,);

    fn run(_: &Trace, mut cx: Cx<Self>) {
        cx.emit(Metric(S::ID.name()));
    }
}

module!(Deny {} "deny" Closed (Refuse,));
phase!(Refuse: Deny in Protect, () => (Respond,), |_, mut cx| cx.emit(Respond::new(403)));

module!(Page {} "page" Open (Replace,));
phase!(Replace: Page in Error, (Status, Responder) => (Respond,), |_, mut cx| {
    cx.emit(Respond::new(cx.get(Status)).text(format!("by {:?}", cx.get(Responder))));
});

#[test]
fn stages_run_in_their_fixed_order_however_they_are_listed() {
    let stages =
        ["normalize", "rewrite", "protect", "answer", "route", "forward", "error", "response", "log"];
    assert_eq!(Test::new::<Trace>("").get("/").metrics, stages);
}

#[test]
fn an_early_answer_skips_to_error() {
    let outcome =
        Test::with_modules(Modules::new().module::<Deny>().module::<Trace>(), "[trace]\n[deny]").get("/");
    assert_eq!((outcome.status, &*outcome.body, outcome.forwarded.is_none()), (403, "403 Forbidden\n", true));
    assert_eq!(outcome.metrics, ["normalize", "rewrite", "error", "response", "log"]);
}

#[test]
fn within_a_stage_the_binarys_list_decides_and_not_the_config() {
    let outcome =
        Test::with_modules(Modules::new().module::<Trace>().module::<Deny>(), "[deny]\n[trace]").get("/");
    assert_eq!(outcome.metrics, ["normalize", "rewrite", "protect", "error", "response", "log"]);
}

#[test]
fn a_module_without_a_table_does_not_run() {
    assert_eq!(Test::with_modules(Modules::new().module::<Deny>(), "").get("/").body, "upstream");
}

#[test]
fn error_phases_see_every_response_and_who_made_it() {
    let test = |toml| Test::with_modules(Modules::new().module::<Deny>().module::<Page>(), toml);
    assert_eq!(test("[deny]\n[page]").get("/").body, "by Module");
    assert_eq!(test("[page]").get("/").body, "by Upstream");
    assert_eq!(test("[page]").get("/%00").body, "by Proxy");
}

#[test]
fn a_replaced_response_loses_only_the_headers_of_its_body() {
    let old = Response::new(503).header("Retry-After", "5").header("Content-Encoding", "gzip").body("...");
    let new = Test::new::<Page>("").upstream(old).get("/");
    assert_eq!(
        (new.status, new.header("retry-after"), new.header("content-encoding")),
        (503, Some("5"), None)
    );
    assert_eq!(new.header("content-length"), Some("11"));
}
