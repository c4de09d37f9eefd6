use phasegate_testbed::{Proxy, program};
use tempfile::TempDir;

use crate::status_page::scene::{command, output};

/// The status page's DOM, as Chromium built it. `PHASEGATE_SCREENSHOT` names a PNG file to draw it to as well.
pub(crate) fn render(proxy: &Proxy) -> String {
    let [dom, log] = open(&format!("http://{}/", proxy.address("admin")));
    // A style that the policy refuses, or a bad SVG attribute, shows only here.
    assert!(!log.contains(":CONSOLE"), "{log}");
    dom
}

/// The DOM and Chromium's log. `rebound.example` leads to loopback, and no other name anywhere.
pub(crate) fn open(url: &str) -> [String; 2] {
    let dir = TempDir::new().unwrap();
    let screenshot = std::env::var("PHASEGATE_SCREENSHOT").ok().map(|path| format!("--screenshot={path}"));
    output(
        command("timeout")
            .arg("120")
            .arg(program("chromium", "scripts/install-test-tools"))
            .env("HOME", dir.path())
            .args(["--headless", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run"])
            .args(["--disable-background-networking", "--disable-component-update", "--disable-sync"])
            .args([
                "--disable-quic",
                "--host-resolver-rules=MAP rebound.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            ])
            .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", dir.path().join("profile").display()))
            .args(["--enable-logging=stderr", "--window-size=1280,1350", "--dump-dom"])
            .args(screenshot)
            .arg(url),
    )
}

#[track_caller]
pub(crate) fn section<'a>(html: &'a str, id: &str) -> &'a str {
    let (_, rest) = html.split_once(&format!("<section id=\"{id}\">")).unwrap_or_else(|| panic!("{html}"));
    rest.split_once("</section>").unwrap().0
}

/// The rows of a section's table, with ` | ` between the cells' texts.
#[track_caller]
pub(crate) fn rows(html: &str, id: &str) -> Vec<String> {
    let text = |cell: &str| {
        let text = cell.split(['>', '<']).nth(1).unwrap();
        text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
    };
    let cells = |row: &str| row.split("<td").skip(1).map(text).collect::<Vec<_>>().join(" | ");
    section(html, id).split("<tr>").skip(2).map(cells).collect()
}
