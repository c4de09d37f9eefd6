use std::fs;

use phasegate_testbed::{Authority, Connection, Origin, Site, eventually};
use serde_json::Value;

use crate::{
    binary,
    cli::{BASE, command, run, shell},
};

#[test]
fn a_valid_config_exits_with_0_and_check_leaves_nothing_behind() {
    let taken = Origin::new();
    let config = format!("[server]\naccess_log = 'access.log'\n{BASE}");
    let site = Site::new(binary(), &config.replace("127.0.0.1:0", &taken.address().to_string()));
    let ran = site.cli("check", &["--strict"]);
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (0, "phasegate.toml: valid, 1 zone\n", ""));
    assert_eq!(fs::read_dir(site.path("")).unwrap().count(), 1);
}

#[test]
fn a_wrong_config_exits_with_1() {
    let site = Site::new(binary(), &format!("{BASE}upstraem = 1"));
    for verb in ["check", "run"] {
        let ran = site.cli(verb, &[]);
        assert_eq!((ran.code, &*ran.stdout), (1, ""), "{ran:?}");
        assert!(ran.stderr.contains("phasegate.toml:11:1"), "{ran:?}");
    }
}

#[test]
fn a_command_that_cannot_run_exits_with_2() {
    let (site, taken) = (Site::new(binary(), BASE), Origin::new());
    let port_in_use = format!("run --listen {} --upstream 127.0.0.1:3000", taken.address());
    let cases = [
        ("", "Usage:"),
        ("chekc", "'check'"),
        ("check", "--config"),
        ("check -c missing.toml", "cannot read missing.toml"),
        ("check -c .", "not a regular file"),
        ("run -c missing.toml", "cannot read missing.toml"),
        ("run --listen 127.0.0.1:0", "--upstream"),
        ("run -c phasegate.toml --upstream 127.0.0.1:3000", "cannot be used with"),
        ("run --listen 8080 --upstream 127.0.0.1:3000", "\"8080\" is not an address"),
        ("run --listen 127.0.0.1:0 --upstream ftp://127.0.0.1", "ftp://127.0.0.1"),
        (&port_in_use, "in use"),
        ("modules --graph png", "mermaid"),
        ("status -c phasegate.toml", "phasegate.sock"),
        ("reload -c phasegate.toml", "phasegate.sock"),
        ("restart -c phasegate.toml", "phasegate.sock"),
    ];
    for (line, says) in cases {
        let ran = run(command(&site, line));
        assert!(ran.code == 2 && ran.stdout.is_empty() && ran.stderr.contains(says), "{line}: {ran:?}");
    }
}

#[test]
fn a_refused_reload_exits_with_1_and_status_still_works() {
    let proxy = Site::new(binary(), BASE).start();
    let pid = proxy.status()["pid"].clone();
    proxy.write("phasegate.toml", "[[listeners\n");
    assert_eq!(proxy.cli("reload", &[]).code, 1);
    assert!(pid.is_u64() && proxy.status()["pid"] == pid);
}

#[test]
fn a_warning_fails_only_a_strict_check() {
    let site = Site::new(binary(), "[[listeners]]\naddress = '127.0.0.1:0'");
    let (lenient, strict) = (site.cli("check", &[]), site.cli("check", &["--strict"]));
    assert_eq!(
        (lenient.code, &*lenient.stderr),
        (0, "warning: there is no zone, so every request gets 404\n")
    );
    assert_eq!((strict.code, &*strict.stderr), (1, "error: there is no zone, so every request gets 404\n"));
    assert_eq!(strict.stdout, "");
}

#[test]
fn flags_alone_serve_several_upstreams_with_metrics_and_a_log() {
    let (one, two, site) = (Origin::saying("one"), Origin::saying("two"), Site::new(binary(), ""));
    let upstreams = format!("--upstream {} --upstream {}", one.url(), two.address());
    let run = command(
        &site,
        &format!("run --listen 127.0.0.1:0 {upstreams} --admin 127.0.0.1:0 --access-log a\"b.log"),
    );
    let proxy = site.start_with(run);

    let mut client = proxy.connect();
    let mut answers = ["a.example", "b.example"].map(|host| client.get(host, "/").text());
    answers.sort();

    assert_eq!(answers, ["one", "two"]);
    assert_eq!(Connection::to(proxy.address("admin")).get("admin", "/healthz").status(), 200);
    eventually("both are logged", || {
        fs::read_to_string(proxy.path("a\"b.log")).ok().filter(|log| log.lines().count() == 2)
    });
}

#[test]
fn flags_alone_serve_tls() {
    let (origin, site, authority) =
        (Origin::saying("hello"), Site::new(binary(), ""), Authority::new("test"));
    let identity = authority.issue(&["127.0.0.1"]);
    site.write("ca.pem", authority.pem()).write("a.pem", identity.cert).write("a.key", identity.key);
    let run = command(
        &site,
        &format!("run --listen 127.0.0.1:0 --upstream {} --cert a.pem --key a.key", origin.url()),
    );
    let proxy = site.start_with(run);
    assert_eq!(
        shell(&proxy, &format!("curl -sS --cacert ca.pem https://{}/", proxy.address("https"))).stdout,
        "hello"
    );
}

#[test]
fn relative_paths_start_at_the_config_file() {
    let site = Site::new(binary(), "");
    site.write(
        "etc/main.toml",
        format!("[server]\nzones_dir = 'zones'\n{BASE}")
            .replace("[upstreams.app]", "[upstreams.app]\nzones = ['blog']"),
    );
    site.write("etc/zones/blog.toml", "hosts = ['blog.example']\nupstream = 'app'");
    assert_eq!(run(command(&site, "check -c etc/main.toml")).stdout, "etc/main.toml: valid, 2 zones\n");
}

#[test]
fn modules_lists_the_phases_in_running_order() {
    let listed = run(command(&Site::new(binary(), ""), "modules")).stdout;
    let phases: Vec<_> = listed.lines().map(|line| line.split_whitespace().nth(1).unwrap()).collect();
    let expected = "geoip::Locate ja4::TakePrint normalization::Normalize \
                    compression::Negotiate rewrites::Rewrite firewall::ScreenBeforeLogin firewall::Screen firewall::Inspect \
                    rate_limit::LimitBeforeLogin rate_limit::Limit cors::Preflight maintenance::Close basic_auth::Check jwt::Check \
                    forward_auth::Ask redirects::Redirect bulk_redirects::Redirect \
                    responses::Answer routes::ChooseTarget routes::Choose cache::Decide \
                    headers::EditRequest mirror::SendCopy compression::RestoreTags custom_errors::MatchRule \
                    custom_errors::ServePage custom_errors::ServeLocalPage cors::Allow forward_auth::TellClient \
                    routes::MapResponse routes::SetCookie headers::EditResponse compression::Encode";
    assert_eq!(phases.join(" "), expected);
}

#[test]
fn the_graph_shows_which_module_affects_which() {
    let site = Site::new(binary(), "");
    let graph = |format: &str| run(command(&site, &format!("modules --graph {format}"))).stdout;
    assert_eq!(graph(""), graph("DOT"));
    assert!(graph("dot").contains(r#""firewall" -> "custom_errors" [label="Respond""#));
    let dot = graph("dot");
    let into_firewall: Vec<_> = dot.lines().filter_map(|line| line.split_once(r#" -> "firewall""#)).collect();
    assert_eq!(
        into_firewall,
        [
            (r#"  "firewall""#, r#" [label="Undecided" style=solid]"#),
            (r#"  "rewrites""#, r#" [label="RequestHeader" style=dashed]"#)
        ]
    );
    assert!(graph("mermaid").contains(r#"m_custom_errors -->|"MatchedRule"| m_custom_errors"#));
    let json: Value = serde_json::from_str(&graph("json")).unwrap();
    assert_eq!(
        (&json["modules"][5]["name"], &json["modules"][5]["on_failure"]),
        (&"firewall".into(), &"closed".into())
    );
}

#[test]
fn completions_and_manual_pages_know_the_flags() {
    let site = Site::new(binary(), "");
    assert!(run(command(&site, "completions bash")).stdout.contains("--strict"));
    assert_eq!(run(command(&site, "man pages")).code, 0);
    assert!(fs::read_to_string(site.path("pages/phasegate-check.1")).unwrap().contains("strict"));
}
