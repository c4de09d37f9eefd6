//! However a request ends, the worker lives on and holds nothing of it.

use phasegate_testbed::{Origin, eventually};

use crate::rig::{Nginx, SHOP, Site, assert_has, echo, response};

#[track_caller]
fn wait_for_census(nginx: &Nginx, held: usize, logged: usize) {
    let wanted = format!("{held} held, {logged} logged");
    eventually(&wanted, || (nginx.get("/census").text() == wanted).then_some(()));
}

#[test]
fn nothing_is_held_and_each_request_is_logged_once_whatever_nginx_or_lua_does() {
    let origin = Origin::saying("app");
    let nginx = Site::new(&origin, &format!("{SHOP}modules.census = {{}}"))
        .server(
            "location /exit { access_by_lua_block { ngx.exit(401) } }
             location /close { access_by_lua_block { ngx.exit(444) } }
             location /throw { content_by_lua_block { error('in old Lua') } }
             location /exec { content_by_lua_block { ngx.exec('/') } }
             location /named { try_files /nothing @app; }
             location @app { proxy_pass http://app; }
             location /error { error_page 404 = /; content_by_lua_block { ngx.exit(404) } }
             location /capture { content_by_lua_block { ngx.print(ngx.location.capture('/').body) } }
             location /unhooked {
                 header_filter_by_lua_block { return } log_by_lua_block { return } proxy_pass http://app;
             }",
        )
        .start();
    let statuses =
        [("/", 200), ("/exit", 401), ("/throw", 500), ("/exec", 200), ("/named", 200), ("/error", 200)];
    for _ in 0..20 {
        for (target, status) in statuses.into_iter().chain([("/capture", 200), ("/unhooked", 200)]) {
            assert_eq!(nginx.get(target).status(), status, "{target}");
        }
        assert!(nginx.ask("/close", "").try_response().is_err());
    }
    wait_for_census(&nginx, 0, 20 * 9);
}

#[test]
fn nothing_is_held_of_a_client_that_left() {
    let (origin, pages) = (Origin::new(), Origin::new());
    let modules = "modules = { census = {}, inspect = {}, page = { timeout = '30s', cache_for = '0s' } }";
    let nginx = Site::new(&origin, &format!("{SHOP}{modules}")).http("lua_check_client_abort on;").start();

    let (before_the_head, _silent) = (nginx.ask("/", ""), origin.accept());
    let mut in_the_body = nginx.ask("/", "");
    let mut upstream = origin.accept();
    upstream.request();
    upstream.send("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\npart");
    in_the_body.head();
    let (in_a_fetch, _fetching) = (nginx.ask(&format!("/page?{}", pages.url()), ""), pages.accept());
    let in_its_upload = nginx.ask("/", "Content-Length: 9\r\n");
    wait_for_census(&nginx, 4, 0);

    drop((before_the_head, in_the_body, in_a_fetch, in_its_upload));
    wait_for_census(&nginx, 0, 4);
}

#[test]
fn a_panic_in_a_phase_costs_one_request() {
    let origin =
        Origin::new().answering(|_| response(200, "Content-Encoding: br\r\nSet-Cookie: a=1\r\n", "app"));
    let nginx = Site::new(&origin, &format!("{SHOP}modules.crash = {{}}")).start();
    let mut client = nginx.connect();
    for stage in ["protect", "response"] {
        let failed = client.get("shop.example", &format!("/?{stage}"));
        assert_eq!((failed.status(), &*failed.text()), (500, "500 Internal Server Error\n"));
        assert_eq!((failed.header("content-encoding"), failed.header("set-cookie")), (None, None));
    }
    assert_eq!(client.get("shop.example", "/?log").text(), "app");
    for stage in ["protect", "response", "log"] {
        nginx.wait_for_log(&format!("module crash panicked: crashed in {stage}"));
    }
    let metrics = client.get("shop.example", "/metrics").text();
    assert_has(&metrics, &["phasegate_module_failures_total{module=\"crash\",reason=\"panic\"} 3"]);
}

#[test]
fn a_panic_in_a_transform_cuts_the_response_short() {
    let origin = Origin::new().answering(|request| response(200, "", &request.target().replace("/bad", "#")));
    let nginx = Site::new(&origin, &format!("{SHOP}modules.shout = {{}}")).start();
    assert!(nginx.ask("/bad", "").try_response().is_err());
    nginx.wait_for_log("module shout panicked: cannot shout that");
    assert_eq!(nginx.get("/good").text(), "/GOOD!");
}

/// The engine catches neither of these. The counts show that the worker is still the same.
#[test]
fn a_panic_outside_any_phase_stops_at_the_abi() {
    let origin = echo();
    let nginx = Site::new(&origin, &format!("{SHOP}modules.census = {{}}"))
        .server("location /show { content_by_lua_block { ngx.print(phasegate.value('explosive')) } }")
        .start();
    assert_eq!([nginx.get("/show").status(), nginx.get("/drop").status()], [500, 200]);
    wait_for_census(&nginx, 0, 2);
    assert_has(
        &nginx.log(),
        &["phasegate: panicked: while showing a value", "panicked: while dropping a value"],
    );
}
