//! Sockets, buffers and deadlines, and the two protocols' ways of carrying a body over them.

mod buffer;
mod corked;
mod deadline;
mod http1;
mod http2;
mod options;
mod ring;
mod send_queue;
mod splice;
mod stream;
mod wire;

pub(crate) use corked::Corked;
pub(crate) use deadline::{Deadline, about_now};
pub(crate) use http1::Http1Bodies;
pub(crate) use http2::{CONNECTION_WINDOW, Http2Sink, Http2Source, STREAM_WINDOW};
pub(crate) use options::{choose_sockets_by, defer_port_choice, tune, waiting_connections};
pub(crate) use ring::Ring;
pub(crate) use send_queue::SendQueue;
pub(crate) use splice::{Pipe, Unwatched};
pub(crate) use stream::Stream;
pub(crate) use wire::Wire;

use std::{io, time::Duration};

use rustix::{
    io::Errno,
    time::{ClockId, clock_gettime},
};

/// Time on a clock that never goes back and that other processes share, so that it can be handed over.
pub(crate) fn uptime() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// Whether `error` says that this machine ran out of something, and so nothing about the peer.
pub(crate) fn is_exhaustion(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM))
        || error.get_ref().is_some_and(|cause| cause.is::<OutOfPorts>())
}

/// No connection can be made from any of an upstream's source addresses.
#[derive(Debug, thiserror::Error)]
#[error("no address in source_addresses is usable and has a free port")]
pub(crate) struct OutOfPorts;
