//! What a user reads after a mistake. To accept a new wording, run with `INSTA_UPDATE=always`.

use std::fs::File;

use insta::assert_snapshot;
use phasegate_testbed::{Authority, Site};

use crate::{binary, cli::BASE};

#[test]
fn unknown_keys() {
    assert_snapshot!(errors(&[
        before("[sever]"),
        before("[server]\nworker = 2"),
        before("[limits]\nmax_conections = 2"),
        in_listener("protocolls = ['http2']"),
        in_listener("certificates = [{ cert = 'a.pem', kye = 'a.key' }]"),
        in_upstream("conect_timeout = '1s'"),
        in_upstream("health_check = { intervall = '1s' }"),
        BASE.replace(r#""http://127.0.0.1:3000""#, "{ url = 'http://127.0.0.1:3000', wieght = 2 }"),
        BASE.replace("hosts", "host"),
        after("[[zones.shop.modules.firewall.rule]]"),
        after("[[zones.shop.modules.firewall.rules]]\nwhne = 'ssl'\naction = 'block'"),
    ]));
}

#[test]
fn unknown_names() {
    assert_snapshot!(errors(&[
        after("[zones.shop.modules.firewal]"),
        BASE.replace(r#"upstream = "app""#, r#"upstream = "ap""#),
        in_upstream("balance = 'roundrobin'"),
        firewall(r#"http.request.uri.pth eq "/""#),
        firewall(r#"startswith(http.host, "a")"#),
        after("[[zones.shop.modules.firewall.rules]]\naction = 'blok'"),
        after("[[zones.shop.modules.custom_errors.rules]]\nbody = 'See {{requestid}}'"),
    ]));
}

#[test]
fn bad_values() {
    assert_snapshot!(errors(&[
        String::new(),
        before("version = 2\nnovelty = true"),
        before("[server]\nworkers = 0"),
        before("[server]\nworkers = 'two'"),
        before("[server]\nstop_timeout = 30"),
        before("[server]\ntrusted_proxies = ['10.0.0.0/33']"),
        before("[server]\nzones_dir = 'missing'"),
        before("[server]\naccess_log = ''"),
        before("[server]\naccess_log = 'stdout.'"),
        before("[server]\naccess_log = 'stderr'"),
        before("[server]\ncontrol = ''"),
        before("[server]\nzones_dir = ''"),
        before("[server]\nstate_dir = ' '"),
        BASE.replace("[[listeners]]", "[listeners]"),
        BASE.replace("127.0.0.1:0", "127.0.0.1:80800"),
        BASE.replace("\"127.0.0.1:0\"", "127.0.0.1:8080"),
        in_listener("protocols = []"),
        in_listener("proxy_protocol = true"),
        in_upstream("connect_timeout = '0s'"),
        BASE.replace(":3000", ":3000/api"),
        BASE.replace("shop.example", "shop.example:8080"),
        BASE.replace("upstream = \"app\"", ""),
        firewall("http.host eq 7"),
        firewall("http.response.code eq 500"),
    ]));
}

#[test]
fn a_syntax_error_with_a_common_cause_comes_with_advice() {
    for (config, advice, line) in [
        (BASE.replace("name = ", "name =\u{a0}"), "the line has a no-break space; retype it", 2),
        (before("```toml"), "remove this code fence", 1),
        (after("```"), "remove this code fence", 11),
        (BASE.replace("\"127.0.0.1:0\"", "127.0.0.1:8080"), "an address needs quotes", 3),
        (before("[server]\ntrusted_proxies = [10.0.0.1]"), "an address needs quotes", 2),
    ] {
        let said = errors(&[config]);
        assert!(said.lines().next().unwrap().ends_with(&format!("; {advice}")), "{said}");
        assert!(said.contains(&format!("--> phasegate.toml:{line}:")), "{said}");
    }
}

#[test]
fn a_bad_number_is_not_called_an_address() {
    for value in ["1.5s", "1.", "2e"] {
        let said = errors(&[before(&format!("[server]\nstop_timeout = {value}"))]);
        assert!(!said.contains("address"), "{said}");
    }
}

#[test]
fn things_given_twice() {
    assert_snapshot!(errors(&[
        after("upstream = 'app'"),
        after("Upstream = 'app'"),
        after("[Zones.blog]\nhosts = ['blog.example']\nupstream = 'app'"),
        after("[[listeners]]\nname = 'http'\naddress = '127.0.0.1:8080'"),
        before("[server]\nadmin = 'localhost:8080'").replace("127.0.0.1:0", "127.0.0.1:8080"),
        after("[zones.twin]\nhosts = ['SHOP.example']\nupstream = 'app'"),
    ]));
}

#[test]
fn certificates() {
    let pair = |cert: &str, key: &str| {
        in_listener(&format!("certificates = [{{ cert = '{cert}', key = '{key}' }}]"))
    };
    assert_snapshot!(errors(&[
        pair("missing.pem", "a.key"),
        pair("a.key", "a.pem"),
        pair("a.pem", "a.pem"),
        pair("a.pem", "other.key"),
        in_listener("certificates = []"),
        after("client_certificates = { ca = 'a.key' }"),
    ]));
}

#[test]
fn a_zone_file_is_named_in_its_error() {
    let site = Site::new(binary(), &before("[server]\nzones_dir = 'zones'"));
    site.write("zones/blog.toml", "hosts = ['blog.example']\nupstraem = 'app'\n");
    let ran = site.cli("check", &[]);
    assert_eq!((ran.code, site.cli("check", &["--main-only"]).code), (1, 0));
    assert_snapshot!(ran.stderr);
}

#[test]
fn an_oversized_file_is_refused() {
    let site = Site::new(binary(), "");
    File::create(site.path("phasegate.toml")).unwrap().set_len((64 << 20) + 1).unwrap();
    let ran = site.cli("check", &[]);
    assert_eq!(
        (ran.code, &*ran.stderr),
        (1, "error: cannot read phasegate.toml: it is over the limit of 64 MiB\n")
    );
}

/// What `check` says of each config, all of which it must refuse.
#[track_caller]
fn errors(configs: &[String]) -> String {
    let (site, authority) = (Site::new(binary(), ""), Authority::new("test"));
    let (ours, other) = (authority.issue(&["shop.example"]), authority.issue(&["other.example"]));
    site.write("a.pem", ours.cert).write("a.key", ours.key).write("other.key", other.key);
    let mut said = Vec::new();
    for config in configs {
        let ran = site.write("phasegate.toml", config).cli("check", &[]);
        assert_eq!((ran.code, &*ran.stdout), (1, ""), "{config}\n{}", ran.stderr);
        said.push(ran.stderr);
    }
    said.join("\n")
}

fn before(text: &str) -> String {
    format!("{text}\n{BASE}")
}

fn after(text: &str) -> String {
    format!("{BASE}{text}\n")
}

fn in_listener(key: &str) -> String {
    BASE.replace("[[listeners]]", &format!("[[listeners]]\n{key}"))
}

fn in_upstream(key: &str) -> String {
    BASE.replace("[upstreams.app]", &format!("[upstreams.app]\n{key}"))
}

fn firewall(when: &str) -> String {
    after(&format!("[[zones.shop.modules.firewall.rules]]\nwhen = '{when}'\naction = 'block'"))
}
