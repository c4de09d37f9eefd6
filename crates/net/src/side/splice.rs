//! Passes large bodies from a file or a plain socket to a plain socket inside the kernel, which saves copying them twice.
//!
//! Between sockets, a worker has one pipe for that, which is empty between calls: what the sink has no room for is read into its
//! backlog. So a connection needs no further descriptor, and all waiting, ending and failing is left to reads and writes.

use std::{
    cell::Cell,
    fs::File,
    io,
    ops::Range,
    os::fd::{BorrowedFd, OwnedFd},
    task::{Context, Poll, ready},
};

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::task::coop;

use super::http1::Http1Bodies;
use crate::socket::{MAX_READ, SMALL, Wire};

/// One end of an HTTP/1 body that nothing needs to see.
pub struct Unwatched<'a> {
    pub bodies: &'a mut Http1Bodies,
    pub wire: &'a mut Wire,
}

impl Unwatched<'_> {
    /// Passes on some of what has arrived, and returns how much. With zero, the caller reads as usual.
    pub fn splice_to(self, sink: Unwatched<'_>, cx: &mut Context<'_>) -> io::Result<usize> {
        let most = self
            .bodies
            .unframed_to_come()
            .min(sink.bodies.unframed_room())
            .min(MAX_READ.min(self.bodies.piece_size) as u64);
        if most < SMALL as u64 || !self.wire.input().is_empty() || !sink.wire.has_sent_all() {
            return Ok(0);
        }
        let Poll::Ready(budget) = coop::poll_proceed(cx) else { return Ok(0) };
        // After a failure it may hold one client's bytes, so it is then not put back.
        let Some(pipe) = PIPE.take() else { return Ok(0) };
        let fill = |socket: BorrowedFd<'_>| splice(socket, None, &pipe.inlet, None, most as usize, FLAGS);
        let length = self.wire.stream().with_unread_socket(cx, fill).and_then(Result::ok).unwrap_or(0);
        if length > 0 {
            budget.made_progress();
            self.bodies.count_received(length);
            sink.bodies.count_sent(length);
            pipe.empty_into(sink.wire, length)?;
        }
        PIPE.set(Some(pipe));
        Ok(length)
    }

    /// How much of a file could be sent here as it is.
    pub fn room_for_file(&self) -> u64 {
        if self.wire.stream().is_plain() { self.bodies.unframed_room() } else { 0 }
    }

    /// Sends the start of `range`, and returns how much. With zero, the caller reads as usual, and so meets any error.
    pub fn poll_send_file(self, cx: &mut Context<'_>, file: &File, range: Range<u64>) -> Poll<usize> {
        let length = ready!(self.wire.poll_send_file(cx, file, range)).unwrap_or(0);
        self.bodies.count_sent(length);
        Poll::Ready(length)
    }
}

/// The pipe of a worker.
pub struct Pipe {
    inlet: OwnedFd,
    outlet: OwnedFd,
}

impl Pipe {
    /// Gives this thread its pipe. Without one, bodies are copied.
    pub fn open() {
        let Ok((outlet, inlet)) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK) else { return };
        // A pipe counts pieces, and those of a network card are smaller than a page.
        _ = fcntl_setpipe_size(&inlet, 2 * MAX_READ);
        PIPE.set(Some(Self { inlet, outlet }));
    }

    fn empty_into(&self, wire: &mut Wire, length: usize) -> io::Result<()> {
        let send = |socket: BorrowedFd<'_>| splice(&self.outlet, None, socket, None, length, FLAGS);
        let sent = wire.stream().with_socket(send).unwrap_or(Ok(0));
        // `poll_send` meets an error or a full socket again, and has a waker.
        let rest = length - sent.inspect_err(|&error| wire.note_reset(&error.into())).unwrap_or(0);
        if rest > 0 {
            let backlog = wire.output_for(rest);
            backlog.resize(rest, 0);
            if rustix::io::read(&self.outlet, &mut backlog[..]) != Ok(rest) {
                backlog.clear();
                return Err(io::Error::other("a pipe has lost a part of the body"));
            }
        }
        Ok(())
    }
}

thread_local! {
    static PIPE: Cell<Option<Pipe>> = const { Cell::new(None) };
}

const FLAGS: SpliceFlags = SpliceFlags::NONBLOCK;

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use phasegate_http1::{Framing, Limits};
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::{TcpListener, TcpStream},
    };

    use super::*;
    use crate::socket::Stream;

    async fn pair() -> (Wire, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let peer = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (Wire::new(Stream::Tcp(listener.accept().await.unwrap().0)), peer)
    }

    #[tokio::test]
    async fn what_the_sink_has_no_room_for_becomes_its_backlog() {
        Pipe::open();
        let (mut source, mut origin) = pair().await;
        let (mut sink, mut client) = pair().await;
        let body = Vec::from_iter((0..=250).cycle().take(32 << 20));
        let length = Framing::Exact(body.len() as u64);
        let mut incoming = Http1Bodies::new(length, Framing::Empty, Limits::default());
        let mut outgoing = Http1Bodies::new(Framing::Empty, length, Limits::default());
        let sent = body.clone();
        tokio::spawn(async move { origin.write_all(&sent).await });

        let mut passed = 0;
        let began = std::time::Instant::now();
        while sink.backlog() == 0 {
            assert!(passed < body.len() - SMALL, "all was taken while nobody read");
            assert!(began.elapsed().as_secs() < 60, "nothing more is spliced");
            let splice = poll_fn(|cx| {
                let from = Unwatched { bodies: &mut incoming, wire: &mut source };
                Poll::Ready(from.splice_to(Unwatched { bodies: &mut outgoing, wire: &mut sink }, cx))
            });
            passed += splice.await.unwrap();
            tokio::task::yield_now().await;
        }
        let left = (body.len() - passed) as u64;
        assert_eq!((incoming.unframed_to_come(), outgoing.unframed_room()), (left, left));
        assert_eq!(rustix::io::ioctl_fionread(PIPE.take().unwrap().outlet), Ok(0));

        let mut received = vec![0; passed];
        tokio::try_join!(poll_fn(|cx| sink.poll_send(cx)), client.read_exact(&mut received)).unwrap();
        assert!(received == body[..passed]);
    }
}
