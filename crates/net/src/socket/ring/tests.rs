//! Tests of sockets on io_uring.

use std::{
    cell::Cell,
    future::poll_fn,
    io::Read,
    net::{TcpListener, TcpStream},
    os::unix::net::UnixStream,
    pin::Pin,
    rc::Rc,
};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf};

use super::{Ring, socket::Socket};

fn on_a_ring(test: impl Future<Output = ()> + 'static) {
    let runtime = tokio::runtime::LocalRuntime::new().unwrap();
    runtime.block_on(async {
        Ring::start().expect("these tests need Linux 6.0, with kernel.io_uring_disabled = 0");
        let test = tokio::time::timeout(std::time::Duration::from_secs(60), test);
        tokio::task::spawn_local(test).await.unwrap().unwrap();
    });
}

fn adopt(stream: UnixStream) -> Socket {
    stream.set_nonblocking(true).unwrap();
    Socket::new(Ring::current().unwrap(), stream.into())
}

fn pair() -> (Socket, Socket) {
    let (one, other) = UnixStream::pair().unwrap();
    (adopt(one), adopt(other))
}

/// More sockets than there are buffers or entries, and pieces on both sides of every threshold.
#[test]
fn bytes_arrive_whole_and_in_order() {
    on_a_ring(async {
        let mut tasks = tokio::task::JoinSet::new();
        for seed in 0..300 {
            let (mut writer, mut reader) = pair();
            let mut random = fastrand::Rng::with_seed(seed);
            let length = if seed % 30 == 0 { 1 << 20 } else { random.usize(..40_000) };
            let mut sent = vec![0; length];
            random.fill(&mut sent);
            let expected = sent.clone();
            let mut sizes = random.fork();
            tasks.spawn_local(async move {
                let mut rest = &sent[..];
                while !rest.is_empty() {
                    let size = random.choice([1, 900, 16_383, 16_384, 16_385, 70_000]).unwrap();
                    writer.write_all(rest.split_off(..size.min(rest.len())).unwrap()).await.unwrap();
                }
                writer.shutdown().await.unwrap();
            });
            tasks.spawn_local(async move {
                let (mut received, mut room) = (Vec::new(), vec![0; 65_536]);
                loop {
                    let size = sizes.choice([7, 4096, 16_384, 65_536]).unwrap();
                    match reader.read(&mut room[..size]).await.unwrap() {
                        0 => break assert!(received == expected, "seed {seed}"),
                        length => received.extend_from_slice(&room[..length]),
                    }
                }
            });
        }
        tasks.join_all().await;
        while !Ring::current().unwrap().borrow().slots.is_empty() {
            tokio::task::yield_now().await;
        }
    });
}

#[test]
fn a_socket_that_is_dropped_sends_its_last_write_and_closes() {
    on_a_ring(async {
        let (mut one, mut other) = pair();
        other.write_all(b"ready").await.unwrap();
        one.read_exact(&mut [0; 5]).await.unwrap();
        tokio::task::yield_now().await;
        one.write_all(b"last").await.unwrap();
        drop(one);
        let mut received = String::new();
        other.read_to_string(&mut received).await.unwrap();
        assert_eq!(received, "last");
    });
}

#[test]
fn a_write_that_found_no_room_is_waited_for() {
    on_a_ring(async {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        let mut filled = 0;
        while let Ok(length) = std::io::Write::write(&mut &ours, &[0; 4096]) {
            filled += length;
        }
        let mut socket = adopt(ours);
        socket.write_all(b"tail").await.unwrap();
        tokio::task::yield_now().await;
        assert!(poll_fn(|cx| socket.poll_sent(cx).is_pending().into()).await);

        let reading = tokio::task::spawn_blocking(move || theirs.read_to_end(&mut Vec::new()).unwrap());
        poll_fn(|cx| socket.poll_sent(cx)).await.unwrap();
        drop(socket);
        assert_eq!(reading.await.unwrap(), filled + 4);
    });
}

#[test]
fn the_error_of_a_write_is_that_of_the_next() {
    on_a_ring(async {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let mut socket = adopt(ours);
        theirs.shutdown(std::net::Shutdown::Both).unwrap();
        socket.write_all(b"lost").await.unwrap();
        assert!(poll_fn(|cx| socket.poll_sent(cx)).await.is_err());
        assert_eq!(socket.write_all(b"more").await.unwrap_err().kind(), std::io::ErrorKind::BrokenPipe);
    });
}

fn tcp_pair() -> (Socket, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let theirs = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (ours, _) = listener.accept().unwrap();
    ours.set_nonblocking(true).unwrap();
    (Socket::new(Ring::current().unwrap(), ours.into()), theirs)
}

/// To io_uring, a peer's FIN is an event for whoever waits, also for room. That must neither spin, nor make the
/// kernel start a thread.
#[test]
fn a_writer_sleeps_while_a_half_closed_peer_does_not_read() {
    for size in [1000, 100_000] {
        on_a_ring(async move {
            let (mut socket, mut theirs) = tcp_pair();
            socket.with_options(|it| it.set_send_buffer_size(64 * 1024)).unwrap();
            theirs.shutdown(std::net::Shutdown::Write).unwrap();
            let (polls, piece) = (Rc::new(Cell::new(0)), vec![7; size]);
            let mut writing = Box::pin(async move {
                for _ in 0..4_000_000 / size {
                    socket.write_all(&piece).await.unwrap();
                }
                socket.shutdown().await.unwrap();
            });
            let counted = polls.clone();
            tokio::task::spawn_local(poll_fn(move |cx| {
                counted.update(|count| count + 1);
                writing.as_mut().poll(cx)
            }));
            loop {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
                if polls.take() == 0 {
                    break;
                }
            }
            let thread = format!("iou-wrk-{}\n", rustix::thread::gettid().as_raw_nonzero());
            for task in std::fs::read_dir("/proc/self/task").unwrap().flatten() {
                assert_ne!(std::fs::read_to_string(task.path().join("comm")).unwrap_or_default(), thread);
            }
            let reading = tokio::task::spawn_blocking(move || theirs.read_to_end(&mut Vec::new()).unwrap());
            assert_eq!(reading.await.unwrap(), 4_000_000);
        });
    }
}

#[test]
fn a_reset_that_a_write_has_met_is_no_end_for_the_reader() {
    for size in [10, 100_000] {
        on_a_ring(async move {
            let (mut socket, mut theirs) = tcp_pair();
            // While this is unread, no receive is under way to meet the reset.
            std::io::Write::write_all(&mut theirs, b"part").unwrap();
            poll_fn(|cx| socket.poll_read_ready(cx)).await;
            socket2::SockRef::from(&theirs).set_linger(Some(std::time::Duration::ZERO)).unwrap();
            drop(theirs);
            while socket.write_all(&vec![0; size]).await.is_ok() {}

            let mut received = Vec::new();
            let error = socket.read_to_end(&mut received).await.unwrap_err();
            assert_eq!((&received[..], error.kind()), (&b"part"[..], std::io::ErrorKind::ConnectionReset));
        });
    }
}

#[test]
fn a_buffer_that_is_partly_filled_waits_for_more() {
    on_a_ring(async {
        let (mut writer, mut reader) = pair();
        let reading = tokio::task::spawn_local(async move {
            let mut first = vec![0; 40_000];
            reader.read_exact(&mut first).await.unwrap();
            // The last read got all that it asked for, so the next is a plain call, which finds nothing.
            let mut room = [0; 8];
            let mut buffer = ReadBuf::new(&mut room);
            buffer.put_slice(b"some");
            poll_fn(|cx| Pin::new(&mut reader).poll_read(cx, &mut buffer).is_pending().into()).await
        });
        writer.write_all(&[0; 40_000]).await.unwrap();
        assert!(reading.await.unwrap());
    });
}
