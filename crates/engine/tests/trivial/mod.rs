//! Five trivial phases with a value and a `Count`, and the least that a host must do to run them.

use std::hint::black_box;

use phasegate_engine::{
    Counters, Modules, Need, Plan, Run,
    config::{Source, ZoneCompiler},
};
use phasegate_module::{
    host::{Ask, Reply},
    prelude::*,
};

/// Keeps its `Run` between requests, as a worker does.
pub(crate) struct Worker {
    pub(crate) run: Run,
    plan: Plan,
    counters: Counters,
}

impl Worker {
    /// `modules` is the zone's table of that name: `{}` or `{ trivial.counts = BOOL }`.
    pub(crate) fn new(modules: &str) -> Self {
        let mut compiler = ZoneCompiler::new(Modules::new().module::<Trivial>().into_registry().unwrap());
        let source = Source::new("shop.toml", &format!("hosts = ['*']\nmodules = {modules}"));
        let plan = compiler
            .compile("shop", source.parse().unwrap().root(), &mut phasegate_engine::config::no_files)
            .unwrap()
            .plan;
        let mut run = Run::default();
        run.exchange.request.target.push_str("/cart");
        Self { run, plan, counters: Counters::new(1024, [1, 2]) }
    }

    pub(crate) fn serve(&mut self) {
        let Self { run, plan, counters } = self;
        run.reset();
        run.start(plan);
        loop {
            match run.advance(plan) {
                Need::Effect(module, Ask::Count(count)) => {
                    run.reply(plan, Reply::Counted(counters.count("shop", module, &count, Duration::ZERO)));
                }
                Need::Upstream => {
                    run.exchange.response.reset(200);
                    run.upstream_answered(plan);
                }
                Need::Send => run.finish(plan),
                Need::Done => return,
                need => panic!("no phase asks for {need:?}"),
            }
        }
    }
}

#[derive(Deserialize)]
struct Trivial {
    counts: bool,
}

impl Module for Trivial {
    const NAME: &str = "trivial";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Self;
    type Phases = (Measure, Limit, Look, Check, Report);

    fn compile(config: Self, _: &mut Setup) -> Result<Self, ConfigError> {
        Ok(config)
    }
}

struct Length(usize);

impl ModuleValue for Length {
    type Producer = Measure;
}

macro_rules! phases {
    ($($phase:ident in $stage:ident, $inputs:ty => $outputs:ty, |$zone:pat_param, $cx:pat_param| $run:expr;)*) => {$(
        struct $phase;

        impl Phase for $phase {
            type Module = Trivial;
            type Stage = stage::$stage;
            type Inputs = $inputs;
            type Outputs = $outputs;

            fn run($zone: &Trivial, $cx: Cx<Self>) {
                $run
            }
        }
    )*};
}

phases! {
    Measure in Rewrite, (Path,) => (Publish<Length>,), |_, mut cx| cx.emit(Publish(Length(cx.get(Path).len())));
    Limit in Protect, (Path,) => (Count, Metric), |zone, cx| if zone.counts {
        let count = Count::per(Duration::from_secs(60)).key(cx.get(Path));
        cx.ask(count, 1);
    };
    Look in Answer, (Method,) => (), |_, cx| _ = black_box(cx.get(Method));
    Check in Response, (Status,) => (), |_, cx| _ = black_box(cx.get(Status));
    Report in Log, (Value<Length>,) => (Metric,), |_, mut cx| if let Some(Length(5)) = cx.get(Value::<Length>) {
        cx.emit(Metric("measured"));
    };
}

impl Resume<Count> for Limit {
    type Carry = u64;

    fn resume(_: &Trivial, mut cx: Cx<Self>, least: u64, counted: Counted) {
        if counted.count >= least {
            cx.emit(Metric("counted"));
        }
    }
}
