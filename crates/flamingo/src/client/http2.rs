//! One exchange over HTTP/2.

use bytes::Bytes;
use h2::client::SendRequest;

use crate::{
    message::{Answer, Failure, Request},
    wire::{LIMITS, Stream},
};

pub(super) async fn handshake(stream: Box<dyn Stream>) -> Result<SendRequest<Bytes>, String> {
    let mut settings = h2::client::Builder::new();
    settings.enable_push(false).max_header_list_size(LIMITS.head_size as u32);
    let (sender, connection) = settings.handshake(stream).await.map_err(|error| error.to_string())?;
    tokio::spawn(connection);
    Ok(sender)
}

pub(super) async fn exchange(
    sender: SendRequest<Bytes>,
    request: &Request,
    scheme: &str,
    limit: usize,
) -> Result<Answer, Failure> {
    let head = head(request, scheme).map_err(|error| Failure::Unsendable(format!("over HTTP/2, {error}")))?;
    let mut sender = sender.ready().await.map_err(before_head)?;
    let (response, mut upload) = sender.send_request(head, request.body.is_empty()).map_err(before_head)?;
    if !request.body.is_empty() {
        // If the stream has been reset, the response tells why.
        _ = upload.send_data(request.body.clone().into(), true);
    }
    let (head, mut body) = response.await.map_err(before_head)?.into_parts();
    let mut answer =
        Answer { status: head.status.as_u16(), headers: (&head.headers).into(), ..Answer::default() };
    while let Some(data) = body.data().await {
        let data = data.map_err(|_| Failure::CutShort)?;
        answer.body.push(&data, limit);
        _ = body.flow_control().release_capacity(data.len());
    }
    if let Some(trailers) = body.trailers().await.map_err(|_| Failure::CutShort)? {
        answer.trailers = (&trailers).into();
    }
    Ok(answer)
}

pub(super) fn head(request: &Request, scheme: &str) -> Result<http::Request<()>, Box<dyn std::error::Error>> {
    let path = http::uri::PathAndQuery::try_from(&request.target[..])?;
    if path.as_str().as_bytes() != request.target {
        return Err("the path would be altered".into());
    }
    let uri =
        http::Uri::builder().scheme(scheme).authority(&*request.authority).path_and_query(path).build()?;
    let mut head = http::Request::builder().method(&*request.method).uri(uri);
    for (name, value) in &request.headers.0 {
        head = head.header(name, &value[..]);
    }
    if request.needs_length() {
        head = head.header("content-length", request.body.len());
    }
    Ok(head.body(())?)
}

fn before_head(error: h2::Error) -> Failure {
    match error.reason() {
        None | Some(h2::Reason::NO_ERROR | h2::Reason::REFUSED_STREAM) => Failure::Closed,
        Some(reason) => Failure::Malformed(format!("HTTP/2 {reason:?}")),
    }
}
