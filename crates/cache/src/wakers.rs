//! Wakes the tasks that wait for a body or a fetch.

use std::task::Waker;

/// The tasks, on any thread, that wait for one thing to change.
#[derive(Default)]
pub(crate) struct Wakers {
    waiting: Vec<Waker>,
    round: u64,
}

/// The round in which a task has signed up. It is always polled with the same waker.
pub(crate) type Ticket = Option<u64>;

impl Wakers {
    /// However often a task is polled between two changes, it is listed once.
    pub(crate) fn add(&mut self, ticket: &mut Ticket, waker: &Waker) {
        if ticket.replace(self.round) != Some(self.round) {
            self.waiting.push(waker.clone());
        }
    }

    pub(crate) fn wake(&mut self) {
        self.round += 1;
        std::mem::take(&mut self.waiting).into_iter().for_each(Waker::wake);
    }
}
