//! TLS in front of the proxy, and between it and NGINX.

use std::{net::TcpListener, sync::Arc};

use phasegate_testbed::{Authority, Connection, Origin, Proxy};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio_rustls::TlsConnector;

use crate::{
    fallback::{
        nginx::Nginx,
        rig::{shop, site},
    },
    http::io::{Io, wait},
};

#[test]
fn requests_that_came_over_tls_go_to_tls_address_with_their_sni() {
    let rig = Rig::new(|plain, secure| (plain, format!("tls_address = '{secure}'\n{TRUST}")));
    assert_eq!(rig.proxy.connect().get("old.example", "/").text(), "default http ");
    for name in ["old.example", "blog.example", "old.example"] {
        assert_eq!(rig.connect(name).get(name, "/").text(), format!("default https {name}"));
    }
}

#[test]
fn without_tls_address_they_go_to_the_only_address() {
    let rig = Rig::new(|plain, _| (plain, String::new()));
    assert_eq!(rig.connect("old.example").get("old.example", "/").text(), "default http ");
}

#[test]
fn the_only_address_may_be_tls_and_its_certificate_is_checked() {
    let rig = Rig::new(|_, secure| (secure, "tls = { ca = 'ca.pem', server_name = 'old.example' }".into()));
    assert_eq!(rig.proxy.connect().get("a", "/").text(), "default https old.example");

    let rig = Rig::new(|_, secure| (secure, "tls = { ca = 'ca.pem', server_name = 'wrong.example' }".into()));
    assert_eq!(rig.proxy.connect().get("a", "/").status(), 502);
}

/// NGINX would answer these from the server that the SNI names.
#[test]
fn a_served_zones_sni_with_another_host_does_not_dodge_its_firewall() {
    let rig = Rig::new(|plain, secure| (plain, format!("tls_address = '{secure}'\n{TRUST}")));
    assert_eq!(rig.connect("shop.example").get("shop.example", "/admin").status(), 403);
    assert_eq!(rig.connect("shop.example").get("unknown.example", "/admin").status(), 421);
    assert_eq!(rig.connect("shop.example").send("GET /admin HTTP/1.0\r\n\r\n").response().status(), 421);
    assert_eq!(rig.connect("old.example").get("blog.example", "/").text(), "default https old.example");
}

const TRUST: &str = "tls = { ca = 'ca.pem' }";

struct Rig {
    proxy: Proxy,
    ca: Authority,
    _behind: (Nginx, Origin),
}

impl Rig {
    /// `choose` is given NGINX's plain and TLS addresses, and returns `address` and further keys of `[legacy]`.
    fn new(choose: impl Fn(String, String) -> (String, String)) -> Self {
        let (ca, nginx, app) = (Authority::new("ca"), Nginx::new(), Origin::saying("app"));
        let identity = ca.issue(&["shop.example", "old.example", "blog.example"]);
        // NGINX cannot listen on port 0. Other tests' sockets are on 127.0.0.1, and so cannot take this one.
        let secure = TcpListener::bind("127.0.0.44:0").unwrap().local_addr().unwrap();
        nginx.write("site.pem", &identity.cert);
        nginx.write("site.key", &identity.key);
        let nginx = nginx.start(&format!(
            "ssl_certificate site.pem; ssl_certificate_key site.key;
             server {{ listen HERE; listen {secure} ssl; return 200 'default $scheme $ssl_server_name'; }}
             server {{ listen {secure} ssl; server_name shop.example; return 200 shop; }}"
        ));
        let (address, keys) = choose(nginx.address(), format!("https://{secure}"));
        let listener = "[[listeners]]\nname = 'https'\naddress = '127.0.0.1:0'\n\
                        certificates = [{ cert = 'site.pem', key = 'site.key' }]";
        let site = site(address, &format!("{keys}{}{listener}", shop(&app, "")));
        site.write("site.pem", identity.cert).write("site.key", identity.key).write("ca.pem", ca.pem());
        Self { proxy: site.start(), ca, _behind: (nginx, app) }
    }

    fn connect(&self, name: &'static str) -> Connection<Io> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.ca.pem().as_bytes()).unwrap()).unwrap();
        let config = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let (connector, socket) = (TlsConnector::from(Arc::new(config)), Io::to(self.proxy.address("https")));
        Connection::over(Io::new(wait(connector.connect(name.try_into().unwrap(), socket.0)).unwrap()))
    }
}
