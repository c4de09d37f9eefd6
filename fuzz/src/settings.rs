use std::{fs, path::Path};

use phasegate_engine::config::Source;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    choose,
    proxy::{folder_with, load, send},
    zone::PROBES,
};

/// A TOML file that an operator writes, of the kind that the first line names. An error names a file.
///
/// It is loaded in a temporary folder, and not at all if it might name a path outside of that.
pub fn settings(input: &[u8]) -> bool {
    let (kind, text) = choose(input);
    let read: fn(&Path) -> Result<(), String> = match kind {
        "proxy" => proxy,
        "openresty" => openresty,
        "plan" => phasegate_rollout::fuzzing::plan,
        "suite" => phasegate_flamingo::fuzzing::suite,
        _ => return false,
    };
    let Some(text) = str::from_utf8(text).ok().filter(|text| is_confined(text)) else { return false };
    FOLDER.with(|folder| {
        let path = folder.path().join("input.toml");
        fs::write(&path, text).unwrap();
        let outcome = read(&path).inspect_err(|error| {
            assert!(error.contains(".toml"), "{error}");
            #[cfg(test)]
            println!("{error}");
        });
        outcome.is_ok()
    })
}

/// A config that loads gives valid heads.
fn proxy(path: &Path) -> Result<(), String> {
    let mut proxy = load(path)?;
    for probe in PROBES {
        send(&mut proxy, "192.0.2.1", probe.as_bytes());
    }
    Ok(())
}

/// A file that serves both hosts gives a request the same zone in both.
fn openresty(path: &Path) -> Result<(), String> {
    let hosts = ["shop.example", "A.Shop.Example:80", "blog.example.", "192.0.2.9"];
    let zones = phasegate_openresty::fuzzing::zones(path, &hosts)?;
    let Ok(mut proxy) = load(path) else { return Ok(()) };
    for (host, zone) in hosts.iter().zip(zones) {
        let head = format!("GET / HTTP/1.1\nHost: {host}\n\n");
        assert_eq!(send(&mut proxy, "192.0.2.1", head.as_bytes()).outcome.zone, zone, "{host}");
    }
    Ok(())
}

/// Judges strings as they are read, so that no escape can disguise one. What is not TOML names nothing.
fn is_confined(text: &str) -> bool {
    let source = Source::new("", text);
    let Ok(document) = source.parse() else { return true };
    document.root().read::<Value>().is_ok_and(|root| stays_inside("", &root))
}

fn stays_inside(key: &str, value: &Value) -> bool {
    match value {
        Value::String(text) => {
            is_harmless(if NEVER_FILES.contains(&key) { text.trim_start_matches('/') } else { text })
        }
        Value::Array(items) => items.iter().all(|item| stays_inside(key, item)),
        Value::Object(table) => table.iter().all(|(key, value)| is_harmless(key) && stays_inside(key, value)),
        _ => true,
    }
}

/// For an address like `:80`, the proxy tries IPv6 with a socket. A plan puts an instance's name into a path, and a
/// suite can read the environment.
fn is_harmless(text: &str) -> bool {
    !text.trim_start().starts_with(['/', ':'])
        && ["..", "unix:/", "env."].iter().all(|part| !text.contains(part))
        && (text == "{instance}.toml" || !text.contains("{instance}"))
}

/// The keys whose values may start with a slash.
const NEVER_FILES: [&str; 4] = ["path", "prefix", "target", "url"];

thread_local! {
    static FOLDER: TempDir = folder_with(&[
        ("a.toml", &b"version = 1\n"[..]),
        ("site/index.html", &b"<p>Hello</p>\n"[..]),
        ("zones/blog.toml", &b"hosts = ['blog.example']\nupstream = 'app'\n"[..]),
    ]);
}

#[cfg(test)]
mod tests {
    use super::is_confined;

    #[test]
    fn a_file_that_might_name_a_path_outside_of_the_folder_is_not_loaded() {
        assert!(is_confined("folder = 'site'\nhealth_check.path = '/up'\nconfig = '{instance}.toml'"));
        for text in [
            "folder = '/a'",
            r#"folder = "\u002fa""#,
            "stages = [{ suites = ['a/../..'] }]",
            "instances.'/a'.config = 'a'",
            "config = '.{instance}'",
            "address = 'unix:/a'",
            "address = ':80'",
            "variables.a = '${env.A}'",
        ] {
            assert!(!is_confined(text), "{text}");
        }
    }
}
