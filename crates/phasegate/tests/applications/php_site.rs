//! Which paths of a PHP site run, which are served, and which do neither.
//!
//! The php-fpm of these tests runs any file that it is given, so only the proxy stands in the way.

use std::{
    fs,
    os::unix::fs::{MetadataExt, chown, symlink},
};

use phasegate_testbed::Proxy;

use super::{Server, TELLS, php_site, post, site};

#[test]
fn files_are_served_scripts_run_and_the_rest_goes_to_the_front_controller() {
    let php = Server::php();
    let site = php_site(&php, "", "");
    for script in ["wp-login.php", "wp-admin/index.php", "wp-admin/upload.php", "lib.php/in side.php"] {
        site.write(&format!("public/{script}"), TELLS);
    }
    site.write("public/a.css", "css").write("public/docs/index.html", "docs").write("public/bare/a.js", "");
    symlink("wp-login.php", site.path("public/login.php")).unwrap();
    symlink("a.css", site.path("public/b.css")).unwrap();
    let proxy = site.start();
    assert_answers(
        &proxy,
        &[
            ("/", "ran /index.php|"),
            ("/a.css", "css"),
            ("/b.css", "css"),
            ("/docs/", "docs"),
            ("/wp-login.php?a=b.php", "ran /wp-login.php|"),
            ("/login.php", "ran /login.php|"),
            ("/wp-login.php/", "ran /wp-login.php|/"),
            ("/wp-login%2Ephp/.a/b.php", "ran /wp-login.php|/.a/b.php"),
            ("/index.php/a", "ran /index.php|/a"),
            ("/wp-admin/", "ran /wp-admin/index.php|"),
            ("//wp-admin/./upload.php", "ran /wp-admin/upload.php|"),
            ("/lib.php/in%20side.php", "ran /lib.php/in side.php|"),
            ("/2024/hello/", "ran /index.php|"),
            ("/wiki/.NET", "ran /index.php|"),
            ("/bare/", "ran /index.php|"),
            ("/missing.php", "ran /index.php|"),
            ("/wp-admin", "301"),
            ("/docs", "301"),
        ],
    );
    let mut client = proxy.connect();
    assert_eq!(client.get("a", "/wp-admin?a").header("location"), Some("/wp-admin/?a"));
    assert_eq!(post(&mut client, "/wp-admin", "", b"a").text(), "ran /wp-admin/index.php|");
    assert_eq!(post(&mut client, "/comments", "", b"a").text(), "ran /index.php|");
    assert_eq!(post(&mut client, "/a.css", "", b"a").status(), 405);
}

#[test]
fn links_lead_into_linked_folders_and_nowhere_else() {
    let php = Server::php();
    let site = php_site(&php, "linked_folders = ['storage']", "");
    for name in ["storage/a.css", "storage/x.php", "storage/.env", "other/a.css"] {
        site.write(name, name);
    }
    for (link, target) in
        [("storage", "storage"), ("other", "other"), ("env.txt", "storage/.env"), ("x.txt", "storage/x.php")]
    {
        symlink(site.path(target), site.path(&format!("public/{link}"))).unwrap();
    }
    let by_front_controller = ["/other/a.css", "/env.txt"].map(|path| (path, "ran /index.php|"));
    let proxy = site.start();
    assert_answers(
        &proxy,
        &[("/storage/a.css", "storage/a.css"), ("/storage/x.php", "404"), ("/x.txt", "404")],
    );
    assert_answers(&proxy, &by_front_controller);
}

#[test]
fn a_plain_folder_serves_scripts_only_if_its_types_say_how() {
    for (types, wanted) in [("", "404"), ("types = { php = 'text/plain' }", "source")] {
        let folder = format!(
            "[upstreams.files]\nfolder = 'public'\n{types}\n[zones.files]\nhosts = ['a']\nupstream = 'files'"
        );
        let site = site("http://127.0.0.1:1", "", &folder);
        site.write("public/x.PHP", "source");
        assert_answers(&site.start(), &[("/x.PHP", wanted)]);
    }
}

#[test]
fn source_is_never_served() {
    let php = Server::php();
    let site = php_site(&php, "precompressed = true", "");
    let names = "y.PHP y.php. y.phtml y.phar y.inc y.php5 y.php~ y.php.bak y.bak y.php.swp .y.php.swp x.php.gz \
                 y.php.gz y.module .env .user.ini .git/config .hidden/x.php";
    for name in names.split_whitespace().chain(["x.php"]) {
        site.write(&format!("public/{name}"), "<?php // secret");
    }
    site.write("public/app.js", "app");
    fs::create_dir(site.path("public/docs")).unwrap();
    let links = [("x.txt", "x.php"), ("env.txt", ".env"), ("git", ".git"), ("docs/index.html", "../x.php")];
    for (link, target) in links.into_iter().chain([("app.js.gz", "x.php")]) {
        symlink(target, site.path("public").join(link)).unwrap();
    }
    let proxy = site.start();
    for name in names.split_whitespace().chain(["x.txt", "env.txt", "git/config", "docs/"]) {
        assert_answers(&proxy, &[(&format!("/{name}"), "404")]);
    }
    for target in
        ["/x.php", "/x.php/", "/x.php.", "/x.php%00", "/x.php%20", "/x.php;a", "/x.%70hp", "/app.js"]
    {
        let mut client = proxy.connect();
        client.send(format!("GET {target} HTTP/1.1\r\nHost: a\r\nAccept-Encoding: gzip\r\n\r\n"));
        assert!(!client.response().text().contains("secret"), "{target}");
    }
}

#[test]
fn a_plain_folder_that_shares_files_with_the_site_serves_no_source_either() {
    for (folder, prefix) in [("public", "/lib"), ("public/lib", "")] {
        let rest = format!(
            "[[zones.shop.modules.routes.rules]]\nupstream = 'files'\n[upstreams.files]\nfolder = '{folder}'\nlisting = true"
        );
        let site = site("unix:php.sock", "protocol = 'fastcgi'\nfolder = 'public'", &rest);
        site.write("public/lib/db.php", "<?php // secret").write("public/lib/a.css", "css");
        let proxy = site.start();
        assert_answers(&proxy, &[(&format!("{prefix}/db.php"), "404"), (&format!("{prefix}/a.css"), "css")]);
        assert!(!proxy.connect().get("a", &format!("{prefix}/")).text().contains("db.php"));
    }
}

#[test]
fn an_error_page_from_php_is_not_told_the_path_that_was_refused() {
    let php = Server::php();
    let rules = "[[zones.shop.modules.firewall.rules]]\nwhen = 'http.request.uri.path eq \"/admin\"'\naction = 'block'\n\
                 [[zones.shop.modules.custom_errors.rules]]\npath = '/errors/{{status}}'";
    let site = php_site(&php, "", rules);
    site.write("public/index.php", "<?php echo $_SERVER['REQUEST_METHOD'], ' ', $_SERVER['REQUEST_URI'];");
    let page = post(&mut site.start().connect(), "/admin", "", b"a");
    assert_eq!((page.status(), &*page.text()), (403, "GET /errors/403"));
}

#[test]
fn an_upload_is_never_run() {
    let php = Server::php();
    let site = php_site(&php, "", "");
    let uploads = ["uploads/x.php", "a/User_Uploads/b/x.php", "wp-content/x.php", "files/index.php"];
    for name in uploads.iter().chain(&["photo.jpg", "../outside.php"]) {
        site.write(&format!("public/{name}"), TELLS);
    }
    let links = [
        ("pics", "uploads"),
        ("a.php", "photo.jpg"),
        ("b.php", "uploads/x.php"),
        ("c.php", "../outside.php"),
    ];
    for (link, target) in links.into_iter().chain([("ring.php", "ring.php")]) {
        symlink(target, site.path("public").join(link)).unwrap();
    }
    let proxy = site.start();
    for name in uploads.iter().chain(&["files/", "uploads/x.php/a", "uploads%2Fx.php", "pics/x.php"]) {
        assert_answers(&proxy, &[(&format!("/{name}"), "404")]);
    }
    assert_answers(
        &proxy,
        &[
            ("/a.php", "404"),
            ("/b.php", "404"),
            ("/c.php", "404"),
            ("/index.php/a%0Ab.php", "404"),
            ("/photo.jpg%00.php", "400"),
            ("/photo.jpg/x.php", "ran /index.php|"),
            ("/photo.jpg%5Cx.php", "ran /index.php|"),
            ("/ring.php", "ran /index.php|"),
            ("/photo.jpg", TELLS),
        ],
    );
    proxy.wait_for_log("/uploads/x.php is not run: its folder is named like one for uploads");
}

/// Only root can give a file away, and the tests of systemd need root too.
#[test]
fn a_script_of_another_owner_is_taken_for_an_upload() {
    let php = Server::php();
    let site = php_site(&php, "", "");
    site.write("public/cv/theirs.php", TELLS)
        .write("public/cv/ours.php", TELLS)
        .write("public/root.php", TELLS);
    assert_eq!(site.path("public").metadata().unwrap().uid(), 0, "run this test as root");
    for (name, owner) in [("index.php", 1000), ("cv/ours.php", 1000), ("cv/theirs.php", 33)] {
        chown(site.path("public").join(name), Some(owner), None).unwrap();
    }
    assert_answers(
        &site.start(),
        &[("/cv/theirs.php", "404"), ("/cv/ours.php", "ran /cv/ours.php|"), ("/root.php", "ran /root.php|")],
    );
}

#[test]
fn a_list_of_scripts_widens_and_narrows_what_runs() {
    let php = Server::php();
    let site = php_site(&php, "scripts = ['media/thumb.php', 'api/*.php', 'admin/**/*.php']", "");
    let running = ["/index.php", "/media/thumb.php", "/api/a.php", "/admin/a.php", "/admin/b/c.php"];
    let refused = ["/info.php", "/media/other.php", "/api/b/c.php", "/administrator/a.php"];
    running.iter().chain(&refused).for_each(|name| _ = site.write(&format!("public{name}"), TELLS));
    let proxy = site.start();
    running.iter().for_each(|name| assert_answers(&proxy, &[(name, &format!("ran {name}|"))]));
    refused.iter().for_each(|name| assert_answers(&proxy, &[(name, "404")]));
}

#[test]
fn the_folder_may_be_written_with_dots_or_have_another_path_for_php() {
    let php = Server::php();
    let dotted = site(&php.url, "protocol = 'fastcgi'\nfolder = 'conf/../public/'", "");
    dotted.write("conf/.keep", "").write("public/index.php", TELLS);
    let dotted = dotted.start();
    assert_answers(&dotted, &[("/", "ran /index.php|")]);

    let keys = format!("variables = {{ DOCUMENT_ROOT = '{}' }}", dotted.path("public").display());
    let mounted = php_site(&php, &keys, "");
    mounted.write("public/index.php", "not the copy that PHP sees");
    assert_answers(&mounted.start(), &[("/a", "ran /index.php|")]);
}

#[test]
fn explain_names_the_script_or_why_none_runs() {
    let site =
        site("unix:php.sock", "protocol = 'fastcgi'\nfolder = 'public'\nfront_controller = 'index.php'", "");
    for name in ["index.php", "api.php", "uploads/x.php", "a.css"] {
        site.write(&format!("public/{name}"), "");
    }
    for (path, words) in [
        ("/api.php/users", "runs /api.php with PATH_INFO /users"),
        ("/about", "runs /index.php"),
        ("/uploads/x.php", "the script is not run: its folder is named like one for uploads"),
        ("/a.css", "read from the folder"),
    ] {
        let ran = site.cli("explain", &[&format!("http://a{path}")]);
        assert!(ran.stdout.contains(words), "{ran}");
    }
}

/// An answer is the body of a 200, or else the status. Each is asked for twice, since the first lookup of a name
/// goes another way than those that the kernel remembers.
#[track_caller]
fn assert_answers(proxy: &Proxy, expected: &[(&str, &str)]) {
    for (target, answer) in expected.iter().chain(expected) {
        let got = proxy.connect().get("a", target);
        assert_eq!(
            if got.status() == 200 { got.text() } else { got.status().to_string() },
            *answer,
            "{target}"
        );
    }
}
