//! An HTTP/2 client that blocks, like the rest of the harness.

use std::{future::poll_fn, net::TcpStream, thread};

use bytes::Bytes;
use h2::{
    SendStream,
    client::{ResponseFuture, SendRequest},
};
use phasegate_testbed::{PATIENCE, Proxy};

pub(crate) struct Http2Client {
    sender: SendRequest<Bytes>,
    driver: thread::JoinHandle<Result<(), h2::Error>>,
}

impl Http2Client {
    pub(crate) fn to(proxy: &Proxy) -> Self {
        let stream = TcpStream::connect(proxy.address("http")).unwrap();
        stream.set_nonblocking(true).unwrap();
        stream.set_nodelay(true).unwrap();
        let (give, take) = std::sync::mpsc::channel();
        let driver = thread::spawn(move || {
            wait(async {
                let (sender, connection) =
                    h2::client::handshake(tokio::net::TcpStream::from_std(stream).unwrap()).await?;
                give.send(sender).unwrap();
                connection.await
            })
        });
        Self { sender: take.recv().unwrap(), driver }
    }

    /// Sends a head for `host`. Only a `GET` ends its stream with that.
    pub(crate) fn open(
        &mut self,
        method: &str,
        host: &str,
        headers: &[(&str, &str)],
    ) -> (ResponseFuture, SendStream<Bytes>) {
        let request = http::Request::builder().method(method).uri(format!("http://{host}/"));
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        wait(poll_fn(|cx| self.sender.poll_ready(cx))).unwrap();
        self.sender.send_request(request.body(()).unwrap(), method == "GET").unwrap()
    }

    pub(crate) fn get(&mut self, headers: &[(&str, &str)]) -> u16 {
        status(self.open("GET", "a", headers).0)
    }

    /// Waits for the proxy to end the connection.
    pub(crate) fn ending(self) -> Result<(), h2::Error> {
        self.driver.join().unwrap()
    }
}

pub(crate) fn status(response: ResponseFuture) -> u16 {
    wait(response).unwrap().status().as_u16()
}

pub(crate) fn wait<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { tokio::time::timeout(PATIENCE, future).await }).expect("gave up waiting")
}
