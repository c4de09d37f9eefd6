use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use phasegate_testbed::{Site, program};

use crate::{
    binary,
    cli::{command, shell},
};

#[test]
fn each_line_that_the_demo_prints_shows_what_it_says() {
    program("curl", "scripts/install-test-tools");
    let site = Site::new(binary(), "");
    let mut demo = command(&site, "demo --listen 127.0.0.1:0 --admin 127.0.0.1:0");
    demo.stdout(Stdio::piped());
    let mut proxy = site.start_with(demo);
    let mut stdout = BufReader::new(proxy.child().stdout.take().unwrap()).lines().map(Result::unwrap);
    let tries: Vec<_> = stdout.by_ref().skip(2).take_while(|line| !line.is_empty()).collect();

    // The comment, what the output has, and what it lacks.
    let expected: [(&str, &[&str], &str); 6] = [
        (
            "headers: the origin shows what it got",
            &["200 OK", "x-client: 127.0.0.1", "x-frame-options: DENY"],
            "x-powered-by",
        ),
        ("firewall: 403", &["HTTP/1.1 403"], "The origin got"),
        ("redirects: 301 to /new", &["HTTP/1.1 301", "location: /new\r\n"], "The origin got"),
        (
            "rate_limit: the fourth gets 429",
            &["please sign in\nplease sign in\nplease sign in\n", "429"],
            "The origin got",
        ),
        (
            "custom_errors: a fetched page replaces the 500",
            &["HTTP/1.1 500", "/broken failed. Please quote"],
            "stack trace",
        ),
        ("what was counted", &["phasegate_requests_total{", "firewall", "custom_errors"], "404 Not Found"),
    ];
    assert_eq!(tries.len(), expected.len(), "{tries:#?}");
    for (line, (comment, has, lacks)) in tries.iter().zip(expected) {
        assert!(line.ends_with(&format!("# {comment}")), "{line}");
        // Without a terminal, curl would mix a progress meter into what it shows.
        let ran = shell(&proxy, &line.replacen("curl", "curl -sS", 1));
        let shows = |text: &str| ran.stdout.to_lowercase().contains(&text.to_lowercase());
        assert!(
            ran.code == 0 && has.iter().all(|text| shows(text)) && !shows(lacks),
            "{line}\n{}",
            ran.stdout
        );
    }
    assert!(stdout.any(|line| line.contains(r#""GET /admin HTTP/1.1" 403"#)));
}
