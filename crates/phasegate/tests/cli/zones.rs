use phasegate_testbed::{Origin, Proxy, Site};

use crate::binary;

#[test]
fn an_exact_host_beats_the_longest_wildcard_which_beats_the_catch_all() {
    let origin = naming_origin();
    let zones = [
        ("rest", "*"),
        ("wide", "*.shop.example"),
        ("narrow", "*.eu.shop.example"),
        ("exact", "www.eu.shop.example"),
    ];
    let tables = zones.map(|(name, host)| format!("[zones.{name}]\n{}", zone(name, host)));
    let proxy = site(&origin, &tables.concat()).start();
    for (host, zone) in [
        ("www.eu.shop.example", "exact"),
        ("WWW.EU.Shop.Example.:8080", "exact"),
        ("a.eu.shop.example", "narrow"),
        ("eu.shop.example", "wide"),
        ("a.b.shop.example", "wide"),
        ("shop.example", "rest"),
        ("myshop.example", "rest"),
        ("[::1]:8080", "rest"),
    ] {
        assert_eq!(answer(&proxy, host), zone, "{host}");
    }
}

#[test]
fn an_unknown_host_gets_404_and_the_connection_serves_on() {
    let origin = naming_origin();
    let proxy = site(&origin, &format!("[zones.shop]\n{}", zone("shop", "shop.example"))).start();
    let mut client = proxy.connect();
    assert_eq!(client.get("www.shop.example", "/").status(), 404);
    assert_eq!(client.get("shop.example", "/").text(), "shop");
}

#[test]
fn zone_files_serve_beside_the_main_file_and_leftovers_do_not() {
    let origin = naming_origin();
    let site = site(&origin, &format!("[zones.shop]\n{}", zone("shop", "shop.example")));
    site.write("zones/blog.toml", zone("blog", "blog.example"))
        .write("zones/wiki.TOML", zone("wiki", "wiki.example"));
    for leftover in ["blog.toml~", ".blog.toml.swp", "#blog.toml#", "old.toml.bak"] {
        site.write(&format!("zones/{leftover}"), zone("old", "old.example"));
    }
    let checked = site.cli("check", &[]);
    assert_eq!(checked.stderr, "warning: zones/old.toml.bak is not read: a zone's file ends in .toml\n");

    let proxy = site.start();
    let answers = ["shop", "blog", "wiki", "old"].map(|name| answer(&proxy, &format!("{name}.example")));
    assert_eq!(answers, ["shop", "blog", "wiki", "404"]);
}

#[test]
fn the_hosts_of_a_broken_zone_file_get_503_and_never_the_catch_all() {
    let origin = naming_origin();
    let site = site(&origin, &format!("[zones.rest]\n{}", zone("rest", "*")));
    site.write("zones/blog.toml", zone("blog", "blog.example") + "modules.firewal = {}");
    let proxy = site.start();
    assert_eq!(["blog.example", "other.example"].map(|host| answer(&proxy, host)), ["503", "rest"]);
}

/// Answers with the name that a [`zone`] has put in the request.
fn naming_origin() -> Origin {
    Origin::new().answering(|request| {
        let name = request.header("x-zone").unwrap_or_default();
        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{name}", name.len())
    })
}

fn zone(name: &str, host: &str) -> String {
    format!(
        "hosts = ['{host}']\nupstream = 'app'\nmodules.headers.request = [{{ set = {{ x-zone = '{name}' }} }}]\n"
    )
}

fn site(origin: &Origin, zones: &str) -> Site {
    let config = format!(
        "server.zones_dir = 'zones'
        listeners = [{{ name = 'http', address = '127.0.0.1:0' }}]
        upstreams.app.servers = ['{}']
        upstreams.app.zones = ['*']
        {zones}",
        origin.url()
    );
    let site = Site::new(binary(), &config);
    site.write("zones/.keep", "");
    site
}

/// The zone that served, or else the status.
fn answer(proxy: &Proxy, host: &str) -> String {
    let response = proxy.connect().get(host, "/");
    if response.status() == 200 { response.text() } else { response.status().to_string() }
}
