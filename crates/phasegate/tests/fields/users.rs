//! `auth.user`, and what naming a field does to the order, the graph and `explain`.

use phasegate_testbed::{Origin, Site};

use super::{origin, site};

/// `ann` and `bob`, whose password is `password`.
const USERS: &str = "ann:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=\nbob:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=";
const ANN: &str = "Authorization: Basic YW5uOnBhc3N3b3Jk";
const BOB: &str = "Authorization: Basic Ym9iOnBhc3N3b3Jk";
const BY_USER: &str = r#"
firewall.rules = [{ when = 'auth.user ne "ann" and http.request.uri.path eq "/admin"', action = 'block' }]
rate_limit.rules = [{ by = 'auth.user', requests = 2, per = '1h' }]
headers.request = [{ set = { x-seen = '{{auth.user}}' } }]
"#;

fn with_login(origin: &Origin, tables: &str) -> Site {
    let site = site(origin, &format!("basic_auth.rules = [{{ users_file = 'users' }}]\n{tables}"));
    site.write("users", USERS);
    site
}

#[test]
fn rules_that_name_the_user_wait_for_the_login() {
    let origin = origin();
    let proxy = with_login(&origin, BY_USER).start();
    let get = |login, path| {
        proxy.connect().send(format!("GET {path} HTTP/1.1\r\nHost: a\r\n{login}\r\n\r\n")).response()
    };
    assert_eq!((get(ANN, "/admin").text(), get(BOB, "/admin").status()), ("ann".into(), 403));
    assert_eq!([ANN, ANN, BOB].map(|login| get(login, "/").status()), [200, 429, 200]);
}

#[test]
fn the_graph_and_explain_show_only_what_a_zones_rules_read() {
    let by_path = r#"firewall.rules = [{ when = 'http.request.uri.path eq "/admin"', action = 'block' }]"#;
    for (tables, is_read) in [(BY_USER, true), (by_path, false)] {
        let site = with_login(&origin(), tables);
        let graph = site.run("modules --graph dot -c phasegate.toml --zone shop").stdout;
        assert!(graph.contains(r#""firewall" [label"#) && !graph.contains("jwt"), "{graph}");
        assert_eq!(graph.contains(r#""basic_auth" -> "firewall" [label="auth.user""#), is_read, "{graph}");
        let explained = site.cli("explain", &["http://a/", "-H", ANN]);
        assert_eq!((explained.code, explained.stdout.contains("auth.user")), (0, is_read), "{explained}");
    }
}

#[test]
fn a_field_that_can_never_be_there_is_a_mistake() {
    for (tables, cause) in [
        (r#"firewall.rules = [{ when = 'auth.usr eq "a"', action = 'block' }]"#, "auth.user"),
        ("headers.request = [{ set = { x-seen = '{{auth.usr}}' } }]", "auth.user"),
        (r#"firewall.rules = [{ when = 'ip.src.country eq "FI"', action = 'block' }]"#, "geoip"),
        (r#"firewall.rules = [{ when = 'ip.src.country eq "Finland"', action = 'block' }]"#, "two letters"),
        (r#"firewall.rules = [{ when = 'ip.src.country in {"UK"}', action = 'block' }]"#, "GB"),
        (r#"rewrites.rules = [{ when = 'auth.user eq "a"', path = '/a' }]"#, "auth.user"),
    ] {
        let ran = with_login(&origin(), tables).cli("check", &[]);
        let message = ran.stderr.lines().next().unwrap_or_default();
        assert!(
            ran.code == 1 && message.contains(cause) && ran.stderr.contains("phasegate.toml:"),
            "{tables}\n{ran}"
        );
    }
}
