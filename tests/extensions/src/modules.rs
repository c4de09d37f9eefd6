use std::marker::PhantomData;

use phasegate_module::{prelude::*, stage::Stage};

macro_rules! module_without_settings {
    ($module:ident $name:literal $phases:ty) => {
        #[derive(Deserialize)]
        pub(crate) struct $module {}

        impl Module for $module {
            const NAME: &str = $name;
            const ON_FAILURE: Fail = Fail::Closed;
            type Config = Self;
            type Phases = $phases;

            fn compile(config: Self, _: &mut Setup) -> Result<Self, ConfigError> {
                Ok(config)
            }
        }
    };
}

module_without_settings!(Crash "crash" (CrashIn<stage::Protect>, CrashIn<stage::Response>, CrashIn<stage::Log>));
module_without_settings!(Inspect "inspect" (ReadBody,));
module_without_settings!(Shout "shout" (StartShouting,));

/// Panics when the query names its stage.
pub(crate) struct CrashIn<S>(PhantomData<S>);

impl<S: Stage> Phase for CrashIn<S> {
    type Module = Crash;
    type Stage = S;
    type Inputs = (Query,);
    type Outputs = ();

    fn run(_: &Crash, cx: Cx<Self>) {
        assert!(cx.get(Query) != S::ID.name(), "crashed in {}", S::ID.name());
    }
}

/// Refuses a `POST` that starts with `spam`, and tells the upstream what it saw of any other.
pub(crate) struct ReadBody;

impl Phase for ReadBody {
    type Module = Inspect;
    type Stage = stage::Protect;
    type Inputs = (Method, Body);
    type Outputs = (Respond, RequestHeader);
    const LETS_NO_USER_IN: bool = true;
    const FILTERS: &[Filter<Self>] = &[Filter::Request("is a POST", |_, cx| cx.get(Method) == "POST")];

    fn body_limit(_: &Inspect) -> usize {
        8
    }

    fn run(_: &Inspect, mut cx: Cx<Self>) {
        let body = cx.get(Body);
        if body.bytes.starts_with(b"spam") {
            return cx.emit(Respond::new(403));
        }
        let seen = format!("{} {}", String::from_utf8_lossy(body.bytes), body.is_complete);
        cx.emit(RequestHeader::set(HeaderName::from_static("x-seen"), HeaderValue::escape(seen)));
    }
}

/// Fails open, and in each of its stages falls back or panics when the query is `STAGE` or `STAGE-panic`.
#[derive(Deserialize)]
pub(crate) struct Leave {}

impl Module for Leave {
    const NAME: &str = "leave";
    const ON_FAILURE: Fail = Fail::Open;
    type Config = Self;
    type Phases = (LeaveFirst, LeaveLast, TooLateToLeave);

    fn compile(config: Self, _: &mut Setup) -> Result<Self, ConfigError> {
        Ok(config)
    }
}

macro_rules! leave_in {
    ($phase:ident $stage:ident $query:literal) => {
        pub(crate) struct $phase;

        impl Phase for $phase {
            type Module = Leave;
            type Stage = stage::$stage;
            type Inputs = (Query,);
            type Outputs = (Fallback, RequestHeader);

            fn run(_: &Leave, mut cx: Cx<Self>) {
                cx.emit(RequestHeader::set(HeaderName::from_static("x-a"), HeaderValue::escape("edited")));
                assert!(cx.get(Query) != concat!($query, "-panic"), "as asked");
                if cx.get(Query) == $query {
                    cx.emit(Fallback);
                }
            }
        }
    };
}

leave_in!(LeaveFirst Normalize "normalize");
leave_in!(LeaveLast Forward "forward");

pub(crate) struct TooLateToLeave;

impl Phase for TooLateToLeave {
    type Module = Leave;
    type Stage = stage::Response;
    type Inputs = (Query,);
    type Outputs = ();

    fn run(_: &Leave, cx: Cx<Self>) {
        assert!(cx.get(Query) != "response-panic", "as asked");
    }
}

/// Sends `/api` to another upstream.
pub(crate) struct Steer(UpstreamName);

#[derive(Deserialize)]
pub(crate) struct SteerConfig {
    api: Spanned<String>,
}

impl Module for Steer {
    const NAME: &str = "steer";
    const ON_FAILURE: Fail = Fail::Open;
    type Config = SteerConfig;
    type Phases = (Choose,);

    fn compile(config: SteerConfig, setup: &mut Setup) -> Result<Self, ConfigError> {
        setup.upstream(&config.api).map(Self)
    }
}

pub(crate) struct Choose;

impl Phase for Choose {
    type Module = Steer;
    type Stage = stage::Route;
    type Inputs = (Path,);
    type Outputs = (UseUpstream,);

    fn run(zone: &Steer, mut cx: Cx<Self>) {
        if cx.get(Path).starts_with("/api") {
            cx.emit(UseUpstream(zone.0.clone()));
        }
    }
}

pub(crate) struct StartShouting;

impl Phase for StartShouting {
    type Module = Shout;
    type Stage = stage::Response;
    type Inputs = ();
    type Outputs = (TransformBody,);

    fn run(_: &Shout, mut cx: Cx<Self>) {
        cx.emit(TransformBody::new(Upper));
    }
}

/// Writes the body in upper case with a closing `!`, and panics at a `#`.
struct Upper;

impl Transform for Upper {
    fn piece(&mut self, piece: &[u8], out: &mut Vec<u8>) {
        assert!(!piece.contains(&b'#'), "cannot shout that");
        out.extend(piece.to_ascii_uppercase());
    }

    fn finish(&mut self, out: &mut Vec<u8>) {
        out.push(b'!');
    }
}
