//! The phases. Each takes the request's walk as far as its stage allows.

use std::cell::RefCell;

use phasegate_module::{
    Cx, Filter, ModuleValue, Phase, Publish, Value,
    effect::Resume,
    host::{Drafted, Errand, Exchange, Reply, WholeExchange},
    input::Source,
    output::{Coding, Compress, TransformBody},
    stage,
};

use crate::{
    Nginx,
    walk::{Next, State, Stop, Walk},
};

/// How far NGINX has come with one request.
pub struct Visit(pub(crate) RefCell<State>);

impl ModuleValue for Visit {
    type Producer = Admit;
}

/// Finds the location, and lets the client in or not.
pub struct Admit;

impl Phase for Admit {
    type Module = Nginx;
    type Stage = stage::Answer;
    type Inputs = (WholeExchange,);
    type Outputs = (Publish<Visit>, Drafted, Errand);

    fn run(nginx: &Nginx, cx: Cx<Self>) {
        <Self as Resume<Errand>>::resume(nginx, cx, State::default(), None);
    }
}

impl Resume<Errand> for Admit {
    type Carry = State;

    fn resume(nginx: &Nginx, mut cx: Cx<Self>, mut state: State, reply: Option<Reply>) {
        match go_on(nginx, cx.get(WholeExchange), &mut state, reply) {
            Stop::Ask(errand) => return cx.ask(errand, state),
            Stop::Emit(drafted) => cx.emit(drafted),
            Stop::Pause | Stop::Status(_) => {}
        }
        cx.emit(Publish(Visit(state.into())));
    }
}

/// Answers from a file, or writes the request for an upstream.
pub struct Serve;

/// Takes the upstream's response, or the proxy's word that there is none.
pub struct Review;

macro_rules! later_phases {
    ($($phase:ident in $stage:ident begins with $begin:ident;)*) => {$(
        impl Phase for $phase {
            type Module = Nginx;
            type Stage = stage::$stage;
            type Inputs = (WholeExchange, Value<Visit>);
            type Outputs = (Drafted, Errand);

            fn run(nginx: &Nginx, cx: Cx<Self>) {
                let Some(visit) = cx.get(Value::<Visit>) else { return };
                let has_work = $begin(&mut visit.0.borrow_mut(), cx.get(WholeExchange));
                if has_work {
                    <Self as Resume<Errand>>::resume(nginx, cx, (), None);
                }
            }
        }

        impl Resume<Errand> for $phase {
            type Carry = ();

            fn resume(nginx: &Nginx, mut cx: Cx<Self>, (): (), reply: Option<Reply>) {
                let Some(visit) = cx.get(Value::<Visit>) else { return };
                let stop = go_on(nginx, cx.get(WholeExchange), &mut visit.0.borrow_mut(), reply);
                match stop {
                    Stop::Ask(errand) => cx.ask(errand, ()),
                    Stop::Emit(drafted) => cx.emit(drafted),
                    Stop::Pause | Stop::Status(_) => {}
                }
            }
        }
    )*};
}

later_phases! {
    Serve in Forward begins with begin_serving;
    Review in Error begins with begin_review;
}

fn begin_serving(state: &mut State, _: &Exchange) -> bool {
    state.may_serve = true;
    true
}

/// What a zone's own module has answered stays as it is.
fn begin_review(state: &mut State, exchange: &Exchange) -> bool {
    state.may_serve = true;
    state.next = match (state.next, exchange.source) {
        (Next::Done, _) | (_, Source::Module) => return false,
        _ if exchange.draft.borrow().is_finished => return false,
        (Next::Passed, Source::Upstream) => Next::Received,
        _ => Next::Error(exchange.response.status),
    };
    true
}

fn go_on(nginx: &Nginx, exchange: &Exchange, state: &mut State, reply: Option<Reply>) -> Stop {
    let draft = &mut *exchange.draft.borrow_mut();
    Walk { reply, ..Walk::new(nginx, exchange, draft, state) }.run()
}

/// Passes the body through what the walk has chosen for it.
pub struct Encode;

impl Phase for Encode {
    type Module = Nginx;
    type Stage = stage::Response;
    type Inputs = (Value<Visit>,);
    type Outputs = (TransformBody, Compress);
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("it has gzip, sub_filter or ssi", |nginx| {
        let mut outputs = nginx.server().locations.iter().map(|location| &location.scope.output);
        outputs
            .any(|output| output.gzip.is_on || output.includes.is_on || !output.substitutions.list.is_empty())
    })];

    fn run(_: &Nginx, mut cx: Cx<Self>) {
        let Some(visit) = cx.get(Value::<Visit>) else { return };
        let mut state = visit.0.borrow_mut();
        if let Some(substitute) = state.substitute.take() {
            cx.emit(TransformBody::new(*substitute));
        }
        if let Some(level) = state.gzip_level {
            cx.emit(Compress::with(Coding::Gzip, level).without_vary());
        }
    }
}
