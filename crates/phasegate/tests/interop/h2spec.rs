use phasegate_testbed::Origin;

use crate::{
    interop::peers::{command, output, proxy_for},
    workspace,
};

#[test]
fn h2spec_passes_over_tls() {
    assert_every_case_passes("https", &["--tls", "--insecure"]);
}

#[test]
fn h2spec_passes_over_h2c() {
    assert_every_case_passes("h2c", &[]);
}

fn assert_every_case_passes(listener: &str, flags: &[&str]) {
    // The flow control cases skip themselves unless the body has a few bytes.
    let origin = Origin::new().answering(|request| {
        let body = if request.first_line().starts_with("HEAD ") { "" } else { "0123456789" };
        format!("HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n{body}")
    });
    let proxy = proxy_for(origin.address().port(), "");
    let port = proxy.address(listener).port().to_string();

    let report = output(
        command(workspace().join("target/tools/bin/h2spec"))
            .args(["--strict", "--timeout", "5", "--host", "127.0.0.1", "--port", &port])
            .args(flags),
    );

    assert!(report.contains("146 tests, 146 passed, 0 skipped, 0 failed"), "{report}");
}
