//! A module that lets one request in at a time, picks its origin, and then waits for a report to be taken.

use phasegate_module::{output::UseOrigin, prelude::*};

#[derive(Deserialize)]
pub(crate) struct Roam {
    origin: Url,
    report: Option<Url>,
}

impl Module for Roam {
    const NAME: &str = "roam";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Self;
    type Phases = (OneAtATime, PickOrigin, Report);

    fn compile(config: Self, _: &mut Setup) -> Result<Self, ConfigError> {
        Ok(config)
    }
}

pub(crate) struct OneAtATime;

impl Phase for OneAtATime {
    type Module = Roam;
    type Stage = stage::Protect;
    type Inputs = ();
    type Outputs = (Count, Respond);

    fn run(_: &Roam, cx: Cx<Self>) {
        cx.ask(Count::in_flight().up_to(1), ());
    }
}

impl Resume<Count> for OneAtATime {
    type Carry = ();

    fn resume(_: &Roam, mut cx: Cx<Self>, (): (), under_way: Counted) {
        if under_way.count > 1 {
            cx.emit(Respond::new(503));
        }
    }
}

pub(crate) struct PickOrigin;

impl Phase for PickOrigin {
    type Module = Roam;
    type Stage = stage::Route;
    type Inputs = ();
    type Outputs = (UseOrigin,);

    fn run(roam: &Roam, mut cx: Cx<Self>) {
        cx.emit(UseOrigin(roam.origin.clone()));
    }
}

pub(crate) struct Report;

impl Phase for Report {
    type Module = Roam;
    type Stage = stage::Log;
    type Inputs = ();
    type Outputs = (Fetch,);

    fn run(roam: &Roam, cx: Cx<Self>) {
        if let Some(url) = &roam.report {
            cx.ask(Fetch::new("POST", url.clone()).timeout(Duration::from_secs(600)), ());
        }
    }
}

impl Resume<Fetch> for Report {
    type Carry = ();

    fn resume(_: &Roam, _: Cx<Self>, (): (), _: Fetched) {}
}
