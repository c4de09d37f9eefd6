//! `import`.

use phasegate_testbed::{Ran, Site, limit::*, limits};

use crate::limits::rig::*;

const TRANSLATED: &str = "exit 0 … Translated 1 of 1";

limits! {
    size: around(16 * MIB), TRANSLATED, "exit 1 … 16 MiB", |n| {
        let site = nginx("", "");
        site.write("nginx.conf", read(&site) + "#").sparse("nginx.conf", n);
        import(&site, "")
    };
    files: around(10_000), TRANSLATED, "exit 1 … 10,000 files",
        |n| import(nginx(&"include empty;\n".repeat(n - 1), "").capped(128).write("empty", ""), "");
    blocks: around(32), "exit 0", "exit 1 … 32 deep", |n| import(&nginx(&nested("a {", "", "}", n - 1), ""), "");
    includes: around(32), TRANSLATED, "exit 1 … 32 deep", |n| {
        let site = nginx("include 2;", "");
        (2..n).for_each(|at| _ = site.write(&at.to_string(), format!("include {};", at + 1)));
        import(site.write(&n.to_string(), ""), "")
    };
    directives: around(4000), TRANSLATED, "exit 0 … over 4,000 directives",
        |n| import(&nginx("", &"access_log off;\n".repeat(n - 3)), "");
    map_rows: around(10_000), TRANSLATED, "exit 0 … Translated 0 of 1", |n| {
        let map = format!("map $request_uri $moved {{ {} }}", numbered("/# /new;\n", n));
        import(&nginx(&map, "if ($moved) { return 301 $moved; }").capped(128), "")
    };
    password_file: around(16 * MIB), TRANSLATED, "exit 0 … up to 16 MiB", |n| {
        let site = nginx("", "auth_basic a; auth_basic_user_file users;");
        site.write("users", "ada:{SHA}2jmj7l5rSw0yVb/vlWAYkK/YBwk=\n#").sparse("users", n);
        import(&site.capped(128), "")
    };
    error_page: around(64 * KIB), TRANSLATED, "exit 0 … only a readable file", |n| {
        let site = nginx("", "error_page 502 /a.html; location = /a.html { root FOLDER; }");
        site.write("nginx.conf", read(&site).replace("FOLDER", site.path("pages").to_str().unwrap()));
        import(site.write("pages/a.html", letters(n)), "")
    };
    log_line: around(256 * KIB), TRANSLATED, "exit 1 … log",
        |n| import(nginx("", "").write("log", padded(r#"{"method":"GET","uri":"/","a":"~"}"#, n)), "--access-log log");
}

/// A config with one server and one location.
pub(crate) fn nginx(in_http: &str, in_server: &str) -> Site {
    let server = format!("server {{ listen 80; {in_server} location / {{ proxy_pass http://ORIGIN; }} }}");
    let site = site_with(&format!("http {{ {in_http}\n{server} }}\n"));
    std::fs::rename(site.path("phasegate.toml"), site.path("nginx.conf")).unwrap();
    site
}

/// With the report, and without the config that is made.
pub(crate) fn import(site: &Site, flags: &str) -> Ran {
    Ran {
        stdout: String::new(),
        ..site.run(&format!("import nginx.conf --listen :80 --legacy 127.0.0.1:8081 {flags}"))
    }
}

fn read(site: &Site) -> String {
    std::fs::read_to_string(site.path("nginx.conf")).unwrap()
}
