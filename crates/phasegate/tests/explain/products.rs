//! Every request of every product's suite can be explained against that product's site.

use std::{collections::BTreeSet, path::Path, process::Command};

use phasegate_engine::config::Source;
use phasegate_testbed::Site;
use serde_json::Value;

use crate::{
    binary,
    explain::{NOWHERE, base, run},
    workspace,
};

#[test]
fn every_request_of_every_suite_is_explained() {
    let entries = workspace().join("flamingo-tests/products").read_dir().unwrap();
    let folders: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        let (config, suite) = (folder.join("site/phasegate.toml"), toml(&folder.join("suite.toml")));
        let host = toml(&folder.join("flamingo.toml"))["host"].as_str().unwrap_or("localhost").to_owned();
        let zones = toml(&config)["zones"].take();
        let mut has_run = BTreeSet::new();
        for test in suite["tests"].as_array().unwrap() {
            for step in test["steps"].as_array().map_or(std::slice::from_ref(test), Vec::as_slice) {
                let mut command = Command::new(binary());
                command.args(["explain", "--json", "-c"]).arg(&config).args(arguments(step, &suite, &host));
                let ran = run(&mut command);
                assert_eq!(ran.code, 0, "{}: {}: {ran:?}", folder.display(), test["name"]);

                let told: Value = serde_json::from_str(&ran.stdout).unwrap();
                let named = &zones[told["outcome"]["zone"].as_str().unwrap_or("")];
                for step in told["steps"].as_array().unwrap().iter().filter(|step| step["state"] == "ran") {
                    let Some(module) = step["module"].as_str() else { continue };
                    assert!(named.is_null() || named["modules"].get(module).is_some(), "{told:#}");
                    has_run.insert(module.to_owned());
                }
            }
        }
        // A product such as a static folder is an upstream, and no module. A TCP zone has no hosts.
        let names_a_module = zones
            .as_object()
            .is_none_or(|zones| zones.values().any(|it| it["modules"].is_object() && it["hosts"].is_array()));
        assert!(!has_run.is_empty() || !names_a_module, "no module ran in {}", folder.display());
    }
}

#[test]
fn a_rewrite_that_does_not_fit_the_path_has_not_matched() {
    let rules = "[[zones.shop.modules.rewrites.rules]]\nprefix = '/a'\npath = '/'\n\
                 [[zones.shop.modules.rewrites.rules]]\nregex = '^/b'\npath = '/'";
    let site = Site::new(binary(), &(base(NOWHERE) + rules));
    let matches = |path: &str| {
        let told = site.cli("explain", &[&format!("http://shop.example{path}")]).stdout;
        [11, 14].map(|line| told.contains(&format!(".toml:{line}")))
    };
    assert_eq!(["/a", "/b", "/c"].map(matches), [[true, false], [false, true], [false, false]]);
}

fn toml(path: &Path) -> Value {
    let text = std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    Source::new("", &text).parse().unwrap().root().read().unwrap()
}

/// The options of `explain` for one step.
fn arguments(step: &Value, suite: &Value, host: &str) -> Vec<String> {
    let (request, origin) = (&step["request"], &step["origin"]);
    let text = |value: &Value| value.as_str().map(|text| expand(text, &suite["variables"]));
    let pairs = |table: &Value| -> Vec<_> {
        let pairs = table.as_object().into_iter().flatten();
        pairs.map(|(name, value)| format!("{name}: {}", text(value).unwrap())).collect()
    };
    let (method, url, headers, body) = match text(&request["raw"]) {
        Some(raw) => {
            let (head, body) = raw.split_once("\r\n\r\n").unwrap_or((&raw, ""));
            let words: Vec<_> = head.split_whitespace().map(String::from).collect();
            let headers = head.lines().skip(1).filter(|line| line.contains(": ")).map(String::from).collect();
            (Some(words[0].clone()), words[1].clone(), headers, (!body.is_empty()).then(|| body.into()))
        }
        None => {
            let method = text(&request["method"]).map(|method| method.to_uppercase());
            (method, text(&request["url"]).unwrap(), pairs(&request["headers"]), text(&request["body"]))
        }
    };
    let mut arguments = vec![if url.starts_with('/') { format!("http://{host}{url}") } else { url }];
    arguments.push(format!("--request={}", method.unwrap_or("GET".into())));
    arguments.extend(headers.iter().map(|line| format!("--header={line}")));
    arguments.extend(body.map(|body| format!("--data={}", body.trim_start_matches('@').replace('\0', ""))));
    arguments.extend(origin["status"].as_u64().map(|status| format!("--upstream-status={status}")));
    arguments.extend(pairs(&origin["headers"]).iter().map(|line| format!("--upstream-header={line}")));
    arguments
}

/// A variable that only a run would give a value stands for its own name.
fn expand(text: &str, variables: &Value) -> String {
    let mut parts = text.split("${");
    let start = parts.next().unwrap().to_owned();
    parts.fold(start, |done, part| {
        let (name, rest) = part.split_once('}').unwrap_or(("", part));
        done + variables[name].as_str().unwrap_or(name) + rest
    })
}
