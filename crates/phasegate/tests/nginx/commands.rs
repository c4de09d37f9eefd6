//! `run`, `check`, `reload`, `explain` and `diff` with an nginx.conf, and zones on top of its servers.

use std::{
    fs,
    os::unix::{fs::MetadataExt, net::UnixStream},
    process::Command,
};

use phasegate_testbed::{Connection, Ran, eventually};

use crate::{
    binary,
    nginx::{
        requests::{Request, echo},
        rig::{Front, Site, phasegate, wait_until_listening},
    },
};

fn check(http: &str) -> Ran {
    let site = Site::new(http);
    site.place("nginx", Front::unused());
    phasegate(&site.path(""), &["check", "--nginx", "nginx.conf"])
}

#[test]
fn run_serves_the_file_and_reads_it_again_on_sighup() {
    let site = Site::new("server { listen 80; access_log @DIR@/access.log; return 200 one; }");
    let front = Front::unused();
    let path = site.place("nginx", front);
    let mut command = Command::new(binary());
    command.args(["run", "--nginx"]).arg(&path);
    let mut proxy = phasegate_testbed::Site::new(binary(), "").start_with(command);
    wait_until_listening(front.plain);
    let text = || Connection::to(front.plain).get("a", "/").text();
    assert_eq!(text(), "one");

    let pid = proxy.child().id().to_string();
    let change = |from, to| {
        fs::write(&path, fs::read_to_string(&path).unwrap().replace(from, to)).unwrap();
        assert!(Command::new("kill").args(["-HUP", &pid]).status().unwrap().success());
    };
    change("200 one", "200 two");
    eventually("the new config serves", || (text() == "two").then_some(()));
    change("return", "retrun");
    proxy.wait_for_log("retrun");
    assert_eq!(text(), "two");

    // A stop writes out what is still buffered.
    Connection::to(front.plain).get("a", "/last");
    assert!(Command::new("kill").args(["-QUIT", &pid]).status().unwrap().success());
    assert!(proxy.child().wait().unwrap().success());
    assert!(fs::read_to_string(site.path("access.log")).unwrap().contains("GET /last"));
}

#[test]
fn check_names_each_line_that_needs_nginx() {
    let passed = check("sendfile on; server { listen 80; location / { return 204; } }");
    assert_eq!(passed.code, 0, "{passed}");
    let failed =
        check("server { listen 80;\nlocation /a { gunzip on; }\nlocation /b { return 200 $geoip_city; } }");
    assert_eq!(failed.code, 1, "{failed}");
    for part in ["nginx.conf:6: gunzip on", "nginx.conf:7: return 200 $geoip_city"] {
        assert!(failed.stderr.contains(part), "{part}: {failed}");
    }
}

#[test]
fn a_server_that_nginx_would_find_by_its_resolver_needs_nginx() {
    let ran =
        check("upstream app { server app.test resolve; } server { location / { proxy_pass http://app; } }");
    assert!(ran.code == 1 && ran.stderr.contains("\"resolve\" is not supported"), "{ran}");
}

#[test]
fn a_wrong_file_is_refused_with_its_place() {
    for (http, message) in [
        ("include nginx.conf;", "nginx.conf:5: \"nginx.conf\" includes itself"),
        ("include gone.conf;", "nginx.conf:5"),
        ("}\nhttp {", "nginx.conf:6: http: its block has this already"),
        ("server {\nroot a\n}", "nginx.conf:6: \"root\" lacks its closing ;"),
        ("server {\nreturn 200 'a; }", "nginx.conf:6: this quote is never closed"),
        ("server { location ~ ( { } }", "nginx.conf:5"),
        ("server { listen 443 ssl; ssl_certificate gone.pem; ssl_certificate_key site.key; }", "gone.pem"),
    ] {
        let ran = check(http);
        assert!(ran.code == 1 && ran.stderr.contains(message), "{http}: {ran}");
    }
}

#[test]
fn only_the_location_with_lua_goes_to_nginx_which_sees_the_client() {
    let site = Site::new(
        "server { listen 80; location / { return 200 ours; } location /old { rewrite ^ /lua last; }
           location /lua { deny 127.0.0.9; content_by_lua_block { ngx.print(ngx.var.remote_addr) } } }",
    );
    let mut ours = site.ours();
    let front = ours.front;
    let get =
        |client, path| Request { client, ..Request::get(&format!("http://a{path}")) }.send(&site, front);
    assert_eq!(["/", "/lua", "/old"].map(|path| get(3, path).text()), ["ours", "127.0.0.3", "127.0.0.3"]);
    assert_eq!(get(9, "/lua").status(), 403);
    ours.behind = None;
    assert_eq!(["/", "/lua"].map(|path| get(3, path).status()), [200, 502]);
}

#[test]
fn a_zone_adds_modules_to_one_server() {
    let origin = echo("one");
    let site = Site::new(&format!(
        "server {{ listen 80; server_name shop.example; location / {{ proxy_pass {}; }} }}
         server {{ listen 80; server_name blog.example; return 204; }}",
        origin.url()
    ));
    let ours = site.ours_with(
        "[zones.shop]\nnginx_server = 'shop.example'
         modules.firewall.rules = [{ when = 'http.request.uri.path eq \"/admin\"', action = 'block' }]",
    );
    let status = |url| Request::get(url).send(&site, ours.front).status();
    // The shop is the default server, so its rules hold for unknown hosts too.
    let urls =
        ["http://shop.example/", "http://shop.example/admin", "http://x/admin", "http://blog.example/admin"];
    assert_eq!(urls.map(status), [200, 403, 403, 204]);
    let is_counted =
        |line: &str| line.starts_with("phasegate_zone_requests_total") && line.contains("zone=\"shop\"");
    eventually("the zone is counted", || ours.proxy.metrics().lines().any(is_counted).then_some(()));
}

#[test]
fn explain_cites_lines_and_a_reload_reads_the_file_again() {
    let site = Site::new("server { listen 80;\nrewrite ^/old /new last;\nlocation /new { return 410; } }");
    let ours = site.ours();
    let explained = ours.proxy.cli("explain", &[&format!("http://{}/old", ours.front.plain)]);
    for part in ["nginx.conf:6", "nginx.conf:7", "410"] {
        assert!(explained.stdout.contains(part), "{part}: {explained}");
    }
    site.write("nginx.conf", &fs::read_to_string(site.path("nginx.conf")).unwrap().replace("n 410", "n 204"));
    assert_eq!(ours.proxy.cli("reload", &[]).code, 0);
    assert_eq!(Request::get("http://a/old").send(&site, ours.front).status(), 204);
}

#[test]
fn diff_replays_requests_through_two_files() {
    let folder = phasegate_testbed::Site::new(binary(), "");
    for (name, status) in [("old", 204), ("new", 410)] {
        let conf = format!("http {{ server {{ listen 80; location /a {{ return {status}; }} }} }}");
        folder.write(&format!("{name}.conf"), conf);
        folder.write(&format!("{name}.toml"), format!("nginx.conf = '{name}.conf'"));
    }
    folder.write("log", r#"{"host":"a","method":"GET","target":"/a"}"#);
    let ran = folder.run("diff old.toml new.toml --traffic log");
    assert!(ran.stdout.contains("204") && ran.stdout.contains("410"), "{ran}");
}

#[test]
fn check_refuses_what_nginx_would_not_start_with() {
    for (inside, cause) in [
        ("location /a {}\nlocation ^~ /a {}", "its block has this already"),
        ("root /a;\nroot /b;", "its block has this already"),
        (
            "location / { proxy_pass http://127.0.0.1:1;\nproxy_pass http://127.0.0.1:2; }",
            "its block has this already",
        ),
        ("\nproxy_cache pages;", "no proxy_cache_path has this keys_zone"),
        ("\nproxy_buffers 8;", "it takes a number and a size"),
        ("\naccess_log @DIR@/none/a.log;", "there is no folder"),
        ("\nssl_certificate none.pem; ssl_certificate_key none.key; listen 443 ssl;", "cannot read"),
    ] {
        let site = Site::new(&format!("server {{ listen 80; {inside} }}"));
        site.place("nginx", Front::unused());
        let ran = phasegate(&site.path(""), &["check", "--nginx", "nginx.conf"]);
        assert!(
            ran.stderr.starts_with("error: nginx.conf:6: ") && ran.stderr.contains(cause),
            "{inside}: {ran}"
        );
    }
}

#[test]
fn an_emptied_file_is_no_config() {
    let site = Site::new("");
    site.write("nginx.conf", "");
    let ran = phasegate(&site.path(""), &["check", "--nginx", "nginx.conf"]);
    assert!(
        ran.code == 1 && ran.stderr.contains("nginx.conf:1: the config has no http or stream block"),
        "{ran}"
    );
}

#[test]
fn a_unix_socket_outlasts_a_restart_and_after_a_stop_nginx_can_have_it() {
    let site = Site::new("server { listen 80; listen unix:@DIR@/site.sock; return 204; }");
    let ours = site.ours();
    assert_eq!(ours.proxy.cli("restart", &[]).code, 0);
    eventually("the old process has ended", || {
        (ours.proxy.status()["draining"] == serde_json::json!([])).then_some(())
    });
    UnixStream::connect(site.path("site.sock")).unwrap();
    assert_eq!(site.path("site.sock").metadata().unwrap().mode() & 0o777, 0o666);
    assert_eq!(ours.proxy.cli("stop", &[]).code, 0);
    let _nginx = site.nginx();
    UnixStream::connect(site.path("site.sock")).unwrap();
}
