use phasegate_engine::{
    Modules,
    config::{Source, ZoneCompiler},
    kit::{Request, Test},
};
use phasegate_module::prelude::*;

module!(ReadOnly { on: bool } "read_only" Closed (Refuse,));
phase!(Refuse: ReadOnly in Protect, (Method, Path) => (Respond,), |_, mut cx| cx.emit(Respond::new(405)),
    const FILTERS: &[Filter<Self>] = &[
        Filter::Zone("is on", |zone| zone.on),
        Filter::Request("writes", |_, cx| cx.get(Method) == "POST"),
        Filter::Request("is not a login", |_, cx| cx.get(Path) != "/login"),
    ];
);

#[test]
fn a_phase_runs_only_if_every_filter_holds() {
    let status = |toml, request| Test::new::<ReadOnly>(toml).send(request).status;
    assert_eq!(status("on = true", Request::post("/")), 405);
    assert_eq!(status("on = true", Request::get("/")), 200);
    assert_eq!(status("on = true", Request::post("/login")), 200);
    assert_eq!(status("on = false", Request::post("/")), 200);
}

#[test]
fn a_failed_zone_filter_leaves_the_phase_out_of_the_plan() {
    let mut compiler = ZoneCompiler::new(Modules::new().module::<ReadOnly>().into_registry().unwrap());
    for on in [true, false] {
        let source = Source::new("shop.toml", &format!("hosts = ['*']\nmodules.read_only.on = {on}"));
        assert_eq!(
            compiler
                .compile("shop", source.parse().unwrap().root(), &mut phasegate_engine::config::no_files)
                .unwrap()
                .plan
                .is_empty(),
            !on
        );
    }
}

#[derive(Deserialize)]
struct Badge {}

impl Module for Badge {
    const NAME: &str = "badge";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Self;
    type Phases = (Never,);

    fn compile(config: Self, _: &mut Setup) -> Result<Self, ConfigError> {
        Ok(config)
    }

    fn identity_headers(&self) -> Vec<HeaderName> {
        vec![HeaderName::from_static("x-user")]
    }
}

phase!(Never: Badge in Protect, () => (Respond,), |_, _| {},
    const FILTERS: &[Filter<Self>] = &[Filter::Zone("is on", |_| false)];
);

#[test]
fn identity_headers_are_removed_although_no_phase_is_left() {
    let request = Request::get("/").header("x-user", "root").header("x-other", "kept");
    let forwarded = Test::new::<Badge>("").send(request).forwarded.unwrap();
    assert_eq!((forwarded.header("x-user"), forwarded.header("x-other")), (None, Some("kept")));
}
