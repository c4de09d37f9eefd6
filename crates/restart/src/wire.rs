//! Framing on a Unix stream: a 4-byte big-endian length, then a JSON object with a `version`.
//!
//! Nothing here reads ahead, so a descriptor that follows a message is never passed over.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;

use crate::protocol::VERSION;

pub(crate) async fn send(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&encode(message)?).await
}

pub(crate) async fn receive<T: DeserializeOwned>(stream: &mut UnixStream) -> io::Result<T> {
    let mut body = vec![0; within_limit(stream.read_u32().await? as usize)?];
    stream.read_exact(&mut body).await?;
    decode(&body)
}

pub(crate) fn receive_blocking<T: DeserializeOwned>(stream: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut body = vec![0; within_limit(u32::from_be_bytes(length) as usize)?];
    stream.read_exact(&mut body)?;
    decode(&body)
}

pub(crate) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Versioned<T> {
        version: u64,
        #[serde(flatten)]
        message: T,
    }
    let mut frame = vec![0; 4];
    serde_json::to_writer(&mut frame, &Versioned { version: VERSION, message })?;
    let length = within_limit(frame.len() - 4)? as u32;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    let unreadable = |error| invalid(format!("unreadable message: {error}"));
    let Versioned { version } = serde_json::from_slice(body).map_err(unreadable)?;
    if version != VERSION {
        return Err(invalid(format!("got protocol version {version}, but only {VERSION} is spoken here")));
    }
    serde_json::from_slice(body).map_err(unreadable)
}

fn within_limit(length: usize) -> io::Result<usize> {
    if length > MESSAGE_LIMIT {
        return Err(invalid(format!("a message of {length} bytes is over the limit of {MESSAGE_LIMIT}")));
    }
    Ok(length)
}

/// Sends one descriptor, on a byte of its own.
pub(crate) async fn send_descriptor(stream: &UnixStream, descriptor: BorrowedFd<'_>) -> io::Result<()> {
    let descriptors = [descriptor];
    let send = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        ancillary.push(SendAncillaryMessage::ScmRights(&descriptors));
        rustix::net::sendmsg(stream, &[IoSlice::new(&[0])], &mut ancillary, SendFlags::NOSIGNAL)?;
        Ok(())
    };
    stream.async_io(Interest::WRITABLE, send).await
}

/// Receives one descriptor, close-on-exec.
pub(crate) async fn receive_descriptor(stream: &UnixStream) -> io::Result<OwnedFd> {
    let receive = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let mut byte = [0];
        let buffers = &mut [IoSliceMut::new(&mut byte)];
        if rustix::net::recvmsg(stream, buffers, &mut ancillary, RecvFlags::CMSG_CLOEXEC)?.bytes == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let descriptor = ancillary.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        descriptor.ok_or_else(|| invalid("a descriptor did not arrive; is the open file limit too low?"))
    };
    stream.async_io(Interest::READABLE, receive).await
}

pub(crate) fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, message.into())
}

pub(crate) fn out_of_turn() -> io::Error {
    invalid("a message came out of turn")
}

pub(crate) fn check_state_length(length: u64) -> io::Result<usize> {
    if length > STATE_LIMIT {
        return Err(invalid(format!("a state of {length} bytes is over the limit of {STATE_LIMIT}")));
    }
    Ok(length as usize)
}

const MESSAGE_LIMIT: usize = 16 << 20;
const STATE_LIMIT: u64 = 1 << 30;
