//! Runs the files in config/ that need an application.

use std::fs;

use phasegate_testbed::{Origin, Site};

use super::{Server, answer};
use crate::{binary, workspace};

/// The example `name`, with each first text of `changes` replaced by the second, and with the files of `folder`.
fn example(name: &str, folder: Option<&str>, changes: &[(&str, &str)]) -> Site {
    let config = workspace().join("config");
    let text = fs::read_to_string(config.join(name)).unwrap().replace(":8080", ":0");
    let site = Site::new(binary(), &changes.iter().fold(text, |text, (old, new)| text.replace(old, new)));
    if let Some(folder) = folder {
        let copied =
            std::process::Command::new("cp").arg("-r").arg(config.join(folder)).arg(site.path("")).status();
        assert!(copied.unwrap().success());
    }
    assert_eq!(site.cli("check", &["--strict"]).stderr, "");
    site
}

#[test]
fn php() {
    let php = Server::php();
    let proxy = example("php.toml", Some("php-site"), &[("unix:/run/php/php-fpm.sock", &php.url)]).start();
    assert_eq!(proxy.connect().get("a", "/hello").text(), "PHP got /hello\n");
}

#[test]
fn uwsgi() {
    let uwsgi =
        Server::uwsgi("def application(environ, start):\n    start('200 OK', [])\n    return [b'hello']");
    let proxy = example("uwsgi.toml", None, &[("tcp://127.0.0.1:3031", &uwsgi.url)]).start();
    assert_eq!(proxy.connect().get("a", "/").text(), "hello");
}

#[test]
fn application() {
    let main = Origin::new().answering(|request| match request.target() {
        "/download" => answer(200, "X-Accel-Redirect: /private/report.txt\r\n", ""),
        "/login" => answer(
            200,
            "Set-Cookie: id=1; domain=.App.internal; HttpOnly\r\nSet-Cookie: b=2; Path=/old/x\r\n",
            "",
        ),
        "/broken" => answer(500, "", "stack trace"),
        _ => answer(503, "", ""),
    });
    let backup = Origin::saying("backup");
    let login = Origin::new().answering(|_| answer(401, "", ""));
    let [main_url, backup_url, login_url] = [&main, &backup, &login].map(Origin::url);
    let changes = [
        ("http://127.0.0.1:3000", &*main_url),
        ("http://127.0.0.1:3001", &backup_url),
        ("http://127.0.0.1:9091", &login_url),
        ("health_check = {", "# {"),
    ];
    let proxy = example("application.toml", Some("application-site"), &changes).start();
    let mut client = proxy.connect();
    for (target, words) in [
        ("/about", "About"),
        ("/download", "report"),
        ("/broken", "Sorry"),
        ("/docs/", "Index of /docs/"),
        ("/busy", "backup"),
    ] {
        assert!(client.get("a", target).text().contains(words), "{target}");
    }
    assert_eq!(client.get("a", "/private/report.txt").status(), 404);
    assert_eq!(
        client.get("shop.example:81", "/login").headers("set-cookie"),
        ["id=1; Domain=shop.example; HttpOnly", "b=2; Path=/x"]
    );
    let way_back = "https://auth.example/?rd=http%3A%2F%2Fa%3A81%2Fadmin%2Fa%2520b%3Fx%3D1%26y%3D2";
    assert_eq!(client.get("a:81", "/admin/a%20b?x=1&y=2").header("location"), Some(way_back));
    let by_script = client.send("GET /admin/ HTTP/1.1\r\nHost: a\r\nSec-Fetch-Mode: cors\r\n\r\n").response();
    assert_eq!(by_script.status(), 401);
}
