//! Reading an nginx.conf, and `import`.

use phasegate_testbed::{Ran, Site, limit::*, limits};

use crate::limits::rig::*;

const SERVED: &str = "exit 0 … serves 1 of 1";

limits! {
    #[ignore = "needs a release build"]
    size: around(256 * MIB), SERVED, "exit 1 … 256 MiB", |n| {
        let site = nginx("", "").capped(1024);
        site.write("nginx.conf", std::fs::read_to_string(site.path("nginx.conf")).unwrap() + "#");
        import(site.sparse("nginx.conf", n), "")
    };
    #[ignore = "needs a release build"]
    files: around(200_000), SERVED, "exit 1 … 200,000 files",
        |n| import(nginx(&"include empty;\n".repeat(n - 1), "").capped(1024).write("empty", ""), "");
    blocks: around(32), "exit 0", "exit 1 … 32 deep", |n| import(&nginx(&nested("a {", "", "}", n - 1), ""), "");
    includes: around(32), SERVED, "exit 1 … 32 deep", |n| {
        let site = nginx("include 2;", "");
        (2..n).for_each(|at| _ = site.write(&at.to_string(), format!("include {};", at + 1)));
        import(site.write(&n.to_string(), ""), "")
    };
    log_line: around(256 * KIB), SERVED, "exit 1 … log",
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
