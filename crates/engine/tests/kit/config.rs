use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use phasegate_engine::{
    Modules, Zone,
    config::{Grants, Source, ZoneCompiler, no_files},
};
use phasegate_module::prelude::*;

#[derive(Deserialize)]
struct Config {
    name: Spanned<String>,
    action: Option<Action>,
    per: Option<TimeSpan>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Block,
    Allow,
}

/// Holds a shared value for each name.
struct Gate {
    _shared: Arc<String>,
}

static BUILT: AtomicU32 = AtomicU32::new(0);

impl Module for Gate {
    const NAME: &str = "gate";
    const ON_FAILURE: Fail = Fail::Open;
    type Config = Config;
    type Phases = (Idle,);

    fn compile(Config { name, action, per }: Config, setup: &mut Setup) -> Result<Self, ConfigError> {
        assert!(*name != "crash", "no gate today");
        if let Some(at) = name.find(' ') {
            return Err(name.error("a name has no spaces").within(at..at + 1));
        }
        if matches!(action, Some(Action::Allow)) && per.is_some() {
            return Err(ConfigError::new(r#""per" has no meaning with "allow""#));
        }
        let build = |_: &mut Setup| {
            BUILT.fetch_add(name.starts_with("counted").into(), Relaxed);
            Ok(name.to_string())
        };
        setup.shared(&*name, build).map(|_shared| Self { _shared })
    }
}

phase!(Idle: Gate in Log, () => (), |_, _| {});

fn compiler() -> ZoneCompiler {
    let mut compiler = ZoneCompiler::new(Modules::new().module::<Gate>().into_registry().unwrap());
    compiler.set_upstreams(vec!["app".into()]);
    compiler
}

fn compile(compiler: &mut ZoneCompiler, toml: &str) -> Result<Zone, String> {
    let source = Source::new("shop.toml", toml);
    let document = source.parse().map_err(|error| error.to_string())?;
    compiler
        .compile("shop", document.root(), &mut no_files)
        .map_err(|error| source.diagnose(&error).to_string())
}

#[test]
fn a_mistake_is_shown_in_its_place() {
    let zones =
        ["hosts = []", "hosts = ['a:80']", "hosts = ['a']", "hosts = ['a']\nupstream = 'ap'", "hosts = ['a'"];
    let modules = [
        "[modules.gaet]",
        "[modules.gate]",
        "[modules.gate]\nnmae = 'a'",
        "[modules.gate]\nname = 1",
        "[modules.gate]\nname = 'a'\naction = 'blok'",
        "[modules.gate]\nname = 'a'\nper = 'soon'",
        "[modules.gate]\nname = 'front door'",
        "[modules.gate]\nname = 'a'\naction = 'allow'\nper = '1s'",
        "[modules.gate]\nname = 'a'\n[modules.Gate]\nname = 'a'",
        "[modules.gate]\nname = 'crash'",
    ];
    let files =
        zones.map(String::from).into_iter().chain(modules.map(|toml| format!("hosts = ['a']\n{toml}")));
    let errors: Vec<_> = files.map(|toml| compile(&mut compiler(), &toml).err().expect(&toml)).collect();
    insta::assert_snapshot!("mistakes", errors.join("\n\n"));
}

#[test]
fn letter_case_and_crlf_are_no_mistakes() {
    let toml = "Hosts = ['A']\r\n\r\n[Modules.GATE]\r\nName = 'a'\r\naction = 'Block'\r\n";
    assert!(!compile(&mut compiler(), toml).unwrap().plan.is_empty());
}

#[test]
fn a_shared_value_is_built_once_for_each_key_while_a_zone_holds_it() {
    let mut compiler = compiler();
    let mut zone =
        |name| compile(&mut compiler, &format!("hosts = ['a']\nmodules.gate.name = '{name}'")).unwrap();
    let zones = ["counted-a", "counted-b", "counted-a"].map(&mut zone);
    assert_eq!(BUILT.load(Relaxed), 2);
    drop(zones);
    zone("counted-a");
    assert_eq!(BUILT.load(Relaxed), 3);
}

/// Names an upstream within a shared value.
struct Steer {
    _shared: Arc<Text>,
}

impl Module for Steer {
    const NAME: &str = "steer";
    const ON_FAILURE: Fail = Fail::Open;
    type Config = Spanned<String>;
    type Phases = (Rest,);

    fn compile(to: Spanned<String>, setup: &mut Setup) -> Result<Self, ConfigError> {
        setup.shared(&*to, |setup| setup.upstream(&to).map(Text::from)).map(|_shared| Self { _shared })
    }
}

phase!(Rest: Steer in Log, () => (), |_, _| {});

#[test]
fn a_shared_value_gives_no_zone_an_upstream_that_does_not_list_it() {
    let mut compiler = ZoneCompiler::new(Modules::new().module::<Steer>().into_registry().unwrap());
    let main = Source::new("main.toml", "upstreams.app.zones = ['shop']");
    compiler.set_upstreams(vec!["app".into()]);
    compiler.set_grants(Grants::read(main.parse().unwrap().root()).unwrap().into());
    let zone = Source::new("zone.toml", "hosts = ['a']\nmodules.steer = 'app'");
    let [shop, blog] = ["shop", "blog"]
        .map(|name| compiler.compile_tenant(name, zone.parse().unwrap().root(), &mut no_files));
    assert!(shop.is_ok());
    assert!(blog.err().unwrap().to_string().contains(r#""blog" may not use the upstream "app""#));
}
