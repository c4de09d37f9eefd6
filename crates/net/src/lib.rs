//! Sockets, and the bodies that pass between a client and an upstream. It knows nothing of zones or config.
//!
//! Internal to Phasegate: nothing here is promised to other crates, and any release may change it.
//!
//! - `socket` has a connection with its buffers ([`Wire`]), on io_uring or epoll.
//! - `side` makes either end of a request a [`Source`] and a [`Sink`] of body pieces, whatever protocol it speaks.
//! - A [`Spool`] holds a body for a side that is not ready for it, and a [`FileReader`] reads without waiting.
//! - A [`Deadline`] bounds each wait, and a [`Fault`] says why a request failed.
//! - [`dial`] connects the threads that are not workers to other systems, such as etcd or a certificate authority.

#![expect(missing_docs, reason = "internal: an item has a comment where its name does not say it all")]

mod affinity;
mod clock;
mod crypto;
mod current;
mod deadline;
pub mod dial;
mod exhaustion;
mod fault;
mod file_reader;
mod side;
mod socket;
mod spool;

pub use affinity::{allowed_cpus, pin_to, unpin};
pub use clock::{unix_time, uptime};
pub use crypto::{PROVIDER, random, validity};
pub use current::Current;
pub use deadline::{Deadline, about_now};
pub use dial::{
    HttpClient, Peer, TlsClient, Trust, backoff, describe_tls_error, read_piece, tls_error, within,
};
pub use exhaustion::{OutOfPorts, is_exhaustion};
pub use fault::Fault;
pub use file_reader::{FileReader, read_from_memory};
pub use side::{
    Broken, CONNECTION_WINDOW, ClientSide, Ending, Http1Bodies, Http2Output, Http2Sink, Http2Source, Inboxes,
    Left, OnWire, Part, Piece, Pipe, SMALL_FRAME_BUDGET, STREAM_WINDOW, Sink, Source, Unwatched,
    UpstreamSide, convert,
};
pub use socket::{
    Batch, Corked, DatagramPath, DatagramSocket, Ring, SendQueue, Stream, Wire, choose_sockets_by,
    defer_port_choice, hold_acknowledgements, trim_buffers, tune, waiting_connections, watch_readable,
};
pub use spool::{Direction, Spool, SpoolError, SpoolLimits, SpoolUsage};
