//! The command's inputs, its report, and the example of `docs/guides/import.md`.

use std::fs;

use phasegate_testbed::{Ran, Site};
use tempfile::TempDir;

use crate::{binary, import::rig::import};

/// Imports the first of `files`.
pub(crate) fn run(files: &[(&str, &str)], flags: &[&str]) -> Ran {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
        fs::write(folder.path().join(name), text).unwrap();
    }
    import(folder.path(), &[&[files[0].0, "--listen", ":80", "--legacy", "127.0.0.1:8081"], flags].concat())
}

const APP: &str = "location / {\n  proxy_pass http://127.0.0.1:3000;\n}\n";

#[test]
fn the_example_in_the_docs_is_what_the_command_prints() {
    let page = include_str!("../../../../docs/guides/import.md");
    let block = |kind: &str| page.split(&format!("```{kind}\n")).nth(1).unwrap().split("```").next().unwrap();
    let (command, report) = block("console").split_once('\n').unwrap();
    assert_eq!(
        command,
        "$ phasegate import nginx.conf --listen :80 --legacy 127.0.0.1:8081 > phasegate.toml"
    );
    let ran = run(&[("nginx.conf", block("nginx"))], &[]);
    assert_eq!(ran.stderr, report);
    let checked = Site::new(binary(), &ran.stdout).cli("check", &["--strict"]);
    assert_eq!(checked.code, 0, "{checked:?}");
}

#[test]
fn a_bare_location_with_a_bom_and_crlf_reads_like_a_clean_one() {
    let clean = run(&[("site", APP)], &[]);
    let saved = run(&[("site", &format!("\u{feff}{}", APP.replace('\n', "\r\n")))], &[]);
    assert!(clean.stderr.starts_with("Translated 1 of 1") && clean.stderr.contains("This is a fragment"));
    let with_cr = run(&[("site", &APP.replace('\n', "\r"))], &[]);
    for saved in [saved, with_cr] {
        assert_eq!((&saved.stdout, &saved.stderr), (&clean.stdout, &clean.stderr));
    }
}

#[test]
fn a_glob_includes_files_in_order_and_the_first_server_is_the_default() {
    let files = [
        ("nginx.conf", "http { include sites/*.conf; include none/*; }"),
        ("sites/b.conf", "server { server_name b.example; return 410; }"),
        ("sites/a.conf", "server { server_name a.example; include app; }"),
        ("sites/.hidden.conf", "not { valid"),
        ("app", APP),
    ];
    let ran = run(&files, &[]);
    assert!(ran.stdout.contains(r#"hosts = ["a.example", "*"]"#), "{ran:?}");
    assert!(ran.stdout.contains("routes.rules]] # app:1"), "{ran:?}");
}

#[test]
fn what_is_unknown_in_an_outer_block_keeps_the_zone_on_nginx() {
    for (line, why) in [("modsecurity on;", "no exact translation"), ("include gone.conf;", "cannot be read")]
    {
        let ran = run(&[("nginx.conf", &format!("http {{\n{line}\nserver {{ {APP} }} }}"))], &[]);
        assert!(ran.stdout.contains(r#"mode = "legacy""#) && !ran.stdout.contains("routes"), "{ran:?}");
        assert!(
            ran.stderr.lines().any(|line| line.contains("nginx.conf:2") && line.contains(why)),
            "{ran:?}"
        );
    }
}

#[test]
fn a_wrong_file_is_refused_with_its_place() {
    for (text, message) in [
        ("http {\ninclude nginx.conf; }", "nginx.conf:2: \"nginx.conf\" includes itself"),
        ("http {\nserver {\n}", "nginx.conf:1: this { is never closed"),
        ("server {\nlisten 80\n}", "nginx.conf:2: \"listen\" lacks its closing ;"),
        ("server {\nreturn 200 'a; }", "nginx.conf:2: this quote is never closed"),
        ("server { init_by_lua_block { '}' ", "nginx.conf:1: this Lua block is never closed"),
        ("events {}", "no server or location is defined"),
        (&"a {".repeat(100_000), "may nest 32 deep"),
        (&" ".repeat(17 << 20), "16 MiB"),
    ] {
        let ran = run(&[("nginx.conf", text)], &[]);
        assert_eq!((ran.code, ran.stdout.as_str()), (1, ""));
        assert!(ran.stderr.contains(message), "{}", ran.stderr);
    }
}

#[test]
fn a_dump_of_nginx_is_refused_with_the_file_to_give() {
    let main = format!("# configuration file /etc/nginx/nginx.conf:\n{APP}");
    assert_eq!(run(&[("part", &main)], &[]).code, 0);
    for dump in [
        format!("nginx: the configuration file /etc/nginx/nginx.conf syntax is ok\n{main}"),
        format!("{main}\n# configuration file /etc/nginx/mime.types:\ntypes {{}}\n"),
    ] {
        let ran = run(&[("dump", &dump)], &[]);
        assert!(ran.code == 1 && ran.stderr.contains("`nginx -T`"), "{ran:?}");
        assert!(ran.stderr.contains(r#"give the main one, "/etc/nginx/nginx.conf""#), "{ran:?}");
    }
}

#[test]
fn an_access_log_ranks_what_stays() {
    let config = format!("location /a {{ ssi on; }}\nlocation /b {{ ssi on; }}\n{APP}");
    let line = |path| {
        format!("192.0.2.1 - - [01/May/2025:10:00:00 +0000] \"GET {path} HTTP/1.1\" 200 5 \"-\" \"curl\"\n")
    };
    let json = "{\"host\":\"x\",\"method\":\"GET\",\"target\":\"/b\"}\nnonsense\n";
    let log = ["/a", "/b/1", "/c", "/c?d"].map(line).concat().replacen('\n', "\r", 2) + json;
    let report = run(&[("site", &config), ("log", &log)], &["--access-log", "log"]).stderr;
    assert!(report.contains("would serve 40.0% of the log's 5 requests"), "{report}");
    assert!(report.find("40.0%  site:2").unwrap() < report.find("20.0%  site:1").unwrap());
    assert!(report.contains("not understood: 1."));
    assert_eq!(run(&[("site", &config), ("log", "nonsense")], &["--access-log", "log"]).code, 1);
}

#[test]
fn a_config_that_was_already_changed_needs_no_more_changes() {
    let text = format!(
        "http {{ set_real_ip_from 127.0.0.1; real_ip_header proxy_protocol; port_in_redirect off;
         server {{ listen 127.0.0.1:8081 proxy_protocol; {APP} }} }}"
    );
    let report = run(&[("nginx.conf", &text)], &[]).stderr;
    assert!(report.starts_with("Translated 1 of 1") && !report.contains("Change NGINX"), "{report}");
}

#[test]
fn the_server_of_the_migration_guide_is_translated_with_its_added_lines() {
    let page =
        include_str!("../../../../docs/guides/migration.md").replace("127.0.0.1:8080", "127.0.0.1:8081");
    let block = |kind: &str| page.split(&format!("```{kind}\n")).nth(1).unwrap().split("```").next().unwrap();
    let added: Vec<_> = block("diff").lines().filter_map(|line| line.strip_prefix('+')).collect();
    let server = block("nginx").replace("listen 127.0.0.1:8081;", &added.join("\n"));
    let ran = run(&[("nginx.conf", &format!("http {{ {server} }}"))], &[]);
    assert!(ran.stderr.starts_with("Translated 1 of 1") && !ran.stderr.contains("Change NGINX"), "{ran:?}");
    assert!(ran.stdout.contains("upstream_status_header = \"X-Upstream-Status\""), "{ran:?}");
    assert_eq!(ran.stdout.matches("X-Upstream-Status").count(), 1);
    assert_eq!(Site::new(binary(), &ran.stdout).cli("check", &["--strict"]).code, 0);

    let hiding = run(&[("site", &server.replace("deny all;", "add_header A 1; deny all;"))], &[]);
    let advice = "repeat the X-Upstream-Status line";
    assert!(hiding.stderr.contains(advice) && !ran.stderr.contains(advice), "{hiding:?}");
    assert!(!run(&[("site", APP)], &[]).stdout.contains("upstream_status_header"));
}

#[test]
fn a_server_already_behind_an_unusual_port_is_told_to_redirect_relatively() {
    for (line, is_advised) in [("port_in_redirect off;", true), ("absolute_redirect off;", false)] {
        let folder = TempDir::new().unwrap();
        let text = format!("http {{ server {{ listen 127.0.0.1:8081 proxy_protocol; {line} {APP} }} }}");
        fs::write(folder.path().join("site"), text).unwrap();
        let ran = import(folder.path(), &["site", "--listen", ":8000", "--legacy", "127.0.0.1:8081"]);
        assert_eq!(ran.stderr.contains("+ absolute_redirect off;"), is_advised, "{ran:?}");
        assert!(ran.stdout.contains(r#"to = "/" }"#), "{ran:?}");
    }
}
