//! The config: at the start, on a reload, and when this host cannot honour it.

use std::fs;

use crate::rig::{SHOP, Site, assert_has, echo, repository, stock_library};

fn saying(text: &str) -> String {
    format!("[[modules.responses.rules]]\nstatus = 200\nbody = '{text}'\n")
}

#[test]
fn a_reload_takes_new_zones_and_a_bad_one_keeps_the_old() {
    let origin = echo();
    let site = Site::stock(&origin, "[server]\nzones_dir = 'zones'");
    let zone = |text| format!("hosts = ['shop.example']\n{}", saying(text));
    site.write("zones/shop.toml", zone("first"));
    let nginx = site.start();
    assert_eq!(nginx.get("/").text(), "first");

    nginx.site.write(
        "zones/shop.toml",
        format!("\u{feff}{}", zone("second").replace('\n', "\r\n").replace("hosts", "Hosts")),
    );
    nginx.reload(1);
    assert_eq!(nginx.get("/").text(), "second");

    nginx.site.write("zones/shop.toml", zone("third").replace("body", "bodi"));
    assert!(nginx.site.command().arg("-t").status().unwrap().success(), "the docs say that -t does not load");
    nginx.signal_reload();
    nginx.wait_for_log("zones/shop.toml:4:1");
    assert_has(&nginx.log(), &[r#"did you mean "body"?"#]);
    assert_eq!(nginx.get("/").text(), "second");

    nginx.site.write("zones/shop.toml", zone("fourth"));
    nginx.reload(1);
    assert_eq!(nginx.get("/").text(), "fourth");
}

#[test]
fn what_this_host_cannot_do_is_refused_with_its_line() {
    let origin = echo();
    for (line, message) in [
        ("modules.leave = {}", "its forward phase uses Fallback, which needs the Phasegate proxy"),
        ("modules.late.url = 'http://localhost/'", "its response phase uses Fetch, and NGINX cannot wait"),
        ("modules.routes.rules = [{ upstream = 'app' }]", "give phasegate.load an upstream_variable"),
        ("modules.compression = {}", "its response phase uses Compress"),
        ("modules.cache = {}", r#"the module "cache" cannot run inside NGINX"#),
        ("protocol = 'tcp'", r#""protocol" is not supported inside NGINX"#),
        ("mode = 'shadow'", r#""mode" is not supported inside NGINX"#),
        ("legacy_when = 'true'", r#""legacy_when" is not supported inside NGINX"#),
        ("on_unknown = 'legacy'", r#""on_unknown" is not supported inside NGINX"#),
        ("cohort = 'early'", r#""cohort" is not supported inside NGINX"#),
        ("max_body_size = '1MiB'", "use client_max_body_size"),
        ("client_certificates.ca = 'ca.pem'", "use ssl_verify_client"),
        ("upstraem = 'app'", r#"did you mean "upstream"?"#),
        ("modules.firewal = {}", r#"did you mean "firewall"?"#),
        ("[redis]", r#"inside NGINX, this is an unknown key "redis""#),
        ("[servers]", r#"did you mean "server"?"#),
        ("[server.zone_dir]", r#"did you mean "zones_dir"?"#),
    ] {
        assert_has(&Site::new(&origin, &format!("{SHOP}{line}")).refusal(), &["phasegate.toml:5:", message]);
    }
}

#[test]
fn without_a_target_variable_a_changed_path_cannot_have_an_escaped_separator() {
    let origin = echo();
    let nginx = Site::stock(&origin, &format!("{SHOP}modules.normalization.lowercase = true")).start();
    assert_has(&nginx.get("/Docs").text(), &["GET /docs HTTP/1.1"]);
    assert_eq!(["/Docs%3Bold", "/Docs%2fold"].map(|path| nginx.get(path).status()), [400, 400]);
}

#[test]
fn a_zone_file_cannot_take_a_host_or_a_name() {
    let origin = echo();
    for (file, message) in
        [("thief", r#"already belongs to the zone "shop""#), ("shop", "already a zone named")]
    {
        let site = Site::stock(&origin, &format!("[server]\nzones_dir = 'zones'\n{SHOP}"));
        site.write(&format!("zones/{file}.toml"), format!("hosts = ['shop.example']\n{}", saying("mine")));
        assert_has(&site.refusal(), &[&format!("zones/{file}.toml"), message]);
    }
}

#[test]
fn a_mistake_in_nginx_conf_says_what_to_write() {
    let origin = echo();
    for (old, new, message) in [
        ("lua_shared_dict phasegate_counters 1m;", "", "add `lua_shared_dict phasegate_counters 16m;`"),
        ("config = \"", "confg = \"", "not confg = phasegate.toml"),
        (".load {", ".load { unknown_hosts = 'allow',", r#"is "refuse" or "pass", not "allow""#),
        (".toml\" }", ".toml\" } phasegate.supply('visitor', 1)", "there is no request here"),
        ("phasegate.toml", "absent.toml", "absent.toml: No such file"),
    ] {
        assert_has(&Site::stock(&origin, SHOP).replace(old, new).refusal(), &[message]);
    }
}

#[test]
fn the_example_on_the_page_runs() {
    let (origin, page) = (echo(), fs::read_to_string(repository().join("docs/guides/openresty.md")).unwrap());
    let block = |kind: &str| {
        page.split(&format!("```{kind}\n")).nth(1).unwrap().split("```").next().unwrap().to_owned()
    };
    let site = Site::stock(&origin, &block("toml"));
    let ours = site.read("nginx.conf");
    let (start, plumbing) = ours.split_once("http {\n").unwrap();
    let plumbing = plumbing.split("    lua_shared_dict").next().unwrap();
    let library = format!("\"phasegate.toml\", library = {:?}", stock_library());
    let http = block("nginx")
        .replace("\"/etc/phasegate/phasegate.toml\"", &library)
        .replace("127.0.0.1:3000", &origin.address().to_string())
        .replace("listen 8080", &format!("listen {}", site.port.address));
    site.write("nginx.conf", format!("{start}http {{\n{plumbing}{http}}}"));
    let nginx = site.start();
    assert_eq!([nginx.get("/").status(), nginx.get("/admin").status()], [200, 403]);
}
