//! Requests and responses over FastCGI.

use serde_json::{Value, json};

use super::{Server, TELLS, php_site, post, site};

#[test]
fn php_sees_the_request_as_the_client_sent_it() {
    let php = Server::php();
    let site = php_site(&php, "variables = { APP_ENV = 'prod' }", "");
    site.write("public/env.php", "<?php echo json_encode([$_SERVER, $_GET, $_COOKIE]);");
    let proxy = site.start();
    let mut client = proxy.connect();
    client.send(
        "GET /env.php/a%20b?x=%31 HTTP/1.1\r\nHost: Shop.example:8443\r\nCookie: a=1\r\nCookie: b=2\r\n\
         X-User: ann\r\nX_User: forged\r\nProxy: forged\r\nAuthorization: Basic YTpi\r\n\
         Connection: upgrade\r\nUpgrade: websocket\r\n\r\n",
    );
    let [server, query, cookies]: [Value; 3] = serde_json::from_slice(&client.response().body).unwrap();
    assert_eq!([query, cookies], [json!({ "x": "1" }), json!({ "a": "1", "b": "2" })]);
    for (name, value) in [
        ("REQUEST_URI", "/env.php/a%20b?x=%31"),
        ("PHP_SELF", "/env.php/a b"),
        ("SCRIPT_FILENAME", proxy.path("public/env.php").to_str().unwrap()),
        ("SERVER_NAME", "shop.example"),
        ("SERVER_PORT", "8443"),
        ("SERVER_ADDR", "127.0.0.1"),
        ("REMOTE_ADDR", "127.0.0.1"),
        ("REMOTE_PORT", &client.stream().local_addr().unwrap().port().to_string()),
        ("PHP_AUTH_PW", "b"),
        ("HTTP_X_USER", "ann"),
        ("APP_ENV", "prod"),
    ] {
        assert_eq!(server[name], value, "{name}");
    }
    assert!(["HTTP_PROXY", "HTTP_UPGRADE", "HTTPS"].iter().all(|name| server[name].is_null()), "{server}");
}

#[test]
fn bodies_pass_whole_in_both_directions() {
    for keys in ["", "keepalive_connections = 1"] {
        let php = Server::php();
        let site = php_site(&php, keys, "");
        site.write("public/echo.php", "<?php echo file_get_contents('php://input');");
        let proxy = site.start();
        let mut client = proxy.connect();
        for length in [0, 1, 65_535, 65_536, 1_000_000] {
            let body: Vec<_> = (0..length).map(|at| (at % 251) as u8).collect();
            assert!(post(&mut client, "/echo.php", "", &body).body == body, "{length} bytes with {keys:?}");
        }
        client.send("HEAD / HTTP/1.1\r\nHost: a\r\n\r\n");
        assert_eq!(client.head().status(), 200);
        assert_eq!(client.get("a", "/").text(), "ran /index.php|");
    }
}

#[test]
fn a_connection_is_kept_only_when_asked() {
    for (keys, is_same) in [("", false), ("keepalive_connections = 1\nkeepalive_timeout = '1h'", true)] {
        let php = Server::php();
        let site = php_site(&php, keys, "");
        site.write("public/fds.php", "<?php foreach (glob('/proc/self/fd/*') as $fd) echo @readlink($fd);");
        let proxy = site.start();
        let mut client = proxy.connect();
        let [first, second] = [(); 2].map(|()| client.get("a", "/fds.php").text());
        assert_eq!(first == second, is_same, "{first} and {second}");
    }
}

#[test]
fn statuses_headers_and_lengths_reach_the_client() {
    let php = Server::php();
    let site = php_site(&php, "", "");
    site.write(
        "public/away.php",
        "<?php setcookie('a', '1'); setcookie('b', '2'); header('Location: /there');",
    )
    .write("public/gone.php", "<?php http_response_code(410);")
    .write("public/long.php", "<?php header('Content-Length: 2'); echo 'hi there';")
    .write("public/short.php", "<?php header('Content-Length: 9'); echo 'hi';");
    let proxy = site.start();
    let mut client = proxy.connect();
    let away = client.get("a", "/away.php");
    assert_eq!((away.status(), away.header("location")), (302, Some("/there")));
    assert_eq!((away.headers("set-cookie"), away.header("status")), (vec!["a=1", "b=2"], None));
    assert_eq!(client.get("a", "/long.php").text(), "hi");
    assert_eq!(client.get("a", "/gone.php").first_line(), "HTTP/1.1 410 Gone");
    assert!(client.send("GET /short.php HTTP/1.1\r\nHost: a\r\n\r\n").try_response().is_err());
}

#[test]
fn flushed_output_arrives_at_once_and_a_crash_does_not_look_like_its_end() {
    let php = Server::php();
    let site = php_site(&php, "", "");
    site.write("public/events.php", "<?php echo 'first'; flush(); sleep(600);");
    let proxy = site.start();
    let mut client = proxy.connect();
    client.send("GET /events.php HTTP/1.1\r\nHost: a\r\n\r\n").head();
    assert_eq!(client.chunk(), b"first");
    drop(php);
    assert_eq!(client.rest().unwrap_or_default(), b"");
}

#[test]
fn stderr_is_one_short_line_of_the_log() {
    let php = Server::php();
    let site = php_site(&php, "", "");
    let script = r#"<?php error_log("one\ntwo"); for ($i = 0; $i < 999; $i++) error_log('more'); echo 'ok';"#;
    site.write("public/noisy.php", script);
    let proxy = site.start();
    assert_eq!(proxy.connect().get("a", "/noisy.php").text(), "ok");
    let line = proxy.wait_for_log("the application says: PHP message: one");
    assert!(line.contains(r"one\n") && line.contains("more") && line.len() < 2000, "{line}");
}

#[test]
fn a_dead_server_is_passed_over_and_fails_its_check() {
    let php = Server::php();
    let keys =
        "protocol = 'fastcgi'\nfolder = 'public'\nhealth_check = { path = '/ping.php', interval = '50ms' }";
    let site = site(&format!("unix:dead.sock', '{}", php.url), keys, "");
    site.write("public/index.php", TELLS);
    let proxy = site.start();
    let mut client = proxy.connect();
    for _ in 0..4 {
        assert_eq!(post(&mut client, "/", "", b"a=1").text(), "ran /index.php|");
    }
    proxy.wait_for_log("dead.sock fails its health check");
    assert!(!proxy.log().contains("php.sock fails its health check: status"));
    assert_eq!([client.get("a", "/ping.php").status(), client.get("a", "/none").status()], [404, 404]);
}

#[test]
fn a_health_check_runs_the_front_controller() {
    let php = Server::php();
    let site = php_site(&php, "health_check = { path = '/up', interval = '50ms', timeout = '20s' }", "");
    let script = "<?php if ($_SERVER['REQUEST_URI'] == '/up' && !is_file('well')) http_response_code(503);";
    site.write("public/index.php", script);
    let proxy = site.start();
    proxy.wait_for_log("fails its health check: status 503");
    proxy.write("public/well", "");
    proxy.wait_for_log("passes its health check again");
}

#[test]
fn a_response_without_a_length_is_cached() {
    let php = Server::php();
    let site = php_site(&php, "", "[zones.shop.modules.cache]\n");
    site.write("public/now.php", "<?php header('Cache-Control: max-age=600'); echo hrtime(true);");
    let proxy = site.start();
    let mut client = proxy.connect();
    assert_eq!(client.get("a", "/now.php").text(), client.get("a", "/now.php").text());
}

#[test]
fn without_a_folder_one_script_gets_every_path() {
    let php = Server::php();
    let elsewhere = tempfile::tempdir().unwrap();
    let script = elsewhere.path().join("app.php");
    std::fs::write(&script, TELLS).unwrap();
    let keys = format!("protocol = 'fastcgi'\nvariables = {{ SCRIPT_FILENAME = '{}' }}", script.display());
    let proxy = site(&php.url, &keys, "").start();
    assert_eq!(proxy.connect().get("a", "/other.php/x").text(), "ran |/other.php/x");
}

#[test]
fn variables_over_the_limit_get_431() {
    let php = Server::php();
    let proxy = php_site(&php, "", "").start();
    // The query counts twice.
    assert_eq!(proxy.connect().get("a", &format!("/?{}", "q".repeat(33_000))).status(), 431);
    assert_eq!(proxy.connect().get("a", &format!("/?{}", "q".repeat(32_000))).status(), 200);
}
