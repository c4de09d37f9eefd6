use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
    thread,
};

use rustix::net::sockopt::{Timeout, set_socket_timeout};

use crate::{Connection, Message, PATIENCE};

/// A port on loopback. The test accepts from it by hand, or has it answer by itself.
pub struct Origin(TcpListener);

impl Default for Origin {
    fn default() -> Self {
        Self::new()
    }
}

impl Origin {
    /// Listens on a free port.
    pub fn new() -> Self {
        Self::on("127.0.0.1:0")
    }

    /// Listens on `address`.
    #[track_caller]
    pub fn on(address: impl std::net::ToSocketAddrs) -> Self {
        Self(TcpListener::bind(address).expect("cannot listen"))
    }

    /// Answers every request with 200 and `body`.
    pub fn saying(body: &str) -> Self {
        let response = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        Self::new().answering(move |_| response.clone())
    }

    /// Answers every request with the raw bytes that `answer` gives, until this is dropped. Open connections
    /// are served on after that.
    #[must_use]
    pub fn answering<R: AsRef<[u8]>>(self, answer: impl Fn(&Message) -> R + Send + Sync + 'static) -> Self {
        let (listener, answer) = (self.0.try_clone().unwrap(), Arc::new(answer));
        thread::spawn(move || {
            while let Ok((stream, _)) = listener.accept() {
                let (mut connection, answer) = (Connection::tcp(stream), answer.clone());
                thread::spawn(move || {
                    while let Ok(request) = connection.try_request() {
                        _ = std::io::Write::write_all(connection.stream(), answer(&request).as_ref());
                    }
                });
            }
        });
        self
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    /// `http://` and the address.
    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    /// Waits for the next connection.
    #[track_caller]
    pub fn accept(&self) -> Connection {
        set_socket_timeout(&self.0, Timeout::Recv, Some(PATIENCE)).unwrap();
        Connection::tcp(self.0.accept().expect("the origin got no connection").0)
    }

    /// Whether a connection waits to be accepted.
    pub fn has_waiting_connection(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, poll};
        poll(&mut [PollFd::new(&self.0, PollFlags::IN)], Some(&Default::default())).unwrap() > 0
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
    }
}
