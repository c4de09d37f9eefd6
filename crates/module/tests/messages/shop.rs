// What the cases share: a module for their phases, and a value that appears in stage `Error`.

use phasegate_module::prelude::*;

pub struct Shop;

impl Module for Shop {
    const NAME: &str = "shop";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = ();
    type Phases = (MatchRule,);

    fn compile((): (), _: &mut Setup) -> Result<Self, ConfigError> {
        Ok(Self)
    }
}

pub struct Rule;

impl ModuleValue for Rule {
    type Producer = MatchRule;
}

pub struct MatchRule;

impl Phase for MatchRule {
    type Module = Shop;
    type Stage = stage::Error;
    type Inputs = ();
    type Outputs = (Publish<Rule>,);

    fn run(_: &Shop, mut cx: Cx<Self>) {
        cx.emit(Publish(Rule));
    }
}
