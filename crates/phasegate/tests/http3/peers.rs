//! Real clients.

use std::{fs, process::Command};

use phasegate_testbed::{Origin, Proxy, program};
use tempfile::TempDir;

use super::{pattern, serve, site};
use crate::{
    interop::{
        browser::render,
        peers::{INSTALL, Server, access_log, logged, output, proxy_for, python},
    },
    workspace,
};

#[test]
fn aioquic_loads_uploads_and_downloads() {
    let origin = serve(Origin::new());
    let proxy = site(&origin, "").start();
    let mut client = Command::new(program("quic-python", INSTALL));
    client.arg("-B").arg(workspace().join("crates/phasegate/tests/http3/aioquic_client.py"));
    let seen = output(client.arg(proxy.address("https").port().to_string()).arg(proxy.path("ca.pem")));
    assert_eq!(seen, "page: 200 b'abcde'\n1 MiB came back: True\n");
}

/// For QUIC, Chromium trusts only a public authority, or a key that it is told of.
fn trust(proxy: &Proxy) -> String {
    let digest = "openssl pkey -in a.key -pubout -outform der | openssl dgst -sha256 -binary | base64";
    let digest = output(Command::new("sh").args(["-ec", digest]).current_dir(proxy.path("")));
    format!("--ignore-certificate-errors-spki-list={}", digest.trim())
}

#[test]
fn chromium_loads_uploads_and_downloads() {
    const PAGE: &str = "<body><script>(async () => {
        const text = await (await fetch('/download')).text();
        const echo = await (await fetch('/upload', { method: 'POST', body: text })).text();
        document.body.textContent = `${text.length} bytes, ${echo === text ? 'whole' : 'damaged'}`;
    })()</script>";
    let origin = Origin::new().answering(|request| {
        let body = match request.target() {
            "/" => PAGE.into(),
            "/download" => pattern(2_000_000),
            _ => request.body.clone(),
        };
        [
            format!("HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: {}\r\n\r\n", body.len())
                .into(),
            body,
        ]
        .concat()
    });
    let proxy = site(&origin, "").start();
    let address = proxy.address("https");
    let dom = render(
        &format!("https://{address}/"),
        &TempDir::new().unwrap(),
        &[&format!("--origin-to-force-quic-on={address}"), &trust(&proxy)],
    );
    assert!(dom.contains("2000000 bytes, whole"), "{dom}");
    logged(&proxy, "/upload");
    assert!(access_log(&proxy).iter().all(|entry| entry["protocol"] == "HTTP/3"));
}

#[test]
fn chromium_opens_a_websocket_over_http2() {
    // The image keeps the page from being done until the conversation is.
    const PAGE: &str = "<body><img src='/held'><script>
        const socket = new WebSocket(`wss://${location.host}/chat`, 'chat');
        socket.onopen = () => socket.send('hello');
        socket.onmessage = ({ data }) => { document.body.append(`[${data}]`); if (data == 'hello') socket.send('close') };
        socket.onclose = ({ code }) => { document.body.append(`[closed ${code}]`); document.images[0].src = 'data:,' };
    </script>";
    let ((_server, port), silent) =
        (Server::with_port(python("websocket_peer.py").arg("serve")), Origin::new());
    let more = format!(
        r#"[upstreams.silent]
        servers = ['{}']
        [zones.page]
        hosts = ['127.0.0.1']
        upstream = 'app'
        modules.responses.rules = [{{ when = 'http.request.uri.path eq "/"', file = 'page.html' }}]
        modules.routes.rules = [{{ when = 'http.request.uri.path eq "/held"', upstream = 'silent' }}]"#,
        silent.url()
    );
    let proxy = proxy_for(port, "");
    proxy.status();
    let config = fs::read_to_string(proxy.path("phasegate.toml"))
        .unwrap()
        .replace("zones.site = { hosts = ['*'], upstream = 'app' }", "");
    assert_eq!(
        proxy.write("page.html", PAGE).write("phasegate.toml", config + "\n" + &more).cli("reload", &[]).code,
        0
    );

    let dom = render(
        &format!("https://{}/", proxy.address("https")),
        &TempDir::new().unwrap(),
        &["--disable-quic"],
    );
    assert!(dom.contains("[/chat for 127.0.0.1][hello][closed 4000]"), "{dom}");
    assert_eq!(logged(&proxy, "/chat")["protocol"], "HTTP/2");
}
