//! `stream` servers: NGINX and Phasegate pass and refuse the same connections.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use phasegate_testbed::{Connection, Origin, PATIENCE};
use socket2::{Domain, Socket, Type};

use crate::nginx::{
    requests::Request,
    rig::{Front, Site},
};

/// Answers each connection with its name and the first bytes that it got.
fn server(name: &'static str, length: usize) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut start = vec![0; length];
            if stream.read_exact(&mut start).is_ok() {
                _ = write!(stream, "{name} {}", start.escape_ascii());
                _ = stream.shutdown(std::net::Shutdown::Write);
                _ = stream.read_to_end(&mut start);
            }
        }
    });
    address
}

fn ask(address: SocketAddr, client: u8, bytes: &[u8]) -> String {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from(([127, 0, 0, client], 0)).into()).unwrap();
    socket.connect(&address.into()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let (mut stream, mut answer) = (TcpStream::from(socket), String::new());
    // A refusal may come as a reset.
    _ = stream.write_all(bytes).and_then(|()| stream.read_to_string(&mut answer));
    answer
}

fn hello(name: &'static str) -> Vec<u8> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.unwrap().with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
    let mut bytes = Vec::new();
    rustls::ClientConnection::new(Arc::new(config), name.try_into().unwrap())
        .unwrap()
        .write_tls(&mut bytes)
        .unwrap();
    bytes
}

#[test]
fn connections_reach_the_same_servers_and_the_same_clients_are_refused() {
    let site = Site::with_streams(&format!(
        "upstream db {{ server {}; }}
         server {{ listen 80; allow 127.0.0.2; deny all; proxy_protocol on; proxy_pass db; }}
         map $ssl_preread_server_name $to {{ hostnames; .vault.example {}; default {}; }}
         server {{ listen 443; deny 127.0.0.9; ssl_preread on; proxy_pass $to; }}",
        server("db", 20),
        server("vault", 1),
        server("rest", 1),
    ));
    let answers = |front: Front| {
        let by_name =
            [(2, "vault.example"), (2, "a.vault.example"), (2, "other.example"), (9, "vault.example")];
        let by_name = by_name.map(|(client, name)| ask(front.tls, client, &hello(name)));
        ([2, 3].map(|client| ask(front.plain, client, b"hi")), by_name)
    };
    let nginx = site.nginx();
    let expected = answers(nginx.front);
    assert_eq!(expected.0, ["db PROXY TCP4 127.0.0.2", ""]);
    assert_eq!(expected.1, [r"vault \x16", r"vault \x16", r"rest \x16", ""]);
    let ours = site.ours();
    assert_eq!(answers(ours.front), expected);
}

#[test]
fn tls_ends_here_and_a_client_gets_no_more_connections_than_its_limit() {
    let held = Origin::new();
    let site = Site::with_streams(&format!(
        "limit_conn_zone $binary_remote_addr zone=clients:1m;
         server {{ listen 80; limit_conn clients 1; proxy_pass {}; }}
         server {{ listen 443 ssl; ssl_certificate site.pem; ssl_certificate_key site.key;
           return \"HTTP/1.1 204 $ssl_server_name $remote_addr\\r\\n\\r\\n\"; }}",
        held.address()
    ));
    let (nginx, ours) = (site.nginx(), site.ours());
    for front in [nginx.front, ours.front] {
        let answer = Request::get("https://a/").send(&site, front);
        assert_eq!(answer.first_line(), "HTTP/1.1 204 site.example 127.0.0.2");

        let mut first = Connection::to(front.plain);
        first.send("one");
        let mut server = held.accept();
        assert_eq!(server.bytes(3), b"one");
        assert_eq!(ask(front.plain, 1, b"two"), "");
        server.send("end");
        assert_eq!(first.bytes(3), b"end");
    }
}
