//! Compression, static files and tracing, in the real binary.

mod compression;
mod files;
mod mirror;
mod own_files;
mod tracing;

use phasegate_testbed::{Connection, Message, Site};

use crate::binary;

fn site(config: &str) -> Site {
    Site::new(binary(), config)
}

/// `headers` are whole lines, without the last one's end.
fn ask(client: &mut Connection, method: &str, target: &str, headers: &str) -> Message {
    let lines: String = headers.lines().map(|line| format!("{line}\r\n")).collect();
    client.send(format!("{method} {target} HTTP/1.1\r\nHost: shop.example\r\n{lines}\r\n"));
    if method == "HEAD" { client.head() } else { client.response() }
}

/// What `check` says against the site.
#[track_caller]
fn refusal(site: &Site) -> String {
    let ran = site.cli("check", &[]);
    assert!(ran.code == 1 && ran.stderr.contains("phasegate.toml:"), "{ran:?}");
    ran.stderr
}
