//! What the ring knows of one socket. It outlives the socket until the kernel is done with it.
//!
//! A socket has at most one operation under way in each direction. A receive ends with its first buffer, which is the
//! back-pressure. Once messages have proved small it goes on receiving, and is called off when they stop being so.
//!
//! A send never waits in the kernel, which would give it a thread of its own once the peer has sent a FIN.

use std::{
    mem,
    os::fd::{AsRawFd, OwnedFd},
    task::Waker,
};

use io_uring::{cqueue, opcode, squeue, types::Fd};
use rustix::{event::PollFlags, io::Errno, net::SendFlags};

use super::buffers::Buffers;
use crate::socket::buffer::{SMALL, give_back};

pub(super) struct Slot {
    /// Taken when the socket is dropped.
    pub(crate) socket: Option<OwnedFd>,
    pub(super) is_dropped: bool,
    pub(super) is_queued: bool,

    pub(crate) input: Input,
    /// Received, and not yet read from `read` on.
    pub(crate) inbox: Vec<u8>,
    pub(crate) read: usize,
    pub(crate) reader: Option<Waker>,
    pace: Pace,

    pub(crate) output: Output,
    /// Written, and not yet with the kernel.
    pub(super) outbox: Vec<u8>,
    pub(super) writer: Option<Waker>,
    watch: Watch,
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

/// How the last bytes came.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pace {
    Unknown,
    Trickle,
    /// The receive that is under way must be called off.
    Flood,
}

/// How room is waited for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Watch {
    Once,
    /// The peer's FIN ends every single wait at once, whatever it is for. A lasting wait reports only changes.
    Lasting,
    /// The lasting wait has found room, and must be called off.
    Over,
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

    pub(crate) fn new(socket: OwnedFd) -> Self {
        Self {
            socket: Some(socket),
            is_dropped: false,
            is_queued: false,
            input: Input::Wanted(Operation::Receive),
            inbox: Vec::new(),
            read: 0,
            reader: None,
            pace: Pace::Unknown,
            output: Output::Free,
            outbox: Vec::new(),
            writer: None,
            watch: Watch::Once,
        }
    }

    /// Makes the entries for what is wanted or, once the socket is dropped, for calling off what is under way.
    #[inline]
    pub(crate) fn prepare(&mut self, key: usize, mut push: impl FnMut(squeue::Entry)) {
        let call_off =
            |operation: Operation| opcode::AsyncCancel::new(operation.tag(key)).build().user_data(NO_TAG);
        let Some(socket) = self.socket.as_ref().filter(|_| !self.is_dropped) else {
            return self.under_way().into_iter().flatten().map(call_off).for_each(push);
        };
        let socket = Fd(socket.as_raw_fd());
        match self.output {
            Output::Wanted(operation) => {
                self.output = Output::UnderWay(operation);
                push(self.entry(operation, socket).user_data(operation.tag(key)));
            }
            Output::UnderWay(operation) if self.watch == Watch::Over => push(call_off(operation)),
            _ => {}
        }
        match self.input {
            Input::Wanted(operation) if self.inbox.is_empty() => {
                self.input = Input::UnderWay(operation);
                push(self.entry(operation, socket).user_data(operation.tag(key)));
            }
            Input::UnderWay(operation) if self.pace == Pace::Flood => push(call_off(operation)),
            _ => {}
        }
    }

    #[inline]
    fn entry(&self, operation: Operation, socket: Fd) -> squeue::Entry {
        let await_event = |event: PollFlags| opcode::PollAdd::new(socket, event.bits().into());
        match operation {
            Operation::Receive if self.pace == Pace::Trickle => {
                opcode::RecvMulti::new(socket, Buffers::GROUP).build()
            }
            Operation::Receive => opcode::Recv::new(socket, std::ptr::null_mut(), 0)
                .buf_group(Buffers::GROUP)
                .build()
                .flags(squeue::Flags::BUFFER_SELECT),
            Operation::Send => opcode::Send::new(socket, self.outbox.as_ptr(), self.outbox.len() as u32)
                .flags((SendFlags::NOSIGNAL | SendFlags::DONTWAIT).bits() as i32)
                .build(),
            Operation::AwaitInput => await_event(PollFlags::IN).build(),
            Operation::AwaitRoom => await_event(PollFlags::OUT).multi(self.watch == Watch::Lasting).build(),
        }
    }

    /// Takes an operation's result, and returns whether another is wanted at once.
    #[inline]
    pub(crate) fn complete(&mut self, done: Operation, entry: &cqueue::Entry, buffers: &mut Buffers) -> bool {
        let result = usize::try_from(entry.result()).map_err(|_| Errno::from_raw_os_error(-entry.result()));
        if let Operation::Send | Operation::AwaitRoom = done {
            self.output = match done {
                Operation::Send => self.sent(result),
                _ => self.waited(result, cqueue::more(entry.flags())),
            };
            if let Output::Free | Output::Failed(_) = self.output {
                self.writer.take().into_iter().for_each(Waker::wake);
            }
            return (matches!(self.output, Output::Wanted(_)) || self.watch == Watch::Over)
                && !self.is_dropped;
        }
        if let Some(id) = cqueue::buffer_select(entry.flags()) {
            #[expect(unsafe_code)]
            // SAFETY: the result of a receive is the number of bytes in the buffer that it names.
            let filled = unsafe { buffers.take_filled(id, result.unwrap_or(0)) };
            self.received(filled);
        }
        self.reader.iter().for_each(Waker::wake_by_ref);
        if cqueue::more(entry.flags()) {
            return self.pace == Pace::Flood;
        }
        let is_flood = self.pace == Pace::Flood;
        if is_flood {
            self.pace = Pace::Unknown;
        }
        self.input = match result {
            _ if done == Operation::AwaitInput => Input::Direct,
            Ok(0) => Input::Ended,
            // The reader queues it, when it has emptied the inbox.
            Ok(_) if !is_flood => Input::Wanted(Operation::Receive),
            Ok(_) | Err(Errno::NOBUFS | Errno::CANCELED | Errno::AGAIN | Errno::INTR) => Input::Direct,
            Err(error) => Input::Failed(error),
        };
        false
    }

    #[inline]
    fn received(&mut self, filled: Vec<u8>) {
        if self.inbox.is_empty() {
            self.inbox = filled;
            self.read = 0;
        } else {
            self.inbox.extend_from_slice(&filled);
            give_back(filled);
        }
        let is_flood = self.pace == Pace::Flood || self.inbox.len() >= SMALL;
        self.pace = if is_flood { Pace::Flood } else { Pace::Trickle };
    }

    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.is_dropped && !self.is_queued && self.under_way() == [None, None]
    }

    pub(super) fn under_way(&self) -> [Option<Operation>; 2] {
        [
            if let Input::UnderWay(operation) = self.input { Some(operation) } else { None },
            if let Output::UnderWay(operation) = self.output { Some(operation) } else { None },
        ]
    }

    #[inline]
    fn sent(&mut self, result: Result<usize, Errno>) -> Output {
        if result == Err(Errno::AGAIN) {
            return Output::Wanted(Operation::AwaitRoom);
        }
        if let Some(length) = result.ok().filter(|&length| length < self.outbox.len()) {
            self.outbox.drain(..length);
            return Output::Wanted(Operation::Send);
        }
        give_back(mem::take(&mut self.outbox));
        result.map_or_else(Output::Failed, |_| Output::Free)
    }

    fn waited(&mut self, events: Result<usize, Errno>, goes_on: bool) -> Output {
        let awaited = PollFlags::OUT | PollFlags::ERR | PollFlags::HUP;
        let is_in_vain = events.is_ok_and(|events| events & usize::from(awaited.bits()) == 0);
        if goes_on {
            if !is_in_vain {
                self.watch = Watch::Over;
            }
            return Output::UnderWay(Operation::AwaitRoom);
        }
        if is_in_vain || self.watch == Watch::Over {
            self.watch = Watch::Lasting;
        }
        match (is_in_vain, self.outbox.is_empty()) {
            (true, _) => Output::Wanted(Operation::AwaitRoom),
            (false, true) => Output::Free,
            (false, false) => Output::Wanted(Operation::Send),
        }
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
}

const NO_TAG: u64 = u64::MAX;
