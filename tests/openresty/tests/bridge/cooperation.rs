//! Lua and modules in one request.

use phasegate_testbed::eventually;

use crate::rig::{SHOP, Site, assert_has, echo};

#[test]
fn lua_reads_what_a_module_published() {
    let origin = echo();
    let location = "location /lua { content_by_lua_block {
        local visitor = phasegate.value('visitor')
        ngx.print(visitor and visitor.name .. ' ' .. visitor.visits or 'nobody')
    } }";
    let nginx = Site::new(&origin, &format!("{SHOP}modules.identify = {{}}")).server(location).start();
    assert_eq!(nginx.get("/lua?ada").text(), "ada 1");
    let nginx = Site::new(&origin, SHOP).server(location).start();
    assert_eq!(nginx.get("/lua?ada").text(), "nobody");
}

#[test]
fn a_module_reads_what_lua_supplied() {
    let origin = echo();
    let nginx = Site::new(&origin, &format!("{SHOP}modules.greet = {{}}"))
        .server(
            "location /lua { proxy_pass http://app; rewrite_by_lua_block {
                phasegate.supply('visitor', { name = 'grace', visits = 3 })
                phasegate.rewrite()
            } }",
        )
        .start();
    let mut client = nginx.connect();
    assert_has(&client.get("shop.example", "/lua").text(), &["x-visitor: grace 3"]);
    assert_has(&client.get("shop.example", "/").text(), &["x-visitor: nobody"]);
}

#[test]
fn lua_runs_between_the_rewrite_and_access_phases_of_modules() {
    let origin = echo();
    let nginx = Site::new(&origin, &format!("{SHOP}modules = {{ identify = {{}}, greet = {{}} }}"))
        .server(
            "location /lua { proxy_pass http://app; access_by_lua_block {
                local visitor = phasegate.value('visitor')
                visitor.visits = visitor.visits + 1
                phasegate.supply('visitor', visitor)
                ngx.req.set_header('x-lua', 'from-lua')
                phasegate.access()
            } }",
        )
        .start();
    assert_has(&nginx.get("/lua?ada").text(), &["x-visitor: ada 2", "] from-lua\r\n"]);
}

#[test]
fn a_wrong_name_or_shape_is_an_error_in_lua() {
    let origin = echo();
    let nginx = Site::new(&origin, SHOP)
        .server(
            "location /lua { content_by_lua_block {
                ngx.say(select(2, pcall(phasegate.value, 'visiter')))
                ngx.say(select(2, pcall(phasegate.value, nil)))
                ngx.say(select(2, pcall(phasegate.supply, 'visitor', { name = 'ada' })))
            } }",
        )
        .start();
    assert_has(
        &nginx.get("/lua").text(),
        &[r#"did you mean "visitor"?"#, r#"value "nil""#, "missing field `visits`"],
    );
}

#[test]
fn log_fields_and_metrics_reach_nginx() {
    let origin = echo();
    let rule = "[[zones.shop.modules.firewall.rules]]\nwhen = 'http.request.uri.path eq \"/admin\"'\naction = 'block'";
    let nginx = Site::new(&origin, &format!("{SHOP}modules.census = {{}}\n{rule}"))
        .http("map '' $fields { default ''; } log_format fields escape=none '$uri $fields';")
        .server("access_log access.log fields; location /own { return 410; }")
        .replace("phasegate.log()", "phasegate.log() ngx.var.fields = phasegate.log_fields()")
        .replace("worker_processes 1", "worker_processes 2")
        .start();
    for target in ["/", "/own", "/admin", "/admin", "/admin"] {
        nginx.get(target);
    }
    let log = eventually("all are logged", || {
        Some(nginx.site.read("access.log")).filter(|log| log.lines().count() == 5)
    });
    let outcomes = ["/ {\"census.outcome\":\"200 Upstream\"}", "\"410 Proxy\"", "\"403 Module\",\"firewall."];
    assert_has(&log, &outcomes);

    let blocked = "# TYPE phasegate_module_events_total counter\n\
        phasegate_module_events_total{module=\"firewall\",event=\"blocked\"} 3\n";
    eventually("all workers have told", || (nginx.get("/metrics").text() == blocked).then_some(()));
}
