//! Sockets of every kind behind one type, for blocking tests and for the HTTP/2 library alike.

use std::{
    io::{self, Read, Write},
    net::SocketAddr,
    sync::LazyLock,
};

use phasegate_testbed::PATIENCE;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    runtime::{Builder, Handle},
};

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub(crate) struct Io(pub(crate) Box<dyn Duplex>);

impl Io {
    pub(crate) fn new(stream: impl Duplex + 'static) -> Self {
        Self(Box::new(stream))
    }

    pub(crate) fn to(address: SocketAddr) -> Self {
        Self::tcp(wait(TcpStream::connect(address)).unwrap())
    }

    pub(crate) fn tcp(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        Self::new(stream)
    }
}

impl Read for Io {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        wait(self.0.read(buffer))
    }
}

impl Write for Io {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        wait(self.0.write(data))
    }

    fn flush(&mut self) -> io::Result<()> {
        wait(self.0.flush())
    }
}

/// Running out of patience is a panic, so it never passes for an expected error.
#[track_caller]
pub(crate) fn wait<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, future).await }).expect("gave up waiting")
}

pub(crate) static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});
