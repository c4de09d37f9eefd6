use phasegate_engine::{Modules, kit::Test};
use phasegate_module::prelude::*;

struct Country(Text);

impl ModuleValue for Country {
    type Producer = Locate;
}

module!(Geo {} "geo" Open (Locate,));
phase!(Locate: Geo in Answer, (Query,) => (Publish<Country>,), |_, mut cx| {
    cx.get(Query).split_terminator('&').for_each(|country| cx.emit(Publish(Country(country.into()))));
});

module!(Greet {} "greet" Open (Say,));
phase!(Say: Greet in Answer, (Value<Country>,) => (Respond,), |_, mut cx| {
    let country = cx.get(Value::<Country>).map_or("nowhere".into(), |country| country.0.clone());
    cx.emit(Respond::new(200).text(country));
});

fn reader_first(toml: &str) -> Test {
    Test::with_modules(Modules::new().module::<Greet>().module::<Geo>(), toml)
}

fn refusal(modules: Modules) -> String {
    modules.into_registry().err().expect("the list was accepted").to_string()
}

#[test]
fn a_producer_runs_before_a_reader_that_is_listed_first() {
    assert_eq!(reader_first("[greet]\n[geo]").get("/?nz").body, "nz");
}

#[test]
fn the_last_value_counts_and_ends_with_its_request() {
    let mut test = reader_first("[greet]\n[geo]");
    assert_eq!(["/?nz&fr", "/", "/?jp"].map(|target| test.get(target).body), ["fr", "nowhere", "jp"]);
}

#[test]
fn a_producer_that_is_off_in_the_zone_gives_none() {
    assert_eq!(reader_first("[greet]").get("/?nz").body, "nowhere");
}

#[test]
fn a_value_that_nothing_publishes_is_refused() {
    assert_eq!(
        refusal(Modules::new().module::<Greet>()),
        "greet::Say reads the value `Country`, which no listed module publishes; add its module to the list"
    );
}

#[test]
fn a_cycle_is_refused_with_its_members() {
    module!(Farm {} "farm" Open (Hen, Egg));
    phase!(Hen: Farm in Route, (Value<Egg>,) => (Publish<Hen>,), |_, mut cx| cx.emit(Publish(Hen)));
    phase!(Egg: Farm in Route, (Value<Hen>,) => (Publish<Egg>,), |_, mut cx| cx.emit(Publish(Egg)));
    impl ModuleValue for Hen {
        type Producer = Self;
    }
    impl ModuleValue for Egg {
        type Producer = Self;
    }
    let message = "module values form a cycle: farm::Hen needs farm::Egg needs farm::Hen";
    assert_eq!(refusal(Modules::new().module::<Farm>()), message);
}

#[test]
fn names_must_be_plain_and_unique() {
    module!(Odd {} "Geo-IP" Open ());
    assert_eq!(refusal(Modules::new().module::<Geo>().module::<Geo>()), r#"two modules are named "geo""#);
    assert!(refusal(Modules::new().module::<Odd>()).starts_with(r#"the module name "Geo-IP" may only have"#));
}
