//! One exchange over HTTP/1.1, or a WebSocket conversation.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Buf;
use phasegate_http_head::ResponseHead;
use phasegate_http1::{HeadParser, Parsed};

use crate::{
    message::{Answer, Failure, Form, Request, digest, text},
    websocket::{self, Role},
    wire::{LIMITS, Wire},
};

/// Returns the connection too, if it can carry another request.
pub(super) async fn exchange(
    mut wire: Wire,
    request: &Request,
    limit: usize,
) -> Result<(Answer, Option<Wire>), Failure> {
    // A refusal may have arrived though the request could not be written to its end.
    let is_sent = wire.send(&encode(request)).await;
    let (head, parsed) = final_head(&mut wire, request.method == "HEAD").await?;
    let mut answer = Answer { status: head.status, headers: (&head.headers).into(), ..Answer::default() };
    if head.status == 101 {
        if let Form::WebSocket { send, receive } = &request.form {
            converse(&mut wire, send, *receive, limit, &mut answer).await?;
        }
        return Ok((answer, None));
    }
    let (body, trailers) = wire.body(parsed.framing, limit).await?;
    answer.body = body;
    answer.trailers = trailers;
    let is_plain = request.form == Form::Http1 && !request.headers.has("content-length");
    if is_plain && parsed.keep_alive && !wire.input.is_empty() {
        return Err(Failure::Malformed("stray bytes follow it".into()));
    }
    Ok((answer, (is_plain && is_sent && parsed.keep_alive).then_some(wire)))
}

fn encode(request: &Request) -> Vec<u8> {
    if let Form::Raw(bytes) = &request.form {
        return bytes.clone();
    }
    let (method, authority) = (request.method.as_bytes(), request.authority.as_bytes());
    let mut out = [method, b" ", &request.target, b" HTTP/1.1\r\nHost: ", authority, b"\r\n"].concat();
    request.headers.write(&mut out);
    if matches!(request.form, Form::WebSocket { .. }) {
        out.extend(b"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n");
        out.extend(format!("Sec-WebSocket-Key: {}\r\n", *KEY).bytes());
    }
    if request.needs_length() {
        out.extend(format!("Content-Length: {}\r\n", request.body.len()).bytes());
    }
    out.extend(b"\r\n");
    out.extend(&request.body);
    out
}

async fn final_head(wire: &mut Wire, to_head: bool) -> Result<(ResponseHead, Parsed), Failure> {
    let (mut parser, mut head) = (HeadParser::new(LIMITS), ResponseHead::default());
    loop {
        let parsed =
            if wire.input.is_empty() { None } else { parser.response(&wire.input, to_head, &mut head)? };
        if let Some(parsed) = parsed {
            wire.input.advance(parsed.length);
            if head.status >= 200 || head.status == 101 {
                return Ok((head, parsed));
            }
        } else if !wire.fill().await {
            return Err(if wire.input.is_empty() { Failure::Closed } else { Failure::CutShort });
        }
    }
}

async fn converse(
    wire: &mut Wire,
    send: &[String],
    receive: usize,
    mut limit: usize,
    answer: &mut Answer,
) -> Result<(), Failure> {
    if answer.headers.get("sec-websocket-accept") != Some(websocket::accept(&KEY)) {
        return Err(Failure::Malformed("Sec-WebSocket-Accept does not answer the key".into()));
    }
    for message in send {
        websocket::send(wire, Role::Client, websocket::TEXT, message.as_bytes()).await;
    }
    while answer.close.is_none() {
        let is_closing = answer.messages.len() >= receive;
        if answer.messages.len() == receive {
            websocket::send(wire, Role::Client, websocket::CLOSE, &1000u16.to_be_bytes()).await;
        }
        match websocket::receive(wire, Role::Client, limit).await {
            Ok((websocket::CLOSE, payload)) => {
                answer.close = Some(payload.get(..2).map_or(1005, websocket::big_endian).to_string());
            }
            Ok((opcode, payload)) => {
                // An empty message costs something too, so that the list has an end.
                limit = limit.checked_sub(payload.len() + 32).ok_or(Failure::CutShort)?;
                answer.messages.push(if opcode == websocket::TEXT {
                    text(&payload)
                } else {
                    digest(&payload)
                });
            }
            // RFC 6455 §7.1.5 gives this code to a connection that ends without a close frame.
            Err(Failure::CutShort) if is_closing => answer.close = Some("1006".into()),
            Err(failure) => return Err(failure),
        }
    }
    Ok(())
}

/// One key for the whole run, so that both sides get the same handshake.
static KEY: LazyLock<String> = LazyLock::new(|| BASE64_STANDARD.encode(fastrand::u128(..).to_le_bytes()));
