//! Plans that are read, and plans that are refused.

use super::*;

const INSTANCES: &str = "
    [instances]
    a = { config = 'a.toml', metrics = 'http://127.0.0.1:1/' }
    b = { config = 'b.toml', metrics = 'http://127.0.0.1:2/' }
    c = { config = 'c.toml', metrics = 'http://127.0.0.1:3/' }";

impl Plan {
    /// A plan over the instances a, b and c.
    pub(crate) fn with(keys: &str) -> Result<Self, String> {
        Self::parse(
            &Source::new("plan.toml", &format!("{keys}{INSTANCES}")),
            Path::new(env!("CARGO_MANIFEST_DIR")),
        )
    }
}

#[test]
fn the_control_is_whatever_has_not_had_this_release() {
    let plan = Plan::with(
        "stages = [{ name = '1', binary = '/2', instances = ['a'] }, { name = '2', binary = '/2' },
                   { name = '3', binary = '/3', instances = ['b'] }, { name = '4', cohort = 'x', share = 5 }]",
    )
    .unwrap();
    let names = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
    let expected = [
        (vec!["a"], &Control::Unchanged(names(&["b", "c"]))),
        (vec!["b", "c"], &Control::Passed(names(&["a"]))),
        (vec!["b"], &Control::Unchanged(names(&["a", "c"]))),
        (vec!["a", "b", "c"], &Control::Legacy),
    ];
    assert_eq!(Vec::from_iter(plan.stages.iter().map(|stage| (stage.changed(), &stage.control))), expected);
}

#[test]
fn mistakes_are_named_with_their_place() {
    for (keys, message) in [
        ("binary = '/2', instances = ['aa']", r#"unknown instance "aa"; did you mean "a"?"#),
        ("binary = '/2', instances = []", "no instance left to change"),
        ("binary = '/2', instances = ['a', 'a']", "listed twice"),
        ("binary = '/2', bounds.eror_rate.max = '1%'", r#"did you mean "error_rate"?"#),
        ("binary = '/2', bounds.error_rate.max = 0.01", "is not a percentage"),
        ("binary = '/2', bounds.error_rate.max = 'NaN%'", "is not a percentage"),
        ("binary = '/2', bounds.latency.ratio = 0.5", "at least 1"),
        ("binary = '/2', bounds.latency = {}", r#"or else "off = true""#),
        ("binary = '/2', bounds.min_requests = 0", "at least 1"),
        ("binary = '/2', bake = '0s'", "longer than zero"),
        ("binary = '/2', bake = '7d'", r#"raise "interval""#),
        ("binary = '/2', suites = ['src']", r#"needs a "url""#),
        ("binary = '/2', share = 5", r#"needs a "cohort""#),
        ("binary = '/2', approval = true", "a stage has one of"),
        ("config = 'absent.toml'", "cannot read"),
        ("cohort = '--reset', share = 5", r#"start with "-""#),
        ("cohort = 'x', share = nan", "from 0.01 to 100"),
        ("cohort = 'x', share = 0.001", "from 0.01 to 100"),
        ("approval = true, bake = '1s'", "has only a"),
    ] {
        let error = Plan::with(&format!("stages = [{{ name = 's', {keys} }}]")).err().expect(keys);
        assert!(error.contains(message) && error.contains("plan.toml:1:"), "{keys}: {error}");
    }
}

#[test]
fn the_fingerprint_follows_the_changes_and_not_the_bounds_or_the_spelling() {
    let of = |keys: &str| Plan::with(keys).unwrap().fingerprint();
    let plain = of("stages = [{ name = 's', binary = '/2' }]");
    assert_eq!(plain, of("\u{feff}Bake = '1m'\r\n\r\nSTAGES = [{ Name = 's', Binary = '/2' }]\r\n"));
    assert_ne!(plain, of("stages = [{ name = 's', binary = '/3' }]"));
}
