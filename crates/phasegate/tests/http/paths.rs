use crate::http::{
    peer::Protocol::{Http1, Http2},
    rig::{Rig, each_pair},
};

const CLOSED: &str =
    "[[zones.shop.modules.firewall.rules]]\nwhen = 'http.request.uri.path eq \"/admin\"'\naction = 'block'\n";

#[test]
fn no_spelling_gets_past_a_rule_and_other_paths_pass_as_written() {
    each_pair(CLOSED, |mut rig| {
        for path in
            ["/x/../%61dmin", "//admin", "/a%2F..%2Fadmin", "/x/..;/admin", "/x\\..\\admin", "/%2561dmin"]
        {
            assert_eq!(rig.client.send(&format!("GET {path}")).receive().status(), 403, "{path}");
        }
        assert_eq!(rig.client.send("GET /admin%00.png").receive().status(), 400);
        for target in ["/a%2Fb/c%20d;v=1?x=%26+y", "/admin/%2e%2e/a%20b?x=.."] {
            assert_eq!(rig.forward(&format!("GET {target}")).target(), target);
        }
    });
}

#[test]
fn a_path_stays_text_in_pages_redirects_and_logs() {
    let zone = "[[zones.shop.modules.redirects.rules]]\n\
                when = 'starts_with(http.request.uri.path, \"/old\")'\nto = '/new{{path}}'\n\
                [[zones.shop.modules.firewall.rules]]\n\
                when = 'starts_with(http.request.uri.path, \"/<\")'\naction = 'block'\n\
                [[zones.shop.modules.custom_errors.rules]]\nwhen = 'http.response.code eq 403'\nbody = '<p>{{path}}'";
    let mut rig = Rig::new(Http1, Http1, zone);
    let config = std::fs::read_to_string(rig.proxy.path("phasegate.toml")).unwrap();
    rig.proxy.write("phasegate.toml", config.replace("[server]", "[server]\naccess_log = 'access.log'"));
    assert_eq!(rig.proxy.cli("reload", &[]).code, 0);

    let redirect = rig.client.send("GET /old%0d%0aX:%3Cb").receive();
    assert_eq!((redirect.header("location"), redirect.header("x")), (Some("/new/old%0D%0AX:%3Cb"), None));
    assert_eq!(rig.client.send("GET /<script>\"%0d%0a").receive().text(), "<p>/&lt;script&gt;&quot;%0D%0A");
    let log = phasegate_testbed::eventually("the request is logged", || {
        std::fs::read_to_string(rig.proxy.path("access.log"))
            .ok()
            .filter(|it| it.contains("script") && it.ends_with('\n'))
    });
    let line: serde_json::Value = serde_json::from_str(log.lines().last().unwrap()).unwrap();
    assert!(line.as_object().unwrap().values().any(|value| value == "/<script>\"%0d%0a"), "{line}");
}

#[test]
fn targets_that_browsers_leave_unescaped_pass_in_every_protocol() {
    each_pair("", |mut rig| {
        for target in ["/a|b^[c]?d={e}|`^[f]\\", "/?", "/100%?%"] {
            assert_eq!(rig.forward(&format!("GET {target}")).target(), target);
        }
        if (rig.from, rig.to) == (Http1, Http2) {
            assert_eq!(rig.client.send("GET /<").receive().status(), 400);
            rig.assert_in_step();
        }
    });
}
