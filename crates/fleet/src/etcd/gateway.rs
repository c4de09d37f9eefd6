//! Requests to etcd's JSON gateway, with the login that they need.

use std::{io, sync::Arc};

use http::{Request, StatusCode, header};
use hyper::body::Incoming;
use phasegate_net::{HttpClient, Peer, read_piece, within};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{messages::Authenticated, settings::EtcdSettings};

/// Calls one member of etcd through its JSON gateway.
pub(super) struct Gateway {
    settings: Arc<EtcdSettings>,
    client: HttpClient,
    /// The member's URL, without a path.
    url: String,
    token: Option<String>,
}

/// The body of a response, in which each line is a message.
pub(super) struct Lines {
    body: Incoming,
    buffer: Vec<u8>,
    /// So much of `buffer` is known to hold no line's end.
    searched: usize,
}

impl Gateway {
    pub(crate) async fn open(settings: Arc<EtcdSettings>, peer: Peer) -> io::Result<Self> {
        let url = format!("{}://{peer}", if peer.tls.is_some() { "https" } else { "http" });
        let client = HttpClient::new(peer.tls, settings.timeout);
        let mut gateway = Self { settings, client, url, token: None };
        gateway.log_in().await?;
        Ok(gateway)
    }

    /// An answer over the limit on size fails with [`io::ErrorKind::FileTooLarge`].
    pub(crate) async fn call<T: DeserializeOwned>(&mut self, path: &str, body: &Value) -> io::Result<T> {
        match self.call_once(path, body).await {
            // Tokens expire, and authentication may have been turned on.
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied && self.settings.login.is_some() =>
            {
                self.log_in().await?;
                self.call_once(path, body).await
            }
            outcome => outcome,
        }
    }

    /// Sends a request, and leaves its connection to the answer.
    pub(crate) async fn stream(&self, path: &str, body: &Value) -> io::Result<Lines> {
        let mut request = Request::post(format!("{}{path}", self.url))
            .header(header::CONTENT_TYPE, "application/json")
            // A member that is cut off from its cluster then ends a watch, which would otherwise just fall silent.
            .header("grpc-metadata-hasleader", "true");
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, token);
        }
        let request = request.body(body.to_string().into()).map_err(io::Error::other)?;
        within(self.settings.timeout, async {
            let (head, body) = self.client.send(request).await?.into_parts();
            let mut lines = Lines { body, buffer: Vec::new(), searched: 0 };
            if head.status == StatusCode::OK {
                return Ok(lines);
            }
            while lines.read_more().await.unwrap_or(false) {}
            Err(refusal(head.status, &lines.buffer))
        })
        .await
    }

    async fn log_in(&mut self) -> io::Result<()> {
        let Some((name, password)) = &self.settings.login else { return Ok(()) };
        let login = json!({ "name": name, "password": password });
        self.token = None;
        match self.call_once::<Authenticated>("/v3/auth/authenticate", &login).await {
            Ok(Authenticated { token }) => self.token = Some(token),
            // A fleet gets its passwords first, and etcd demands them later.
            Err(error) if error.to_string().contains("authentication is not enabled") => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn call_once<T: DeserializeOwned>(&self, path: &str, body: &Value) -> io::Result<T> {
        let mut lines = self.stream(path, body).await?;
        while within(self.settings.timeout, lines.read_more()).await? {}
        parse(&lines.buffer)
    }
}

impl Lines {
    /// The next message. Cancelling it loses nothing.
    pub(crate) async fn next<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if let Some(length) = self.buffer[self.searched..].iter().position(|&byte| byte == b'\n') {
                let rest = self.buffer.split_off(std::mem::take(&mut self.searched) + length + 1);
                return parse(&std::mem::replace(&mut self.buffer, rest));
            }
            self.searched = self.buffer.len();
            if !self.read_more().await? {
                return Err(io::Error::other("it ended the watch"));
            }
        }
    }

    /// False at the body's end.
    async fn read_more(&mut self) -> io::Result<bool> {
        let has_more = read_piece(&mut self.body, &mut self.buffer).await?;
        if self.buffer.len() > MAX_MESSAGE_SIZE {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "an answer is over the limit of 32 MiB"));
        }
        Ok(has_more)
    }
}

fn parse<T: DeserializeOwned>(json: &[u8]) -> io::Result<T> {
    serde_json::from_slice(json)
        .map_err(|error| io::Error::other(format!("its answer is not etcd's: {error}")))
}

fn refusal(status: StatusCode, body: &[u8]) -> io::Error {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let text = String::from_utf8_lossy(&body[..body.len().min(200)]);
    let why = json["message"].as_str().unwrap_or(text.trim());
    let needs_login = status == StatusCode::UNAUTHORIZED || why.contains("user name is empty");
    let kind = if needs_login { io::ErrorKind::PermissionDenied } else { io::ErrorKind::Other };
    io::Error::new(kind, format!("{why} (status {})", status.as_u16()))
}

const MAX_MESSAGE_SIZE: usize = 32 << 20;
