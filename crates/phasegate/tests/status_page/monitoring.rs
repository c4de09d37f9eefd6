use std::{
    collections::BTreeSet,
    fs::{self, File},
    net::SocketAddr,
    process::Child,
};

use phasegate_testbed::{Connection, Proxy, eventually};
use serde_json::Value;

use crate::status_page::scene::{Scene, command, output};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const ALERTS: &str = include_str!("../../../../deploy/alerts.yml");
const DASHBOARD: &str = include_str!("../../../../deploy/dashboard.json");
const DOCS: &str = include_str!("../../../../docs/guides/observability.md");

#[test]
fn every_alert_fires_stays_quiet_and_is_documented() {
    let promtool = |args: &[&str]| output(command("promtool").current_dir(ROOT).args(args));
    promtool(&["check", "rules", "--lint-fatal", "../../deploy/alerts.yml"]);
    promtool(&["test", "rules", "tests/status_page/alert_cases.yml"]);
    let cases = include_str!("alert_cases.yml");
    let alerts: Vec<_> = ALERTS.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    assert!(!alerts.is_empty());
    for alert in alerts {
        assert!(
            ["fires", "stays quiet"].iter().all(|case| cases.contains(&format!("{alert} {case}"))),
            "{alert}"
        );
        assert!(DOCS.contains(&format!("`{alert}`")), "{alert}");
    }
}

#[test]
fn every_dashboard_query_works_on_a_scraped_proxy() {
    let scene = Scene::after_traffic();
    let prometheus = Prometheus::scraping(&scene.proxy);
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().into_iter().flatten());
    let queries: Vec<_> = targets.map(|target| target["expr"].as_str().unwrap()).collect();
    assert!(queries.len() > 20);

    // These appear with their first event or with a fleet, and the scene has neither.
    let absent = [
        "phasegate_module_failures_total",
        "phasegate_shadow_skipped_total",
        "phasegate_etcd_up",
        "phasegate_redis_up",
    ];
    for query in queries {
        let query =
            query.replace("$job", "phasegate").replace("$instance", ".+").replace("$__rate_interval", "5m");
        eventually(&format!("{query} has data"), || {
            // A share needs traffic between two scrapes.
            _ = ["shop", "other"].map(|host| scene.proxy.connect().get(host, "/"));
            (prometheus.count_series(&query) > 0 || absent.iter().any(|name| query.contains(name)))
                .then_some(())
        });
    }

    let declared = include_str!("../../../telemetry/src/samples.rs");
    for name in metric_names(DASHBOARD).union(&metric_names(ALERTS)) {
        let is_declared = absent.contains(name) && declared.contains(&format!("\"{name}\""));
        assert!(is_declared || prometheus.count_series(name) > 0, "there is no metric {name}");
    }
    for name in metric_names(declared) {
        assert!(DOCS.contains(&format!("`{name}`")), "{name} is not documented");
    }
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    words
        .filter(|word| !word.ends_with('_'))
        .filter(|word| word.starts_with("phasegate_") || word.starts_with("process_"))
        .collect()
}

struct Prometheus {
    process: Child,
    address: SocketAddr,
}

impl Prometheus {
    /// With the config that the docs give.
    fn scraping(proxy: &Proxy) -> Self {
        let config = DOCS.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0;
        let config = config
            .replace("127.0.0.1:9901", &proxy.address("admin").to_string())
            .replace("/usr/share/phasegate", &format!("{ROOT}/../../deploy"))
            .replace("15s", "1s");
        proxy.write("prometheus.yml", config);
        let log = proxy.path("prometheus.log");
        let process = command("prometheus")
            .args([
                "--config.file=prometheus.yml",
                "--web.listen-address=127.0.0.1:0",
                "--storage.tsdb.path=data",
            ])
            .current_dir(proxy.path(""))
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap();
        let mut prometheus = Self { process, address: ([127, 0, 0, 1], 0).into() };
        prometheus.address = eventually("Prometheus is ready", || {
            let log = fs::read_to_string(&log).ok().filter(|log| log.contains("Server is ready"))?;
            log.split_once(r#"msg="Listening on" address="#)?.1.lines().next()?.parse().ok()
        });
        prometheus
    }

    #[track_caller]
    fn count_series(&self, query: &str) -> usize {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let answer = Connection::to(self.address).get("localhost", &format!("/api/v1/query?query={encoded}"));
        let answer: Value = serde_json::from_slice(&answer.body).unwrap();
        assert_eq!(answer["status"], "success", "{query}: {answer}");
        answer["data"]["result"].as_array().unwrap().len()
    }
}

impl Drop for Prometheus {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}
