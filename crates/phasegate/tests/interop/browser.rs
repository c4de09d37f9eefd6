use std::fs::{self, File};

use phasegate_testbed::eventually;
use tempfile::TempDir;

use crate::interop::peers::{Server, access_log, command, logged, output, proxy_for};

#[test]
fn chromium_runs_the_prometheus_ui_over_tls_and_http2() {
    let dir = TempDir::new().unwrap();
    let (_prometheus, port) = prometheus(&dir);
    let proxy = proxy_for(port, "");

    // Debian ships only the classic UI. Its scripts fetch a template, send the query and build the table.
    let dom = render(
        &format!("https://{}/classic/graph?g0.expr=vector(1234*5)&g0.tab=1", proxy.address("https")),
        &dir,
        &["--disable-quic"],
    );

    assert!(dom.contains("<title>Prometheus Time Series"), "{dom}");
    assert!(dom.contains("<td>6170</td>"), "{dom}");
    for part in
        ["/classic/graph", "graph.css", "graph/index.js", "graph_template", "/api/v1/query?query=vector"]
    {
        assert_eq!(logged(&proxy, part)["status"], 200, "{part}");
    }
    for entry in access_log(&proxy) {
        assert!(entry["protocol"] == "HTTP/2" && entry["scheme"] == "https", "{entry}");
        assert_eq!(entry["responder"], "upstream", "{entry}");
    }
}

fn prometheus(dir: &TempDir) -> (Server, u16) {
    let log = dir.path().join("prometheus.log");
    let server = Server::start(
        command("prometheus")
            .args(["--config.file=/dev/null", "--web.listen-address=127.0.0.1:0", "--storage.tsdb.path=data"])
            .current_dir(dir)
            .stderr(File::create(&log).unwrap()),
    );
    let port = eventually("Prometheus is ready", || {
        let log = fs::read_to_string(&log).ok().filter(|log| log.contains("Server is ready"))?;
        log.split_once(r#"msg="Listening on" address=127.0.0.1:"#)?.1.lines().next()?.parse().ok()
    });
    (server, port)
}

/// The DOM, once the page's requests have ended.
pub(crate) fn render(url: &str, dir: &TempDir, flags: &[&str]) -> String {
    let offline = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--no-first-run",
    ];
    output(
        command("chromium")
            .env("HOME", dir.path())
            .args(["--headless", "--disable-gpu", "--disable-dev-shm-usage", "--ignore-certificate-errors"])
            .args(offline)
            .args(flags)
            .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", dir.path().join("profile").display()))
            .args(["--virtual-time-budget=10000", "--dump-dom", url]),
    )
}
