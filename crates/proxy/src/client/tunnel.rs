//! `CONNECT`, in any protocol. The request path knows one kind of tunnel, a request without a body that 101 answers, and this
//! translates both kinds of `CONNECT` to and from that.
//!
//! | The client's | Becomes | Its answer |
//! |---|---|---|
//! | WebSocket (RFC 8441, RFC 9220) | HTTP/1's handshake for one | 200 for 101 |
//! | Tunnel to a host (RFC 9110 §9.3.6) | `CONNECT /` for that host, with the proxy's credentials as `Authorization` | 200 for 101, and 407 for 401 |

use std::task::{Context, Poll};

use base64::{Engine, prelude::BASE64_STANDARD};
use phasegate_engine::Run;
use phasegate_http_head::{Headers, Known, Length, RequestHead, ResponseHead};
use phasegate_net::{Broken, ClientSide, Deadline, Ending, Left, Piece, Sink, Source, random};

use crate::{
    layers,
    peer::Peer,
    request::{self, Arrival},
    worker::Worker,
};

pub(super) async fn serve(
    worker: &Worker,
    peer: &Peer,
    client: &mut dyn ClientSide,
    run: &mut Run,
    deadline: &mut Deadline,
    arrival: Arrival,
) -> Ending {
    let head = &mut run.exchange.request;
    let is_websocket = head.wants_tunnel() && !head.version.capabilities().connection_options;
    let translated = match arrival.body {
        Err(status) => Err(status),
        _ if arrival.is_malformed => Err(400),
        // HTTP/1 would read the start of the tunnel as this body.
        Ok(Length::Exact(1..)) => Err(400),
        Ok(Length::Unknown) if !head.version.capabilities().marks_ends => Err(400),
        Ok(_) if is_websocket => as_upgrade(head),
        Ok(_) => as_request_for_host(head),
    };
    head.headers.checkpoint();
    let arrival = Arrival { body: translated.map(|()| Length::Empty), is_malformed: false, ..arrival };
    let client = &mut Connecting { client, is_websocket, is_open: false };
    match &worker.shared.layers {
        Some(service) if arrival.body.is_ok() => {
            layers::serve(service, worker, peer, client, run, deadline, arrival).await
        }
        _ => request::serve(worker, peer, client, run, deadline, arrival).await,
    }
}

/// What the client of a tunnel to a host is told, where the request path says `status`.
pub(crate) fn status_for_client(status: u16) -> u16 {
    match status {
        101 => 200,
        401 => 407,
        // The client would take it for an open tunnel.
        200..300 => 502,
        _ => status,
    }
}

fn as_upgrade(head: &mut RequestHead) -> Result<(), u16> {
    if !head.headers.first(Known::Upgrade).is_some_and(|protocol| protocol.eq_ignore_ascii_case(b"websocket"))
    {
        return Err(501);
    }
    head.method = "GET".into();
    head.headers.set_known(Known::Connection, "upgrade");
    head.headers.set("sec-websocket-key", BASE64_STANDARD.encode(random::<16>()));
    Ok(())
}

fn as_request_for_host(head: &mut RequestHead) -> Result<(), u16> {
    // HTTP/1 has the destination as its target, which goes before `Host`.
    if !head.version.capabilities().marks_ends {
        head.headers.set_known(Known::Host, &head.target);
    }
    head.target = "/".into();
    if !head.headers.first(Known::Host).is_some_and(has_one_spelling) {
        return Err(400);
    }
    head.headers.remove_known(Known::Upgrade);
    rename(&mut head.headers, "proxy-authorization", "authorization");
    request::connect::port_of(head).map(drop).ok_or(400)
}

/// The system reads `127.1`, `0x7f000001` and `[::ffff:127.0.0.1]` as `127.0.0.1`, but a rule on the host would not.
fn has_one_spelling(authority: &[u8]) -> bool {
    let authority = String::from_utf8_lossy(authority).to_ascii_lowercase();
    let host = authority.rsplit_once(':').map_or(&*authority, |(host, _)| host).trim_matches(['[', ']']);
    let last_label = host.trim_end_matches('.').rsplit('.').next().unwrap_or_default();
    match host.parse::<std::net::IpAddr>() {
        Ok(address) => address.to_canonical().to_string() == host,
        Err(_) => !last_label.starts_with("0x") && !last_label.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

fn rename(headers: &mut Headers, old: &str, new: &str) {
    let values: Vec<_> = headers.all(old).map(<[u8]>::to_vec).collect();
    headers.remove(old);
    headers.remove(new);
    values.iter().for_each(|value| headers.append(new, value));
}

struct Connecting<'a> {
    client: &'a mut dyn ClientSide,
    is_websocket: bool,
    /// Until then, what the client sends is left unread.
    is_open: bool,
}

impl ClientSide for Connecting<'_> {
    fn send_interim(&mut self, _: &ResponseHead) {}

    fn send_head(&mut self, head: &ResponseHead, length: Length) -> Result<(), Broken> {
        self.is_open = head.opens_tunnel();
        let mut head = head.clone();
        head.reason.clear();
        head.is_connected = self.is_open;
        if !(self.is_websocket && head.status == 401) {
            head.status = status_for_client(head.status);
        }
        if head.status == 407 {
            rename(&mut head.headers, "www-authenticate", "proxy-authenticate");
        }
        head.headers.remove("sec-websocket-accept");
        self.client.send_head(&head, length)
    }

    fn poll_left(&mut self, cx: &mut Context<'_>) -> Poll<Left> {
        self.client.poll_left(cx)
    }
}

impl Source for Connecting<'_> {
    fn poll_piece(&mut self, cx: &mut Context<'_>) -> Poll<Result<Piece<'_>, Broken>> {
        if self.is_open { self.client.poll_piece(cx) } else { Poll::Ready(Ok(Piece::End(None))) }
    }

    fn limit_pieces(&mut self, most: usize) {
        self.client.limit_pieces(most);
    }
}

impl Sink for Connecting<'_> {
    fn send_data(&mut self, data: &[u8]) -> Result<(), Broken> {
        self.client.send_data(data)
    }

    fn send_end(&mut self, trailers: Option<&Headers>) -> Result<(), Broken> {
        self.client.send_end(trailers)
    }

    fn backlog(&self) -> usize {
        self.client.backlog()
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Broken>> {
        self.client.poll_flush(cx)
    }

    fn room(&mut self) -> usize {
        self.client.room()
    }
}
