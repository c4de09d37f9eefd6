//! Messages for the operator, on stderr. Logging never blocks: past 100 lines a second, or when stderr is stuck,
//! lines are dropped and counted.

use std::{
    cell::{Cell, RefCell},
    fmt,
    io::Write,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc::{SyncSender, sync_channel},
    },
    time::Duration,
};

use phasegate_net::uptime;
use phasegate_redact::{Form, redact};

/// For what an operator did or must know of. It is not held to the rate.
pub fn info(message: fmt::Arguments<'_>) {
    send("info", &message.to_string());
}

/// Like [`info`], for a config error, which spans lines and has been redacted.
pub fn report(level: &str, text: &str) {
    enqueue(format!("{:.3} {level}: {text}\n", jiff::Timestamp::now()).into());
}

/// Writes what another process has printed, as it is.
pub fn pass_on(output: &[u8]) {
    enqueue(output.into());
}

pub fn warn(message: fmt::Arguments<'_>) {
    if within_rate() {
        send("warning", &message.to_string());
    }
}

pub fn error(message: fmt::Arguments<'_>) {
    if within_rate() {
        send("error", &message.to_string());
    }
}

/// Lines that were not written.
pub fn dropped() -> u64 {
    DROPPED.load(Relaxed)
}

/// Waits briefly for what has been logged to be written.
pub fn flush() {
    let (done, wait) = sync_channel(1);
    if WRITER.try_send(Job::Flush(done)).is_ok() {
        _ = wait.recv_timeout(Duration::from_secs(1));
    }
}

/// Keeps panics on workers off stderr, which could block. Whoever catches one logs it.
pub fn catch_panic_reports() {
    let default = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| match CATCHES_PANICS.get() {
        true => {
            let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
            LAST_PANIC.set(Some((place, panic.payload_as_str().unwrap_or("").into())));
        }
        false => default(panic),
    }));
}

/// Says whether this thread is a worker, whose panics are caught and logged.
pub fn expect_panics_caught(is_worker: bool) {
    CATCHES_PANICS.set(is_worker);
}

/// Where this thread's last panic happened, as ` at FILE:LINE`.
pub fn take_panic_place() -> String {
    LAST_PANIC.take().map(|(place, _)| place).unwrap_or_default()
}

/// Logs a panic that is ending the current task.
pub fn report_stray_panic() {
    if std::thread::panicking()
        && let Some((place, message)) = LAST_PANIC.take()
    {
        error(format_args!("a connection's task panicked{place}: {message}"));
    }
}

/// Hides secrets. Escapes control characters, so that a client's text cannot start a line of its own.
fn send(level: &str, message: &str) {
    let mut text = String::new();
    for character in redact(Form::Words, message).chars().take(MAX_LINE) {
        if character.is_control() { text.extend(character.escape_default()) } else { text.push(character) }
    }
    report(level, &text);
}

fn enqueue(line: Vec<u8>) {
    if WRITER.try_send(Job::Write(line)).is_err() {
        DROPPED.fetch_add(1, Relaxed);
    }
}

/// The rate is each thread's own.
fn within_rate() -> bool {
    let second = uptime().as_secs();
    let (last, count) = RATE.get();
    let count = if second == last { count + 1 } else { 1 };
    RATE.set((second, count));
    if count > LINES_PER_SECOND {
        DROPPED.fetch_add(1, Relaxed);
    }
    count <= LINES_PER_SECOND
}

enum Job {
    Write(Vec<u8>),
    Flush(SyncSender<()>),
}

static WRITER: LazyLock<SyncSender<Job>> = LazyLock::new(|| {
    let (sender, jobs) = sync_channel(1024);
    _ = std::thread::Builder::new().name("log".into()).spawn(move || {
        let mut is_torn = false;
        for job in jobs {
            match job {
                Job::Write(line) => {
                    // A write that failed may have left half a line.
                    let start: &[u8] = if is_torn { b"\n" } else { b"" };
                    is_torn = std::io::stderr().write_all(&[start, &line].concat()).is_err();
                    DROPPED.fetch_add(is_torn.into(), Relaxed);
                }
                Job::Flush(done) => _ = done.send(()),
            }
        }
    });
    sender
});

static DROPPED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static RATE: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
    static CATCHES_PANICS: Cell<bool> = const { Cell::new(false) };
    static LAST_PANIC: RefCell<Option<(String, String)>> = const { RefCell::new(None) };
}

const LINES_PER_SECOND: u64 = 100;
const MAX_LINE: usize = 2000;
