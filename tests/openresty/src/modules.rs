use std::{
    marker::PhantomData,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use phasegate_module::{prelude::*, stage::Stage};
use serde::Serialize;

macro_rules! module {
    ($module:ident $name:literal $fail:ident $phases:ty { $($key:ident: $type:ty),* }) => {
        #[derive(Deserialize)]
        pub(crate) struct $module {
            $($key: $type),*
        }

        impl Module for $module {
            const NAME: &str = $name;
            const ON_FAILURE: Fail = Fail::$fail;
            type Config = Self;
            type Phases = $phases;

            fn compile(config: Self, _: &mut Setup) -> Result<Self, ConfigError> {
                Ok(config)
            }
        }
    };
}

macro_rules! phase {
    ($phase:ident $module:ident $stage:ident $inputs:ty => $outputs:ty, $run:expr) => {
        pub(crate) struct $phase;

        impl Phase for $phase {
            type Module = $module;
            type Stage = stage::$stage;
            type Inputs = $inputs;
            type Outputs = $outputs;
            const LETS_NO_USER_IN: bool = true;

            fn run(zone: &$module, cx: Cx<Self>) {
                let run: fn(&$module, Cx<Self>) = $run;
                run(zone, cx)
            }
        }
    };
}

fn name(name: &'static str) -> HeaderName {
    HeaderName::from_static(name)
}

#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Visitor {
    name: String,
    visits: u32,
}

impl ModuleValue for Visitor {
    type Producer = ReadName;
}

module!(Identify "identify" Closed (ReadName,) {});
phase!(ReadName Identify Rewrite (Query,) => (Publish<Visitor>,), |_, mut cx| {
    cx.emit(Publish(Visitor { name: cx.get(Query).into(), visits: 1 }))
});

module!(Greet "greet" Closed (Tell,) {});
phase!(Tell Greet Forward (Value<Visitor>, RequestHeaders, ClientIp, Secure) => (RequestHeader,), |_, mut cx| {
    let visitor = cx.get(Value::<Visitor>).map(|it| format!("{} {}", it.name, it.visits)).unwrap_or("nobody".into());
    let header = |name| cx.get(RequestHeaders).text(name).unwrap_or("-");
    let (address, secure) = (cx.get(ClientIp), cx.get(Secure));
    let client = format!("{address} {secure} [{}] {}", header("x-forwarded-for"), header("x-lua"));
    cx.emit(RequestHeader::set(name("x-visitor"), HeaderValue::escape(visitor)));
    cx.emit(RequestHeader::set(name("x-client"), HeaderValue::escape(client)));
});

static LIVE: AtomicU64 = AtomicU64::new(0);
static LOGGED: AtomicU64 = AtomicU64::new(0);

/// Lives as long as the library holds its request. It panics as it is dropped, if it holds `true`.
pub(crate) struct Token(bool);

impl ModuleValue for Token {
    type Producer = Enrol;
}

impl Drop for Token {
    fn drop(&mut self) {
        LIVE.fetch_sub(1, Relaxed);
        assert!(!self.0, "while dropping a value");
    }
}

// `/census` answers with the number of other requests that are held, and of those that were logged.
module!(Census "census" Closed (Enrol, Note) {});
phase!(Enrol Census Normalize (Path,) => (Publish<Token>, Respond), |_, mut cx| {
    if cx.get(Path) == "/census" {
        let census = format!("{} held, {} logged", LIVE.load(Relaxed), LOGGED.load(Relaxed));
        return cx.emit(Respond::new(200).text(census));
    }
    LIVE.fetch_add(1, Relaxed);
    cx.emit(Publish(Token(cx.get(Path) == "/drop")));
});
phase!(Note Census Log (Value<Token>, Status, Responder) => (LogField,), |_, mut cx| {
    LOGGED.fetch_add(cx.get(Value::<Token>).is_some().into(), Relaxed);
    cx.emit(LogField("outcome", format!("{} {:?}", cx.get(Status), cx.get(Responder)).into()));
});

module!(Crash "crash" Closed (CrashIn<stage::Protect>, CrashIn<stage::Response>, CrashIn<stage::Log>) {});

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

module!(Inspect "inspect" Closed (ReadBody,) {});
phase!(ReadBody Inspect Protect (Body,) => (Respond, RequestHeader), |_, mut cx| {
    let body = cx.get(Body);
    if body.bytes.starts_with(b"spam") {
        return cx.emit(Respond::new(403));
    }
    let seen = format!("{} {}", body.bytes.len(), body.is_complete);
    cx.emit(RequestHeader::set(name("x-seen"), HeaderValue::escape(seen)));
});

module!(Leave "leave" Open (FallBack,) {});
phase!(FallBack Leave Forward () => (Fallback,), |_, mut cx| cx.emit(Fallback));

module!(Late "late" Open (FetchLate,) { url: Url });
phase!(FetchLate Late Response () => (Fetch,), |zone, cx| cx.ask(Fetch::get(zone.url.clone()), ()));

impl Resume<Fetch> for FetchLate {
    type Carry = ();

    fn resume(_: &Late, _: Cx<Self>, (): (), _: Fetched) {}
}

// The query of `/login` is the password.
module!(Login "login" Closed (CheckPassword,) { hash: Text });
phase!(CheckPassword Login Protect (Path, Query) => (Verify, Authenticated, Respond), |zone, cx| {
    if cx.get(Path) == "/login" {
        let password = cx.get(Query).into();
        cx.ask(Verify::Password { hash: zone.hash.clone(), password }, ());
    }
});

impl Resume<Verify> for CheckPassword {
    type Carry = ();

    fn resume(_: &Login, mut cx: Cx<Self>, (): (), holds: bool) {
        cx.emit(Respond::new(if holds { 200 } else { 401 }));
    }
}

// `/page` answers with what came of fetching the URL in its query.
module!(Page "page" Open (FetchPage,) { timeout: TimeSpan, cache_for: TimeSpan });
phase!(FetchPage Page Answer (Path, Query) => (Fetch, Respond), |zone, cx| {
    if cx.get(Path).starts_with("/page") {
        let fetch = Fetch::get(cx.get(Query).parse().unwrap()).header(name("x-from"), HeaderValue::escape("page"));
        let fetch = if cx.get(Path) == "/page/lenient" { fetch.drop_large_body().stale_for(Duration::MAX) } else { fetch };
        cx.ask(fetch.max_size(100_000).timeout(zone.timeout.0).cache_for(zone.cache_for.0), ());
    }
});

impl Resume<Fetch> for FetchPage {
    type Carry = ();

    fn resume(_: &Page, mut cx: Cx<Self>, (): (), page: Fetched) {
        cx.emit(Respond::new(page.status).text(page.body));
    }

    fn failed(_: &Page, mut cx: Cx<Self>, (): (), why: Failed) {
        cx.emit(Respond::new(502).text(why.to_string()));
    }
}

module!(Shout "shout" Closed (StartShouting,) {});
phase!(StartShouting Shout Response () => (TransformBody,), |_, mut cx| cx.emit(TransformBody::new(Upper)));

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
