use phasegate_engine::{Graph, Modules};
use phasegate_module::prelude::*;

struct Score;

impl ModuleValue for Score {
    type Producer = Rate;
}

module!(Tidy {} "tidy" Open (Trim,));
phase!(Trim: Tidy in Rewrite, (Path,) => (SetPath,), |_, _| {});

module!(Bots {} "bots" Closed (Rate,));
phase!(Rate: Bots in Protect, (Path,) => (Publish<Score>,), |_, mut cx| cx.emit(Publish(Score)));

module!(Wall {} "wall" Closed (Block,));
phase!(Block: Wall in Protect, (Value<Score>, Method) => (Respond,), |_, _| {},
    const FILTERS: &[Filter<Self>] = &[Filter::Request("writes", |_, cx| cx.get(Method) == "POST")];
);

module!(Audit {} "audit" Open (Note,));
phase!(Note: Audit in Log, (Status,) => (Metric,), |_, _| {});

#[test]
fn every_format_shows_who_affects_whom() {
    let modules = Modules::new().module::<Audit>().module::<Wall>().module::<Bots>().module::<Tidy>();
    let registry = modules.into_registry().unwrap();
    let graph = Graph::new(&registry);
    insta::assert_snapshot!(
        "formats",
        [graph.to_string(), graph.dot(), graph.mermaid(), graph.json()].join("\n")
    );
}
