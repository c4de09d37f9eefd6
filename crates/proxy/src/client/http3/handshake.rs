//! QUIC's TLS. quinn wants a config before it has read the ClientHello, and ours depends on the name in that. So this holds the
//! hello back, and starts rustls when it is whole.

use std::{any::Any, net::SocketAddr, sync::Arc};

use phasegate_module::Text;
use phasegate_net::PROVIDER;
use phasegate_peer::hello;
use quinn_proto::{
    ConnectionId, Side, TransportError, TransportErrorCode,
    crypto::{
        self, ExportKeyingMaterialError, HeaderKey, KeyPair, Keys, PacketKey, Session, UnsupportedVersion,
        rustls::QuicServerConfig,
    },
    transport_parameters::TransportParameters,
};
use rustls::{
    AlertDescription, ServerConfig,
    pki_types::CertificateDer,
    server::{Acceptor, ResolvesServerCertUsingSni},
};

use crate::{
    client::{nginx, tls},
    peer::TlsSession,
    worker::Worker,
};

/// Starts the handshakes of one listener.
#[derive(Clone)]
pub(super) struct Handshakes {
    /// For the keys of the first packets, which no config changes.
    initial: Arc<QuicServerConfig>,
    listener: Text,
    local: SocketAddr,
}

impl Handshakes {
    pub(super) fn new() -> Self {
        let builder =
            ServerConfig::builder_with_provider(PROVIDER.clone()).with_safe_default_protocol_versions();
        let config = builder
            .expect("the provider has TLS 1.3")
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
        Self {
            initial: Arc::new(config.try_into().expect("the provider has AES-128")),
            listener: Text::from_static(""),
            local: ([0; 4], 0).into(),
        }
    }

    pub(super) fn of(&self, listener: &Text, local: SocketAddr) -> Self {
        Self { listener: listener.clone(), local, ..self.clone() }
    }
}

impl crypto::ServerConfig for Handshakes {
    fn initial_keys(&self, version: u32, id: &ConnectionId) -> Result<Keys, UnsupportedVersion> {
        self.initial.initial_keys(version, id)
    }

    fn retry_tag(&self, version: u32, id: &ConnectionId, packet: &[u8]) -> [u8; 16] {
        self.initial.retry_tag(version, id, packet)
    }

    fn start_session(self: Arc<Self>, version: u32, parameters: &TransportParameters) -> Box<dyn Session> {
        let session = self.initial.clone().start_session(version, parameters);
        Box::new(Handshake {
            session,
            listener: self.listener.clone(),
            local: self.local,
            version,
            parameters: *parameters,
            hello: Vec::new(),
            settled: None,
        })
    }
}

struct Handshake {
    /// Until the hello is whole, one that has read nothing.
    session: Box<dyn Session>,
    listener: Text,
    local: SocketAddr,
    version: u32,
    parameters: TransportParameters,
    hello: Vec<u8>,
    settled: Option<TlsSession>,
}

impl Handshake {
    /// Gives `None` if the hello is wrong, or the listener is gone.
    fn start(&mut self, hello: &[u8]) -> Option<()> {
        // rustls and our own reader take a hello as TCP carries it.
        let record = |part: &[u8]| [&[22, 3, 1], &(part.len() as u16).to_be_bytes()[..], part].concat();
        let records: Vec<u8> = hello.chunks(16 * 1024).flat_map(record).collect();
        let (mut acceptor, mut rest) = (Acceptor::default(), &records[..]);
        let accepted = loop {
            acceptor.read_tls(&mut rest).ok().filter(|&length| length > 0)?;
            if let Some(accepted) = acceptor.accept().ok()? {
                break accepted;
            }
        };

        let worker = Worker::current()?;
        let (settings, offer) = (worker.settings(), accepted.client_hello());
        let (listener, name) = (settings.listener(&self.listener)?, tls::server_name(&offer));
        let (config, mut settled) = match &listener.tls {
            Some(server) => tls::choose(&worker, server, name, &offer).ok()?,
            None => nginx::choose_for_quic(settings.nginx.as_ref()?, &self.listener, self.local, name)?,
        };
        if worker.with_config(|config| config.reads_hello) {
            settled.hello = hello::read(&records).map(Arc::new);
        }
        let mut config = Arc::unwrap_or_clone(config);
        config.alpn_protocols = vec![b"h3".into()];
        self.session = crypto::ServerConfig::start_session(
            Arc::new(QuicServerConfig::try_from(config).ok()?),
            self.version,
            &self.parameters,
        );
        self.settled = Some(settled);
        Some(())
    }
}

impl Session for Handshake {
    fn read_handshake(&mut self, bytes: &[u8]) -> Result<bool, TransportError> {
        if self.settled.is_some() {
            return self.session.read_handshake(bytes);
        }
        self.hello.extend_from_slice(bytes);
        let Some(&[_, high, middle, low]) = self.hello.first_chunk() else { return Ok(false) };
        let length = 4 + u32::from_be_bytes([0, high, middle, low]) as usize;
        if length <= MAX_HELLO && self.hello.len() < length {
            return Ok(false);
        }
        let hello = std::mem::take(&mut self.hello);
        match hello.get(..length).and_then(|whole| self.start(whole)) {
            Some(()) => self.session.read_handshake(&hello),
            None => Err(TransportErrorCode::crypto(AlertDescription::HandshakeFailure.into()).into()),
        }
    }

    /// It is a [`TlsSession`].
    fn handshake_data(&self) -> Option<Box<dyn Any>> {
        let chain =
            self.peer_identity().and_then(|chain| chain.downcast::<Vec<CertificateDer<'static>>>().ok());
        let settled = self.settled.clone()?;
        Some(Box::new(TlsSession {
            certificate: chain
                .as_ref()
                .filter(|_| settled.client_ca.is_some())
                .and_then(|chain| tls::fingerprint(chain)),
            chain: chain.iter().flat_map(|chain| chain.iter()).map(|der| der.to_vec()).collect(),
            ..settled
        }))
    }

    /// There is none: early data could be replayed, and would come from an address that is not proved.
    fn early_crypto(&self) -> Option<(Box<dyn HeaderKey>, Box<dyn PacketKey>)> {
        None
    }

    fn early_data_accepted(&self) -> Option<bool> {
        None
    }

    fn initial_keys(&self, id: &ConnectionId, side: Side) -> Keys {
        self.session.initial_keys(id, side)
    }

    fn peer_identity(&self) -> Option<Box<dyn Any>> {
        self.session.peer_identity()
    }

    fn is_handshaking(&self) -> bool {
        self.session.is_handshaking()
    }

    fn transport_parameters(&self) -> Result<Option<TransportParameters>, TransportError> {
        self.session.transport_parameters()
    }

    fn write_handshake(&mut self, out: &mut Vec<u8>) -> Option<Keys> {
        self.session.write_handshake(out)
    }

    fn next_1rtt_keys(&mut self) -> Option<KeyPair<Box<dyn PacketKey>>> {
        self.session.next_1rtt_keys()
    }

    fn is_valid_retry(&self, id: &ConnectionId, header: &[u8], payload: &[u8]) -> bool {
        self.session.is_valid_retry(id, header, payload)
    }

    fn export_keying_material(
        &self,
        out: &mut [u8],
        label: &[u8],
        context: &[u8],
    ) -> Result<(), ExportKeyingMaterialError> {
        self.session.export_keying_material(out, label, context)
    }
}

const MAX_HELLO: usize = 32 * 1024;
