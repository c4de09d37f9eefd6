//! TLS toward clients and upstreams.

use std::{sync::Arc, time::Instant};

use phasegate_testbed::{Authority, Identity, Message, Origin, Proxy, Site, eventually};
use rustls::{
    ClientConfig, ConfigBuilder, HandshakeKind, RootCertStore, ServerConfig, SupportedProtocolVersion,
    WantsVerifier,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::http::{
    io::{Io, wait},
    peer::{
        Outcome, Peer,
        Protocol::{Http1, Http2},
    },
    rig::{complete, config, echo, echoed, site},
};

#[test]
fn the_certificate_follows_the_name_and_a_wildcard_covers_one_label() {
    let (origin, ca) = (echo(), Authority::new("ca"));
    let (proxy, mut client) = (start(&origin, &ca, "[zones.shop.modules.cache]"), client(&ca, None, &TLS13));
    for (alpn, via) in [("h2", "2 phasegate"), ("http/1.1", "1.1 phasegate")] {
        client.alpn_protocols = vec![alpn.into()];
        // An address sends no SNI, and gets the first certificate.
        for name in ["shop.example", "A.wild.example", "127.0.0.1"] {
            let request = echoed(get(&proxy, &client, name, name).unwrap().0);
            assert_eq!(
                (request.header("via"), request.header("x-forwarded-proto")),
                (Some(via), Some("https"))
            );
        }
    }
    let error = get(&proxy, &client, "a.b.wild.example", "a").unwrap_err().to_string();
    assert!(error.contains("shop.example"), "{error}");
}

#[test]
fn a_body_that_ends_in_a_full_frame_is_sent_with_nothing_after_it() {
    let (origin, ca) = (echo(), Authority::new("ca"));
    let mut client = client(&ca, None, &TLS13);
    client.alpn_protocols = vec!["h2".into()];
    for size in [16_300, 16_320, 16_384, 32_768, 49_152] {
        let rule =
            "[zones.fixed]\nhosts = ['a.wild.example']\nmodules.responses.rules = [{ file = 'body.txt' }]";
        let site = tls_site(&origin, &ca, rule);
        site.write("body.txt", "x".repeat(size));
        let (response, _) = get(&site.start(), &client, "a.wild.example", "a.wild.example").unwrap();
        assert_eq!(response.text().len(), size);
    }
}

#[test]
fn client_certificates_are_checked_on_every_connection() {
    let (origin, ca) = (echo(), Authority::new("ca"));
    let (member, stranger) = (ca.issue(&["member"]), Authority::new("other").issue(&["member"]));
    for (optional, version) in [(false, &TLS12), (false, &TLS13), (true, &TLS12), (true, &TLS13)] {
        let proxy = start(&origin, &ca, &closed_zone(optional));
        let (anonymous, member) = (client(&ca, None, version), client(&ca, Some(&member), version));
        let shown = |client| {
            get(&proxy, client, CLOSED, CLOSED).ok().map(|it| (echoed(it.0).header(SHA).map(str::len), it.1))
        };
        for _ in 0..2 {
            assert_eq!(shown(&member), Some((Some(64), HandshakeKind::Full)));
            assert_eq!(shown(&anonymous), optional.then_some((None, HandshakeKind::Full)));
        }
        assert!(get(&proxy, &client(&ca, Some(&stranger), version), CLOSED, CLOSED).is_err());
        assert_eq!(get(&proxy, &anonymous, "shop.example", CLOSED).unwrap().0.status(), 421);
        assert_eq!(proxy.connect().get(CLOSED, "/").status(), if optional { 200 } else { 403 });
    }
}

#[test]
fn a_session_from_before_certificates_were_required_cannot_skip_them() {
    let (origin, ca) = (echo(), Authority::new("ca"));
    for version in [&TLS12, &TLS13] {
        let (proxy, client) = (start(&origin, &ca, ""), client(&ca, None, version));
        for kind in [HandshakeKind::Full, HandshakeKind::Resumed] {
            assert_eq!(get(&proxy, &client, CLOSED, CLOSED).unwrap().1, kind);
        }
        let config = std::fs::read_to_string(proxy.path("phasegate.toml")).unwrap();
        assert_eq!(proxy.write("phasegate.toml", config + &closed_zone(false)).cli("reload", &[]).code, 0);
        assert!(get(&proxy, &client, CLOSED, CLOSED).is_err());
    }
}

#[test]
fn a_tenants_client_ca_is_a_data_file() {
    let (origin, ca) = (echo(), Authority::new("ca"));
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let zone =
        |path: &str| format!("hosts = ['{CLOSED}']\nupstream = 'app'\nclient_certificates.ca = '{path}'");
    let site = tls_site(&origin, &ca, "");
    let main = std::fs::read_to_string(site.path("phasegate.toml")).unwrap();
    let main = main.replace("[upstreams.app]", "[upstreams.app]\nzones = ['closed']");
    site.write("phasegate.toml", main.replacen("[server]", "[server]\nzones_dir = 'zones'", 1));
    site.write("zones/closed.toml", zone("closed/ca.pem")).write("zones/closed/ca.pem", old.pem());
    let mut proxy = site.start();
    let clients = [&old, &new].map(|issuer| client(&ca, Some(&issuer.issue(&["member"])), &TLS13));
    let served = |proxy: &Proxy| {
        clients
            .each_ref()
            .map(|client| get(proxy, client, CLOSED, CLOSED).is_ok_and(|it| it.0.status() == 200))
    };
    assert_eq!(served(&proxy), [true, false]);

    let saved_on_windows = format!("\u{feff}{}", new.pem().replace('\n', "\r\n"));
    assert_eq!(proxy.write("zones/closed/ca.pem", saved_on_windows).cli("reload", &[]).code, 0);
    assert_eq!(served(&proxy), [false, true]);

    proxy.write("zones/other/ca.pem", old.pem());
    let elsewhere = proxy.path("zones/other/ca.pem");
    std::os::unix::fs::symlink(&elsewhere, proxy.path("zones/closed/link.pem")).unwrap();
    for path in ["other/ca.pem", "closed/../other/ca.pem", elsewhere.to_str().unwrap(), "closed/link.pem"] {
        let ran = proxy.write("zones/closed.toml", zone(path)).cli("reload", &[]);
        assert!(ran.code == 1 && ran.stderr.contains("is out of this zone's reach"), "{ran:?}");
        assert_eq!(served(&proxy), [false, true], "{path}");
    }

    // The last good config has its own copy.
    proxy.write("zones/closed/ca.pem", "damaged").write("zones/closed.toml", zone("closed/ca.pem"));
    proxy.crash_and_start_again();
    assert_eq!(served(&proxy), [false, true]);

    proxy.write("zones/shared/ca.pem", old.pem()).write("zones/closed.toml", zone("shared/ca.pem"));
    assert_eq!(proxy.cli("reload", &[]).code, 0);
    assert_eq!(served(&proxy), [true, false]);
}

#[test]
fn upstreams_are_verified_by_default_and_may_ask_for_our_certificate() {
    let ca = Authority::new("ca");
    let (own, (chain, key)) = (ca.issue(&["proxy"]), der(&ca.issue(&["127.0.0.1"])));
    let verifier = WebPkiClientVerifier::builder_with_provider(roots(&ca).into(), default_provider().into())
        .build()
        .unwrap();
    let mut server =
        server_builder().with_client_cert_verifier(verifier).with_single_cert(chain, key).unwrap();
    server.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
    let acceptor = TlsAcceptor::from(Arc::new(server));
    for (protocol, keys, works) in [
        (Http1, "ca = 'ca.pem'", true),
        (Http2, "ca = 'ca.pem'", true),
        (Http1, "verify = false", true),
        (Http1, "", false),
        (Http2, "ca = 'ca.pem', server_name = 'other.example'", false),
    ] {
        let origin = wait(TcpListener::bind("127.0.0.1:0")).unwrap();
        let tls = format!("tls = {{ cert = 'own.pem', key = 'own.key', {keys} }}");
        let site = site(&config(&format!("https://{}", origin.local_addr().unwrap()), protocol, &tls));
        site.write("ca.pem", ca.pem()).write("own.pem", &own.cert).write("own.key", &own.key);
        let proxy = site.start();
        let mut client = Peer::client(Io::to(proxy.address("http")), Http1);
        client.send("GET /");
        let handshake = wait(acceptor.accept(wait(origin.accept()).unwrap().0));
        assert_eq!(handshake.is_ok(), works, "{keys}");
        match handshake {
            Ok(stream) => _ = complete(&mut client, &mut Peer::server(Io::new(stream), protocol)),
            Err(_) => assert_eq!(client.receive().status(), 502),
        }
    }
}

#[test]
fn a_refused_client_certificate_is_logged_with_its_cause_and_not_each_time() {
    let (origin, ca) = (echo(), Authority::new("ca"));
    let proxy = start(&origin, &ca, &closed_zone(false));
    let stranger = client(&ca, Some(&Authority::new("other").issue(&["member"])), &TLS13);
    let began = Instant::now();
    (0..30).for_each(|_| assert!(get(&proxy, &stranger, CLOSED, CLOSED).is_err()));
    assert!(get(&proxy, &client(&ca, None, &TLS13), CLOSED, CLOSED).is_err());
    proxy.wait_for_log("peer sent no certificates");
    let line = proxy.wait_for_log("UnknownIssuer");
    assert!(line.contains("client certificate of 127.0.0.1") && line.contains(CLOSED), "{line}");
    assert!(proxy.log().matches("UnknownIssuer").count() as u64 <= 1 + began.elapsed().as_secs() / 9);
}

#[test]
fn a_version_1_certificate_is_named_as_the_cause() {
    let (origin, ca) = (echo(), Authority::new("ca"));
    let proxy = start(&origin, &ca, &closed_zone(false));
    let mut old = client(&ca, None, &TLS13);
    old.client_auth_cert_resolver = version_1();
    assert!(get(&proxy, &old, CLOSED, CLOSED).is_err());
    proxy.wait_for_log("X.509 version 1");

    let server = server_builder().with_no_client_auth().with_cert_resolver(version_1());
    let (proxy, mut client, origin) = before_tls_origin();
    assert!(wait(TlsAcceptor::from(Arc::new(server)).accept(origin)).is_err());
    assert_eq!(client.receive().status(), 502);
    proxy.wait_for_log("X.509 version 1");
}

#[test]
fn a_body_without_a_length_is_whole_only_after_the_closing_alert() {
    let (chain, key) = der(&Authority::new("ca").issue(&["origin"]));
    let server = Arc::new(server_builder().with_no_client_auth().with_single_cert(chain, key).unwrap());
    for sends_alert in [true, false] {
        let (_proxy, mut client, origin) = before_tls_origin();
        wait(async {
            let mut stream = TlsAcceptor::from(server.clone()).accept(origin).await.unwrap();
            assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\nsome").await.unwrap();
            if sends_alert { stream.shutdown().await } else { stream.flush().await }.unwrap();
        });
        assert_eq!(client.try_receive().is_ok_and(|it| it.text() == "some"), sends_alert);
    }
}

#[test]
fn a_revocation_list_is_refused_and_not_passed_over() {
    let ca = Authority::new("ca");
    let site = tls_site(&echo(), &ca, &closed_zone(false));
    let ran = site
        .write("ca.pem", ca.pem() + "-----BEGIN X509 CRL-----\nMAA=\n-----END X509 CRL-----\n")
        .cli("check", &[]);
    assert!(ran.code == 1 && ran.stderr.contains("holds a revocation list"), "{ran}");
}

#[test]
fn a_renewed_certificate_is_shown_once_its_key_has_come_and_sessions_go_on() {
    let (origin, old, new) = (echo(), Authority::new("old"), Authority::new("new"));
    let proxy = start(&origin, &old, "");
    let newcomer = client(&old, None, &TLS13);
    let (trusts_old, trusts_new) = (client(&old, None, &TLS13), client(&new, None, &TLS13));
    let shake = |client, name| get(&proxy, client, name, name).map(|it| it.1).ok();
    assert_eq!(shake(&trusts_old, "shop.example"), Some(HandshakeKind::Full));

    let renewed = new.issue(&["shop.example"]);
    proxy.write("phasegate.toml", "half edited").write("a.pem", renewed.cert).write("b.key", "garbled");
    proxy.wait_for_log("a.pem stay in force");
    proxy.wait_for_log("b.key stay in force");
    assert_eq!(shake(&trusts_old, "shop.example"), Some(HandshakeKind::Resumed));

    proxy.write("a.key", renewed.key);
    eventually("the new certificate is shown", || shake(&trusts_new, "shop.example"));
    assert_eq!(shake(&trusts_old, "shop.example"), Some(HandshakeKind::Resumed));
    assert_eq!(shake(&newcomer, "shop.example"), None);
    assert_eq!(shake(&trusts_old, CLOSED), Some(HandshakeKind::Full));
}

#[test]
fn a_changed_client_ca_needs_no_reload() {
    let (origin, ca, next) = (echo(), Authority::new("ca"), Authority::new("next"));
    let proxy = start(&origin, &ca, &closed_zone(false));
    let [old, new] = [&ca, &next].map(|issuer| client(&ca, Some(&issuer.issue(&["member"])), &TLS13));
    assert!(get(&proxy, &old, CLOSED, CLOSED).is_ok());
    proxy.write("ca.pem", next.pem());
    eventually("the new authority is trusted", || get(&proxy, &new, CLOSED, CLOSED).ok());
    assert!(get(&proxy, &old, CLOSED, CLOSED).is_err());
}

#[test]
fn an_expired_certificate_fails_a_strict_check_and_is_logged_and_measured() {
    let (origin, ca) = (echo(), Authority::new("ca"));
    let upstream = "\n[upstreams.billing]\nservers = ['https://127.0.0.1:1']\ntls.ca = 'billing.pem'";
    for file in ["b.pem", "ca.pem", "billing.pem"] {
        let site = tls_site(&origin, &ca, &(closed_zone(false) + upstream));
        assert_eq!(site.write("billing.pem", ca.pem()).cli("check", &["--strict"]).code, 0);
        let valid = std::fs::read_to_string(site.path(file)).unwrap();
        site.write(file, valid + &ca.issue_until(&["old"], 2020).cert);

        let message = format!("a certificate in {file:?} expired at 2020-01-01T00:00:00Z");
        let ran = site.cli("check", &["--strict"]);
        assert!(ran.code == 1 && ran.stderr.contains(&message), "{ran}");
        let proxy = site.start();
        proxy.wait_for_log(&message);
        let series =
            format!("phasegate_certificate_expiry_timestamp_seconds{{source=\"file\",name={file:?}}}");
        assert_eq!(proxy.metric(&series), 1_577_836_800.0);
    }
}

/// A proxy that verifies nothing, a client that has sent a request, and the proxy's connection for it.
fn before_tls_origin() -> (Proxy, Peer, TcpStream) {
    let origin = wait(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("https://{}", origin.local_addr().unwrap());
    let proxy = site(&config(&url, Http1, "tls.verify = false")).start();
    let mut client = Peer::client(Io::to(proxy.address("http")), Http1);
    client.send("GET /");
    (proxy, client, wait(origin.accept()).unwrap().0)
}

fn server_builder() -> ConfigBuilder<ServerConfig, WantsVerifier> {
    ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
}

/// A certificate that says it has version 1. Its signature is never reached.
fn version_1() -> Arc<SingleCertAndKey> {
    let (chain, key) = der(&Authority::new("old").issue(&["old"]));
    let mut leaf = chain[0].to_vec();
    let version = leaf.windows(5).position(|field| field == [0xa0, 3, 2, 1, 2]).unwrap();
    leaf[version + 4] = 0;
    let key = default_provider().key_provider.load_private_key(key).unwrap();
    Arc::new(CertifiedKey::new(vec![leaf.into()], key).into())
}

fn start(origin: &Origin, ca: &Authority, zones: &str) -> Proxy {
    tls_site(origin, ca, zones).start()
}

fn tls_site(origin: &Origin, ca: &Authority, zones: &str) -> Site {
    let listener = "[[listeners]]\nname = 'https'\naddress = '127.0.0.1:0'\n\
                    certificates = [{ cert = 'a.pem', key = 'a.key' }, { cert = 'b.pem', key = 'b.key' }]\n";
    let site = site(&(config(&origin.url(), Http1, "") + listener + zones));
    let (a, b) = (ca.issue(&["shop.example", "127.0.0.1"]), ca.issue(&["*.wild.example"]));
    site.write("a.pem", a.cert).write("a.key", a.key).write("b.pem", b.cert).write("b.key", b.key);
    site.write("ca.pem", ca.pem());
    site
}

fn closed_zone(optional: bool) -> String {
    let certificates = format!("client_certificates = {{ ca = 'ca.pem', optional = {optional} }}");
    format!("[zones.closed]\nhosts = ['{CLOSED}']\nupstream = 'app'\n{certificates}")
}

/// One request on a new connection to `name`. It always claims a certificate in its headers.
fn get(proxy: &Proxy, client: &ClientConfig, name: &str, host: &str) -> Outcome<(Message, HandshakeKind)> {
    let connector = TlsConnector::from(Arc::new(client.clone()));
    let stream = wait(connector.connect(name.to_owned().try_into()?, Io::to(proxy.address("https")).0))?;
    let session = stream.get_ref().1;
    let (kind, is_http2) = (session.handshake_kind().unwrap(), session.alpn_protocol() == Some(b"h2"));
    let mut peer = Peer::client(Io::new(stream), if is_http2 { Http2 } else { Http1 });
    Ok((peer.send_head(&format!("GET /\nHost: {host}\n{SHA}: forged"), true)?.try_receive()?, kind))
}

fn client(
    ca: &Authority,
    own: Option<&Identity>,
    version: &'static SupportedProtocolVersion,
) -> ClientConfig {
    let builder = ClientConfig::builder_with_provider(default_provider().into())
        .with_protocol_versions(&[version])
        .unwrap()
        .with_root_certificates(roots(ca));
    match own.map(der) {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).unwrap(),
        None => builder.with_no_client_auth(),
    }
}

fn roots(ca: &Authority) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca.pem().as_bytes()).unwrap()).unwrap();
    roots
}

fn der(identity: &Identity) -> (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>) {
    let cert = CertificateDer::from_pem_slice(identity.cert.as_bytes()).unwrap();
    (vec![cert], PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap())
}

const CLOSED: &str = "closed.wild.example";
const SHA: &str = "x-client-cert-sha256";
