//! How the legacy proxy learns the client's address.

use phasegate_testbed::{Connection, Origin, Proxy};

use crate::fallback::{
    nginx::Nginx,
    rig::{GET, OK, passes, played, receives, site},
};

#[test]
fn a_proxy_protocol_connection_belongs_to_one_client_and_closes_with_it() {
    let (legacy, proxy) = played("client_address = 'proxy_protocol'");
    let mut pairs = [(); 2].map(|()| {
        let mut client = proxy.connect();
        let (from, to) = (client.stream().local_addr().unwrap().port(), proxy.address("http").port());
        client.send(GET);
        let mut behind = legacy.accept();
        receives(&mut behind, format!("PROXY TCP4 127.0.0.1 127.0.0.1 {from} {to}\r\n{GET}"));
        passes(&mut behind, &mut client, OK);
        (client, behind)
    });
    for (client, behind) in &mut pairs {
        passes(client, behind, GET);
        passes(behind, client, OK);
    }
    for (client, mut behind) in pairs {
        drop(client);
        assert_eq!(behind.rest().unwrap(), b"");
    }
}

#[test]
fn clients_behind_one_trusted_proxy_do_not_share_a_connection_either() {
    let legacy = Origin::new();
    let site = site(legacy.address(), "client_address = 'proxy_protocol'");
    let config = std::fs::read_to_string(site.path("phasegate.toml")).unwrap();
    site.write("phasegate.toml", config.replace("[server]", "[server]\ntrusted_proxies = ['127.0.0.1']"));
    let proxy = site.start();
    let (mut balancer, mut kept) = (proxy.connect(), Vec::new());
    for (address, line) in [("192.0.2.1", "TCP4 192.0.2.1 127.0.0.1"), ("2001:db8::1", "TCP6 2001:db8::1 ::")]
    {
        let request = format!("GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: {address}\r\n\r\n");
        balancer.send(&request);
        let mut behind = legacy.accept();
        receives(&mut behind, format!("PROXY {line} 0 {}\r\n{request}", proxy.address("http").port()));
        passes(&mut behind, &mut balancer, OK);
        kept.push(behind);
    }
}

#[test]
fn the_header_replaces_every_spelling_of_the_clients_own_and_nothing_else() {
    for (keys, name) in [("", "X-Forwarded-For"), ("client_address_header = 'X-Real-IP'", "X-Real-IP")] {
        let (legacy, proxy) = played(&format!("client_address = 'header'\n{keys}"));
        let (lower, underscored) = (name.to_lowercase(), name.replace('-', "_"));
        let mut client = proxy.connect();
        client.send(format!(
            "GET / HTTP/1.1\r\n{lower}: 192.0.2.9\r\nhOST:a \r\n{underscored}:192.0.2.9\r\n\
             X-Forwarded-Proto: https\r\nz:  1\r\n\r\n"
        ));
        let expected = format!(
            "GET / HTTP/1.1\r\nhOST:a \r\nz:  1\r\n{name}: 127.0.0.1\r\nX-Forwarded-Proto: http\r\n\r\n"
        );
        assert_eq!(legacy.accept().head().head, expected);
    }
}

#[test]
fn nginx_sees_the_client_either_way() {
    for (carrier, listen, header) in
        [("proxy_protocol", "proxy_protocol", "proxy_protocol"), ("header", "", "X-Forwarded-For")]
    {
        let nginx = Nginx::new().start(&format!(
            "server {{ listen HERE {listen}; set_real_ip_from unix:; real_ip_header {header};
                       return 200 $remote_addr; }}"
        ));
        let proxy = site(nginx.address(), &format!("client_address = '{carrier}'")).start();
        for address in ["127.0.0.2", "127.0.0.3"] {
            let request = "GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 192.0.2.9\r\n\r\n";
            assert_eq!(connect_from(address, &proxy).send(request).response().text(), address);
        }
    }
}

fn connect_from(address: &str, proxy: &Proxy) -> Connection {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.bind(&std::net::SocketAddr::new(address.parse().unwrap(), 0).into()).unwrap();
    socket.connect(&proxy.address("http").into()).unwrap();
    Connection::tcp(socket.into())
}
