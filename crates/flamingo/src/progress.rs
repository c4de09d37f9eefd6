//! Shows on a terminal how far a run is.

use std::{
    io::{IsTerminal, Write, stderr},
    time::{Duration, Instant},
};

/// One line on a terminal's stderr, which is gone when this is dropped.
pub(crate) struct Progress {
    /// Unknown while traffic is streamed.
    total: Option<u64>,
    started: Instant,
    /// `None` if stderr is no terminal.
    next_draw: Option<Instant>,
}

impl Progress {
    pub(crate) fn new(total: Option<u64>) -> Self {
        Self { total, started: Instant::now(), next_draw: stderr().is_terminal().then(Instant::now) }
    }

    pub(crate) fn show(&mut self, done: u64) {
        if self.next_draw.is_none_or(|next| Instant::now() < next) {
            return;
        }
        self.next_draw = Some(Instant::now() + Duration::from_millis(100));
        let seconds = self.started.elapsed().as_secs_f64();
        let (bar, of) = match self.total {
            Some(total) => ("=".repeat((done * WIDTH / total.max(1)) as usize), format!(" of {total}")),
            None => (" ".repeat((seconds * 10.0) as usize % (WIDTH as usize - 2)) + "<=>", String::new()),
        };
        let (rate, width) = (done as f64 / seconds.max(0.1), WIDTH as usize);
        _ = write!(stderr(), "\r[{bar:width$}] {done}{of}, {rate:.0} a second\x1b[K");
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.next_draw.is_some() {
            _ = write!(stderr(), "\r\x1b[K");
        }
    }
}

const WIDTH: u64 = 30;
