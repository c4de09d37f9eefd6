//! Listeners beyond HTTP with configured certificates: ACME against Pebble, plain TCP, and TLS passed through.

mod acme;
mod acme_dns;
mod acme_fleet;
mod acme_state;
mod mistakes;
mod passthrough;
mod pebble;
mod tcp;
mod tcp_upstreams;
mod tunnels;
pub(crate) mod udp;

use std::{
    io,
    net::{SocketAddr, TcpStream},
    sync::Arc,
};

use phasegate_testbed::{Connection, PATIENCE, Proxy, Site, eventually};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::Value;

use crate::binary;

const SERVER: &str = "[server]\nworkers = 2\nadmin = '127.0.0.1:0'\naccess_log = 'access.log'\ntrusted_proxies = ['127.0.0.1']\n";

fn site(config: &str) -> Site {
    Site::new(binary(), config)
}

#[track_caller]
fn succeed(proxy: &Proxy, verb: &str) {
    proxy.wait_for_log("listening on ");
    let ran = proxy.cli(verb, &[]);
    assert_eq!(ran.code, 0, "{ran:?}");
}

#[track_caller]
fn reload(proxy: &Proxy, config: &str) {
    proxy.wait_for_log("listening on ");
    proxy.write("phasegate.toml", config);
    succeed(proxy, "reload");
}

/// Waits for a line of the access log whose `key` has this value.
#[track_caller]
fn logged(proxy: &Proxy, key: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    eventually(&format!("the access log has {key} = {value}"), || {
        let log = std::fs::read_to_string(proxy.path("access.log")).ok()?;
        log.lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .find(|line| line[key] == value)
    })
}

/// Whether the connection ends without a byte, in either way, and not by the test's own timeout.
fn is_closed(connection: &mut Connection) -> bool {
    connection
        .rest()
        .map_or_else(|error| error.kind() == io::ErrorKind::ConnectionReset, |rest| rest.is_empty())
}

type Tls = Connection<StreamOwned<ClientConnection, TcpStream>>;

/// A client that trusts only `root`, and has not begun its handshake. An address for `name` sends no SNI.
fn tls_client(root: &str, name: &str) -> ClientConnection {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(root.as_bytes()).unwrap()).unwrap();
    let config =
        ClientConfig::builder_with_provider(default_provider().into()).with_safe_default_protocol_versions();
    let config = config.unwrap().with_root_certificates(roots).with_no_client_auth();
    ClientConnection::new(Arc::new(config), name.to_owned().try_into().unwrap()).unwrap()
}

/// Fails unless the server shows a valid certificate for `name` that leads to `root`.
pub(crate) fn tls(address: SocketAddr, root: &str, name: &str) -> io::Result<Tls> {
    let (mut client, mut socket) = (tls_client(root, name), TcpStream::connect(address)?);
    socket.set_read_timeout(Some(PATIENCE))?;
    while client.is_handshaking() {
        client.complete_io(&mut socket)?;
    }
    Ok(Connection::over(StreamOwned::new(client, socket)))
}
