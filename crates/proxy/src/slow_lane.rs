//! Where a worker's costly work queues, so that no amount of it holds up a cheap request for long.
//!
//! A runtime gives every ready task a turn before it looks at the sockets again. With a thousand responses to compress, each
//! step of another request would wait for a thousand turns. This lets only one through between two looks.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    rc::{Rc, Weak},
    task::{Context, Poll, Waker},
};

/// A place in the queue.
pub(crate) struct Turn(Rc<Place>);

/// The part of a round that a turn takes.
#[derive(Clone, Copy)]
pub(crate) enum Work {
    /// A piece of a body goes through transforms.
    Transform = 8,
    /// One of a burst of requests begins.
    Start = 1,
}

struct Place {
    work: Work,
    has_come: Cell<bool>,
    task: Waker,
}

impl Turn {
    /// Joins the queue. The task of `cx` is woken when it is its turn.
    pub(crate) fn queue(cx: &Context<'_>, work: Work) -> Self {
        let place = Rc::new(Place { work, has_come: Cell::new(false), task: cx.waker().clone() });
        QUEUE.with_borrow_mut(|queue| {
            if queue.is_empty() {
                tokio::task::spawn_local(call_turns());
            }
            queue.push_back(Rc::downgrade(&place));
        });
        Self(place)
    }

    pub(crate) fn has_come(&self) -> bool {
        self.0.has_come.get()
    }

    pub(crate) async fn wait(work: Work) {
        let mut turn = None;
        std::future::poll_fn(|cx| match turn.get_or_insert_with(|| Self::queue(cx, work)).has_come() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        })
        .await;
    }
}

/// Runs while the queue has anyone in it.
async fn call_turns() {
    loop {
        // Unlike a plain wake-up, this lets the worker look at its sockets first.
        tokio::task::yield_now().await;
        let is_empty = QUEUE.with_borrow_mut(|queue| {
            let mut given = 0;
            while given < ROUND
                && let Some(place) = queue.pop_front()
            {
                if let Some(place) = place.upgrade() {
                    given += place.work as u32;
                    place.has_come.set(true);
                    place.task.wake_by_ref();
                }
            }
            queue.is_empty()
        });
        if is_empty {
            return;
        }
    }
}

thread_local! {
    static QUEUE: RefCell<VecDeque<Weak<Place>>> = RefCell::default();
}

const ROUND: u32 = 8;
