//! Sends requests to one target. Whatever host a request names, the connection goes to the target's address.

mod http1;
mod http2;
mod http3;
mod tls;

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    net::{SocketAddr, ToSocketAddrs},
    str::FromStr,
    time::Duration,
};

use crate::message::Protocol;
use phasegate_recordings::Url;
pub(crate) use tls::{Tls, TlsFiles};
use tokio::{io::AsyncWriteExt, sync::OnceCell};
use tokio::{
    net::TcpStream,
    time::{Instant, sleep_until, timeout},
};

use crate::{
    Fatal,
    message::{Answer, Failure, Form, Request, text},
    wire::{Stream, Wire},
};

pub(crate) struct Client {
    pub(crate) target: Target,
    pub(crate) address: SocketAddr,
    tls: Option<Tls>,
    limits: Limits,
    idle: RefCell<VecDeque<(PoolKey, Connection)>>,
    next_turn: Cell<Instant>,
}

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) timeout: Duration,
    pub(crate) body: usize,
    pub(crate) idle_connections: usize,
    /// The least time between two requests.
    pub(crate) interval: Option<Duration>,
}

#[derive(PartialEq, Eq)]
struct PoolKey {
    server_name: Option<String>,
    protocol: Protocol,
}

enum Connection {
    Http1(Wire),
    Http2(h2::client::SendRequest<bytes::Bytes>),
    Http3(http3::Sender),
}

impl Client {
    /// Settles on the first address of the target that accepts a connection.
    pub(crate) async fn reach(target: &Target, files: &TlsFiles, limits: Limits) -> Result<Self, Fatal> {
        let unreachable = |cause: String| Fatal::new(format!("cannot reach {target}: {cause}"));
        let mut cause = "it has no address".to_string();
        for address in target.addresses().map_err(|error| unreachable(error.to_string()))? {
            match timeout(limits.timeout, TcpStream::connect(address)).await {
                Ok(Ok(_)) => {
                    let tls = target.secure.then(|| Tls::new(files)).transpose()?;
                    let (idle, next_turn) = (RefCell::default(), Cell::new(Instant::now()));
                    return Ok(Self { target: target.clone(), address, tls, limits, idle, next_turn });
                }
                Ok(Err(error)) => cause = error.to_string(),
                Err(_) => cause = "timed out".into(),
            }
        }
        Err(unreachable(cause))
    }

    pub(crate) async fn send(&self, request: &Request) -> Result<Answer, Failure> {
        if let Some(interval) = self.limits.interval {
            let turn = self.next_turn.get().max(Instant::now());
            self.next_turn.set(turn + interval);
            sleep_until(turn).await;
        }
        let server_name = self.tls.as_ref().map(|_| split_port(&request.authority).0.to_string());
        let protocol = match request.form {
            Form::Http2 => Protocol::Http2,
            Form::Http3 => Protocol::Http3,
            _ => Protocol::Http1,
        };
        let key = PoolKey { server_name, protocol };
        // An idle connection may have been closed, so only what can be sent again is sent on one.
        if request.is_safe()
            && matches!(request.form, Form::Http1 | Form::Http2 | Form::Http3)
            && let Some(connection) = self.take_idle(&key)
        {
            match self.exchange(&key, connection, request).await {
                Err(Failure::Closed) => {}
                outcome => return outcome,
            }
        }
        let has_header = self.target.wants_proxy_header();
        match self.send_anew(&key, request, has_header).await {
            Err(Failure::Closed | Failure::Unreachable(_))
                if !has_header && protocol != Protocol::Http3 && self.needs_proxy_header(&key).await =>
            {
                self.send_anew(&key, request, true).await
            }
            outcome => outcome,
        }
    }

    /// Whether the target hangs up on everything but what begins with a PROXY header. No server acts on what this asks.
    async fn needs_proxy_header(&self, key: &PoolKey) -> bool {
        let key = PoolKey { server_name: key.server_name.clone(), protocol: Protocol::Http1 };
        let nonsense = Request {
            form: Form::Raw(b"OPTIONS * HTTP/9.9\r\nHost: localhost\r\n\r\n".into()),
            ..Request::default()
        };
        let answers = async |has_header| self.send_anew(&key, &nonsense, has_header).await.is_ok();
        *self.target.proxy_header.get_or_init(async || !answers(false).await && answers(true).await).await
    }

    async fn send_anew(&self, key: &PoolKey, request: &Request, has_header: bool) -> Result<Answer, Failure> {
        let connection = timeout(self.limits.timeout, self.connect(key, has_header)).await;
        let connection =
            connection.unwrap_or_else(|_| Err("timed out".into())).map_err(Failure::Unreachable)?;
        self.exchange(key, connection, request).await
    }

    fn take_idle(&self, key: &PoolKey) -> Option<Connection> {
        let mut idle = self.idle.borrow_mut();
        let at = idle.iter().rposition(|(other, _)| other == key)?;
        idle.remove(at).map(|(_, connection)| connection)
    }

    async fn connect(&self, key: &PoolKey, has_header: bool) -> Result<Connection, String> {
        let tls = self.tls.as_ref().zip(key.server_name.as_ref());
        if key.protocol == Protocol::Http3 {
            let (tls, name) = tls.ok_or("HTTP/3 needs a target that starts with https://")?;
            let sender = http3::connect(self.address, name, tls.http3.clone()).await;
            return sender.map(Connection::Http3).map_err(|error| format!("HTTP/3 for {name}: {error}"));
        }
        let is_http2 = key.protocol == Protocol::Http2;
        let mut tcp = TcpStream::connect(self.address).await.map_err(|error| error.to_string())?;
        _ = tcp.set_nodelay(true);
        if has_header {
            send_proxy_header(&mut tcp).await.map_err(|error| error.to_string())?;
        }
        let stream: Box<dyn Stream> = match tls {
            Some((tls, name)) => tls.connect(tcp, name, is_http2).await?,
            None => Box::new(tcp),
        };
        if is_http2 {
            return http2::handshake(stream).await.map(Connection::Http2);
        }
        Ok(Connection::Http1(Wire::new(stream)))
    }

    async fn exchange(
        &self,
        key: &PoolKey,
        connection: Connection,
        request: &Request,
    ) -> Result<Answer, Failure> {
        let started = Instant::now();
        let exchange = async {
            match connection {
                Connection::Http1(wire) => {
                    let (answer, wire) = http1::exchange(wire, request, self.limits.body).await?;
                    Ok((answer, wire.map(Connection::Http1)))
                }
                Connection::Http3(mut sender) => Ok((
                    http3::exchange(&mut sender, request, self.limits.body).await?,
                    Some(Connection::Http3(sender)),
                )),
                Connection::Http2(sender) => {
                    let answer =
                        http2::exchange(sender.clone(), request, self.target.scheme(), self.limits.body);
                    Ok((answer.await?, Some(Connection::Http2(sender))))
                }
            }
        };
        let (answer, reusable) =
            timeout(self.limits.timeout, exchange).await.unwrap_or(Err(Failure::Timeout))?;
        if let Some(connection) = reusable {
            let mut idle = self.idle.borrow_mut();
            idle.push_back((PoolKey { server_name: key.server_name.clone(), ..*key }, connection));
            if idle.len() > self.limits.idle_connections {
                idle.pop_front();
            }
        }
        Ok(Answer { latency: started.elapsed(), ..answer })
    }
}

/// It names the connection's own two ends.
async fn send_proxy_header(tcp: &mut TcpStream) -> std::io::Result<()> {
    let (from, to) = (tcp.local_addr()?, tcp.peer_addr()?);
    let family = if to.is_ipv4() { "TCP4" } else { "TCP6" };
    tcp.write_all(
        format!("PROXY {family} {} {} {} {}\r\n", from.ip(), to.ip(), from.port(), to.port()).as_bytes(),
    )
    .await
}

/// Where connections go, and whether they use TLS.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) secure: bool,
    pub(crate) host: String,
    pub(crate) port: u16,
    /// Whether it needs the PROXY protocol. That is found out when it first hangs up.
    proxy_header: OnceCell<bool>,
}

impl Target {
    pub(crate) fn wants_proxy_header(&self) -> bool {
        self.proxy_header.get() == Some(&true)
    }

    pub(crate) fn scheme(&self) -> &'static str {
        if self.secure { "https" } else { "http" }
    }

    pub(crate) fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    pub(crate) fn addresses(&self) -> std::io::Result<impl Iterator<Item = SocketAddr> + use<>> {
        self.authority().to_socket_addrs()
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(written: &str) -> Result<Self, String> {
        let full = if written.contains("://") { written.into() } else { format!("http://{written}") };
        let url = Url::parse(full.as_bytes()).map_err(|error| error.to_string())?;
        if url.target != b"/" {
            return Err(format!("a target is a scheme, host and port; leave out {:?}", text(&url.target)));
        }
        let authority = url.authority.unwrap_or_default();
        let (host, port) = split_port(&authority);
        let port = port.map_or(Ok(if url.secure { 443 } else { 80 }), str::parse);
        let port = port.map_err(|_| "the port is not a number up to 65535")?;
        Ok(Self { secure: url.secure, host: host.into(), port, proxy_header: OnceCell::new() })
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}://{}", self.scheme(), self.authority())
    }
}

pub(crate) fn split_port(authority: &str) -> (&str, Option<&str>) {
    match authority.rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, Some(port)),
        _ => (authority, None),
    }
}
