//! Mistakes in the keys of FastCGI and uwsgi upstreams.

use super::site;

#[test]
fn each_mistake_is_refused_with_what_to_write() {
    let php = |keys| format!("protocol = 'fastcgi'\nfolder = 'public'\n{keys}");
    for (url, keys, words) in [
        ("http://127.0.0.1:9000", php(""), "must start with tcp:// or unix:"),
        ("unix:a", "protocol = 'fastcgi'".into(), r#"needs the site's folder"#),
        (
            "unix:a",
            "protocol = 'uwsgi'\nfolder = 'public'".into(),
            r#""folder" has no use in a uwsgi upstream"#,
        ),
        ("unix:a", "protocol = 'uwsgi'\nkeepalive_connections = 1".into(), "has no use in a uwsgi upstream"),
        ("unix:a", "folder = 'public'\nfront_controller = 'index.php'".into(), r#"protocol = "fastcgi""#),
        ("unix:a", "variables = { A = 'b' }".into(), r#"protocol = "fastcgi""#),
        ("unix:a", php("fallback_page = 'index.php'"), "has no use in a FastCGI upstream"),
        ("unix:a", php("front_controller = '../index.php'"), "a script's path within the folder"),
        ("unix:a", php("front_controller = 'index.html'"), "a script's path within the folder"),
        ("unix:a", php("variables = { SCRIPT_FILENAME = '$document_root/a.php' }"), "means nothing here"),
        ("unix:a", php("autoindex = true"), r#"write "listing""#),
        ("http://unix:/run/a.sock:", String::new(), r#"write "unix:/run/a.sock""#),
        ("unix:a", php("scripts = ['admin/']"), r#"like "admin/**/*.php""#),
        ("unix:a", php("scripts = ['*/index.php']"), "names no scripts"),
        ("unix:a", php("variables = { CONTENT_LENGTH = '1' }"), "leave it out"),
        ("unix:a", "protocol = 'fastcgi'\nfolder = '.'".into(), "this folder cannot be served"),
    ] {
        let ran = site(url, &keys, "").write("public/index.php", "").cli("check", &[]);
        assert!(
            ran.code == 1 && ran.stderr.contains("phasegate.toml:") && ran.stderr.contains(words),
            "{keys}: {ran}"
        );
    }
}

#[test]
fn a_tenant_cannot_define_such_an_upstream() {
    for keys in [
        "servers = ['unix:php.sock']\nprotocol = 'fastcgi'\nfolder = '.'",
        "servers = ['tcp://192.0.2.1:9000']\nprotocol = 'fastcgi'\nvariables = { SCRIPT_FILENAME = '/a.php' }",
        "servers = ['tcp://192.0.2.1:3031']\nprotocol = 'uwsgi'",
    ] {
        let site = site("http://127.0.0.1:1", "", "");
        let main = std::fs::read_to_string(site.path("phasegate.toml")).unwrap();
        site.write("phasegate.toml", main.replace("[server]\n", "[server]\nzones_dir = 'zones'\n"));
        site.write(
            "zones/acme.toml",
            format!("hosts = ['acme.example']\nupstream = 'own'\n[upstreams.own]\n{keys}"),
        );
        let ran = site.cli("check", &[]);
        assert!(ran.code == 1 && ran.stderr.contains("acme.toml:"), "{keys}: {ran}");
    }
}
