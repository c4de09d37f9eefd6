//! Runs blocking work on threads, while Lua sleeps and asks again.

use std::{
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

/// Blocking work on a thread of its own. Nothing can wake Lua from there, so it asks.
pub(crate) struct Job<T> {
    work: Option<Box<dyn FnOnce() -> T + Send>>,
    thread: Option<JoinHandle<T>>,
    made: Instant,
}

impl<T: Send + 'static> Job<T> {
    pub(super) fn new(work: impl FnOnce() -> T + Send + 'static) -> Self {
        Self { work: Some(Box::new(work)), thread: None, made: Instant::now() }
    }

    /// Starts it once `permit` gives what its thread is to hold. The inner `None` says that it could not start, or panicked.
    pub(super) fn poll<P: Send + 'static>(
        &mut self,
        permit: impl FnOnce() -> Option<P>,
    ) -> Option<Option<T>> {
        if self.work.is_some() {
            let (permit, work) = (permit()?, self.work.take()?);
            let run = move || {
                let _held = permit;
                work()
            };
            let Ok(thread) = thread::Builder::new().name("phasegate".into()).spawn(run) else {
                return Some(None);
            };
            self.thread = Some(thread);
        }
        Some(self.thread.take_if(|thread| thread.is_finished())?.join().ok())
    }

    /// How long it has been without a permit, if it still is.
    pub(super) fn in_line_for(&self) -> Option<Duration> {
        self.work.is_some().then(|| self.made.elapsed())
    }

    pub(super) fn pause(&self) -> Duration {
        pause_since(self.made)
    }
}

/// How long to sleep before asking again: asking adds at most an eighth to a long wait.
pub(super) fn pause_since(start: Instant) -> Duration {
    (start.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(50))
}
