//! 130 modules for `benches/unused-modules`: thirteen families of ten, which cover every stage.
//!
//! Each has types and code of its own, and one setting, `word`. Its phase counts the event `ran`, by which the
//! benchmark sees that all of them work. In each family, three modules read a value that a fourth publishes.

use phasegate::Phasegate;

/// The module `KIND_FAMILY` and its one phase.
macro_rules! module {
    ($module:ident $kind:literal $family:ident, $phase:ident in $stage:ident,
     ($($input:ty),*) -> ($($output:ty),*), |$word:ident, $cx:ident| $body:block) => {
        #[derive(Deserialize)]
        struct $module {
            word: String,
        }

        impl Module for $module {
            const NAME: &str = concat!($kind, "_", stringify!($family));
            const ON_FAILURE: Fail = Fail::Closed;
            type Config = Self;
            type Phases = ($phase,);

            fn compile(config: Self, _: &mut Setup) -> Result<Self, ConfigError> {
                Ok(config)
            }
        }

        struct $phase;

        impl Phase for $phase {
            type Module = $module;
            type Stage = stage::$stage;
            type Inputs = ($($input,)*);
            type Outputs = (Metric, $($output,)*);

            fn run(zone: &$module, mut $cx: Cx<Self>) {
                $cx.emit(Metric("ran"));
                let $word = zone.word.as_str();
                $body
            }
        }
    };
}

/// Every phase uses its family's name, so that the compiler cannot merge it with another family's.
macro_rules! family {
    ($family:ident) => {
        mod $family {
            use phasegate::Phasegate;
            use phasegate_module::prelude::*;

            const FAMILY: &str = stringify!($family);
            const HEADER: &str = concat!("x-", stringify!($family));

            pub(crate) fn add(proxy: Phasegate) -> Phasegate {
                proxy
                    .module::<Tidy>()
                    .module::<Alias>()
                    .module::<Score>()
                    .module::<Gate>()
                    .module::<Page>()
                    .module::<Steer>()
                    .module::<Tag>()
                    .module::<Sorry>()
                    .module::<Stamp>()
                    .module::<Note>()
            }

            /// How often the word and the family's name stand in the query.
            struct Points(u64);

            impl ModuleValue for Points {
                type Producer = CountPoints;
            }

            module!(Tidy "tidy" $family, DropParameter in Normalize, (Query) -> (SetQuery), |word, cx| {
                let is_kept = |pair: &&str| pair.split_once('=') != Some((word, FAMILY));
                let kept = cx.get(Query).split('&').filter(is_kept).collect::<Vec<_>>().join("&");
                if kept != cx.get(Query) {
                    cx.emit(SetQuery(kept));
                }
            });

            module!(Alias "alias" $family, MovePath in Rewrite, (Path) -> (SetPath), |word, cx| {
                if cx.get(Path).strip_prefix("/alias/") == Some(FAMILY) {
                    cx.emit(SetPath(format!("/{word}/{FAMILY}")));
                }
            });

            module!(Score "score" $family, CountPoints in Protect, (Query) -> (Publish<Points>), |word, cx| {
                let points = cx.get(Query).split(['&', '=']).filter(|it| [word, FAMILY].contains(it)).count();
                cx.emit(Publish(Points(points as u64)));
            });

            module!(Gate "gate" $family, Refuse in Protect, (Path, Value<Points>) -> (Respond), |word, cx| {
                let is_suspect = cx.get(Value::<Points>).is_some_and(|points| points.0 > 2);
                if is_suspect && [word, FAMILY].iter().all(|part| !cx.get(Path).contains(part)) {
                    cx.emit(Respond::new(403));
                }
            });

            module!(Page "page" $family, Serve in Answer, (Path) -> (Respond), |word, cx| {
                if cx.get(Path).split('/').eq(["", word, FAMILY]) {
                    cx.emit(Respond::new(204));
                }
            });

            module!(Steer "steer" $family, Leave in Route, (Method, Host) -> (Fallback), |word, cx| {
                if cx.get(Method) != "GET" && cx.get(Host).split('.').take(2).eq([word, FAMILY]) {
                    cx.emit(Fallback);
                }
            });

            module!(Tag "tag" $family, TellUpstream in Forward, (Value<Points>) -> (RequestHeader), |word, cx| {
                if let Some(&Points(points @ 1..)) = cx.get(Value::<Points>) {
                    let value = HeaderValue::escape(format!("{word}={points}"));
                    cx.emit(RequestHeader::set(HeaderName::from_static(HEADER), value));
                }
            });

            module!(Sorry "sorry" $family, Replace in Error, (Status, Path) -> (Respond), |word, cx| {
                if cx.get(Status) >= 500 && cx.get(Path).rsplit('/').take(2).eq([FAMILY, word]) {
                    cx.emit(Respond::new(503));
                }
            });

            module!(Stamp "stamp" $family, TellClient in Response, (Value<Points>) -> (ResponseHeader), |word, cx| {
                if let Some(&Points(points @ 1..)) = cx.get(Value::<Points>) {
                    let value = HeaderValue::escape(format!("{word}={points}"));
                    cx.emit(ResponseHeader::set(HeaderName::from_static(HEADER), value));
                }
            });

            module!(Note "note" $family, Record in Log, (Status) -> (LogField), |word, cx| {
                if cx.get(Status) >= 400 {
                    cx.emit(LogField(FAMILY, word.into()));
                }
            });
        }
    };
}

macro_rules! families {
    ($($family:ident)*) => {
        $(family!($family);)*

        /// A proxy with all 130.
        pub fn proxy() -> Phasegate {
            [$($family::add),*].iter().fold(Phasegate::new(), |proxy, add| add(proxy))
        }
    };
}

families!(alder birch cedar elm fir hazel larch maple oak pine rowan willow yew);
