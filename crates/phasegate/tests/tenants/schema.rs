//! `phasegate schema`, as a real validator reads it.

use std::{fs, path::Path, process::Command};

use super::site;
use crate::workspace;

/// Prints the name of each file that the schema refuses.
const VALIDATE: &str = r#"
import json, sys, tomllib, jsonschema
schema = json.load(open(sys.argv[1]))
kind = jsonschema.validators.validator_for(schema)
kind.check_schema(schema)
for path in sys.argv[2:]:
    for error in list(kind(schema).iter_errors(tomllib.load(open(path, "rb"))))[:1]:
        print(path, error.json_path, error.message[:200])
"#;

fn refusals(schema: &Path, files: &[impl AsRef<Path>]) -> String {
    let mut python = Command::new("/usr/bin/python3");
    let ran =
        python.args(["-c", VALIDATE]).arg(schema).args(files.iter().map(AsRef::as_ref)).output().unwrap();
    assert!(ran.status.success(), "install it with: apt-get install python3-jsonschema\n{ran:?}");
    String::from_utf8(ran.stdout).unwrap()
}

#[test]
fn the_example_configs_fit_and_mistakes_do_not() {
    let site = site("");
    site.write("main.json", site.run("schema").stdout).write("zone.json", site.run("schema --zone").stdout);
    let is_config = |path: &std::path::PathBuf| {
        fs::read_to_string(path).is_ok_and(|text| text.contains("[[listeners]]"))
            && path.extension().is_some_and(|it| it == "toml")
    };
    let examples: Vec<_> = fs::read_dir(workspace().join("config"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(is_config)
        .collect();
    assert!(examples.len() > 3, "{examples:?}");
    assert_eq!(refusals(&site.path("main.json"), &examples), "");

    let fits = |keys: &str| {
        site.write("a.toml", format!("hosts = ['a']\n{keys}"));
        refusals(&site.path("zone.json"), &[site.path("a.toml")]).is_empty()
    };
    assert!(fits("modules.firewall.rules = [{ action = 'block' }]"));
    for mistake in [
        "modules.firewall.rules = [{ action = 'blok' }]",
        "modules.firewall.rule = []",
        "modules.firewal = {}",
        "upstream = 1",
    ] {
        assert!(!fits(mistake), "{mistake}");
    }
}
