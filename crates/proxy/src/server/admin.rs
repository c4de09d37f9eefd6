use std::{
    cell::RefCell,
    future::poll_fn,
    io,
    rc::{Rc, Weak},
    sync::Arc,
    time::Duration,
};

use phasegate_head::{Known, RequestHead, ResponseHead};
use phasegate_http1::{Framing, HeadParser, Limits, Persistence, write_response};
use phasegate_restart::Application;
use rustix::net::{SocketFlags, accept_with};
use tokio::{io::Interest, sync::Semaphore, task::JoinSet};

use super::{Server, status};
use crate::{
    client::ListenSocket,
    net::{Stream, Wire},
};

/// The read-only admin port. It answers one request for each connection, so that after a restart the next
/// scrape reaches the new process.
pub(super) struct Admin {
    sockets: RefCell<Vec<Arc<ListenSocket>>>,
    server: Weak<Server>,
    accepting: RefCell<JoinSet<()>>,
    connections: Arc<Semaphore>,
    /// The metrics as of the pause. A later scrape here could see more than the successor was told of.
    frozen: RefCell<Option<String>>,
}

impl Admin {
    pub(super) fn new(sockets: Vec<Arc<ListenSocket>>, server: Weak<Server>) -> Self {
        let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
        Self {
            sockets: sockets.into(),
            server,
            accepting: RefCell::default(),
            connections,
            frozen: RefCell::default(),
        }
    }

    pub(super) fn accept(self: &Rc<Self>) {
        self.frozen.take();
        let mut tasks = JoinSet::new();
        // Also without an admin port, since a successor may have one.
        tasks.spawn_local(status::keep_history(self.server.clone()));
        for socket in self.sockets.borrow().iter() {
            let (admin, socket) = (self.clone(), socket.clone());
            tasks.spawn_local(async move {
                // The proxy's own listeners report what can go wrong here: a lack of descriptors.
                while admin.accept_from(&socket).await.is_err() {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            });
        }
        self.accepting.replace(tasks);
    }

    pub(super) fn pause(&self) {
        self.accepting.take();
        if self.frozen.borrow().is_none() && !self.sockets.borrow().is_empty() {
            self.frozen.replace(self.server.upgrade().map(|server| server.scrape().to_string()));
        }
    }

    pub(super) fn close(&self) {
        self.sockets.take();
    }

    pub(super) async fn all_answered(&self) {
        _ = self.connections.acquire_many(MAX_CONNECTIONS).await;
    }

    async fn accept_from(self: &Rc<Self>, socket: &Arc<ListenSocket>) -> io::Result<()> {
        let watched = socket.watch()?;
        while let Ok(permit) = self.connections.clone().acquire_owned().await {
            let accept = |it: &Arc<ListenSocket>| {
                Ok(accept_with(&it.socket, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)?)
            };
            // Reading and writing are the same for a TCP socket and a Unix one.
            let stream =
                tokio::net::TcpStream::from_std(watched.async_io(Interest::READABLE, accept).await?.into())?;
            let admin = self.clone();
            tokio::task::spawn_local(async move {
                _ = tokio::time::timeout(TIMEOUT, admin.answer(Wire::new(Stream::Tcp(stream)))).await;
                drop(permit);
            });
        }
        Ok(())
    }

    async fn answer(&self, mut wire: Wire) -> io::Result<()> {
        let (mut parser, mut request) = (HeadParser::new(Limits::default()), RequestHead::default());
        let Answer { status, content_type, policy, body } = loop {
            match parser.request(wire.input(), &mut request) {
                Ok(Some(_)) => break self.page(&request),
                Ok(None) if poll_fn(|cx| wire.poll_fill(cx)).await? > 0 => {}
                Ok(None) => return Ok(()),
                Err(error) => break Answer::text(error.status(), &format!("{error}\n")),
            }
        };
        let mut response = ResponseHead::default();
        response.reset(status);
        response.headers.append("Content-Type", content_type);
        response.headers.append("X-Content-Type-Options", "nosniff");
        response.headers.append("Cache-Control", "no-store");
        if let Some(policy) = policy {
            response.headers.append("Content-Security-Policy", policy);
        }
        response.headers.append("Allow", "GET, HEAD");
        response.headers.set_known(Known::ContentLength, body.len().to_string());
        write_response(&response, Framing::Empty, Persistence::Close, wire.output());
        if request.method != "HEAD" {
            wire.output().extend_from_slice(body.as_bytes());
        }
        poll_fn(|cx| wire.poll_send(cx)).await
    }

    fn page(&self, request: &RequestHead) -> Answer {
        let Some(server) = self.server.upgrade() else { return Answer::text(503, "stopping\n") };
        match request.raw_path() {
            _ if !matches!(&*request.method, "GET" | "HEAD") => {
                Answer::text(405, "the admin port is read-only\n")
            }
            "/" => {
                let page = server.status_page(request.query() != Some("paused"));
                Answer {
                    status: 200,
                    content_type: HTML,
                    policy: Some(page.policy()),
                    body: page.to_string(),
                }
            }
            "/metrics" => {
                let body = self.frozen.borrow().clone().unwrap_or_else(|| server.scrape().to_string());
                Answer { status: 200, content_type: METRICS, policy: None, body }
            }
            "/healthz" if server.alive() => Answer::text(200, "ok\n"),
            "/healthz" => Answer::text(503, "a worker is stuck\n"),
            _ => Answer::text(404, "the admin port has /, /metrics and /healthz\n"),
        }
    }
}

struct Answer {
    status: u16,
    content_type: &'static str,
    /// The `Content-Security-Policy` of a page.
    policy: Option<String>,
    body: String,
}

impl Answer {
    fn text(status: u16, body: &str) -> Self {
        Self { status, content_type: TEXT, policy: None, body: body.into() }
    }
}

const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
const MAX_CONNECTIONS: u32 = 32;
const TIMEOUT: Duration = Duration::from_secs(5);
