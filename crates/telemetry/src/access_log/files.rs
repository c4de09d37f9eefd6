//! The access logs and error logs that an nginx.conf names.

use std::{
    collections::HashMap,
    io, mem,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{AccessLog, BUFFER_SIZE, Buffer, LogTarget, Output, syslog::Syslog};
use crate::log;

/// One such log. It is written for as long as anyone holds it.
pub struct LogFile {
    /// One for each worker.
    lines: Box<[Buffer]>,
    outlet: Mutex<Outlet>,
}

enum Outlet {
    File(Output),
    Syslog(Syslog),
}

/// By target, so that the configs before and after a reload share one.
#[derive(Default)]
pub(super) struct Files(Mutex<HashMap<LogTarget, Arc<LogFile>>>);

impl AccessLog {
    /// Opens `target`. If it is open already, later lines go to the file that now has that name.
    pub fn open(&self, target: &LogTarget) -> io::Result<Arc<LogFile>> {
        let outlet = match target {
            LogTarget::Syslog(server) => Outlet::Syslog(Syslog::open(server)?),
            _ => Outlet::File(Output::new(target.open()?)),
        };
        let mut files = lock(&self.buffers.files.0);
        let file = match files.get(target) {
            Some(file) => {
                file.write_out(&mut Vec::new(), &self.buffers.dropped);
                *lock(&file.outlet) = outlet;
                file.clone()
            }
            None => {
                let lines = self.buffers.workers.iter().map(|_| Buffer::default()).collect();
                Arc::new(LogFile { lines, outlet: outlet.into() })
            }
        };
        files.insert(target.clone(), file.clone());
        self.wake();
        Ok(file)
    }

    /// Appends one whole line to `file`. Returns whether it is the first that waits.
    pub fn write_to(&self, worker: usize, file: &LogFile, line: &[u8]) -> bool {
        let mut lines = file.lines[worker].lock();
        if lines.len() < BUFFER_SIZE {
            lines.extend_from_slice(line);
        } else {
            self.buffers.dropped.fetch_add(1, Relaxed);
        }
        lines.len() == line.len()
    }

    /// Has the lines that wait written now, and not with the next batch.
    pub fn wake(&self) {
        _ = self.jobs.send(super::Job::Wake);
    }
}

impl Files {
    /// Returns whether any is still open. `spare` is empty memory.
    pub(super) fn write_out(&self, spare: &mut Vec<u8>, dropped: &AtomicU64) -> bool {
        let mut due = Vec::new();
        let mut files = lock(&self.0);
        files.retain(|_, file| {
            let is_held = Arc::strong_count(file) > 1;
            due.extend(file.lines.iter().any(|lines| !lines.lock().is_empty()).then(|| file.clone()));
            is_held
        });
        let has_any = !files.is_empty();
        drop(files);
        due.iter().for_each(|file| file.write_out(spare, dropped));
        has_any
    }
}

impl LogFile {
    fn write_out(&self, spare: &mut Vec<u8>, dropped: &AtomicU64) {
        let mut outlet = lock(&self.outlet);
        for lines in &self.lines {
            mem::swap(&mut *lines.lock(), spare);
            let mut unwritten = &spare[..];
            let written = match &mut *outlet {
                Outlet::File(output) => output.write_lines(&mut unwritten),
                Outlet::Syslog(syslog) => syslog.send_lines(&mut unwritten),
            };
            if let Err(error) = written {
                dropped.fetch_add(unwritten.iter().filter(|&&byte| byte == b'\n').count() as u64, Relaxed);
                log::error(format_args!("cannot write a log of nginx.conf: {error}"));
            }
            spare.clear();
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
