//! An imported config at the end of a migration, without `legacy_when` and `[legacy]`.

use phasegate_testbed::{Message, Proxy};

use crate::{
    binary,
    import::{command::run, requests::echo},
};

/// `locations` pass requests to `@ORIGIN@`.
fn without_nginx(locations: &str, origin: &str) -> Proxy {
    let text = format!("http {{ server {{ listen 80; {} }} }}", locations.replace("@ORIGIN@", origin));
    let mut config = run(&[("nginx.conf", &text)], &[]).stdout.replace("\":80\"", "\"127.0.0.1:0\"");
    for (start, end) in [("[legacy]\n", "\n\n"), ("legacy_when = '''", "\n'''\n")] {
        let from = config.find(start).unwrap();
        config.replace_range(from..from + config[from..].find(end).unwrap() + end.len(), "");
    }
    Proxy::start(binary(), &(config + "\n[server]\nworkers = 1\nadmin = '127.0.0.1:0'\n"))
}

fn send(proxy: &Proxy, method: &str, target: &str, headers: &str) -> Message {
    let mut connection = proxy.connect();
    connection.send(format!("{method} {target} HTTP/1.1\r\nHost: a.example\r\n{headers}\r\n"));
    connection.response()
}

#[test]
fn no_header_or_spelling_gets_past_a_deny_beside_a_rewrite() {
    let origin = echo("one");
    let proxy = without_nginx(
        "location / { proxy_pass @ORIGIN@; }
         location /admin { deny all; }
         location /api/ { proxy_pass @ORIGIN@/v2/; add_header Cache-Control no-store; }
         location /open/ { proxy_pass @ORIGIN@/admin/; }",
        &origin.url(),
    );
    for target in ["/admin", "//%61dmin", "/api/../admin", "/open/..;/admin"] {
        for number in 0..8 {
            let answer = send(&proxy, "GET", target, &format!("Phasegate-Rewrite: {number}\r\n"));
            assert_eq!(answer.status(), 403, "{target} with {number}");
        }
    }
    for (target, passed, cache_control) in [
        ("/api/a", "/v2/a", Some("no-store")),
        ("/x/../%61pi/a", "/v2/a", Some("no-store")),
        ("/v2/a", "/v2/a", None),
        ("/open/a", "/admin/a", None),
    ] {
        let answer = send(&proxy, "GET", target, "");
        let received = answer.header("x-received").unwrap();
        assert!(received.starts_with(&format!("one GET {passed} |")), "{target}: {received}");
        assert!(!received.to_lowercase().contains("phasegate"), "{received}");
        assert_eq!(answer.header("cache-control"), cache_control, "{target}");
    }
}

#[test]
fn an_if_reads_the_path_and_query_from_before_a_rewrite() {
    let origin = echo("one");
    let proxy = without_nginx(
        "if ($args = a=1) { return 410; }
         if ($uri = /new) { return 404; }
         location / { rewrite ^/old$ /new?a=1 break; proxy_pass @ORIGIN@; }",
        &origin.url(),
    );
    let statuses = ["/old", "/new", "/old?a=1"].map(|target| send(&proxy, "GET", target, "").status());
    assert_eq!(statuses, [200, 404, 410]);
}

#[test]
fn the_largest_body_limit_of_the_locations_stays() {
    let origin = echo("one");
    let post = |proxy: &Proxy, length: usize, body: &str| {
        let head = format!("POST /up HTTP/1.1\r\nHost: a.example\r\nContent-Length: {length}\r\n\r\n");
        proxy.connect().send(head + body).response().status()
    };
    for (setting, limit) in
        [("", 1 << 20), ("client_max_body_size 2k;", 2048), ("client_max_body_size 99;", 99)]
    {
        let locations = format!(
            "location / {{ client_max_body_size 9; proxy_pass @ORIGIN@; }} location /up {{ {setting} proxy_pass @ORIGIN@; }}"
        );
        let proxy = without_nginx(&locations, &origin.url());
        assert_eq!([post(&proxy, limit, &"x".repeat(limit)), post(&proxy, limit + 1, "")], [200, 413]);
    }
    let unlimited = "client_max_body_size 0; location / { proxy_pass @ORIGIN@; }";
    assert_eq!(post(&without_nginx(unlimited, &origin.url()), 2 << 20, &"x".repeat(2 << 20)), 200);
}
