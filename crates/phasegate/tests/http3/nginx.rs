//! nginx.conf's `listen ... quic` and `listen ... udp`.

use std::net::{SocketAddr, UdpSocket};

use phasegate_testbed::{Authority, PATIENCE, Proxy, Site, eventually};

use super::client::{Client, within};
use crate::binary;

/// The file's one address is `127.0.0.1:443` on UDP. Returns where we listen in its stead.
fn run(conf: &str) -> (Proxy, SocketAddr) {
    let config = "[server]\nworkers = 1\n[nginx]\nconf = 'nginx.conf'\nlisten = { '127.0.0.1:443 (UDP)' = '127.0.0.1:0' }";
    let (site, authority) = (Site::new(binary(), config), Authority::new("ca"));
    let identity = authority.issue(&["shop.example", "127.0.0.1"]);
    site.write("ca.pem", authority.pem()).write("a.pem", identity.cert).write("a.key", identity.key);
    site.write("nginx.conf", conf);
    let proxy = site.start();
    let address = proxy.address("127.0.0.1:443 (UDP)");
    (proxy, address)
}

fn ask_over_quic(server: &str, paths: &[&str]) -> Vec<(u16, String)> {
    let (proxy, address) = run(&format!(
        "http {{ access_log off; ssl_certificate a.pem; ssl_certificate_key a.key; http3 on; quic_retry off;
            server {{ listen 127.0.0.1:443 quic reuseport; {server} }} }}"
    ));
    let client = Client::new(address, &std::fs::read_to_string(proxy.path("ca.pem")).unwrap());
    within(1, async {
        let (mut connection, mut answers) = (client.connect().await, Vec::new());
        for path in paths {
            let answer = connection.get(path).await;
            answers.push((answer.status().as_u16(), String::from_utf8(answer.into_body()).unwrap()));
        }
        answers
    })
}

#[test]
fn quic_reaches_the_servers_locations() {
    let server = "location / { return 200 '$server_protocol $http3 $scheme $remote_addr $server_port'; }
        location /closed { deny 127.0.0.1; }";
    let answers = ask_over_quic(server, &["/", "/closed"]);
    assert_eq!(answers[0], (200, "HTTP/3.0 h3 https 127.0.0.1 443".into()));
    assert_eq!(answers[1].0, 403);
}

#[test]
fn quic_does_not_pass_by_a_demand_for_client_certificates() {
    let server = "ssl_verify_client on; ssl_client_certificate ca.pem; return 200 open;";
    assert_eq!(ask_over_quic(server, &["/"])[0].0, 400);
}

#[test]
fn udp_is_screened_relayed_and_logged() {
    let socket = |ip: &str| {
        let socket = UdpSocket::bind((ip, 0)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).map(|()| socket).unwrap()
    };
    let (server, denied, client) = (socket("127.0.0.1"), socket("127.0.0.2"), socket("127.0.0.3"));
    let (proxy, address) = run(&format!(
        "stream {{ log_format short '$remote_addr $protocol $status'; access_log flows.log short;
            server {{ listen 127.0.0.1:443 udp; deny 127.0.0.2; proxy_responses 1; proxy_pass {}; }} }}",
        server.local_addr().unwrap()
    ));
    denied.send_to(b"first", address).unwrap();
    client.send_to(b"asked", address).unwrap();
    let mut datagram = [0; 5];
    let (_, from) = server.recv_from(&mut datagram).unwrap();
    assert_eq!(&datagram, b"asked");
    server.send_to(b"heard", from).unwrap();
    client.recv(&mut datagram).unwrap();
    assert_eq!(&datagram, b"heard");
    let expected = "127.0.0.2 UDP 403\n127.0.0.3 UDP 200\n";
    let log = || std::fs::read_to_string(proxy.path("flows.log")).unwrap();
    eventually("both flows are logged", || (log().lines().count() == 2).then_some(()));
    assert_eq!(log(), expected);
}
