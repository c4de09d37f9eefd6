//! Carries the access log's lines from the workers to its file.

mod files;
mod format;
mod syslog;

use std::{
    fs::{File, OpenOptions},
    io::{self, Write},
    mem,
    os::{
        fd::AsFd,
        unix::fs::{FileTypeExt, OpenOptionsExt},
    },
    path::PathBuf,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    time::Duration,
};

pub use files::LogFile;
pub use format::{AccessEntry, LogFormat, ServerUsed, UpstreamTimes};
use rustix::fs::{FlockOperation, OFlags, fcntl_lock};

use crate::log;

/// Workers append lines to buffers of their own, and one thread writes those out. If the disk or the pipe cannot
/// keep up, lines are dropped and counted; a worker never waits.
pub struct AccessLog {
    buffers: Arc<Buffers>,
    jobs: Sender<Job>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LogTarget {
    Stdout,
    Stderr,
    File(PathBuf),
    /// `HOST:PORT` or `unix:PATH`. Only [`AccessLog::open`] takes it.
    Syslog(String),
}

impl LogTarget {
    pub fn open(&self) -> io::Result<File> {
        let path = match self {
            Self::File(path) => path,
            Self::Stdout => return Ok(io::stdout().as_fd().try_clone_to_owned()?.into()),
            Self::Stderr => return Ok(io::stderr().as_fd().try_clone_to_owned()?.into()),
            Self::Syslog(_) => return Err(io::ErrorKind::Unsupported.into()),
        };
        // Opening a pipe that nobody reads would wait for ever.
        let nonblocking = OFlags::NONBLOCK.bits() as i32;
        let file: File =
            OpenOptions::new().create(true).append(true).mode(0o640).custom_flags(nonblocking).open(path)?;
        rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
        Ok(file)
    }
}

impl std::fmt::Display for LogTarget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Stdout => f.write_str("stdout"),
            Self::Stderr => f.write_str("stderr"),
            Self::Syslog(server) => write!(f, "at the syslog server {server}"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

struct Buffers {
    workers: Box<[Buffer]>,
    dropped: AtomicU64,
    files: files::Files,
}

#[derive(Default)]
#[repr(align(64))]
struct Buffer(Mutex<Vec<u8>>);

impl Buffer {
    fn lock(&self) -> MutexGuard<'_, Vec<u8>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

enum Job {
    Use(Option<File>),
    Flush(Sender<()>),
    /// A [`LogFile`] has been opened, or has a line that should not wait.
    Wake,
}

impl AccessLog {
    pub fn start(workers: usize) -> io::Result<Self> {
        let buffers = Arc::new(Buffers {
            workers: (0..workers).map(|_| Buffer::default()).collect(),
            dropped: 0.into(),
            files: files::Files::default(),
        });
        let (jobs, inbox) = mpsc::channel();
        let shared = buffers.clone();
        std::thread::Builder::new().name("access-log".into()).spawn(move || write_out(&shared, &inbox))?;
        Ok(Self { buffers, jobs })
    }

    /// Sends later lines to `output`.
    pub fn switch(&self, output: Option<File>) {
        _ = self.jobs.send(Job::Use(output));
    }

    pub fn write(&self, worker: usize, format: LogFormat, entry: &AccessEntry<'_>) {
        self.write_with(worker, |buffer| entry.write(format, buffer));
    }

    /// Has `write` append one whole line.
    pub fn write_with(&self, worker: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let mut buffer = self.buffers.workers[worker].lock();
        if buffer.len() < BUFFER_SIZE {
            write(&mut buffer);
        } else {
            self.buffers.dropped.fetch_add(1, Relaxed);
        }
    }

    pub fn dropped(&self) -> u64 {
        self.buffers.dropped.load(Relaxed)
    }

    /// Waits briefly for what has been logged to be written.
    pub fn flush(&self) {
        let (done, wait) = mpsc::channel();
        _ = self.jobs.send(Job::Flush(done));
        _ = wait.recv_timeout(Duration::from_secs(2));
    }
}

fn write_out(buffers: &Buffers, jobs: &Receiver<Job>) {
    let mut output = None::<Output>;
    let mut lines = Vec::new();
    let mut has_files = false;
    loop {
        let job = if output.is_some() || has_files {
            jobs.recv_timeout(INTERVAL)
        } else {
            jobs.recv().map_err(Into::into)
        };
        if let Some(output) = &mut output {
            for buffer in &buffers.workers {
                mem::swap(&mut *buffer.lock(), &mut lines);
                let mut unwritten = &lines[..];
                if let Err(error) = output.write_lines(&mut unwritten) {
                    buffers
                        .dropped
                        .fetch_add(unwritten.iter().filter(|&&byte| byte == b'\n').count() as u64, Relaxed);
                    log::error(format_args!("cannot write the access log: {error}"));
                }
                lines.clear();
            }
        }
        has_files = buffers.files.write_out(&mut lines, &buffers.dropped);
        match job {
            Ok(Job::Use(new)) => output = new.map(Output::new),
            Ok(Job::Flush(done)) => _ = done.send(()),
            Ok(Job::Wake) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

/// A draining generation writes to the same place.
struct Output {
    file: File,
    /// A pipe or a socket may take a write in parts, with another process's between them.
    is_stream: bool,
    /// A write has failed in the middle of a line.
    is_torn: bool,
}

impl Output {
    fn new(file: File) -> Self {
        let is_stream =
            file.metadata().is_ok_and(|it| it.file_type().is_fifo() || it.file_type().is_socket());
        Self { file, is_stream, is_torn: false }
    }

    /// After an error, `lines` is what was not written.
    fn write_lines(&mut self, lines: &mut &[u8]) -> io::Result<()> {
        // Unlike `flock`, this lock is each process's own, also on a descriptor that they share.
        let is_locked = self.is_stream
            && !lines.is_empty()
            && fcntl_lock(&self.file, FlockOperation::LockExclusive).is_ok();
        let written = self.write_in_pieces(lines);
        if is_locked {
            _ = fcntl_lock(&self.file, FlockOperation::Unlock);
        }
        written
    }

    /// Whole lines that fit a pipe's atomic size stay whole beside writers that take no lock, such as stderr's.
    fn write_in_pieces(&mut self, lines: &mut &[u8]) -> io::Result<()> {
        if self.is_torn && !lines.is_empty() {
            self.file.write_all(b"\n")?;
            self.is_torn = false;
        }
        while !lines.is_empty() {
            let fitting = lines[..lines.len().min(PIPE_BUF)].iter().rposition(|&byte| byte == b'\n');
            let end = fitting.or_else(|| lines.iter().position(|&byte| byte == b'\n'));
            match self.file.write(&lines[..end.map_or(lines.len(), |at| at + 1)]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(length) => {
                    self.is_torn = lines[length - 1] != b'\n';
                    *lines = &lines[length..];
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// For each worker: some 200,000 lines a second.
const BUFFER_SIZE: usize = 4 << 20;
const INTERVAL: Duration = Duration::from_millis(50);
const PIPE_BUF: usize = 4096;
