//! What modules read and emit reaches NGINX, and back.

use std::process::Command;

use phasegate_testbed::{Origin, program};

use crate::rig::{SHOP, Site, assert_has, echo, response};

const CLOSED_ADMIN: &str = "[[zones.shop.modules.firewall.rules]]
    when = 'starts_with(http.request.uri.path, \"/admin\") or any(http.request.headers[\"x-bad\"][*] eq \"1\")'
    action = 'block'\n";

#[test]
fn a_target_is_forwarded_as_it_came_but_for_what_a_rule_changed() {
    let rewrite =
        "[[zones.shop.modules.rewrites.rules]]\nregex = '^/item/(.+)$'\npath = '/show/$1'\nquery = 'id=7'";
    let origin = echo();
    let nginx = Site::stock(&origin, &format!("{SHOP}{rewrite}")).start();
    for (sent, forwarded) in [
        ("/item/a%20b+c%3F", "/show/a%20b+c%3F?id=7"),
        ("/item/a%0D%0Ab", "/show/a%0D%0Ab?id=7"),
        ("/a/..;/b?x=%26", "/a/..;/b?x=%26"),
        ("/a%2Fb?x=%26", "/a%2Fb?x=%26"),
    ] {
        assert_has(&nginx.get(sent).text(), &[&format!("GET {forwarded} HTTP/1.1\r\n")]);
    }
}

#[test]
fn a_route_names_an_upstream_of_nginx() {
    let (app, api) = (Origin::saying("app"), Origin::saying("api"));
    let route =
        "[[zones.shop.modules.routes.rules]]\nwhen = 'http.request.uri.path eq \"/api\"'\nupstream = 'api'";
    let bare = "[zones.bare]\nhosts = ['bare.example']\nmodules = {}";
    let nginx = Site::stock(&app, &format!("{SHOP}{route}\n[upstreams.api]\n{bare}"))
        .option("upstream_variable = 'chosen'")
        .http(&format!("upstream api {{ server {}; }}", api.address()))
        .replace("proxy_pass http://app;", "set $chosen ''; proxy_pass http://$chosen;")
        .server("location = /api { set $chosen ''; try_files /nothing /; }")
        .start();
    assert_eq!([nginx.get("/api").text(), nginx.get("/").text()], ["api", "app"]);
    assert_eq!(nginx.connect().get("bare.example", "/").status(), 404);
}

#[test]
fn a_host_without_a_zone_is_refused_unless_it_is_to_pass() {
    let (origin, config) = (echo(), format!("{SHOP}{CLOSED_ADMIN}"));
    assert_eq!(Site::stock(&origin, &config).start().connect().get("other.example", "/").status(), 404);

    let nginx = Site::stock(&origin, &config).option("unknown_hosts = 'pass'").start();
    assert_eq!(nginx.connect().get("other.example", "/admin").status(), 200);
    assert_eq!(nginx.connect().get("SHOP.example.:80", "/admin").status(), 403);
    // The request line decides, for the zone and for the upstream alike.
    assert_eq!(nginx.connect().get("other.example", "http://shop.example/admin").status(), 403);
    let passed = nginx.connect().get("other.example", "http://shop.example/").text();
    assert_has(&passed, &["Host: shop.example\r\n"]);
}

#[test]
fn rules_see_every_header_and_a_refusal_leaves_the_connection_usable() {
    let origin = echo();
    let nginx = Site::stock(&origin, &format!("{SHOP}{CLOSED_ADMIN}")).start();
    let filler: String = (0..300).map(|number| format!("x-{number}: a\r\n")).collect();
    assert_eq!(nginx.ask("/", &format!("{filler}x-bad: 1\r\n")).response().status(), 403);

    let mut client = nginx.connect();
    client.send("POST /admin HTTP/1.1\r\nHost: shop.example\r\nContent-Length: 5\r\n\r\nhello");
    assert_eq!(client.response().text(), "403 Forbidden\n");
    assert_eq!(client.send("HEAD /admin HTTP/1.1\r\nHost: shop.example\r\n\r\n").head().status(), 403);
    assert_has(&client.get("shop.example", "/next").text(), &["GET /next "]);
}

#[test]
fn http2_meets_the_same_modules() {
    let origin = echo();
    let nginx = Site::new(&origin, &format!("{SHOP}modules = {{ inspect = {{}}, shout = {{}} }}"))
        .replace(";\n        rewrite_by_lua", " http2;\n        rewrite_by_lua")
        .start();
    let post = |body: &str| {
        let mut curl = Command::new(program("curl", "apt-get install curl"));
        curl.args([
            "-sS",
            "--http2-prior-knowledge",
            "--noproxy",
            "*",
            "-H",
            "Host: shop.example",
            "-d",
            body,
        ]);
        String::from_utf8(curl.arg(nginx.site.port.address.to_string()).output().unwrap().stdout).unwrap()
    };
    assert_eq!(post("spam"), "403 FORBIDDEN\n!");
    assert_has(&post("ham"), &["HOST: SHOP.EXAMPLE\r\n", "X-SEEN: 3 TRUE", "HAM!"]);
}

#[test]
fn response_headers_are_edited_on_every_response() {
    let rule = "[[zones.shop.modules.headers.response]]
        set = { x-site = 'shop' }\nadd = { set-cookie = 'c=3' }\nremove = ['server']\n";
    let filler: String = (0..150).map(|number| format!("x-{number}: a\r\n")).collect();
    let page = response(200, &format!("Set-Cookie: a=1\r\n{filler}Set-Cookie: b=2\r\n"), "");
    let origin = Origin::new().answering(move |_| page.clone());
    let nginx = Site::stock(&origin, &format!("{SHOP}{CLOSED_ADMIN}{rule}"))
        .server("location /moved { return 301 /; }")
        .start();
    assert_eq!(nginx.get("/").headers("set-cookie"), ["a=1", "b=2", "c=3"]);
    for (target, status) in [("/", 200), ("/admin", 403), ("/moved", 301)] {
        let answer = nginx.get(target);
        assert_eq!(
            (answer.status(), answer.header("x-site"), answer.header("server")),
            (status, Some("shop"), None)
        );
    }
}

#[test]
fn a_replaced_response_does_not_wait_for_the_old_body() {
    let rule = "[[zones.shop.modules.custom_errors.rules]]\nbody = 'sorry'\nstatus = 503";
    let origin = Origin::new();
    let nginx = Site::stock(&origin, &format!("{SHOP}{rule}")).start();
    let mut client = nginx.ask("/", "");
    let mut upstream = origin.accept();
    upstream.request();
    upstream.send("HTTP/1.1 500 X\r\nETag: \"a\"\r\nContent-Length: 10\r\n\r\nstack");
    let page = client.response();
    assert_eq!((page.status(), &*page.text(), page.header("etag")), (503, "sorry", None));

    upstream.send("trace");
    client.send("GET /metrics HTTP/1.1\r\nHost: shop.example\r\n\r\n");
    assert_eq!(client.response().status(), 200);
}

#[test]
fn forwarding_headers_are_believed_of_trusted_proxies_only() {
    let (origin, claims) = (echo(), "X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Proto: https\r\n");
    for (trusted, seen) in [
        ("10.0.0.0/8", "127.0.0.1 false [127.0.0.1]"),
        ("127.0.0.1", "192.0.2.1 true [192.0.2.1, 127.0.0.1]"),
    ] {
        let config = format!("[server]\ntrusted_proxies = ['{trusted}']\n{SHOP}modules.greet = {{}}");
        let nginx = Site::new(&origin, &config).start();
        assert_has(&nginx.ask("/", claims).response().text(), &[&format!("x-client: {seen}")]);
    }
}

#[test]
fn a_module_reads_the_start_of_the_body_and_the_upstream_gets_all() {
    let origin = echo();
    let nginx = Site::new(&origin, &format!("{SHOP}modules.inspect = {{}}")).start();
    let post = |framed: String| {
        nginx.connect().send(format!("POST / HTTP/1.1\r\nHost: shop.example\r\n{framed}")).response()
    };
    for (length, seen) in [(0, "0 true"), (5, "5 true"), (65_536, "65536 true"), (200_000, "65536 false")] {
        let body = "b".repeat(length);
        let echoed = post(format!("Content-Length: {length}\r\n\r\n{body}")).text();
        assert!(
            echoed.contains(&format!("x-seen: {seen}\r\n")) && echoed.ends_with(&format!("\r\n\r\n{body}")),
            "{length}"
        );
    }
    assert_eq!(
        post("Transfer-Encoding: chunked\r\n\r\n2\r\nsp\r\n2\r\nam\r\n0\r\n\r\n".into()).status(),
        403
    );
    assert_has(&nginx.get("/").text(), &["x-seen: 0 true"]);
}

#[test]
fn a_transform_streams_and_also_applies_to_answers() {
    let page =
        "[[zones.shop.modules.custom_errors.rules]]\nwhen = 'http.response.code eq 500'\nbody = 'sorry'";
    let origin = Origin::new();
    let nginx = Site::new(&origin, &format!("{SHOP}modules.shout = {{}}\n{CLOSED_ADMIN}{page}")).start();
    let mut client = nginx.ask("/", "");
    let mut upstream = origin.accept();
    upstream.request();
    upstream.send("HTTP/1.1 200 OK\r\nETag: \"a\"\r\nContent-Length: 6\r\n\r\none");
    assert_eq!(client.head().header("etag"), Some("W/\"a\""));
    assert_eq!(client.chunk(), b"ONE");
    upstream.send("two");
    let rest: Vec<u8> =
        std::iter::repeat_with(|| client.chunk()).take_while(|it| !it.is_empty()).flatten().collect();
    assert_eq!(rest, b"TWO!");

    assert_eq!(nginx.get("/admin").text(), "403 FORBIDDEN\n!");
    let mut client = nginx.ask("/", "");
    let mut upstream = origin.accept();
    upstream.request();
    upstream.send(response(500, "", "trace"));
    assert_eq!(client.response().text(), "SORRY!");
}

#[test]
fn a_location_that_leaves_out_the_access_hook_is_reported() {
    let origin = echo();
    let nginx = Site::stock(&origin, &format!("{SHOP}{CLOSED_ADMIN}"))
        .server("location /admin/old { access_by_lua_block { return } proxy_pass http://app; }")
        .start();
    nginx.get("/admin/old");
    nginx.wait_for_log("went upstream past its modules");
}

#[test]
fn what_modules_cannot_see_of_a_clients_claims_stays_from_the_upstream() {
    let (origin, claims) =
        (echo(), "X-Real-IP: 192.0.2.1\r\nForwarded: for=192.0.2.2\r\nX-Client-Cert-SHA256: c0ffee\r\n");
    let passed = |site: Site| {
        let nginx = site.start();
        let got = nginx.ask("/", claims).response().text();
        ["192.0.2.1", "192.0.2.2", "c0ffee"].map(|claim| got.contains(claim))
    };
    let config = format!("{SHOP}modules.headers.request = [{{ remove = ['x-real-ip'] }}]");
    assert_eq!(passed(Site::stock(&origin, &config)), [false; 3]);
    let trusting = format!("[server]\ntrusted_proxies = ['127.0.0.1']\n{config}");
    assert_eq!(passed(Site::stock(&origin, &trusting)), [false, true, false]);
    assert_eq!(passed(Site::stock(&origin, SHOP).server("set_real_ip_from 127.0.0.1;")), [true, true, false]);
}

#[test]
fn a_module_can_pass_the_request_id_on() {
    let (origin, rule) =
        (echo(), "modules.headers.request = [{ set = { X-Request-Id = '{{request_id}}' } }]");
    let nginx = Site::stock(&origin, &format!("{SHOP}{rule}")).start();
    for sent in ["", "X-Request-Id: made-up\r\n"] {
        let got = nginx.ask("/", sent).response().text();
        assert!(got.contains("X-Request-Id: ") && !got.contains("made-up"), "{got}");
    }
}

#[test]
fn a_modules_answer_is_not_made_conditional() {
    let (origin, rule) = (echo(), "modules.responses.rules = [{ body = 'up', headers.etag = '\"a\"' }]");
    let nginx = Site::stock(&origin, &format!("{SHOP}{rule}")).start();
    for condition in
        ["If-Match: \"b\"", "If-None-Match: \"a\"", "If-Unmodified-Since: Thu, 01 Jan 2015 00:00:00 GMT"]
    {
        assert_eq!(nginx.ask("/", &format!("{condition}\r\n")).response().text(), "up", "{condition}");
    }
    assert!(!nginx.log().contains("[error]"));
}
