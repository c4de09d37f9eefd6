//! One exchange over HTTP/3.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use bytes::{Buf, Bytes};
use quinn::{ClientConfig, Endpoint};

use super::http2::head;
use crate::{
    message::{Answer, Failure, Request},
    wire::LIMITS,
};

pub(super) type Sender = h3::client::SendRequest<h3_quinn::OpenStreams, Bytes>;

pub(super) async fn connect(
    to: SocketAddr,
    host: &str,
    tls: ClientConfig,
) -> Result<Sender, Box<dyn std::error::Error>> {
    let own =
        if to.is_ipv4() { (Ipv4Addr::UNSPECIFIED, 0).into() } else { (Ipv6Addr::UNSPECIFIED, 0).into() };
    let quic = Endpoint::client(own)?.connect_with(tls, to, host.trim_matches(['[', ']']))?.await?;
    let (mut connection, sender) = h3::client::builder()
        .max_field_section_size(LIMITS.head_size as u64)
        .build(h3_quinn::Connection::new(quic))
        .await?;
    tokio::spawn(async move { connection.wait_idle().await });
    Ok(sender)
}

pub(super) async fn exchange(
    sender: &mut Sender,
    request: &Request,
    limit: usize,
) -> Result<Answer, Failure> {
    let head =
        head(request, "https").map_err(|error| Failure::Unsendable(format!("over HTTP/3, {error}")))?;
    let mut stream = sender.send_request(head).await.map_err(|_| Failure::Closed)?;
    // If the target has stopped reading, its response tells why.
    if !request.body.is_empty() {
        _ = stream.send_data(request.body.clone().into()).await;
    }
    _ = stream.finish().await;
    let mut response = stream.recv_response().await.map_err(|_| Failure::Closed)?;
    while response.status().is_informational() {
        response = stream.recv_response().await.map_err(|_| Failure::CutShort)?;
    }
    let mut answer = Answer {
        status: response.status().as_u16(),
        headers: response.headers().into(),
        ..Answer::default()
    };
    while let Some(mut data) = stream.recv_data().await.map_err(|_| Failure::CutShort)? {
        answer.body.push(&data.copy_to_bytes(data.remaining()), limit);
    }
    if let Some(trailers) = stream.recv_trailers().await.map_err(|_| Failure::CutShort)? {
        answer.trailers = (&trailers).into();
    }
    Ok(answer)
}
