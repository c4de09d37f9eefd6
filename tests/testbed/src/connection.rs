use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpStream},
};

use crate::PATIENCE;

/// One end of an HTTP/1 connection, written and read as raw bytes.
pub struct Connection<S = TcpStream>(BufReader<S>);

/// A request or a response, as it was received.
#[derive(Clone, Debug, Default)]
pub struct Message {
    /// The first line and the headers, with the closing blank line.
    pub head: String,
    /// Without chunk framing.
    pub body: Vec<u8>,
    /// The trailer lines, without the closing blank line.
    pub trailers: String,
}

impl Connection {
    /// Connects.
    #[track_caller]
    pub fn to(address: SocketAddr) -> Self {
        Self::tcp(TcpStream::connect(address).expect("cannot connect"))
    }

    /// Takes over a socket.
    pub fn tcp(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self::over(stream)
    }
}

impl<S: Read + Write> Connection<S> {
    /// Takes over any stream, such as TLS or a Unix socket, whose timeouts the caller has set.
    pub fn over(stream: S) -> Self {
        Self(BufReader::new(stream))
    }

    /// The stream itself.
    pub fn stream(&mut self) -> &mut S {
        self.0.get_mut()
    }

    /// Writes `bytes` as they are.
    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.stream().write_all(bytes.as_ref()).and_then(|()| self.stream().flush()).expect("cannot send");
        self
    }

    /// Sends a `GET` and reads the response.
    #[track_caller]
    pub fn get(&mut self, host: &str, target: &str) -> Message {
        self.send(format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n")).response()
    }

    /// Reads a head and no more.
    #[track_caller]
    pub fn head(&mut self) -> Message {
        self.try_head().expect("cannot read a head")
    }

    /// Reads a whole request.
    #[track_caller]
    pub fn request(&mut self) -> Message {
        self.try_request().expect("cannot read a request")
    }

    /// Reads a whole response. For the answer to a `HEAD`, use [`Self::head`].
    #[track_caller]
    pub fn response(&mut self) -> Message {
        self.try_response().expect("cannot read a response")
    }

    /// Reads exactly `length` bytes.
    #[track_caller]
    pub fn bytes(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).expect("cannot read");
        bytes
    }

    /// Reads one chunk's data; the last one is empty, and is followed by the trailers.
    #[track_caller]
    pub fn chunk(&mut self) -> Vec<u8> {
        self.try_chunk().expect("cannot read a chunk")
    }

    /// Reads until the other end closes. A reset is an error.
    pub fn rest(&mut self) -> io::Result<Vec<u8>> {
        let mut rest = Vec::new();
        self.0.read_to_end(&mut rest).map(|_| rest)
    }

    /// Like [`Self::request`], where failing is expected.
    pub fn try_request(&mut self) -> io::Result<Message> {
        let head = self.try_head()?;
        self.try_body(head, false)
    }

    /// Like [`Self::response`], where failing is expected.
    pub fn try_response(&mut self) -> io::Result<Message> {
        let head = self.try_head()?;
        if matches!(head.status(), ..200 | 204 | 304) { Ok(head) } else { self.try_body(head, true) }
    }

    fn try_head(&mut self) -> io::Result<Message> {
        Ok(Message { head: self.lines()? + "\r\n", ..Message::default() })
    }

    fn try_body(&mut self, mut message: Message, may_end_by_closing: bool) -> io::Result<Message> {
        if message.header("transfer-encoding").is_some() {
            while let chunk @ [_, ..] = &self.try_chunk()?[..] {
                message.body.extend_from_slice(chunk);
            }
            message.trailers = self.lines()?;
        } else if let Some(length) = message.header("content-length") {
            message.body = vec![0; length.parse().map_err(io::Error::other)?];
            self.0.read_exact(&mut message.body)?;
        } else if may_end_by_closing {
            message.body = self.rest()?;
        }
        Ok(message)
    }

    fn try_chunk(&mut self) -> io::Result<Vec<u8>> {
        let Ok(httparse::Status::Complete((_, size))) = httparse::parse_chunk_size(self.line()?.as_bytes())
        else {
            return Err(io::Error::other("bad chunk size"));
        };
        let mut chunk = vec![0; size as usize];
        self.0.read_exact(&mut chunk)?;
        if size > 0 && self.line()? != "\r\n" { Err(io::Error::other("bad chunk end")) } else { Ok(chunk) }
    }

    /// Up to an empty line, which is left out.
    fn lines(&mut self) -> io::Result<String> {
        let mut lines = String::new();
        loop {
            match &*self.line()? {
                "\r\n" | "\n" => return Ok(lines),
                line => lines += line,
            }
        }
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line)?;
        if line.ends_with(b"\n") {
            Ok(String::from_utf8_lossy(&line).into())
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }
}

impl Message {
    /// Without its line end.
    pub fn first_line(&self) -> &str {
        self.head.lines().next().unwrap_or("")
    }

    /// A request's target.
    pub fn target(&self) -> &str {
        self.first_line().split(' ').nth(1).unwrap_or("")
    }

    /// A response's status.
    #[track_caller]
    pub fn status(&self) -> u16 {
        self.target().parse().unwrap_or_else(|_| panic!("not a response: {:?}", self.head))
    }

    /// The first value of a header, named in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers(name).first().copied()
    }

    /// Every value of a header.
    pub fn headers(&self, name: &str) -> Vec<&str> {
        let lines = self.head.lines().skip(1).filter_map(|line| line.split_once(':'));
        lines.filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim()).collect()
    }

    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}
