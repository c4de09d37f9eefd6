//! Runs the files in config/, with free ports. Those that need a real server run in `interop` and `applications`.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
};

use phasegate_testbed::{Origin, Proxy, Site, eventually};

use crate::{binary, workspace};

#[test]
fn no_example_is_left_untested() {
    let mut names = file_names("config");
    names.retain(|name| name.ends_with(".toml"));
    assert_eq!(
        names,
        [
            "application.toml",
            "demo.toml",
            "load-balancing.toml",
            "minimal.toml",
            "multi-tenant.toml",
            "php.toml",
            "tls-grpc.toml",
            "uwsgi.toml"
        ]
    );
}

#[test]
fn minimal() {
    let origin = Origin::saying("hello");
    assert_eq!(start("minimal.toml", &[&origin]).connect().get("any.example", "/").text(), "hello");
}

#[test]
fn demo() {
    let origin = Origin::saying("hello");
    let proxy = start("demo.toml", &[&origin]);
    assert_eq!(
        ["/", "/x/../%61dmin", "/old"].map(|path| proxy.connect().get("a", path).status()),
        [200, 403, 301]
    );
}

#[test]
fn load_balancing() {
    static IS_SICK: AtomicBool = AtomicBool::new(false);
    let big = Origin::new().answering(|request| {
        let status =
            if request.target() == "/healthz" && IS_SICK.load(Ordering::Relaxed) { 503 } else { 200 };
        format!("HTTP/1.1 {status} \r\nContent-Length: 1\r\n\r\nB")
    });
    let small = Origin::saying("s");
    let proxy = start("load-balancing.toml", &[&big, &small]);
    let mut client = proxy.connect();
    let mut share_of_big = || (0..6).filter(|_| client.get("a", "/").text() == "B").count();

    assert_eq!(share_of_big(), 4);
    IS_SICK.store(true, Ordering::Relaxed);
    eventually("the sick server is out", || (share_of_big() == 0).then_some(()));
    IS_SICK.store(false, Ordering::Relaxed);
    eventually("it is back", || (share_of_big() == 4).then_some(()));
}

#[test]
fn multi_tenant() {
    let (shop, blog) = (Origin::saying("shop"), Origin::saying("blog"));
    let proxy = start("multi-tenant.toml", &[&shop, &blog]);
    let get = |host, path| proxy.connect().get(host, path);
    let hosts = ["shop.example", "www.shop.example", "blog.shop.example"];
    assert_eq!(hosts.map(|host| get(host, "/").text()), ["shop", "shop", "blog"]);
    assert_eq!(hosts.map(|host| get(host, "/admin").status()), [403, 403, 200]);
    assert_eq!(get("blog.shop.example", "/rss").header("location"), Some("/feed.xml"));
    assert_eq!(get("other.example", "/").status(), 404);
    assert_eq!(proxy.cli("reload", &["--zone", "shop"]).code, 0);
}

/// `origins` take the place of the ports from 3000 up.
fn start(name: &str, origins: &[&Origin]) -> Proxy {
    let read = |name: &str| fs::read_to_string(workspace().join("config").join(name)).unwrap();
    let mut config = read(name).replace(":8080", ":0").replace(":9901", ":0");
    for (port, origin) in (3000..).zip(origins) {
        for end in ['"', '/'] {
            config = config.replace(&format!("127.0.0.1:{port}{end}"), &format!("{}{end}", origin.address()));
        }
    }
    let site = Site::new(binary(), &config);
    for tenant in file_names("config/tenants").iter().map(|name| format!("tenants/{name}")) {
        site.write(&tenant, read(&tenant));
    }
    assert_eq!(site.cli("check", &["--strict"]).stderr, "");
    let mut run = site.command("run");
    run.stdout(std::process::Stdio::null());
    site.start_with(run)
}

fn file_names(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(workspace().join(folder)).unwrap();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}
