//! `CONNECT`.

use std::process::Command;

use phasegate_testbed::{Connection, Origin, Proxy, program};

use super::{SERVER, logged, site};

const LOGIN: &str = "modules.basic_auth.rules = [{ users = { ann = '{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g=' } }]";

fn start(destinations: &[String], more: &str) -> Proxy {
    let listener = "[[listeners]]\nname = 'http'\naddress = '127.0.0.1:0'";
    site(&format!("{SERVER}{listener}\n[zones.out]\nhosts = ['*']\nconnect = {destinations:?}\n{more}"))
        .start()
}

fn ask(proxy: &Proxy, target: &str) -> (u16, Connection) {
    let mut client = proxy.connect();
    (client.send(format!("CONNECT {target} HTTP/1.1\r\nHost: other\r\n\r\n")).head().status(), client)
}

#[test]
fn curl_tunnels_after_a_login() {
    let far = Origin::saying("far");
    let proxy = start(&[far.address().to_string()], LOGIN);
    let curl = |flags: &[&str]| {
        let mut curl = Command::new(program("curl", "apt-get install curl"));
        curl.env_clear().args([
            "-s",
            "-w",
            " %{http_connect}",
            "-p",
            "-x",
            &proxy.address("http").to_string(),
            &far.url(),
        ]);
        String::from_utf8(curl.args(flags).output().unwrap().stdout).unwrap()
    };
    assert_eq!(curl(&[]), " 407");
    let refusal =
        proxy.connect().send(format!("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n\r\n", far.address())).response();
    assert_eq!(refusal.text(), "407 Proxy Authentication Required\n");
    assert_eq!(curl(&["-U", "ann:wrong"]), " 407");
    assert_eq!(curl(&["--proxy-anyauth", "-U", "ann:password"]), "far 200");
    let line = logged(&proxy, "status", 200);
    assert_eq!([&line["method"], &line["target"]], ["CONNECT", &far.address().to_string()]);
}

#[test]
fn bytes_pass_both_ways_with_those_that_came_early_and_a_half_close() {
    let far = Origin::new();
    let proxy = start(&[far.address().to_string()], "");
    let mut client = proxy.connect();
    let head = client.send(format!("CONNECT {0} HTTP/1.1\r\nHost: {0}\r\n\r\nearly", far.address())).head();
    assert_eq!(
        (head.status(), head.header("transfer-encoding"), head.header("content-length")),
        (200, None, None)
    );
    client.stream().shutdown(std::net::Shutdown::Write).unwrap();
    let mut server = far.accept();
    assert_eq!(server.rest().unwrap(), b"early");
    server.send("late");
    drop(server);
    assert_eq!(client.rest().unwrap(), b"late");
}

#[test]
fn only_what_is_listed_is_reached_and_a_name_opens_no_private_address() {
    let (far, other) = (Origin::new(), Origin::new());
    let (port, other_port) = (far.address().port(), other.address().port());
    let proxy = start(
        &[format!("localhost:{port}"), format!("127.0.0.0/8:{port}"), format!("localhost:{other_port}")],
        "",
    );
    let targets = [
        format!("localhost:{port}"),
        format!("localhost:{other_port}"),
        format!("127.0.0.1:{other_port}"),
        "localhost".into(),
        "/".into(),
    ];
    assert_eq!(targets.map(|target| ask(&proxy, &target).0), [200, 403, 403, 400, 400]);
    assert!(!other.has_waiting_connection());
}

#[test]
fn no_tunnel_leads_back_to_the_proxy_and_no_answer_passes_for_one() {
    let proxy = start(
        &["127.0.0.1:*".into()],
        r#"modules.responses.rules = [{ when = 'http.host eq "page"', body = 'hi' }]"#,
    );
    assert_eq!(["http", "admin"].map(|name| ask(&proxy, &proxy.address(name).to_string()).0), [403, 403]);
    assert_eq!(ask(&proxy, "page:80").0, 502);
}

#[test]
fn http2_carries_one() {
    let far = Origin::saying("far");
    let proxy = start(&[far.address().to_string()], "");
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let (mut sender, connection) =
            h2::client::handshake(tokio::net::TcpStream::connect(proxy.address("http")).await.unwrap())
                .await
                .unwrap();
        tokio::spawn(connection);
        let (response, mut upload) = sender
            .send_request(http::Request::connect(far.address().to_string()).body(()).unwrap(), false)
            .unwrap();
        let (head, mut download) = response.await.unwrap().into_parts();
        upload.send_data("GET / HTTP/1.1\r\n\r\n".into(), true).unwrap();
        assert!(head.status == 200 && download.data().await.unwrap().unwrap().ends_with(b"far"));
    });
}

#[test]
fn no_other_spelling_of_an_address_passes_a_rule_on_the_host() {
    let far = Origin::new();
    let port = far.address().port();
    let rule = r#"modules.firewall.rules = [{ when = 'http.host eq "127.0.0.1"', action = "block" }]"#;
    let proxy = start(&[format!("*:{port}"), format!("127.0.0.0/8:{port}")], rule);
    let status = |host| ask(&proxy, &format!("{host}:{port}")).0;
    assert_eq!(status("127.0.0.1"), 403);
    for host in
        ["127.1", "2130706433", "0x7F000001", "0177.0.0.1", "127.0.0.1.", "[::ffff:127.0.0.1]", "[0::1]"]
    {
        assert_eq!(status(host), 400, "{host}");
    }
}
