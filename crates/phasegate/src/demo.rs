//! `phasegate demo`: a tiny origin, the config that stands in front of it, and what to try.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    thread,
    time::Duration,
};

use phasegate_http_head::{RequestHead, reason_phrase};
use phasegate_http1::{HeadParser, Limits};
use serde_json::json;

/// The example config, with its three addresses replaced.
pub(crate) fn config(listen: &str, admin: &str, origin: SocketAddr) -> String {
    let replace = |line: &str| match line {
        r#"address = "127.0.0.1:8080""# => format!("address = {}", json!(listen)),
        r#"admin = "127.0.0.1:9901""# => format!("admin = {}", json!(admin)),
        _ => line.replace("127.0.0.1:3000", &origin.to_string()),
    };
    include_str!("../../../config/demo.toml").lines().map(replace).collect::<Vec<_>>().join("\n")
}

/// `addresses` are the listeners' names with where they listen.
pub(crate) fn guide(addresses: &[(String, String)]) -> String {
    let address = |name: &str| {
        addresses.iter().find(|(listener, _)| listener == name).map_or("", |(_, address)| address)
    };
    let site = address("http");
    let admin = address("admin");
    let tries = [
        (format!("curl -i http://{site}/"), "headers: the origin shows what it got"),
        (format!("curl -i http://{site}/admin"), "firewall: 403"),
        (format!("curl -i http://{site}/old"), "redirects: 301 to /new"),
        (format!("curl 'http://{site}/login?try=[1-4]'"), "rate_limit: the fourth gets 429"),
        (format!("curl -i http://{site}/broken"), "custom_errors: a fetched page replaces the 500"),
        (format!("curl http://{admin}/metrics"), "what was counted"),
    ];
    let width = tries.iter().map(|(command, _)| command.len()).max().unwrap_or(0);
    let lines: String =
        tries.iter().map(|(command, shows)| format!("  {command:width$}  # {shows}\n")).collect();
    format!("The demo serves config/demo.toml. Try these, and stop it with Ctrl-C:\n\n{lines}\n")
}

/// Serves on a free loopback port until the process ends.
pub(crate) fn start_origin() -> io::Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::Builder::new().spawn(move || {
        listener.incoming().flatten().for_each(|stream| _ = thread::Builder::new().spawn(|| answer(stream)));
    })?;
    Ok(address)
}

fn answer(mut stream: TcpStream) -> io::Result<()> {
    stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    let mut parser = HeadParser::new(Limits::default());
    let mut request = RequestHead::default();
    let mut input = Vec::new();
    let mut piece = [0; 4096];
    while parser.request(&input, &mut request).map_err(io::Error::other)?.is_none() {
        match stream.read(&mut piece)? {
            0 => return Ok(()),
            length => input.extend_from_slice(&piece[..length]),
        }
    }
    let (status, body) = match request.raw_path() {
        "/broken" => (500, "a stack trace that no visitor should see\n".into()),
        "/login" => (200, "please sign in\n".into()),
        "/sorry.html" => {
            (200, "<h1>Sorry</h1>\n<p>{{path}} failed. Please quote {{request_id}}.</p>\n".into())
        }
        _ => (200, format!("The origin got:\n\n{}", String::from_utf8_lossy(request.headers.received()))),
    };
    let reason = reason_phrase(status);
    let length = body.len();
    let headers = "Content-Type: text/plain; charset=utf-8\r\nX-Powered-By: demo\r\nConnection: close";
    let body = if request.method == "HEAD" { "" } else { &body };
    stream.write_all(
        format!("HTTP/1.1 {status} {reason}\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{body}")
            .as_bytes(),
    )
}
