//! The read-only admin port: the status page, `/metrics` and `/healthz`.

mod rebinding;

use std::{
    cell::RefCell,
    convert::Infallible,
    future::ready,
    io,
    rc::{Rc, Weak},
    sync::Arc,
    time::Duration,
};

use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use phasegate_http1::Limits;
use phasegate_proxy::ListenSocket;
use phasegate_restart::Application;
use rustix::net::{SocketFlags, accept_with};
use tokio::{io::Interest, net::TcpStream, sync::Semaphore, task::JoinSet};

use crate::{Server, status};

/// It answers one request for each connection, so that after a restart the next scrape reaches the new process.
pub(crate) struct Admin {
    sockets: RefCell<Vec<Arc<ListenSocket>>>,
    server: Weak<Server>,
    accepting: RefCell<JoinSet<()>>,
    connections: Arc<Semaphore>,
    /// The metrics as of the pause. A later scrape here could see more than the successor was told of.
    frozen: RefCell<Option<String>>,
}

impl Admin {
    pub(crate) fn new(sockets: Vec<Arc<ListenSocket>>, server: Weak<Server>) -> Self {
        let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS as usize));
        Self {
            sockets: sockets.into(),
            server,
            accepting: RefCell::default(),
            connections,
            frozen: RefCell::default(),
        }
    }

    pub(crate) fn accept(self: &Rc<Self>) {
        self.frozen.take();
        let mut tasks = JoinSet::new();
        // Also without an admin port, since a successor may have one.
        tasks.spawn_local(status::keep_history(self.server.clone()));
        for socket in self.sockets.borrow().iter() {
            let admin = self.clone();
            let socket = socket.clone();
            tasks.spawn_local(async move {
                // The proxy's own listeners report what can go wrong here: a lack of descriptors.
                while admin.accept_from(&socket).await.is_err() {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            });
        }
        self.accepting.replace(tasks);
    }

    pub(crate) fn pause(&self) {
        self.accepting.take();
        if self.frozen.borrow().is_none() && !self.sockets.borrow().is_empty() {
            self.frozen.replace(self.server.upgrade().map(|server| server.scrape().to_string()));
        }
    }

    pub(crate) fn close(&self) {
        self.sockets.take();
    }

    pub(crate) async fn all_answered(&self) {
        _ = self.connections.acquire_many(MAX_CONNECTIONS).await;
    }

    async fn accept_from(self: &Rc<Self>, socket: &Arc<ListenSocket>) -> io::Result<()> {
        let watched = socket.watch()?;
        while let Ok(permit) = self.connections.clone().acquire_owned().await {
            let accept = |it: &Arc<ListenSocket>| {
                Ok(accept_with(&it.socket, SocketFlags::NONBLOCK | SocketFlags::CLOEXEC)?)
            };
            // Reading and writing are the same for a TCP socket and a Unix one.
            let stream = TcpStream::from_std(watched.async_io(Interest::READABLE, accept).await?.into())?;
            let admin = self.clone();
            tokio::task::spawn_local(async move {
                _ = tokio::time::timeout(TIMEOUT, admin.serve(stream)).await;
                drop(permit);
            });
        }
        Ok(())
    }

    async fn serve(&self, stream: TcpStream) -> hyper::Result<()> {
        let limits = Limits::default();
        let service = service_fn(|request| ready(Ok::<_, Infallible>(self.answer(&request))));
        http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .title_case_headers(true)
            .max_buf_size(limits.head_size)
            .max_headers(limits.headers)
            .serve_connection(TokioIo::new(stream), service)
            .await
    }

    fn answer(&self, request: &Request<Incoming>) -> Response<String> {
        let Some(server) = self.server.upgrade() else {
            return text(StatusCode::SERVICE_UNAVAILABLE, "stopping");
        };
        let has_a_safe_host = rebinding::has_a_safe_host(request, &server.settings().admin_hosts);
        match request.uri().path() {
            _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
                text(StatusCode::METHOD_NOT_ALLOWED, "the admin port is read-only")
            }
            "/" if has_a_safe_host => {
                let page = server.status_page(request.uri().query() != Some("paused"));
                let mut response = response(HTML, page.to_string());
                let policy = HeaderValue::try_from(page.policy()).expect("it is fixed text and a number");
                response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, policy);
                response
            }
            "/metrics" if has_a_safe_host || rebinding::is_from_a_scraper(request) => {
                response(METRICS, self.frozen.borrow().clone().unwrap_or_else(|| server.scrape().to_string()))
            }
            "/" | "/metrics" => text(
                StatusCode::MISDIRECTED_REQUEST,
                "the admin port does not know this name; use its address, or add the name to server.admin_hosts",
            ),
            "/healthz" if server.alive() => text(StatusCode::OK, "ok"),
            "/healthz" => text(StatusCode::SERVICE_UNAVAILABLE, "a worker is stuck"),
            _ => text(StatusCode::NOT_FOUND, "the admin port has /, /metrics and /healthz"),
        }
    }
}

fn text(status: StatusCode, line: &str) -> Response<String> {
    let mut response = response(TEXT, format!("{line}\n"));
    *response.status_mut() = status;
    response
}

fn response(content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (header::ALLOW, "GET, HEAD"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";
const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
const MAX_CONNECTIONS: u32 = 32;
const TIMEOUT: Duration = Duration::from_secs(5);
