//! Zones that read data files, and zones that are packed.

use std::{
    fs,
    sync::{
        Weak,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use phasegate_config_reader::Reach;
use phasegate_engine::{Modules, Zone};
use phasegate_fleet::{Change, Changes};
use phasegate_module::prelude::*;
use tempfile::TempDir;

use super::{Loader, snapshot::Config};
use crate::{
    source::{ConfigSource, DataFiles, Fingerprint},
    zones::{MAX_STALL, thread_time},
};

/// Reads one file, and refuses it if it says "broken".
struct List;

#[derive(Deserialize)]
struct ListConfig {
    file: Spanned<String>,
}

impl Module for List {
    const NAME: &str = "list";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = ListConfig;
    type Phases = (Idle,);

    fn compile(config: ListConfig, setup: &mut Setup) -> Result<Self, ConfigError> {
        if setup.read(&config.file)?.text() == "broken" {
            Err(config.file.error("bad list"))
        } else {
            Ok(Self)
        }
    }
}

struct Idle;

impl Phase for Idle {
    type Module = List;
    type Stage = stage::Protect;
    type Inputs = ();
    type Outputs = (Respond,);

    fn run(_: &List, _: Cx<Self>) {}
}

/// The zone `a` reads a list of its own, and `b` and `c` a shared one. Nothing connects to its etcd.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(TempDir::new().unwrap());
        let main = "[server]\nzones_dir = 'zones'\nstate_dir = 'state'\n[[listeners]]\naddress = '127.0.0.1:0'\n\
                    [etcd]\nendpoints = ['http://etcd.invalid']";
        site.write("main.toml", main).write("zones/a/list", "a1").write("zones/shared/list", "s1");
        for (name, folder) in [("a", "a"), ("b", "shared"), ("c", "shared")] {
            site.write(&format!("zones/{name}.toml"), &zone(name, &format!("{folder}/list")));
        }
        site
    }

    fn write(&self, name: &str, text: &str) -> &Self {
        fs::create_dir_all(self.0.path().join(name).parent().unwrap()).unwrap();
        fs::write(self.0.path().join(name), text).unwrap();
        self
    }

    fn start(&self) -> Loader {
        let registry =
            Modules::new().module::<List>().module::<Slow>().module::<Guard>().into_registry().unwrap();
        Loader::new(registry, ConfigSource::File(self.0.path().join("main.toml")))
    }

    fn copies(&self) -> usize {
        fs::read_dir(self.0.path().join("state/last-good/data")).unwrap().count()
    }
}

fn zone(host: &str, file: &str) -> String {
    format!("hosts = ['{host}']\nmodules.list.file = '{file}'")
}

/// Returns how many zones were compiled, and which are held back.
fn reload(loader: &mut Loader) -> (usize, String) {
    let loaded = loader.load(None).unwrap();
    assert_eq!(loaded.summary.warnings, [""; 0]);
    assert!(loaded.broken.values().all(|(_, has_past)| *has_past), "{:?}", loaded.broken);
    let outcome = (loaded.summary.compiled, loaded.broken.keys().cloned().collect());
    loader.commit(loaded);
    outcome
}

#[track_caller]
fn assert_serves(loader: &Loader, zone: &str, list: &str) {
    let version = loader.current.as_ref().unwrap().1[zone].version.as_ref().unwrap();
    assert_eq!(version.data()[0].1, Fingerprint::of(&[list]));
}

#[test]
fn a_reload_compiles_just_the_zones_whose_data_changed() {
    let site = Site::new();
    let mut loader = site.start();
    assert_eq!([reload(&mut loader).0, reload(&mut loader).0], [3, 0]);
    site.write("zones/a/list", "a2");
    assert_eq!(reload(&mut loader).0, 1);
    site.write("zones/shared/list", "s2");
    assert_eq!(reload(&mut loader).0, 2);
    assert_serves(&loader, "a", "a2");
    assert_serves(&loader, "c", "s2");
    assert_eq!(site.copies(), 2 + 3, "two files, and a list of them for each zone");
}

#[test]
fn a_broken_or_missing_list_is_held_back_also_after_a_crash() {
    let site = Site::new();
    let mut loader = site.start();
    reload(&mut loader);
    site.write("zones/a/list", "a2");
    reload(&mut loader);
    site.write("zones/a/list", "broken");
    fs::remove_file(site.0.path().join("zones/shared/list")).unwrap();
    for _ in 0..3 {
        assert_eq!(reload(&mut loader), (0, "abc".into()));
        assert_serves(&loader, "a", "a2");
        assert_serves(&loader, "b", "s1");
        loader = site.start();
    }
    site.write("zones/a/list", "a3");
    assert_eq!(reload(&mut loader), (1, "bc".into()));
}

#[test]
fn a_copy_that_could_not_be_kept_is_made_up_for() {
    let site = Site::new();
    let mut loader = site.start();
    site.write("state/last-good", "in the way");
    reload(&mut loader);
    fs::remove_file(site.0.path().join("state/last-good")).unwrap();
    site.write("zones/a/list", "a2");
    assert_eq!(reload(&mut loader).0, 1);
    assert_eq!(site.copies(), 2 + 3);

    site.write("zones/a/list", "broken").write("zones/shared/list", "broken");
    let mut loader = site.start();
    assert_eq!(reload(&mut loader), (0, "abc".into()));
    assert_serves(&loader, "a", "a2");
    assert_serves(&loader, "c", "s1");
}

#[test]
fn a_zone_from_etcd_has_a_tenants_reach_and_its_data_is_kept_too() {
    let site = Site::new();
    let mut loader = site.start();
    reload(&mut loader);
    site.write("zones/d/list", "d1");
    for (file, error) in [("d/list", None), ("a/list", Some("out of this zone's reach"))] {
        let list = vec![Change { key: "d".into(), value: Some(zone("d", file).into()), revision: 2 }];
        let loaded = loader.load_changes(Changes { is_whole: true, list }).unwrap().unwrap();
        let errors = &loaded.summary.zone_errors;
        assert!(error.map_or(errors.is_empty(), |error| errors[0].contains(error)), "{errors:?}");
        loader.commit(loaded);
    }
    site.write("zones/d/list", "broken");
    let mut loader = site.start();
    assert_eq!(reload(&mut loader), (3, "d".into()));
    assert_serves(&loader, "d", "d1");
}

#[test]
fn one_load_reads_a_shared_file_once() {
    let site = Site::new();
    let mut data = DataFiles::default();
    let dir = site.0.path().join("zones");
    data.read(Reach::Tenant { name: "b", zones_dir: Some(&dir) }, "shared/list").unwrap();
    data.read(Reach::Tenant { name: "a", zones_dir: Some(&dir) }, "a/list").unwrap();
    fs::remove_file(dir.join("shared/list")).unwrap();
    let other = Reach::Tenant { name: "c", zones_dir: Some(&dir) };
    assert_eq!(data.read(other, "./shared/list").unwrap().contents.bytes, "s1");
    assert!(data.read(other, "a/list").is_err());
}

#[test]
fn a_successor_can_tell_that_a_zone_has_changed_since_it_loaded() {
    let site = Site::new();
    let value = |text: &str| Change { key: "d".into(), value: Some(text.into()), revision: 2 };
    let mut old = site.start();
    reload(&mut old);
    let mut write = |text: &str| {
        let loaded = old.load_changes(Changes { is_whole: false, list: vec![value(text)] }).unwrap().unwrap();
        old.commit(loaded);
    };
    write("wrong");
    let mut new = site.start();
    let settings = new.load(None).unwrap().config.settings.clone();
    assert!(!new.is_behind_on("d", &settings) && !new.is_behind_on("a", &settings));
    write(&zone("d", "shared/list"));
    assert!(new.is_behind_on("d", &settings));
}

const ALL: &str = "zones = ['*']";

/// Adds the zones `d` and `e`, which read no file, and packs all that can be.
fn packing(site: &Site, upstream_keys: &str) -> Loader {
    let main = fs::read_to_string(site.0.path().join("main.toml")).unwrap();
    site.write(
        "main.toml",
        &format!("{main}\n[upstreams.app]\nservers = ['http://127.0.0.1:1']\n{upstream_keys}"),
    );
    site.write("zones/d.toml", "hosts = ['d', '*.d']\nupstream = 'app'");
    site.write("zones/e.toml", "hosts = ['e']\nupstream = 'app'\ncohort = 'free'");
    let mut loader = site.start();
    loader.packing.beyond = 0;
    loader
}

fn plan_of(config: &Config, host: &str) -> Weak<Zone> {
    let Some(crate::Site::Serving { zone, .. }) = config.hosts.find(host) else {
        panic!("{host} is not served")
    };
    Arc::downgrade(&zone)
}

#[test]
fn a_packed_zone_has_a_plan_only_while_it_has_requests() {
    let site = Site::new();
    let config = packing(&site, ALL).load(None).unwrap().config;
    let [with_data, idle, busy] = ["a", "www.d", "e"].map(|host| plan_of(&config, host));
    for (second, is_kept) in [(1000, true), (1059, true), (1060, false)] {
        assert!(plan_of(&config, "e").ptr_eq(&busy));
        config.hosts.rest_idle_zones(Duration::from_secs(second));
        assert_eq!([&with_data, &busy, &idle].map(|plan| plan.strong_count() > 0), [true, true, is_kept]);
    }
    assert_eq!(plan_of(&config, "d").upgrade().unwrap().upstream.as_deref(), Some("app"));
}

/// Has a shared part that takes too long to build for its zone to be packed.
#[derive(Deserialize)]
struct Slow {}

static SLOW_BUILDS: AtomicUsize = AtomicUsize::new(0);

impl Module for Slow {
    const NAME: &str = "slow";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Self;
    type Phases = (Rest,);

    fn compile(config: Self, setup: &mut Setup) -> Result<Self, ConfigError> {
        let part = setup.shared("part", |_| {
            let began = thread_time();
            while thread_time() - began <= MAX_STALL {}
            Ok(SLOW_BUILDS.fetch_add(1, Relaxed))
        });
        part.map(|_| config)
    }
}

struct Rest;

impl Phase for Rest {
    type Module = Slow;
    type Stage = stage::Protect;
    type Inputs = ();
    type Outputs = (Respond,);

    fn run(_: &Slow, _: Cx<Self>) {}
}

#[test]
fn a_request_does_not_build_the_slow_part_that_a_packed_zone_shares() {
    let site = Site::new();
    for name in ["f", "g"] {
        site.write(&format!("zones/{name}.toml"), &format!("hosts = ['{name}']\nmodules.slow = {{}}"));
    }
    let config = packing(&site, ALL).load(None).unwrap().config;
    assert_eq!(["f", "g"].map(|host| config.hosts.find_for_handshake(host).is_some()), [true, false]);
    let builds = SLOW_BUILDS.load(Relaxed);
    plan_of(&config, "g");
    assert_eq!(SLOW_BUILDS.load(Relaxed), builds);
}

#[test]
fn a_packed_zone_keeps_its_plan_through_a_reload_unless_its_upstream_bars_it() {
    let site = Site::new();
    let mut loader = packing(&site, "zones = ['d', 'e']");
    let first = loader.load(None).unwrap();
    let plan = plan_of(&first.config, "d");
    loader.commit(first);
    let main = fs::read_to_string(site.0.path().join("main.toml")).unwrap();
    site.write("main.toml", &main.replace("['d', 'e']", "['d']"));
    let second = loader.load(None).unwrap();
    assert_eq!(second.summary.compiled, 0);
    assert!(plan_of(&second.config, "d").ptr_eq(&plan));
    assert!(matches!(second.config.hosts.find("e"), Some(crate::Site::Broken(_))));
}

#[test]
fn a_zone_is_loaded_alone_unless_that_could_matter_to_others() {
    let site = Site::new();
    let mut loader = packing(&site, "zones = ['*']\n[tenants.hosts]\n'x.d' = ['f']");
    reload(&mut loader);
    // The zone, its keys, whether it goes alone, and then who has the hosts d, x.d, e, f and x.f.
    for (name, keys, is_partial, owners) in [
        ("d", "hosts = ['d', '*.d']\nmax_body_size = '1KiB'", true, "dde--"),
        ("f", "hosts = ['f', 'x.d']", true, "dfef-"),
        ("g", "hosts = ['g', 'y.d']", false, "dfef-"),
        ("d", "hosts = ['d', '*.d', 'f']", false, "dfef-"),
        ("f", "hosts = ['f', 'x.d', '*.f']", false, "dfeff"),
        ("f", "hosts = ['f', '*.f']", false, "ddeff"),
        ("f", "hosts = ['f', '*.f']\nmax_body_size = '1KiB'", true, "ddeff"),
        ("e", "hosts = ['e']\ncohort = 'paid'", true, "ddeff"),
    ] {
        site.write(&format!("zones/{name}.toml"), &format!("upstream = 'app'\n{keys}"));
        let loaded = loader.load(Some(name)).unwrap();
        let found = ["d", "x.d", "e", "f", "x.f"].map(|host| loaded.config.hosts.owner(host).unwrap_or("-"));
        assert_eq!((loaded.is_partial, &*found.concat()), (is_partial, owners), "{keys}");
        if keys.contains("max_body_size") {
            for host in [name.into(), format!("y.{name}")] {
                assert_eq!(plan_of(&loaded.config, &host).upgrade().unwrap().max_body_size, Some(1024));
            }
        }
        let count = loaded.summary.zones;
        loader.commit(loaded);
        assert_eq!(loader.zone_names().len(), count);
    }
    site.write("zones/f.toml", "broken");
    let config = site.start().load(None).unwrap().config;
    assert_eq!(plan_of(&config, "f").upgrade().unwrap().max_body_size, Some(1024));
}

const LEGACY: &str =
    "zones = ['*']\n[legacy]\naddress = '127.0.0.1:2'\nclient_address = 'none'\n[cohorts.free]\nshare = 1";
const GUARDED: &str = "hosts = ['f']\nmodules.guard = {}";

/// Protects a zone, and lets it be packed.
#[derive(Deserialize)]
struct Guard {
    #[serde(rename = "url")]
    _url: Option<Url>,
}

impl Module for Guard {
    const NAME: &str = "guard";
    const ON_FAILURE: Fail = Fail::Closed;
    type Config = Self;
    type Phases = (Watch,);

    fn compile(config: Self, _: &mut Setup) -> Result<Self, ConfigError> {
        Ok(config)
    }
}

struct Watch;

impl Phase for Watch {
    type Module = Guard;
    type Stage = stage::Protect;
    type Inputs = ();
    type Outputs = (Respond, Fetch);
    const LETS_NO_USER_IN: bool = true;

    fn run(_: &Guard, _: Cx<Self>) {}
}

impl Resume<Fetch> for Watch {
    type Carry = ();

    fn resume(_: &Guard, _: Cx<Self>, (): (), _: Fetched) {}
}

/// The zones `d` and `e`, packed, beside a legacy proxy.
fn beside_legacy(site: &Site) -> Loader {
    for name in ["a", "b", "c"] {
        fs::remove_file(site.0.path().join(format!("zones/{name}.toml"))).unwrap();
    }
    let mut loader = packing(site, LEGACY);
    reload(&mut loader);
    loader
}

#[test]
fn a_packed_zone_is_held_to_the_same_rules() {
    let site = Site::new();
    let mut loader = beside_legacy(&site);
    for (text, says) in [
        (GUARDED, r#"no zone takes "*""#),
        ("hosts = ['f']\nupstream = 'app'\ncohort = 'fere'", r#"did you mean "free""#),
        ("hosts = ['f', '*']\nmodules.guard.url = 'http://10.0.0.1/'", "a private address"),
        ("hosts = ['f', 'f.d']\nupstream = 'app'", "[tenants.hosts]"),
    ] {
        site.write("zones/f.toml", text);
        for only in [Some("f"), None] {
            let loaded = loader.load(only).unwrap();
            assert!(loaded.broken["f"].0.contains(says), "{:?}", loaded.broken);
            assert!(matches!(loaded.config.hosts.find("f"), Some(crate::Site::Broken(_))));
        }
    }
    site.write("zones/f.toml", &GUARDED.replace("'f'", "'*'"));
    let config = loader.load(None).unwrap().config;
    assert!(plan_of(&config, "f").upgrade().unwrap().is_tenant);
}

#[test]
fn a_zone_from_etcd_serves_once_what_it_waits_for_has_come() {
    let site = Site::new();
    let mut loader = beside_legacy(&site);
    let mut revision = 1;
    let mut put = |key: &str, text: &str| {
        revision += 1;
        let list = vec![Change { key: key.into(), value: Some(text.into()), revision }];
        let loaded = loader.load_changes(Changes { is_whole: false, list }).unwrap().unwrap();
        let broken: String = loaded.broken.keys().cloned().collect();
        loader.commit(loaded);
        broken
    };
    assert_eq!(put("f", GUARDED), "f");
    assert_eq!(put("g", "hosts = ['*.g']\nmode = 'legacy'"), "f");
    assert_eq!(put("h", "hosts = ['h.g']\nmode = 'legacy'"), "fh");
    assert_eq!(put("g", "hosts = ['*']\nmode = 'legacy'"), "");
}
