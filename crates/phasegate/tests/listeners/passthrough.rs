use std::{io::Write, sync::Arc, thread};

use phasegate_testbed::{Authority, Connection, Origin, Proxy, eventually};
use rustls::{
    ServerConfig, ServerConnection, StreamOwned,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::listeners::{SERVER, is_closed, logged, site, succeed, tls, tls_client};

/// Two TCP zones and an HTTP one. The listener `strict` has no zone of its own, and `lenient` has `mail`.
struct Scene {
    proxy: Proxy,
    vault: Origin,
    mail: Origin,
    shop: Origin,
}

impl Scene {
    fn new(more: &str) -> Self {
        let [vault, mail, shop] = [(); 3].map(|()| Origin::new());
        let config = format!(
            "{SERVER}[[listeners]]\nname = 'strict'\naddress = '127.0.0.1:0'\nprotocol = 'tls_passthrough'\n\
             [[listeners]]\nname = 'lenient'\naddress = '127.0.0.1:0'\nprotocol = 'tls_passthrough'\nzone = 'mail'\n\
             [[listeners]]\nname = 'http'\naddress = '127.0.0.1:0'\n\
             [upstreams]\nvault.servers = ['tcp://{}']\nmail.servers = ['tcp://{}']\nshop.servers = ['{}']\n\
             [zones.vault]\nprotocol = 'tcp'\nhosts = ['vault.example']\nupstream = 'vault'\n\
             [zones.mail]\nprotocol = 'tcp'\nhosts = ['*.mail.example']\nupstream = 'mail'\n\
             [zones.shop]\nhosts = ['shop.example']\nupstream = 'shop'\n{more}",
            vault.address(),
            mail.address(),
            shop.url(),
        );
        Self { proxy: site(&config).start(), vault, mail, shop }
    }

    fn send(&self, listener: &str, bytes: &[u8]) -> Connection {
        let mut connection = Connection::to(self.proxy.address(listener));
        // The proxy may close before it has had all.
        _ = connection.stream().write_all(bytes);
        connection
    }

    fn no_upstream_was_reached(&self) -> bool {
        ![&self.vault, &self.mail, &self.shop].into_iter().any(Origin::has_waiting_connection)
    }
}

fn hello(name: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    tls_client(&Authority::new("ca").pem(), name).write_tls(&mut bytes).unwrap();
    bytes
}

fn in_records(message: &[u8], size: usize) -> Vec<u8> {
    message
        .chunks(size)
        .flat_map(|part| [&[22, 3, 1], &(part.len() as u16).to_be_bytes()[..], part].concat())
        .collect()
}

#[test]
fn the_client_shakes_hands_with_the_upstream_itself_and_outlasts_a_restart() {
    let (scene, ca) = (Scene::new(""), Authority::new("ca"));
    let identity = ca.issue(&["vault.example"]);
    let chain = vec![CertificateDer::from_pem_slice(identity.cert.as_bytes()).unwrap()];
    let config =
        ServerConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    let config = Arc::new(config.unwrap().with_no_client_auth().with_single_cert(chain, key).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| {
            let socket = scene.vault.accept().stream().try_clone().unwrap();
            let mut server =
                Connection::over(StreamOwned::new(ServerConnection::new(config).unwrap(), socket));
            assert_eq!(server.request().target(), "/secret");
            server.send("HTTP/1.1 204 No Content\r\n\r\n");
        });
        let mut client = tls(scene.proxy.address("strict"), &ca.pem(), "Vault.Example").unwrap();
        succeed(&scene.proxy, "restart");
        assert_eq!(client.get("vault.example", "/secret").status(), 204);
    });
    assert_eq!(logged(&scene.proxy, "zone", "vault")["host"], "vault.example");
}

#[test]
fn a_hello_in_many_segments_and_records_arrives_as_it_was_sent() {
    let scene = Scene::new("");
    for (record_size, segment_size) in [(16_384, 1), (100, 7), (5, 4096)] {
        let bytes =
            [in_records(&hello("a.mail.example")[5..], record_size), b"\x17\x03\x03\0\x01x".into()].concat();
        let mut client = scene.send("strict", b"");
        bytes.chunks(segment_size).for_each(|segment| _ = client.send(segment));
        assert_eq!(scene.mail.accept().bytes(bytes.len()), bytes);
    }
}

#[test]
fn a_name_without_a_tcp_zone_goes_to_the_listeners_zone_or_nowhere() {
    let scene = Scene::new("");
    for bytes in ["shop.example", "other.example", "127.0.0.1"].map(hello) {
        assert!(is_closed(&mut scene.send("strict", &bytes)));
        assert!(scene.no_upstream_was_reached());
        let _client = scene.send("lenient", &bytes);
        assert_eq!(scene.mail.accept().bytes(bytes.len()), bytes);
    }
    assert_eq!(scene.proxy.metric(r#"phasegate_tcp_connections_total{result="no_zone"}"#), 3.0);
}

#[test]
fn a_request_does_not_reach_a_tcp_zone_or_pass_it_by() {
    let legacy = Origin::saying("legacy");
    let scene = Scene::new(&format!("[legacy]\nclient_address = 'none'\naddress = '{}'", legacy.address()));
    assert_eq!(scene.proxy.connect().get("other.example", "/").text(), "legacy");
    assert_eq!(scene.proxy.connect().get("vault.example", "/").status(), 421);
    assert!(scene.no_upstream_was_reached());
}

#[test]
fn the_named_zones_rules_apply() {
    let scene =
        Scene::new("[[zones.vault.modules.firewall.rules]]\nwhen = 'ip.src eq 127.0.0.1'\naction = 'block'");
    assert!(is_closed(&mut scene.send("lenient", &hello("vault.example"))));
    assert!(scene.no_upstream_was_reached());
    let _client = scene.send("lenient", &hello("a.mail.example"));
    scene.mail.accept();
}

#[test]
fn what_is_no_hello_is_closed_at_once() {
    let scene = Scene::new("[limits]\nheader_timeout = '1h'");
    let huge = in_records(&[&[1, 0, 0xff, 0][..], &[0; 40_000]].concat(), 16_000);
    for bytes in [&b"GET / HTTP/1.1\r\n\r\n"[..], b"x", &in_records(b"\x01\0\0\x02ab", 100), &huge] {
        assert!(is_closed(&mut scene.send("lenient", bytes)));
    }
    assert!(scene.no_upstream_was_reached());
    logged(&scene.proxy, "error", "the ClientHello is over its limit, which is at most 32 KiB");
    assert_eq!(scene.proxy.metric(r#"phasegate_tcp_connections_total{result="bad_hello"}"#), 4.0);
}

#[test]
fn a_damaged_hello_panics_nothing() {
    let (scene, whole, mut random) = (Scene::new(""), hello("other.example"), fastrand::Rng::with_seed(7));
    for _ in 0..200 {
        let mut bytes = whole.clone();
        (0..3).for_each(|_| bytes[random.usize(..whole.len().min(300))] = random.u8(..));
        let mut client = scene.send("strict", &bytes);
        _ = client.stream().shutdown(std::net::Shutdown::Write);
        assert!(is_closed(&mut client));
    }
    // A connection is counted after it has closed.
    eventually("all are counted", || {
        (scene.proxy.metric("phasegate_tcp_connections_total") == 200.0).then_some(())
    });
}

#[test]
fn a_hello_that_never_ends_meets_the_header_timeout() {
    let scene = Scene::new("[limits]\nheader_timeout = '1s'");
    assert!(is_closed(&mut scene.send("lenient", &hello("vault.example")[..50])));
    logged(&scene.proxy, "error", "no ClientHello within header_timeout");
}
