//! Reads the same bytes with hyper. Nothing here waits for IO, so futures are simply polled.

use std::{
    cell::{Cell, RefCell},
    io,
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
};

use http_body_util::BodyExt;
use hyper::{
    Request, Response,
    body::Incoming,
    rt::{Read, ReadBufCursor, Write},
    service::service_fn,
};

use crate::{Kind, Seen};

/// The whole requests that hyper's server finds.
pub(crate) fn requests(input: &[u8]) -> Vec<Seen> {
    let (rest, seen) = (Cell::new(input), RefCell::new(Vec::new()));
    let service = service_fn(|request: Request<Incoming>| async {
        let request = collect(request.method().to_string(), request.into_body()).await?;
        seen.borrow_mut().push(request);
        Ok::<_, hyper::Error>(Response::new(String::new()))
    });
    let script = Script { rest: &rest, step: 64, closes: true, may_read: true };
    let mut server =
        pin!(hyper::server::conn::http1::Builder::new().half_close(true).serve_connection(script, service));
    assert!((0..POLLS).any(|_| poll(server.as_mut()).is_ready()), "hyper hangs");
    seen.take()
}

/// The response that hyper's client finds, if it ends exactly where `input` does.
pub(crate) fn response(kind: Kind, input: &[u8], closes: bool) -> Result<Seen, String> {
    let rest = Cell::new(input);
    let script = Script { rest: &rest, step: 1, closes, may_read: false };
    let Poll::Ready(Ok((mut sender, connection))) = poll(pin!(hyper::client::conn::http1::handshake(script)))
    else {
        panic!("an HTTP/1 handshake does no IO");
    };
    let method = if kind == Kind::ResponseToHead { "HEAD" } else { "GET" };
    let response = sender.send_request(Request::builder().method(method).body(String::new()).unwrap());
    let mut response = pin!(async {
        let response = response.await?;
        collect(response.status().as_str().into(), response.into_body()).await
    });
    let (mut connection, mut has_closed) = (pin!(connection), false);
    for _ in 0..POLLS {
        if !has_closed && let Poll::Ready(closed) = poll(connection.as_mut()) {
            closed.map_err(|error| format!("{error:?}"))?;
            has_closed = true;
        }
        match poll(response.as_mut()) {
            Poll::Ready(Ok(_)) if !rest.get().is_empty() => return Err("hyper ends it sooner".into()),
            Poll::Ready(seen) => return seen.map_err(|error| format!("{error:?}")),
            Poll::Pending => {}
        }
    }
    Err("hyper waits for more".into())
}

async fn collect(start: String, body: Incoming) -> hyper::Result<Seen> {
    let body = body.collect().await?;
    let lines = body.trailers().into_iter().flatten();
    let mut trailers: Vec<_> =
        lines.map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect();
    trailers.sort();
    Ok(Seen { start, body: body.to_bytes().into(), trailers })
}

fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// A peer that sends `rest` in reads of `step` bytes, and takes whatever it is sent.
struct Script<'a> {
    rest: &'a Cell<&'a [u8]>,
    step: usize,
    closes: bool,
    /// A server speaks only once it has been asked.
    may_read: bool,
}

impl Read for Script<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        mut buffer: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        let rest = self.rest.get();
        if !self.may_read || (rest.is_empty() && !self.closes) {
            return Poll::Pending;
        }
        let (read, rest) = rest.split_at(rest.len().min(self.step).min(buffer.remaining()));
        buffer.put_slice(read);
        self.rest.set(rest);
        Poll::Ready(Ok(()))
    }
}

impl Write for Script<'_> {
    fn poll_write(mut self: Pin<&mut Self>, _: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.may_read = true;
        Poll::Ready(Ok(data.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// More than the bytes of any generated pipeline.
const POLLS: usize = 5000;
