//! A client or an origin in either protocol, with one exchange at a time.
//!
//! A head is written as lines: `GET /path` or `200`, then headers. What HTTP/2 delivers is shown like an HTTP/1
//! message, with `:authority` at the end of the first line.

use std::{error::Error, future::poll_fn, io::Write, sync::mpsc};

use bytes::Bytes;
use h2::{RecvStream, SendStream, client, server};
use http::{HeaderMap, HeaderName, Request, Response};
use phasegate_testbed::{Connection, Message, PATIENCE};

use crate::http::io::{Io, RUNTIME, wait};

pub(crate) type Outcome<T> = Result<T, Box<dyn Error>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
    Http1,
    Http2,
}

pub(crate) struct Peer {
    link: Link,
    is_client: bool,
    sends_chunks: bool,
    /// What remains of an incoming HTTP/1 body, unless it is chunked.
    left: Option<usize>,
    outgoing: Option<SendStream<Bytes>>,
    incoming: Option<RecvStream>,
}

type Responder = server::SendResponse<Bytes>;

enum Link {
    Http1(Connection<Io>),
    Client(client::SendRequest<Bytes>, Option<client::ResponseFuture>),
    Server(mpsc::Receiver<(Request<RecvStream>, Responder)>, Option<Responder>),
}

impl Peer {
    pub(crate) fn client(io: Io, protocol: Protocol) -> Self {
        if protocol == Protocol::Http1 {
            return Self::new(Link::Http1(Connection::over(io)), true);
        }
        let (sender, driver) = wait(client::handshake(io.0)).unwrap();
        RUNTIME.spawn(driver);
        Self::new(Link::Client(sender, None), true)
    }

    pub(crate) fn server(io: Io, protocol: Protocol) -> Self {
        if protocol == Protocol::Http1 {
            return Self::new(Link::Http1(Connection::over(io)), false);
        }
        let (mut connection, (sender, streams)) = (wait(server::handshake(io.0)).unwrap(), mpsc::channel());
        RUNTIME.spawn(async move {
            while let Some(Ok(stream)) = connection.accept().await {
                _ = sender.send(stream);
            }
        });
        Self::new(Link::Server(streams, None), false)
    }

    fn new(link: Link, is_client: bool) -> Self {
        Self { link, is_client, sends_chunks: false, left: None, outgoing: None, incoming: None }
    }

    /// Sends a head that no body follows.
    pub(crate) fn send(&mut self, head: &str) -> &mut Self {
        self.send_head(head, true).unwrap()
    }

    /// Sends a whole message with a length.
    pub(crate) fn send_with(&mut self, head: &str, body: &str) -> &mut Self {
        self.begin(&format!("{head}\ncontent-length: {}", body.len())).data(body).end("")
    }

    /// Sends a head that a body follows.
    pub(crate) fn begin(&mut self, head: &str) -> &mut Self {
        self.send_head(head, false).unwrap()
    }

    pub(crate) fn send_head(&mut self, head: &str, ends: bool) -> Outcome<&mut Self> {
        let (start, lines) = head.split_once('\n').unwrap_or((head, ""));
        let mut headers = map(lines);
        self.sends_chunks = !ends && !headers.contains_key("content-length");
        let named = headers.remove("host");
        let host = named.as_ref().map_or("shop.example", |host| host.to_str().unwrap());
        match &mut self.link {
            Link::Http1(connection) => {
                let start = match (self.is_client, &named) {
                    (true, None) => format!("{start} HTTP/1.1\r\nHost: {host}"),
                    (true, Some(_)) => format!("{start} HTTP/1.1"),
                    (false, _) => format!("HTTP/1.1 {start} Reason"),
                };
                let chunked = if self.sends_chunks { "Transfer-Encoding: chunked\r\n" } else { "" };
                connection
                    .stream()
                    .write_all(format!("{start}\r\n{}{chunked}\r\n", crlf(lines)).as_bytes())?;
                connection.stream().flush()?;
            }
            Link::Client(sender, response) => {
                let (method, target) = start.split_once(' ').unwrap();
                let mut request =
                    Request::builder().method(method).uri(format!("http://{host}{target}")).body(())?;
                *request.headers_mut() = headers;
                let (future, stream) = wait(sender.clone().ready())?.send_request(request, ends)?;
                (*response, self.outgoing) = (Some(future), Some(stream));
            }
            Link::Server(_, responder) => {
                let (mut response, responder) =
                    (Response::builder().status(start).body(())?, responder.as_mut().unwrap());
                *response.headers_mut() = headers;
                if response.status().is_informational() {
                    responder.send_informational(response)?;
                } else {
                    self.outgoing = Some(responder.send_response(response, ends)?);
                }
            }
        }
        Ok(self)
    }

    pub(crate) fn data(&mut self, data: impl AsRef<[u8]>) -> &mut Self {
        self.try_data(data.as_ref()).unwrap();
        self
    }

    pub(crate) fn try_data(&mut self, mut data: &[u8]) -> Outcome<()> {
        if let Link::Http1(connection) = &mut self.link {
            let chunk = [format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat();
            return Ok(connection.stream().write_all(if self.sends_chunks { &chunk } else { data })?);
        }
        let stream = self.outgoing.as_mut().unwrap();
        while !data.is_empty() {
            stream.reserve_capacity(data.len());
            while stream.capacity() == 0 {
                wait(poll_fn(|cx| stream.poll_capacity(cx))).ok_or("the stream is closed")??;
            }
            let now = data.split_off(..stream.capacity().min(data.len())).unwrap();
            stream.send_data(Bytes::copy_from_slice(now), false)?;
        }
        Ok(())
    }

    /// In HTTP/2, no trailers means an empty DATA frame.
    pub(crate) fn end(&mut self, trailers: &str) -> &mut Self {
        match &mut self.link {
            Link::Http1(connection) if self.sends_chunks => {
                _ = connection.send(format!("0\r\n{}\r\n", crlf(trailers)))
            }
            Link::Http1(_) => {}
            _ if trailers.is_empty() => self.outgoing.take().unwrap().send_data(Bytes::new(), true).unwrap(),
            _ => self.outgoing.take().unwrap().send_trailers(map(trailers)).unwrap(),
        }
        self
    }

    /// Reads a head, which may be an interim one.
    pub(crate) fn head(&mut self) -> Message {
        self.try_head().unwrap()
    }

    fn try_head(&mut self) -> Outcome<Message> {
        let (start, headers) = match &mut self.link {
            Link::Http1(connection) => {
                let head = connection.head();
                let length = head.header("content-length").map_or(0, |length| length.parse().unwrap());
                self.left = head.header("transfer-encoding").is_none().then_some(length);
                return Ok(head);
            }
            Link::Client(_, response) => {
                let future = response.as_mut().unwrap();
                let parts = match wait(poll_fn(|cx| future.poll_informational(cx))) {
                    Some(interim) => interim?.into_parts().0,
                    None => wait(future)?.map(|body| self.incoming = Some(body)).into_parts().0,
                };
                (format!("HTTP/2 {}", parts.status), parts.headers)
            }
            Link::Server(streams, responder) => {
                let (request, respond) = streams.recv_timeout(PATIENCE).expect("no request came");
                let (parts, body) = request.into_parts();
                (*responder, self.incoming) = (Some(respond), Some(body));
                let (target, authority) =
                    (parts.uri.path_and_query().unwrap(), parts.uri.authority().unwrap());
                (format!("{} {target} HTTP/2 {authority}", parts.method), parts.headers)
            }
        };
        Ok(Message { head: format!("{start}\r\n{}\r\n", text(&headers)), ..Message::default() })
    }

    /// Reads some of a body. Empty at its end.
    pub(crate) fn piece(&mut self) -> Vec<u8> {
        self.try_piece().unwrap()
    }

    fn try_piece(&mut self) -> Outcome<Vec<u8>> {
        if let Link::Http1(connection) = &mut self.link {
            let Some(left) = &mut self.left else { return Ok(connection.chunk()) };
            let piece = connection.bytes((*left).min(1 << 16));
            *left -= piece.len();
            return Ok(piece);
        }
        let body = self.incoming.as_mut().unwrap();
        let data = wait(body.data()).transpose()?.unwrap_or_default();
        body.flow_control().release_capacity(data.len())?;
        Ok(data.into())
    }

    /// Reads the rest of a body, and the trailers.
    pub(crate) fn rest(&mut self) -> Message {
        self.try_rest().unwrap()
    }

    fn try_rest(&mut self) -> Outcome<Message> {
        let mut message = Message::default();
        while let piece @ [_, ..] = &self.try_piece()?[..] {
            message.body.extend(piece);
        }
        message.trailers = match &mut self.link {
            Link::Http1(_) if self.left.is_some() => String::new(),
            Link::Http1(connection) => connection.head().head.strip_suffix("\r\n").unwrap().into(),
            _ => text(&wait(self.incoming.as_mut().unwrap().trailers())?.unwrap_or_default()),
        };
        Ok(message)
    }

    pub(crate) fn receive(&mut self) -> Message {
        self.try_receive().unwrap()
    }

    pub(crate) fn try_receive(&mut self) -> Outcome<Message> {
        match &mut self.link {
            Link::Http1(connection) if self.is_client => Ok(connection.try_response()?),
            Link::Http1(connection) => Ok(connection.try_request()?),
            _ => Ok(Message { head: self.try_head()?.head, ..self.try_rest()? }),
        }
    }

    /// Whether a body stops here without its end.
    pub(crate) fn is_cut_short(&mut self) -> bool {
        match &mut self.link {
            Link::Http1(connection) => connection.rest().unwrap_or_default().is_empty(),
            _ => self.try_rest().is_err(),
        }
    }

    /// Whether an HTTP/2 stream has nothing after its head, not even an empty frame.
    pub(crate) fn has_ended(&self) -> bool {
        self.incoming.as_ref().unwrap().is_end_stream()
    }

    /// Stops in the middle of a body: by closing, or by a reset that claims there is no error.
    pub(crate) fn break_off(mut self) {
        self.outgoing.iter_mut().for_each(|stream| stream.send_reset(h2::Reason::NO_ERROR));
    }
}

fn map(lines: &str) -> HeaderMap {
    let pairs = lines.lines().map(|line| line.split_once(": ").unwrap());
    pairs.map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())).collect()
}

fn text(headers: &HeaderMap) -> String {
    headers.iter().map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap())).collect()
}

fn crlf(lines: &str) -> String {
    lines.lines().map(|line| format!("{line}\r\n")).collect()
}
