//! Connections and their buffers, on io_uring or epoll.

mod buffer;
mod corked;
mod datagram;
mod options;
mod ring;
mod send_queue;
mod stream;
mod wire;

pub(crate) use buffer::SMALL;
pub use buffer::trim_buffers;
pub use corked::Corked;
pub use datagram::{Batch, DatagramPath, DatagramSocket, watch_readable};
pub use options::{choose_sockets_by, defer_port_choice, hold_acknowledgements, tune, waiting_connections};
pub use ring::Ring;
pub use send_queue::SendQueue;
pub use stream::Stream;
pub(crate) use wire::MAX_READ;
pub use wire::Wire;
