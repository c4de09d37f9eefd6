//! The built-in origin. It echoes each request, unless the request carries a [`Script`] for the reply.
//!
//! The script travels in a header, so it also works on an origin in another process and in a curl line. Another
//! header names the exchange, so that what arrived here is known whatever the proxy made of the reply.

use std::{
    collections::{BTreeMap, HashMap},
    io::{self, Write},
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Buf;
use phasegate_http_head::{RequestHead, reason_phrase, syntax};
use phasegate_http1::HeadParser;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpSocket};

use crate::{
    Fatal,
    message::{Lines, Received, text},
    websocket::{self, Role},
    wire::{LIMITS, Wire},
};

pub(crate) const ID_HEADER: &str = "Flamingo-Id";
pub(crate) const SCRIPT_HEADER: &str = "Flamingo-Reply";

pub(crate) struct Origin {
    pub(crate) address: SocketAddr,
    watched: Watched,
}

/// What has arrived for each exchange that is under way.
#[derive(Clone, Default)]
struct Watched(Arc<Mutex<HashMap<String, Vec<Received>>>>);

impl Origin {
    /// Serves on a thread of its own, until the process ends.
    pub(crate) fn start(address: SocketAddr) -> Result<Self, Fatal> {
        let start = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            let bound = socket.bind(address).and_then(|()| {
                let _context = runtime.enter();
                socket.listen(8192)
            });
            let listener = match bound {
                Ok(listener) => listener,
                Err(error) => {
                    // The caller's own runtime forbids the blocking way to drop this one.
                    runtime.shutdown_background();
                    return Err(error);
                }
            };
            let origin = Self { address: listener.local_addr()?, watched: Watched::default() };
            let watched = origin.watched.clone();
            std::thread::spawn(move || runtime.block_on(accept(listener, watched)));
            Ok(origin)
        };
        start()
            .map_err(|error: io::Error| Fatal::new(format!("the origin cannot listen on {address}: {error}")))
    }

    pub(crate) fn watch(&self, id: &str) {
        self.watched.lock().insert(id.into(), Vec::new());
    }

    pub(crate) fn take(&self, id: &str) -> Vec<Received> {
        self.watched.lock().remove(id).unwrap_or_default()
    }
}

impl Watched {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, Vec<Received>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn accept(listener: TcpListener, watched: Watched) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        _ = stream.set_nodelay(true);
        let (mut wire, watched) = (Wire::new(Box::new(stream)), watched.clone());
        tokio::spawn(async move { while serve(&mut wire, &watched).await.is_some() {} });
    }
}

/// Answers one request. `None` closes the connection.
async fn serve(wire: &mut Wire, watched: &Watched) -> Option<()> {
    let (mut parser, mut head) = (HeadParser::new(LIMITS), RequestHead::default());
    let parsed = loop {
        match parser.request(&wire.input, &mut head).ok()? {
            Some(parsed) => break parsed,
            None => wire.fill().await.then_some(())?,
        }
    };
    wire.input.advance(parsed.length);
    let mut headers = Lines::from(&head.headers);
    if headers.has("expect") {
        wire.send(b"HTTP/1.1 100 Continue\r\n\r\n").await;
    }
    let (body, _) = wire.body(parsed.framing, MAX_ECHO).await.ok()?;
    let (id, script) = (headers.get(ID_HEADER), headers.get(SCRIPT_HEADER));
    headers.0.retain(|(name, _)| {
        !name.eq_ignore_ascii_case(ID_HEADER) && !name.eq_ignore_ascii_case(SCRIPT_HEADER)
    });
    let body = body.whole().map_or_else(|| body.digest(), text);
    let received = Received { method: head.method, target: head.target, headers, body };
    if let Some(list) = watched.lock().get_mut(&id.unwrap_or_default()) {
        list.push(received.clone());
    }
    let script = script.as_deref().map(Script::decode);
    match (script, received.headers.get("sec-websocket-key")) {
        (None, Some(key)) if received.headers.has("upgrade") => echo_messages(wire, &key).await,
        (script, _) => {
            let refusal = |error| Script { status: Some(400), body: Some(error), ..Script::default() };
            let script = script.transpose().map_or_else(refusal, Option::unwrap_or_default);
            if script.delay_ms > 0 {
                tokio::time::sleep(Duration::from_millis(script.delay_ms)).await;
            }
            (!script.close && wire.send(&script.reply(&received)).await && parsed.keep_alive).then_some(())
        }
    }
}

async fn echo_messages(wire: &mut Wire, key: &str) -> Option<()> {
    let upgrade = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket";
    wire.send(format!("{upgrade}\r\nSec-WebSocket-Accept: {}\r\n\r\n", websocket::accept(key)).as_bytes())
        .await;
    loop {
        let (opcode, payload) = websocket::receive(wire, Role::Server, MAX_REPLY).await.ok()?;
        (websocket::send(wire, Role::Server, opcode, &payload).await && opcode != websocket::CLOSE)
            .then_some(())?;
    }
}

/// How the origin is to reply: a test's `origin` table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Script {
    status: Option<u16>,
    headers: BTreeMap<String, String>,
    trailers: BTreeMap<String, String>,
    /// The echo, if not given.
    body: Option<String>,
    /// How many times `body` is sent.
    repeat: Option<u32>,
    gzip: bool,
    delay_ms: u64,
    /// Closes the connection in place of a reply.
    close: bool,
}

impl Script {
    pub(crate) fn is_failure(&self) -> bool {
        self.close || self.status.is_some_and(|status| status >= 400)
    }

    pub(crate) fn encode(&self) -> Result<String, String> {
        self.check()?;
        let (mut json, defaults) = (serde_json::json!(self), serde_json::json!(Self::default()));
        json.as_object_mut().into_iter().for_each(|keys| keys.retain(|key, value| *value != defaults[key]));
        let encoded = BASE64_STANDARD.encode(json.to_string());
        if encoded.len() > MAX_SCRIPT {
            return Err("this is too long for the header that carries it (about 4 KB); use `repeat`".into());
        }
        Ok(encoded)
    }

    fn decode(header: &str) -> Result<Self, String> {
        let json = BASE64_STANDARD.decode(header).map_err(|error| format!("{SCRIPT_HEADER}: {error}"))?;
        let script: Self =
            serde_json::from_slice(&json).map_err(|error| format!("{SCRIPT_HEADER}: {error}"))?;
        script.check().map(|()| script)
    }

    fn check(&self) -> Result<(), String> {
        for (name, value) in self.headers.iter().chain(&self.trailers) {
            if !syntax::is_token(name.as_bytes()) || !syntax::is_header_value(value.as_bytes()) {
                return Err(format!("the header {name:?} has a character that HTTP forbids"));
            }
        }
        let length =
            self.body.as_ref().map_or(0, String::len).saturating_mul(self.repeat.unwrap_or(1) as usize);
        let refusal = if self.status.is_some_and(|status| !(200..600).contains(&status)) {
            "`status` must be from 200 to 599"
        } else if length > MAX_REPLY {
            "the body is over the limit of 64 MiB"
        } else if self.delay_ms > 60_000 {
            "`delay_ms` is over the limit of 60000"
        } else {
            return Ok(());
        };
        Err(refusal.into())
    }

    fn reply(&self, received: &Received) -> Vec<u8> {
        let lines = |map: &BTreeMap<String, String>| {
            Lines(map.iter().map(|(name, value)| (name.clone(), value.clone().into())).collect())
        };
        let (status, mut headers) = (self.status.unwrap_or(200), lines(&self.headers));
        let (content_type, mut body) = match &self.body {
            Some(body) => {
                ("text/plain; charset=utf-8", body.repeat(self.repeat.unwrap_or(1) as usize).into_bytes())
            }
            None => ("application/json", received.echo().into()),
        };
        if !headers.has("content-type") {
            headers.push("Content-Type", content_type);
        }
        if self.gzip {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            body = gzip.write_all(&body).and_then(|()| gzip.finish()).unwrap_or_default();
            headers.push("Content-Encoding", "gzip");
        }
        let has_body = !matches!(status, 204 | 304) && received.method != "HEAD";
        if has_body && !self.trailers.is_empty() {
            headers.push("Transfer-Encoding", "chunked");
            if !body.is_empty() {
                body = [format!("{:x}\r\n", body.len()).as_bytes(), &body, b"\r\n"].concat();
            }
            body.extend(b"0\r\n");
            lines(&self.trailers).write(&mut body);
            body.extend(b"\r\n");
        } else if (has_body || self.body.is_some() && status != 204) && !headers.has("content-length") {
            headers.push("Content-Length", body.len().to_string());
        }
        let mut out = format!("HTTP/1.1 {status} {}\r\n", reason_phrase(status)).into_bytes();
        headers.write(&mut out);
        out.extend(b"\r\n");
        if has_body {
            out.extend(body);
        }
        out
    }
}

/// A longer request body is echoed as its length and digest.
const MAX_ECHO: usize = 64 * 1024;
const MAX_REPLY: usize = 64 << 20;
/// NGINX refuses a header line over 8 KB by default.
const MAX_SCRIPT: usize = 6000;
