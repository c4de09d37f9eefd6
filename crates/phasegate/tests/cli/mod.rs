//! The command line, the config files, and the examples in config/ and the docs, all through the real binary.

mod commands;
mod demo;
mod docs;
mod errors;
mod examples;
mod saved_files;
mod zones;

use std::process::Command;

use phasegate_testbed::{Ran, Site};

use crate::binary;

/// A valid config. What is appended goes in `[zones.shop]`.
const BASE: &str = r#"[[listeners]]
name = "http"
address = "127.0.0.1:0"

[upstreams.app]
servers = ["http://127.0.0.1:3000"]

[zones.shop]
hosts = ["shop.example"]
upstream = "app"
"#;

/// The binary with the words of `line` as its arguments, in the site's folder.
fn command(site: &Site, line: &str) -> Command {
    let mut command = Command::new(binary());
    command.args(line.split_whitespace()).current_dir(site.path(""));
    command
}

fn run(mut command: Command) -> Ran {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    Ran { code: output.status.code().unwrap_or(-1), stdout, stderr }
}

/// Runs a line as a user's shell would, with our binary on the PATH. Both outputs end up in `stdout`.
fn shell(site: &Site, line: &str) -> Ran {
    let path = format!("{}:/usr/bin:/bin", binary().parent().unwrap().display());
    let mut shell = Command::new("sh");
    shell
        .args(["-c", &format!("exec 2>&1; {line}")])
        .env_clear()
        .env("PATH", path)
        .current_dir(site.path(""));
    run(shell)
}
