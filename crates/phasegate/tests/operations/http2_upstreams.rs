use std::{net::TcpListener, sync::mpsc, thread};

use bytes::Bytes;
use h2::{Reason, RecvStream, server::SendResponse};
use phasegate_testbed::{PATIENCE, one_zone};

use crate::operations::{http2_client::wait, plumbing::*};

/// An HTTP/2 origin that hands each stream to the test.
struct Http2Origin {
    url: String,
    streams: mpsc::Receiver<Stream>,
}

struct Stream {
    /// Connections are numbered from zero.
    connection: usize,
    request: http::Request<RecvStream>,
    respond: SendResponse<Bytes>,
}

impl Http2Origin {
    fn new() -> Self {
        let (listener, (give, streams)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
        let url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for (connection, socket) in listener.incoming().map_while(Result::ok).enumerate() {
                let give = give.clone();
                socket.set_nonblocking(true).unwrap();
                let serve = async move {
                    let mut http2 =
                        h2::server::handshake(tokio::net::TcpStream::from_std(socket).ok()?).await.ok()?;
                    while let Ok((request, respond)) = http2.accept().await? {
                        give.send(Stream { connection, request, respond }).ok()?;
                    }
                    Some(())
                };
                thread::spawn(|| wait(serve));
            }
        });
        Self { url, streams }
    }

    fn next(&self) -> Stream {
        self.streams.recv_timeout(PATIENCE).expect("the origin got no request")
    }
}

impl Stream {
    fn answer(&mut self, status: u16) {
        self.respond.send_response(http::Response::builder().status(status).body(()).unwrap(), true).unwrap();
    }
}

#[test]
fn a_connection_carries_100_requests_and_the_next_opens_another() {
    let origin = Http2Origin::new();
    let proxy = start(&one_zone(&origin.url, "protocol = 'http2'"));
    let mut clients = [(); 101].map(|()| proxy.connect());
    clients.iter_mut().for_each(|client| _ = client.send(GET));
    let mut streams = [(); 101].map(|()| origin.next());
    let carried_by = |connection| streams.iter().filter(|stream| stream.connection == connection).count();
    assert_eq!([0, 1].map(carried_by), [100, 1]);
    streams.iter_mut().for_each(|stream| stream.answer(204));
    clients.iter_mut().for_each(|client| assert_eq!(client.response().status(), 204));
}

#[test]
fn a_post_is_repeated_only_if_its_stream_was_refused() {
    for (reason, status) in [(Reason::REFUSED_STREAM, 204), (Reason::INTERNAL_ERROR, 502)] {
        let (first, second) = (Http2Origin::new(), Http2Origin::new());
        let proxy = start(&servers(&[first.url.clone(), second.url.clone()], "protocol = 'http2'"));
        let mut client = proxy.connect();
        client.send(POST);
        first.next().respond.send_reset(reason);
        if status == 204 {
            let mut stream = second.next();
            assert_eq!(wait(stream.request.body_mut().data()).unwrap().unwrap(), "hi");
            stream.answer(204);
        }
        assert_eq!(client.response().status(), status);
        assert!(second.streams.try_recv().is_err());
    }
}

#[test]
fn health_checks_speak_the_upstreams_protocol() {
    let origin = Http2Origin::new();
    let keys = "protocol = 'http2'\nhealth_check = { path = '/up', timeout = '1h', failures = 1 }";
    let proxy = start(&one_zone(&origin.url, keys));
    let mut check = origin.next();
    assert_eq!(check.request.uri().path(), "/up");
    check.answer(503);
    proxy.wait_for_log("fails its health check: status 503");
}
