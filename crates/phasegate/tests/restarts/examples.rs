//! The commands that the docs show, and a short run of the benchmark.

use std::{fs, path::Path, process::Command};

use phasegate_testbed::Origin;

use crate::{binary, restarts::support::*};

/// Runs each `$ command` of a page in `dir`, and compares what it prints. `as_shown` rewrites what differs
/// between machines.
pub(crate) fn run_console_blocks(page: &str, dir: &Path, as_shown: impl Fn(&str) -> String) {
    let text = fs::read_to_string(format!("{ROOT}/docs/guides/{page}")).unwrap();
    let blocks = text.split("```console").skip(1).map(|rest| rest.split("\n```").next().unwrap());
    let examples: Vec<_> = blocks.flat_map(|block| block.split("\n$ ").skip(1)).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let (line, shown) = example.split_once('\n').unwrap_or((example, ""));
        let script = format!("phasegate() {{ \"$0\" \"$@\"; }}; {line} 2>&1");
        let ran = run(Command::new("sh").args(["-c", &script]).arg(binary()).current_dir(dir));
        assert_eq!(without_pids_and_ages(&as_shown(&ran.stdout)), without_pids_and_ages(shown), "{line}");
        assert_eq!(ran.code, i32::from(shown.starts_with("error")), "{line}");
    }
}

fn without_pids_and_ages(text: &str) -> Vec<String> {
    let words: Vec<_> = text.split_whitespace().collect();
    let varies = |index: usize| index > 0 && matches!(words[index - 1], "pid" | "for");
    (0..words.len()).filter(|&index| !varies(index)).map(|index| words[index].into()).collect()
}

#[test]
fn restarts_page_shows_what_the_commands_print() {
    let origin = Origin::new();
    let proxy = start(site(&origin, "", ""));
    let _held = WebSocket::open(proxy.connect(), &origin);
    let as_shown = |text: &str| text.replace(binary().to_str().unwrap(), "/usr/bin/phasegate");
    run_console_blocks("restarts.md", &proxy.path(""), as_shown);
}

fn benchmark(binary: &Path, args: &[&str]) -> phasegate_testbed::Ran {
    run(Command::new(format!("{ROOT}/benches/restarts")).arg("--binary").arg(binary).args(args))
}

#[test]
fn short_benchmark_loses_nothing_with_and_without_systemd() {
    let table =
        succeeded(benchmark(&binary(), &["--count", "3", "--only", "phasegate", "--only", "systemd"]));
    assert_eq!(table.matches("| 3 restarts, 3 reloads |").count(), 2, "{table}");
}

#[test]
fn benchmark_fails_a_proxy_that_cuts_connections() {
    let site = site(&Origin::new(), "", "");
    let cutting = site.script(
        "cutting",
        r#"[ "$1" = run ] && sed -i '/^.server.$/a drain_timeout = "1ms"' "$3"; real "$@""#,
    );
    let ran = benchmark(Path::new(&cutting), &["--count", "1", "--only", "phasegate"]);
    assert_failed(&ran, &["WebSocket", "download"]);
}
