//! Workers append spans to queues of their own, and one thread posts those to the collector. If it cannot keep up,
//! spans are dropped and counted; a worker never waits.

use std::{
    io, mem,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use http::Response;
use phasegate_http_head::syntax;
use phasegate_net::{Current, read_piece, unpin, within};
use tokio::{
    runtime::LocalOptions,
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{Tracing, otlp};
use crate::{
    log,
    samples::{Family, Samples},
};

pub struct Exporter {
    shared: Arc<Shared>,
    /// Started by the first span.
    thread: OnceLock<Option<JoinHandle<()>>>,
}

struct Shared {
    tracing: Current<Option<Arc<Tracing>>>,
    queues: Box<[Queue]>,
    has_a_batch: Notify,
    stopping: CancellationToken,
    exported: AtomicU64,
    dropped: AtomicU64,
    failed: AtomicU64,
}

#[derive(Default)]
#[repr(align(64))]
struct Queue(Mutex<Batch>);

#[derive(Default)]
struct Batch {
    spans: Vec<u8>,
    count: u64,
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, Batch> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Exporter {
    pub fn new(tracing: Current<Option<Arc<Tracing>>>, workers: usize) -> Self {
        let shared = Shared {
            tracing,
            queues: (0..workers).map(|_| Queue::default()).collect(),
            has_a_batch: Notify::new(),
            stopping: CancellationToken::new(),
            exported: 0.into(),
            dropped: 0.into(),
            failed: 0.into(),
        };
        Self { shared: shared.into(), thread: OnceLock::new() }
    }

    /// Queues the spans that `write` appends and counts: all of them, or none.
    pub fn add(&self, worker: usize, tracing: &Arc<Tracing>, write: impl FnOnce(&mut Vec<u8>) -> u64) {
        self.thread.get_or_init(|| self.start(tracing.clone()));
        let mut queue = self.shared.queues[worker].lock();
        let before = queue.spans.len();
        let count = write(&mut queue.spans);
        if queue.spans.len() > QUEUE_SIZE {
            queue.spans.truncate(before);
            self.shared.dropped.fetch_add(count, Relaxed);
            return;
        }
        queue.count += count;
        if before < BATCH_SIZE && queue.spans.len() >= BATCH_SIZE {
            self.shared.has_a_batch.notify_one();
        }
    }

    /// Sends what is queued, waiting briefly for the collector. Nothing is sent after this.
    pub fn finish(&self) {
        self.shared.stopping.cancel();
        let Some(Some(thread)) = self.thread.get() else { return };
        let give_up = Instant::now() + LAST_WAIT;
        while !thread.is_finished() {
            if Instant::now() > give_up {
                return log::warn(format_args!("the collector did not take the last spans in time"));
            }
            thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn collect(&self, samples: &mut Samples) {
        let Shared { tracing, exported, dropped, failed, .. } = &*self.shared;
        if self.thread.get().is_some() || tracing().is_some() {
            for (result, count) in [("exported", exported), ("dropped", dropped), ("failed", failed)] {
                samples.add(Family::Spans, &[("result", result)], count.load(Relaxed));
            }
        }
    }

    fn start(&self, tracing: Arc<Tracing>) -> Option<JoinHandle<()>> {
        let shared = self.shared.clone();
        let complain = |error| log::error(format_args!("cannot start exporting spans: {error}"));
        let run = move || match tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build_local(LocalOptions::default())
        {
            Ok(runtime) => runtime.block_on(shared.run(tracing)),
            Err(error) => complain(error),
        };
        let run = || {
            unpin();
            run()
        };
        thread::Builder::new().name("spans".into()).spawn(run).map_err(complain).ok()
    }
}

impl Shared {
    async fn run(&self, mut tracing: Arc<Tracing>) {
        let mut is_last = false;
        while !is_last {
            _ = self.stopping.run_until_cancelled(timeout(INTERVAL, self.has_a_batch.notified())).await;
            is_last = self.stopping.is_cancelled();
            let mut batch = Batch::default();
            for (at, queue) in self.queues.iter().enumerate() {
                let mut taken = mem::take(&mut *queue.lock());
                batch.spans.append(&mut taken.spans);
                batch.count += taken.count;
                if batch.spans.len() >= BATCH_SIZE || (at + 1 == self.queues.len() && batch.count > 0) {
                    self.export(mem::take(&mut batch), &mut tracing).await;
                }
            }
        }
    }

    /// `tracing` follows reloads. If one turns tracing off, what is left still goes to the last collector.
    async fn export(&self, batch: Batch, tracing: &mut Arc<Tracing>) {
        let mut pauses = RETRY_AFTER.into_iter();
        let why = loop {
            if let Some(current) = (self.tracing)() {
                *tracing = current;
            }
            let (why, asked) = match within(TIMEOUT, post(tracing, &batch.spans)).await {
                Ok(answer) if answer.status().is_success() => {
                    let rejected = otlp::rejected_spans(answer.body()).unwrap_or(0).min(batch.count);
                    self.exported.fetch_add(batch.count - rejected, Relaxed);
                    return self.give_up(rejected, tracing, "it rejected them");
                }
                Ok(answer) => {
                    let why = format!("status {}", answer.status().as_u16());
                    // The statuses after which OTLP allows another try.
                    if !matches!(answer.status().as_u16(), 429 | 502..=504) {
                        break why;
                    }
                    (why, answer.headers().get("retry-after").and_then(|it| syntax::decimal(it.as_bytes())))
                }
                Err(error) => (error.to_string(), None),
            };
            let Some(pause) = pauses.next().filter(|_| !self.stopping.is_cancelled()) else { break why };
            let pause = Duration::from_secs(asked.unwrap_or(0).clamp(pause, MAX_RETRY_AFTER));
            self.stopping.run_until_cancelled(sleep(pause)).await;
        };
        self.give_up(batch.count, tracing, &why);
    }

    fn give_up(&self, count: u64, tracing: &Tracing, why: &str) {
        if count > 0 {
            self.failed.fetch_add(count, Relaxed);
            log::warn(format_args!("cannot export {count} spans to {}: {why}", tracing.endpoint.authority()));
        }
    }
}

/// Returns the response, with the start of its body.
async fn post(tracing: &Tracing, spans: &[u8]) -> io::Result<Response<Vec<u8>>> {
    // A hardened systemd unit hides the first.
    let places = ["/proc/sys/kernel/hostname", "/etc/hostname"];
    let host = places.iter().find_map(|path| std::fs::read_to_string(path).ok()).unwrap_or_default();
    let resource = [
        ("service.name", &*tracing.service_name),
        ("service.version", env!("CARGO_PKG_VERSION")),
        ("host.name", host.trim()),
    ];
    let request = tracing.request.clone().map(|()| otlp::export_request(&resource, spans).into());
    let (head, mut body) = tracing.client.send(request).await?.into_parts();
    let mut start = Vec::new();
    while start.len() < ANSWER_READ && read_piece(&mut body, &mut start).await.unwrap_or(false) {}
    Ok(Response::from_parts(head, start))
}

/// For each worker.
const QUEUE_SIZE: usize = 4 << 20;
/// This much is sent without waiting for the interval.
const BATCH_SIZE: usize = 512 << 10;
const INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
/// In seconds, before each further try.
const RETRY_AFTER: [u64; 2] = [1, 3];
const MAX_RETRY_AFTER: u64 = 30;
const LAST_WAIT: Duration = Duration::from_secs(3);
/// A longer answer costs its connection.
const ANSWER_READ: usize = 4096;
