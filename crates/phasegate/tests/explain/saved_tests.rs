//! What `explain --save-test` writes, Flamingo passes.

use std::{path::PathBuf, process::Command};

use phasegate_testbed::{Origin, Proxy, Ran, Site};

use crate::{
    binary,
    explain::{Capturing, NOWHERE, assert_has, base, run},
    workspace,
};

const MODULES: &str = r#"
modules.rewrites.rules = [{ prefix = "/api/", path = "/" }]
modules.firewall.rules = [{ when = "ip.src in {198.51.100.0/24}", action = "block", body = "no, {{request_id}}" }]
modules.redirects.rules = [{ when = 'http.request.uri.path eq "/old"', to = "/new" }]
modules.responses.rules = [{ when = 'http.request.uri.path eq "/text"', body = 'a "${b}" \ c' }]
modules.rate_limit.rules = [{ when = 'http.request.uri.path eq "/login"', requests = 5, per = "1h" }]
modules.headers.request = [{ set = { x-client = "{{ip}}", x-id = "{{request_id}}" }, remove = ["x-internal"] }]
modules.headers.response = [{ set = { x-frame-options = "DENY" }, remove = ["x-powered-by"] }]
modules.custom_errors.rules = [{ when = "http.response.code ge 500", body = "sorry" }]
"#;

fn config(upstream: &str) -> String {
    base(upstream).replace("workers = 1", "trusted_proxies = ['127.0.0.1']") + MODULES
}

/// Runs `suite.toml` as a product's suite is run.
fn flamingo(site: &Site, config: &str) -> Ran {
    let flamingo =
        std::env::var_os("FLAMINGO_BINARY").map_or(binary().with_file_name("flamingo"), PathBuf::from);
    assert!(
        flamingo.is_file(),
        "{} is missing; build it with: cargo build -p phasegate-flamingo",
        flamingo.display()
    );
    let start = workspace().join("flamingo-tests/products/start");
    let settings = format!(
        "origin = '127.0.0.1:0'\nnew = 'http://127.0.0.1:${{port.new}}'\n\
         start_new = ['env', '-C', 'targets', '{}', '${{scratch}}', '${{port.new}}', '${{port.admin}}', '${{origin}}']",
        start.display()
    );
    site.write("product/flamingo.toml", settings);
    site.write("product/targets/site/phasegate.toml", config.replace("127.0.0.1:0", "127.0.0.1:8080"));
    site.write("product/suite.toml", std::fs::read(site.path("suite.toml")).unwrap());
    run(Command::new(flamingo).arg("run").arg(site.path("product")).env("PHASEGATE_BINARY", binary()))
}

#[test]
fn saved_tests_pass_until_the_config_changes() {
    let origin =
        Origin::new().answering(|_| "HTTP/1.1 503 Oh\r\nX-Powered-By: a\r\nContent-Length: 0\r\n\r\n");
    let proxy = Proxy::start(binary(), &config(&origin.url()));
    let capturing = Capturing::start(&proxy, "true", 1);
    proxy
        .connect()
        .send("GET /api/a?token=1 HTTP/1.1\r\nHost: shop.example\r\nCookie: a=1\r\n\r\n")
        .response();
    capturing.finish(&proxy);
    for args in [
        &["--capture", "captures.json"][..],
        &["/", "--ip", "198.51.100.7"],
        &["/old"],
        &["/old"],
        &["/text"],
        &["/text", "-X", "HEAD"],
        &["/api/b?c=${d}", "-d", "e\n\"f\"", "-H", "X-Internal: 1", "--ip", "203.0.113.9"],
        &["/", "--upstream-status", "unreachable"],
    ] {
        let ran = proxy.cli("explain", &[args, &["--save-test", "suite.toml"]].concat());
        assert_eq!(ran.code, 0, "{args:?}: {ran:?}");
    }
    let suite = std::fs::read_to_string(proxy.path("suite.toml")).unwrap();
    assert_eq!(suite.matches("[[tests]]").count(), 8);
    let ran = flamingo(&proxy, &config(NOWHERE));
    assert_eq!(ran.code, 0, "{suite}\n{ran:?}");

    for (from, to) in
        [("\"/new\"", "\"/newer\""), ("x-internal", "x-other"), ("path = \"/\"", "path = \"/v2/\"")]
    {
        assert_eq!(flamingo(&proxy, &config(NOWHERE).replace(from, to)).code, 1, "{to}\n{suite}");
    }
}

#[test]
fn a_test_that_could_not_pass_is_not_saved() {
    let site = Site::new(binary(), &(base(NOWHERE) + MODULES));
    for args in [["/", "--ip", "198.51.100.7"], ["/login", "--count", "6"]] {
        let ran = site.cli("explain", &[&args[..], &["--save-test", "suite.toml"]].concat());
        assert_has(&ran.stderr, &["no test was saved", "would end otherwise (with 200)"]);
        assert!(ran.code == 1 && !site.path("suite.toml").exists());
    }
}
