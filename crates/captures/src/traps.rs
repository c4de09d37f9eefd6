//! Catches live requests for `phasegate capture`. While no trap is set, a request reads one flag.

use std::{
    any::TypeId,
    collections::VecDeque,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use arc_swap::ArcSwap;
use phasegate_config::{CohortShares, Site};
use phasegate_engine::{Run, config::Source, trace::Trace};
use phasegate_http_head::{Length, Version, path};
use phasegate_module::{
    Text,
    config::{ConfigError, Setup, Spanned},
    host::{Compiler, Erased, Exchange},
    input::Facts,
    stage,
};
use phasegate_net::Fault;
use phasegate_rules::When;
use phasegate_telemetry::{Reason, log};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Capture,
    effects::{Effect, EffectResult},
    fate::Fate,
    inputs::{Failure, Inputs, Message, Octets, Tls},
};
use phasegate_peer::Peer;

/// The steps of a capture. Each answers at once, so that none holds up a reload.
#[derive(Debug, Deserialize, Serialize)]
#[serde(tag = "step", rename_all = "snake_case")]
#[non_exhaustive]
pub enum CaptureCommand {
    /// The answer is the trap's number.
    Set {
        /// Which requests, in the language of `when`.
        expression: String,
        /// How many.
        count: usize,
    },
    /// The answer is the next [`Capture`], or null. A trap that nobody collects from goes away.
    Collect {
        /// Its number.
        trap: u64,
    },
    /// Drops the trap with what it holds.
    Remove {
        /// Its number.
        trap: u64,
    },
}

/// The traps that are set. Only the main thread changes the list.
#[derive(Default)]
pub struct Traps {
    is_armed: AtomicBool,
    list: ArcSwap<Vec<Arc<Trap>>>,
}

struct Trap {
    number: u64,
    when: When,
    /// Whether the expression has to wait for the response.
    reads_response: bool,
    is_full: AtomicBool,
    state: Mutex<State>,
}

struct State {
    room: usize,
    /// Not yet redacted.
    caught: VecDeque<Capture>,
    collected_at: Instant,
}

/// What a request that may be caught keeps from its arrival.
struct Watch {
    traps: Vec<Arc<Trap>>,
    inputs: Inputs,
    received: Exchange,
}

impl Traps {
    #[inline]
    pub fn is_armed(&self) -> bool {
        self.is_armed.load(Relaxed)
    }

    /// Gives `run` a trace if a trap may want it. Its client is identified, and its head not yet edited.
    #[cold]
    #[inline(never)]
    pub fn watch(&self, peer: &Peer, run: &mut Run, body: Result<Length, u16>) {
        let (Ok(length), None) = (body, peer.probe) else { return };
        let mut received = run.exchange.clone();
        path::normalize(received.request.raw_path(), &mut received.path);
        received.client_certificate = peer.tls.as_ref().and_then(|tls| tls.certificate.clone());
        received.now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let may_want = |trap: &&Arc<Trap>| {
            !trap.is_full.load(Relaxed) && (trap.reads_response || trap.when.holds(Facts::new(&received)))
        };
        let traps: Vec<_> = self.list.load().iter().filter(may_want).cloned().collect();
        if traps.is_empty() {
            return;
        }
        let inputs = Inputs {
            request_id: received.id.clone(),
            peer: peer.address,
            tls: peer.tls.as_ref().map(|tls| Tls {
                hello: tls.hello.as_deref().cloned(),
                server_name: tls.server_name.clone(),
                certificate: tls.certificate.as_deref().map(Into::into),
            }),
            head: head_of(&received),
            is_http2: received.request.version == Version::Http2,
            is_http3: received.request.version == Version::Http3,
            is_streamed: length == Length::Unknown,
            ..Inputs::default()
        };
        let mut trace = Trace::full();
        trace.attachment = Some(Box::new(Watch { traps, inputs, received }));
        run.trace = Some(Box::new(trace));
    }

    fn change(&self, change: impl FnOnce(&mut Vec<Arc<Trap>>)) {
        let mut list = Vec::clone(&self.list.load());
        change(&mut list);
        let is_armed = !list.is_empty();
        self.list.store(Arc::new(list));
        self.is_armed.store(is_armed, Relaxed);
    }

    fn remove(&self, number: u64) {
        self.change(|list| list.retain(|trap| trap.number != number));
    }

    fn find(&self, number: u64) -> Option<Arc<Trap>> {
        self.list.load().iter().find(|trap| trap.number == number).cloned()
    }
}

/// Gives a watched request that has ended to the traps that want it.
#[cold]
#[inline(never)]
pub fn hand_in(
    shares: &CohortShares,
    run: &mut Run,
    site: Option<&Site>,
    legacy: Option<Reason>,
    fault: Option<&Fault>,
) {
    let Some(mut trace) = run.trace.take() else { return };
    let Some(Ok(watch)) = trace.attachment.take().map(|attachment| attachment.downcast::<Watch>()) else {
        return;
    };
    let Watch { mut traps, mut inputs, mut received } = *watch;
    received.response.clone_from(&run.exchange.response);
    traps.retain(|trap| {
        !trap.is_full.load(Relaxed) && (!trap.reads_response || trap.when.holds(Facts::new(&received)))
    });
    if traps.is_empty() {
        return;
    }

    // The exchange has a time of its own only if the zone has phases.
    inputs.time = received.now.max(run.exchange.now);
    inputs.body.0 = std::mem::take(&mut trace.body.0);
    inputs.body_ended = trace.body.1;
    let effect = |(module, asks, reply): &(&str, String, Option<_>)| {
        Some(Effect {
            module: module.to_string(),
            asks: asks.clone(),
            result: EffectResult::of(reply.as_ref()?),
        })
    };
    inputs.effects = trace.effects.iter().filter_map(effect).collect();
    inputs.upstream = trace.upstream.as_ref().map(|head| Message::of(head, None));
    inputs.later_upstreams = trace.later_upstreams.iter().map(|head| Message::of(head, None)).collect();
    let is_refusal = !trace.was_forwarded && trace.refusal.is_some() && legacy.is_none();
    inputs.failure =
        fault.filter(|_| is_refusal).map(|it| Failure { status: it.status(), why: it.to_string() });
    inputs.shares = Some(shares.shares.clone());

    let outcome = Fate { run, trace: &trace, site, legacy, failure: inputs.failure.as_ref() }.outcome();
    let capture = Capture::new(inputs, outcome, std::mem::take(&mut trace.steps));
    for trap in traps {
        let mut state = trap.state();
        if state.room > 0 {
            state.room -= 1;
            state.caught.push_back(capture.clone());
        }
        trap.is_full.store(state.room == 0, Relaxed);
    }
}

/// Carries out one step of a capture.
pub async fn obey_capture(traps: &Arc<Traps>, command: CaptureCommand) -> Result<Value, String> {
    match command {
        CaptureCommand::Set { expression, count } => {
            set(traps, expression, count).map(|number| json!(number))
        }
        CaptureCommand::Collect { trap } => {
            let trap = traps
                .find(trap)
                .ok_or("the capture has ended: the process was replaced, or nobody collected")?;
            trap.state().collected_at = Instant::now();
            let Some(mut capture) = trap.state().caught.pop_front() else { return Ok(Value::Null) };
            let redact = move || {
                capture.redact();
                json!(capture)
            };
            tokio::task::spawn_blocking(redact).await.map_err(|error| error.to_string())
        }
        CaptureCommand::Remove { trap } => {
            traps.remove(trap);
            Ok(Value::Null)
        }
    }
}

fn set(traps: &Arc<Traps>, expression: String, count: usize) -> Result<u64, String> {
    if !(1..=MAX_COUNT).contains(&count) {
        return Err(format!("a capture takes from 1 to {MAX_COUNT} requests"));
    } else if traps.list.load().len() >= MAX_TRAPS {
        return Err(format!("{MAX_TRAPS} captures are running already, which is the limit"));
    }
    let (when, reads_response) = compile(&expression).map_err(|error| {
        let span = error.span_within().unwrap_or(0..expression.len());
        Source::new("expression", &expression).diagnose(&Spanned::new((), span).error(error)).to_string()
    })?;
    let state = Mutex::new(State { room: count, caught: VecDeque::new(), collected_at: Instant::now() });
    let number = fastrand::u64(..1 << 53);
    let trap = Trap { number, when, reads_response, is_full: AtomicBool::new(false), state };
    traps.change(|list| list.push(Arc::new(trap)));
    log::info(format_args!("a capture has begun, with a count of {count}"));

    let traps = traps.clone();
    tokio::task::spawn_local(async move {
        while traps.find(number).is_some_and(|trap| trap.state().collected_at.elapsed() < LEASE) {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        traps.remove(number);
        log::info(format_args!("a capture has ended"));
    });
    Ok(number)
}

/// Also says whether the expression reads the response.
fn compile(expression: &str) -> Result<(When, bool), ConfigError> {
    struct NoZone;

    impl Compiler for NoZone {
        fn zone(&self) -> &str {
            ""
        }

        fn upstreams(&self) -> &[Text] {
            &[]
        }

        fn find_shared(&mut self, _: TypeId, _: &[u8]) -> Option<Arc<Erased>> {
            None
        }

        fn keep_shared(&mut self, _: TypeId, _: &[u8], _: &Arc<Erased>) {}
    }

    let source = Spanned::new(expression.to_owned(), 0..expression.len());
    match When::compile::<stage::Normalize>(Some(&source), &mut Setup::new(&mut NoZone)) {
        Ok(when) => Ok((when, false)),
        Err(_) => Ok((When::compile::<stage::Log>(Some(&source), &mut Setup::new(&mut NoZone))?, true)),
    }
}

impl Trap {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The bytes that came, or for a head that did not come as HTTP/1, the same in that form.
fn head_of(exchange: &Exchange) -> Octets {
    let request = &exchange.request;
    if !request.headers.received().is_empty() {
        return request.headers.received().into();
    }
    let version = if request.version == Version::Http10 { Version::Http10 } else { Version::Http11 };
    let mut head = format!("{} {} {}\r\n", request.method, request.target, version.as_str()).into_bytes();
    request.headers.iter().for_each(|line| head.extend([line.name, b": ", line.value, b"\r\n"].concat()));
    Octets([&head[..], b"\r\n"].concat())
}

const MAX_COUNT: usize = 100;
const MAX_TRAPS: usize = 8;
/// How long a trap outlives a command that was killed.
const LEASE: Duration = Duration::from_secs(10);
