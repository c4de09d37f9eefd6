//! Carries the access log's lines from the workers to its file.

use std::{
    fs::{File, OpenOptions},
    io::{self, Write},
    mem,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    time::Duration,
};

use rustix::fs::OFlags;

use super::{AccessEntry, LogFormat, log};

/// Workers append lines to buffers of their own, and one thread writes those out. If the disk or the pipe cannot
/// keep up, lines are dropped and counted; a worker never waits.
pub(crate) struct AccessLog {
    buffers: Arc<Buffers>,
    jobs: Sender<Job>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum LogTarget {
    Stdout,
    File(PathBuf),
}

impl LogTarget {
    pub(crate) fn open(&self) -> io::Result<Box<dyn Write + Send>> {
        let Self::File(path) = self else { return Ok(Box::new(io::stdout())) };
        // Opening a pipe that nobody reads would wait for ever.
        let nonblocking = OFlags::NONBLOCK.bits() as i32;
        let file: File =
            OpenOptions::new().create(true).append(true).mode(0o640).custom_flags(nonblocking).open(path)?;
        rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
        Ok(Box::new(file))
    }
}

impl std::fmt::Display for LogTarget {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Stdout => f.write_str("stdout"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

struct Buffers {
    workers: Box<[Buffer]>,
    dropped: AtomicU64,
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
    Use(Option<Box<dyn Write + Send>>),
    Flush(Sender<()>),
}

impl AccessLog {
    pub(crate) fn start(workers: usize) -> io::Result<Self> {
        let buffers = Arc::new(Buffers {
            workers: (0..workers).map(|_| Buffer::default()).collect(),
            dropped: 0.into(),
        });
        let ((jobs, inbox), shared) = (mpsc::channel(), buffers.clone());
        std::thread::Builder::new().name("access-log".into()).spawn(move || write_out(&shared, &inbox))?;
        Ok(Self { buffers, jobs })
    }

    /// Sends later lines to `output`.
    pub(crate) fn switch(&self, output: Option<Box<dyn Write + Send>>) {
        _ = self.jobs.send(Job::Use(output));
    }

    pub(crate) fn write(&self, worker: usize, format: LogFormat, entry: &AccessEntry<'_>) {
        self.write_with(worker, |buffer| entry.write(format, buffer));
    }

    /// Has `write` append one whole line.
    pub(crate) fn write_with(&self, worker: usize, write: impl FnOnce(&mut Vec<u8>)) {
        let mut buffer = self.buffers.workers[worker].lock();
        if buffer.len() < BUFFER_SIZE {
            write(&mut buffer);
        } else {
            self.buffers.dropped.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.buffers.dropped.load(Relaxed)
    }

    /// Waits briefly for what has been logged to be written.
    pub(crate) fn flush(&self) {
        let (done, wait) = mpsc::channel();
        _ = self.jobs.send(Job::Flush(done));
        _ = wait.recv_timeout(Duration::from_secs(2));
    }
}

fn write_out(buffers: &Buffers, jobs: &Receiver<Job>) {
    let (mut output, mut lines) = (None::<Box<dyn Write + Send>>, Vec::new());
    loop {
        let job =
            if output.is_some() { jobs.recv_timeout(INTERVAL) } else { jobs.recv().map_err(Into::into) };
        if let Some(output) = &mut output {
            for buffer in &buffers.workers {
                mem::swap(&mut *buffer.lock(), &mut lines);
                let mut unwritten = &lines[..];
                if let Err(error) = write_lines(output, &mut unwritten) {
                    buffers
                        .dropped
                        .fetch_add(unwritten.iter().filter(|&&byte| byte == b'\n').count() as u64, Relaxed);
                    log::error(format_args!("cannot write the access log: {error}"));
                }
                lines.clear();
            }
        }
        match job {
            Ok(Job::Use(new)) => output = new,
            Ok(Job::Flush(done)) => _ = done.send(()),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

/// A draining generation writes to the same place. Writes of whole lines that fit a pipe's atomic size cannot be
/// torn by its writes. After an error, `lines` is what was not written.
fn write_lines(output: &mut impl Write, lines: &mut &[u8]) -> io::Result<()> {
    while !lines.is_empty() {
        let fitting = lines[..lines.len().min(PIPE_BUF)].iter().rposition(|&byte| byte == b'\n');
        let end =
            fitting.or_else(|| lines.iter().position(|&byte| byte == b'\n')).map_or(lines.len(), |at| at + 1);
        output.write_all(&lines[..end])?;
        *lines = &lines[end..];
    }
    output.flush()
}

/// For each worker: some 200,000 lines a second.
const BUFFER_SIZE: usize = 4 << 20;
const INTERVAL: Duration = Duration::from_millis(50);
const PIPE_BUF: usize = 4096;
