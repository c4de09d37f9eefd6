//! What the ring knows of one socket. It outlives the socket until the kernel is done with it.
//!
//! A socket has at most one operation under way in each direction, so it reads one buffer ahead and no more.

use std::{
    mem,
    os::fd::{AsRawFd, OwnedFd},
    task::Waker,
};

use io_uring::{cqueue, opcode, squeue, types::Fd};
use rustix::{event::PollFlags, io::Errno, net::SendFlags};

use super::Buffers;

pub(super) struct Slot {
    /// Taken when the socket is dropped.
    pub(super) socket: Option<OwnedFd>,
    pub(super) is_dropped: bool,
    pub(super) is_queued: bool,

    pub(super) input: Input,
    /// Received, and not yet read from `read` on.
    pub(super) inbox: Vec<u8>,
    pub(super) read: usize,
    pub(super) reader: Option<Waker>,

    pub(super) output: Output,
    /// Written, and not yet with the kernel.
    pub(super) outbox: Vec<u8>,
    pub(super) writer: Option<Waker>,
}

/// Where bytes come from once the inbox is empty.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Input {
    /// A plain call may find some.
    Direct,
    Wanted(Operation),
    UnderWay(Operation),
    Ended,
    Failed(Errno),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Output {
    /// The outbox is empty, and a plain call may find room.
    Free,
    Wanted(Operation),
    UnderWay(Operation),
    Failed(Errno),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Receive,
    AwaitInput,
    Send,
    AwaitRoom,
}

impl Slot {
    /// How many entries one call of [`Self::prepare`] can make.
    pub(super) const MAX_ENTRIES: usize = 2;

    pub(super) fn new(socket: OwnedFd) -> Self {
        Self {
            socket: Some(socket),
            is_dropped: false,
            is_queued: false,
            input: Input::Wanted(Operation::Receive),
            inbox: Vec::new(),
            read: 0,
            reader: None,
            output: Output::Free,
            outbox: Vec::new(),
            writer: None,
        }
    }

    /// Makes the entries for what is wanted or, once the socket is dropped, for calling off what is under way.
    #[inline]
    pub(super) fn prepare(&mut self, key: usize, mut push: impl FnMut(squeue::Entry)) {
        let Some(socket) = self.socket.as_ref().filter(|_| !self.is_dropped) else {
            for operation in self.under_way().into_iter().flatten() {
                push(opcode::AsyncCancel::new(operation.tag(key)).build().user_data(NO_TAG));
            }
            return;
        };
        let socket = Fd(socket.as_raw_fd());
        if let Output::Wanted(operation) = self.output {
            self.output = Output::UnderWay(operation);
            push(operation.entry(socket, &self.outbox).user_data(operation.tag(key)));
        }
        if let Input::Wanted(operation) = self.input
            && self.inbox.is_empty()
        {
            self.input = Input::UnderWay(operation);
            push(operation.entry(socket, &[]).user_data(operation.tag(key)));
        }
    }

    /// Takes an operation's result, and returns whether another is wanted at once.
    #[inline]
    pub(super) fn complete(&mut self, done: Operation, entry: &cqueue::Entry, buffers: &mut Buffers) -> bool {
        let result = usize::try_from(entry.result()).map_err(|_| Errno::from_raw_os_error(-entry.result()));
        if let Operation::Send | Operation::AwaitRoom = done {
            self.output = if done == Operation::Send { self.sent(result, buffers) } else { Output::Free };
            self.writer.take().into_iter().for_each(Waker::wake);
            return matches!(self.output, Output::Wanted(_)) && !self.is_dropped;
        }
        if let Some(id) = cqueue::buffer_select(entry.flags()) {
            #[expect(unsafe_code)]
            // SAFETY: the result of a receive is the number of bytes in the buffer that it names.
            let filled = unsafe { buffers.take_filled(id, result.unwrap_or(0)) };
            (self.inbox, self.read) = (filled, 0);
        }
        self.input = match result {
            _ if done == Operation::AwaitInput => Input::Direct,
            Ok(0) => Input::Ended,
            Ok(Buffers::SIZE) | Err(Errno::NOBUFS | Errno::AGAIN | Errno::INTR) => Input::Direct,
            // The reader queues it, when it has emptied the inbox.
            Ok(_) => Input::Wanted(Operation::Receive),
            Err(error) => Input::Failed(error),
        };
        self.reader.iter().for_each(Waker::wake_by_ref);
        false
    }

    #[inline]
    pub(super) fn is_finished(&self) -> bool {
        self.is_dropped && !self.is_queued && self.under_way() == [None, None]
    }

    pub(super) fn under_way(&self) -> [Option<Operation>; 2] {
        [
            if let Input::UnderWay(operation) = self.input { Some(operation) } else { None },
            if let Output::UnderWay(operation) = self.output { Some(operation) } else { None },
        ]
    }

    #[inline]
    fn sent(&mut self, result: Result<usize, Errno>, buffers: &mut Buffers) -> Output {
        if let Some(length) = result.ok().filter(|&length| length < self.outbox.len()) {
            self.outbox.drain(..length);
            return Output::Wanted(Operation::Send);
        }
        buffers.give_back(mem::take(&mut self.outbox));
        result.map_or_else(Output::Failed, |_| Output::Free)
    }
}

impl Operation {
    #[inline]
    pub(super) fn from_tag(tag: u64) -> Option<(usize, Self)> {
        const ALL: [Operation; 4] =
            [Operation::Receive, Operation::AwaitInput, Operation::Send, Operation::AwaitRoom];
        (tag != NO_TAG).then(|| (tag as usize / 4, ALL[tag as usize % 4]))
    }

    #[inline]
    fn tag(self, key: usize) -> u64 {
        key as u64 * 4 + self as u64
    }

    #[inline]
    fn entry(self, socket: Fd, outbox: &[u8]) -> squeue::Entry {
        let await_event = |event: PollFlags| opcode::PollAdd::new(socket, event.bits().into()).build();
        match self {
            Self::Receive => opcode::Recv::new(socket, std::ptr::null_mut(), 0)
                .buf_group(Buffers::GROUP)
                .ioprio(POLL_FIRST)
                .build()
                .flags(squeue::Flags::BUFFER_SELECT),
            Self::Send => opcode::Send::new(socket, outbox.as_ptr(), outbox.len() as u32)
                .flags(SendFlags::NOSIGNAL.bits() as i32)
                .build(),
            Self::AwaitInput => await_event(PollFlags::IN),
            Self::AwaitRoom => await_event(PollFlags::OUT),
        }
    }
}

const NO_TAG: u64 = u64::MAX;
/// `IORING_RECVSEND_POLL_FIRST`: the socket has just been emptied, so do not try it before waiting.
const POLL_FIRST: u16 = 1;
