//! One type for TCP, Unix and TLS connections.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    path::Path,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use phasegate_budget::descriptors;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::{TcpStream, UnixStream},
};
use tokio_rustls::TlsStream;

use super::ring::socket::Socket;
use super::{ring::Ring, send_queue::SendQueue, wire::Wire};

/// A connection of any kind.
pub enum Stream {
    /// On a thread that has io_uring: TCP, or a Unix socket to an upstream.
    Ring(Socket),
    Tcp(TcpStream),
    Unix(UnixStream),
    /// Over a [`Wire`], which holds what followed a PROXY header and reads more at once than rustls asks for.
    Tls(Box<TlsStream<Wire>>),
}

impl Stream {
    /// Takes a connected, non-blocking TCP socket.
    pub fn tcp(socket: OwnedFd) -> io::Result<Self> {
        let socket = descriptors::admit(socket)?;
        match Ring::current() {
            Some(ring) => Ok(Self::Ring(Socket::new(ring, socket))),
            None => TcpStream::from_std(socket.into()).map(Self::Tcp),
        }
    }

    /// Connects to a Unix socket, which succeeds or fails at once.
    pub fn connect_unix(path: &Path) -> io::Result<Self> {
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
        let socket = descriptors::admit(socket)?;
        rustix::net::connect(&socket, &SocketAddrUnix::new(path)?)?;
        match Ring::current() {
            Some(ring) => Ok(Self::Ring(Socket::new(ring, socket))),
            None => UnixStream::from_std(socket.into()).map(Self::Unix),
        }
    }

    /// Whether [`Self::with_socket`] lends it.
    pub(crate) fn is_plain(&self) -> bool {
        matches!(self, Self::Ring(_) | Self::Tcp(_))
    }

    /// Writes to a [plain](Self::is_plain) socket by `write`, once it has room.
    pub(super) fn poll_write_with(
        &self,
        cx: &mut Context<'_>,
        write: impl Fn(BorrowedFd<'_>) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        match self {
            Self::Ring(socket) => {
                ready!(socket.poll_sent(cx))?;
                socket.write_directly(cx, write)
            }
            Self::Tcp(tcp) => loop {
                ready!(tcp.poll_write_ready(cx))?;
                match tcp.try_io(Interest::WRITABLE, || write(tcp.as_fd())) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    written => return Poll::Ready(written),
                }
            },
            Self::Unix(_) | Self::Tls(_) => Poll::Ready(Err(io::ErrorKind::Unsupported.into())),
        }
    }

    pub fn is_tls(&self) -> bool {
        matches!(self, Self::Tls(_))
    }

    /// Pending if a read would surely be, as far as that is known without a buffer.
    #[inline]
    pub(super) fn poll_read_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self {
            Self::Ring(socket) => socket.poll_read_ready(cx).map(Ok),
            Self::Tcp(tcp) => tcp.poll_read_ready(cx),
            Self::Unix(_) | Self::Tls(_) => Poll::Ready(Ok(())),
        }
    }

    /// Lends the socket, if this is plain TCP.
    pub(crate) fn with_socket<T>(&self, call: impl FnOnce(BorrowedFd<'_>) -> T) -> Option<T> {
        match self {
            Self::Ring(socket) => Some(socket.with_options(|it| call(it.as_fd()))),
            Self::Tcp(tcp) => Some(call(tcp.as_fd())),
            Self::Unix(_) | Self::Tls(_) => None,
        }
    }

    /// Like [`Self::with_socket`], if it may have input, and the next byte of that is still the kernel's.
    pub(crate) fn with_unread_socket<T>(
        &self,
        cx: &mut Context<'_>,
        call: impl FnOnce(BorrowedFd<'_>) -> T,
    ) -> Option<T> {
        let is_unread = match self {
            Self::Ring(socket) => socket.reads_directly(),
            _ => self.poll_read_ready(cx).is_ready(),
        };
        if is_unread { self.with_socket(call) } else { None }
    }

    /// Ready when closing would lose nothing that has been flushed.
    pub fn poll_sent(&self, cx: &mut Context<'_>) -> Poll<()> {
        match self {
            Self::Ring(socket) => socket.poll_sent(cx).map(drop),
            Self::Tcp(_) | Self::Unix(_) => Poll::Ready(()),
            Self::Tls(tls) => tls.get_ref().0.stream().poll_sent(cx),
        }
    }

    /// Says that nothing more will be written, which may save a packet.
    pub fn send_last(&self) {
        if let Self::Ring(socket) = self {
            socket.send_last();
        }
    }

    pub fn send_queue(&self) -> SendQueue {
        match self {
            Self::Ring(socket) => SendQueue(Some(socket.with_options(|it| it.as_raw_fd()))),
            Self::Tcp(tcp) => SendQueue(Some(tcp.as_raw_fd())),
            Self::Unix(_) => SendQueue(None),
            Self::Tls(tls) => tls.get_ref().0.stream().send_queue(),
        }
    }

    /// Makes closing send a reset, which a peer cannot mistake for the end of a body.
    pub fn reset_on_close(&self) {
        match self {
            Self::Ring(socket) => _ = socket.with_options(|it| it.set_linger(Some(Duration::ZERO))),
            Self::Tcp(tcp) => _ = socket2::SockRef::from(tcp).set_linger(Some(Duration::ZERO)),
            Self::Unix(_) => {}
            Self::Tls(tls) => tls.get_ref().0.stream().reset_on_close(),
        }
    }
}

macro_rules! each {
    ($self:ident, $stream:ident => $call:expr) => {
        match $self.get_mut() {
            Stream::Ring($stream) => $call,
            Stream::Tcp($stream) => $call,
            Stream::Unix($stream) => $call,
            Stream::Tls($stream) => $call,
        }
    };
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        each!(self, stream => Pin::new(stream).poll_read(cx, buffer))
    }
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        each!(self, stream => Pin::new(stream).poll_write(cx, data))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        each!(self, stream => Pin::new(stream).poll_write_vectored(cx, data))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        each!(self, stream => Pin::new(stream).poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        each!(self, stream => Pin::new(stream).poll_shutdown(cx))
    }
}
