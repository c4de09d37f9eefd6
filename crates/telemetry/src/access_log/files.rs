//! The further access logs that an nginx.conf names, each with its own format.

use std::{
    collections::HashMap,
    io, mem,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use super::{AccessLog, BUFFER_SIZE, Buffer, LogTarget, Output};
use crate::log;

/// One such file. It is written for as long as anyone holds it.
pub struct LogFile {
    lines: Buffer,
    output: Mutex<Output>,
}

/// By path, so that the configs before and after a reload share one.
#[derive(Default)]
pub(super) struct Files(Mutex<HashMap<PathBuf, Arc<LogFile>>>);

impl AccessLog {
    /// Opens `path`. If it is open already, later lines go to the file that now has that name.
    pub fn open(&self, path: &Path) -> io::Result<Arc<LogFile>> {
        let output = Output::new(match path.to_str() {
            // Under systemd it is a socket, which cannot be opened by its name.
            Some("/dev/stdout") => LogTarget::Stdout.open()?,
            _ => LogTarget::File(path.into()).open()?,
        });
        let mut files = lock(&self.buffers.files.0);
        let file = match files.get(path) {
            Some(file) => {
                file.write_out(&mut Vec::new(), &self.buffers.dropped);
                *lock(&file.output) = output;
                file.clone()
            }
            None => Arc::new(LogFile { lines: Buffer::default(), output: output.into() }),
        };
        files.insert(path.into(), file.clone());
        _ = self.jobs.send(super::Job::Wake);
        Ok(file)
    }

    /// Appends one whole line to `file`.
    pub fn write_to(&self, file: &LogFile, line: &[u8]) {
        let mut lines = file.lines.lock();
        if lines.len() < 4 * BUFFER_SIZE {
            lines.extend_from_slice(line);
        } else {
            self.buffers.dropped.fetch_add(1, Relaxed);
        }
    }
}

impl Files {
    /// Returns whether any is still open. `spare` is empty memory.
    pub(super) fn write_out(&self, spare: &mut Vec<u8>, dropped: &AtomicU64) -> bool {
        let mut due = Vec::new();
        let mut files = lock(&self.0);
        files.retain(|_, file| {
            let is_held = Arc::strong_count(file) > 1;
            due.extend((!file.lines.lock().is_empty()).then(|| file.clone()));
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
        let mut output = lock(&self.output);
        mem::swap(&mut *self.lines.lock(), spare);
        let mut unwritten = &spare[..];
        if let Err(error) = output.write_lines(&mut unwritten) {
            dropped.fetch_add(unwritten.iter().filter(|&&byte| byte == b'\n').count() as u64, Relaxed);
            log::error(format_args!("cannot write an access log: {error}"));
        }
        spare.clear();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
