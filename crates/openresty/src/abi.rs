//! The functions of `phasegate.h`. Each catches panics: unwinding into LuaJIT would end the worker.
//!
//! They trust their caller for the same things: `r` is the request that NGINX is handling, a config is from
//! [`load`] and not unloaded, data is as long as it is said to be, and a string ends in NUL.

use std::{
    ffi::{CStr, OsStr, c_char, c_int, c_void},
    mem::ManuallyDrop,
    os::unix::ffi::OsStrExt,
    ptr,
    rc::Rc,
    time::Duration,
};

use crate::{
    Bridge,
    config::Config,
    nginx::{self, Nginx, items},
    step::{Hook, Outcome, Step},
    support::Options,
    worker::{Worker, guarded, with_worker},
};

/// `phasegate_loading`
#[repr(C)]
pub struct Loading {
    path: *const c_char,
    options: Options,
    config: *const Config,
    error: Text,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Text {
    data: *const u8,
    length: usize,
}

impl Text {
    fn of(text: Option<&(impl AsRef<[u8]> + ?Sized)>) -> Self {
        let bytes = text.map(AsRef::as_ref);
        Self { data: bytes.map_or(ptr::null(), <[u8]>::as_ptr), length: bytes.map_or(0, <[u8]>::len) }
    }
}

#[repr(C)]
struct StepFields {
    number: f64,
    seconds: f64,
    data: Text,
    path: Text,
    query: Text,
    upstream: Text,
    target: Text,
    address: Text,
    server_name: Text,
}

impl StepFields {
    /// Returns the step's number in `phasegate.h`.
    fn fill(&mut self, step: Step<'_>) -> c_int {
        let (kind, number, time, data): (_, u64, _, &[u8]) = match step {
            Step::Done => return 0,
            Step::Broken => return 1,
            Step::Exit(status) => (2, status.into(), None, &[]),
            Step::Forward { path, query, upstream, target } => {
                self.path = Text::of(path);
                self.query = Text::of(query);
                self.upstream = Text::of(upstream);
                self.target = Text::of(target);
                return 3;
            }
            Step::Answer { status, body } => (4, status.into(), None, body),
            Step::Status(status) => (5, status.into(), None, &[]),
            Step::Write { piece, is_last } => (6, is_last.into(), None, piece),
            Step::Text(text) => (7, 0, None, text),
            Step::Misuse(message) => (8, 0, None, message),
            Step::Head => return 9,
            Step::Piece => return 10,
            Step::Body(length) => (11, length.min(u32::MAX as usize) as u64, None, &[]),
            Step::Count { key, window, limit } => (12, limit.unwrap_or(0), Some(window), key),
            Step::Sleep(time) => (13, 0, Some(time), &[]),
            Step::Connect { address, port, server_name, request, within } => {
                self.address = Text::of(Some(address));
                self.server_name = Text::of(server_name);
                (14, port.into(), Some(within), request)
            }
            Step::Receive => return 15,
        };
        self.number = number as f64;
        self.seconds = time.unwrap_or_default().as_secs_f64();
        self.data = Text::of(Some(data));
        kind
    }
}

/// The body of `phasegate_load`, which [`library!`](crate::library) writes.
pub fn load(bridge: fn() -> Bridge, loading: &mut Loading) -> bool {
    // SAFETY: only C can make a `Loading`, and it gives a string.
    let path = OsStr::from_bytes(unsafe { CStr::from_ptr(loading.path) }.to_bytes());
    let loaded =
        guarded(|| nginx::link().and_then(|()| Config::load(bridge(), path.as_ref(), loading.options)));
    match loaded.unwrap_or_else(|| Err("the library panicked".into())) {
        Ok(config) => loading.config = Rc::into_raw(Rc::new(config)),
        Err(error) => _ = with_worker(|worker| loading.error = Text::of(Some(worker.keep(error)))),
    }
    !loading.config.is_null()
}

#[unsafe(no_mangle)]
extern "C" fn phasegate_header() -> *const c_char {
    concat!(include_str!("phasegate.h"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn phasegate_unload(config: *const Config) {
    // SAFETY: this takes back the count that `load` gave out.
    guarded(|| drop(unsafe { Rc::from_raw(config) }));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn phasegate_enter(
    config: *const Config,
    r: *mut c_void,
    hook: c_int,
    step: &mut StepFields,
) -> c_int {
    // SAFETY: by the caller's promises.
    let (config, nginx) = unsafe { (borrow(config), Nginx::new(r)) };
    next_step(step, |worker| worker.enter(&config, nginx, Hook::ALL[hook as usize]))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn phasegate_head(
    r: *mut c_void,
    status: c_int,
    lines: *const Text,
    length: usize,
    step: &mut StepFields,
) -> c_int {
    // SAFETY: by the caller's promises.
    let (nginx, lines) = unsafe { (Nginx::new(r), items(lines, length)) };
    // SAFETY: the same.
    let read = |text: &Text| unsafe { items(text.data, text.length) };
    let headers = lines.as_chunks().0.iter().map(|[name, value]| (read(name), read(value)));
    next_step(step, |worker| worker.resume(nginx, |it, host| it.take_head(host, status as u16, headers)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn phasegate_piece(
    r: *mut c_void,
    data: *const u8,
    length: usize,
    is_last: bool,
    step: &mut StepFields,
) -> c_int {
    // SAFETY: by the caller's promises.
    let (nginx, piece) = unsafe { (Nginx::new(r), items(data, length)) };
    next_step(step, |worker| worker.resume(nginx, |it, _| it.transform(piece, is_last)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn phasegate_body(
    r: *mut c_void,
    data: *const u8,
    length: usize,
    step: &mut StepFields,
) -> c_int {
    // SAFETY: by the caller's promises.
    let (nginx, body) = unsafe { (Nginx::new(r), items(data, length)) };
    next_step(step, |worker| worker.resume(nginx, |it, host| it.take_body(host, body)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn phasegate_counted(
    r: *mut c_void,
    count: f64,
    left: f64,
    step: &mut StepFields,
) -> c_int {
    let resets_in = Duration::try_from_secs_f64(left).unwrap_or_default();
    // SAFETY: by the caller's promises.
    take_outcome(unsafe { Nginx::new(r) }, Outcome::Counted { count: count as u64, resets_in }, step)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn phasegate_woke(r: *mut c_void, step: &mut StepFields) -> c_int {
    // SAFETY: by the caller's promises.
    take_outcome(unsafe { Nginx::new(r) }, Outcome::Woke, step)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn phasegate_received(
    r: *mut c_void,
    data: *const u8,
    length: usize,
    step: &mut StepFields,
) -> c_int {
    // SAFETY: by the caller's promises.
    let (nginx, data) = unsafe { (Nginx::new(r), items(data, length)) };
    take_outcome(nginx, Outcome::Received(data), step)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn phasegate_failed(
    r: *mut c_void,
    why: *const c_char,
    was_connected: bool,
    step: &mut StepFields,
) -> c_int {
    // SAFETY: by the caller's promises.
    let (nginx, why) = unsafe { (Nginx::new(r), CStr::from_ptr(why).to_string_lossy()) };
    take_outcome(nginx, Outcome::Failed { why: &why, was_connected }, step)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn phasegate_value(
    config: *const Config,
    r: *mut c_void,
    name: *const c_char,
    step: &mut StepFields,
) -> c_int {
    // SAFETY: by the caller's promises.
    let (config, nginx, name) = unsafe { (borrow(config), Nginx::new(r), CStr::from_ptr(name)) };
    next_step(step, |worker| worker.value(&config, nginx, &name.to_string_lossy()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn phasegate_supply(
    config: *const Config,
    r: *mut c_void,
    name: *const c_char,
    json: *const c_char,
    step: &mut StepFields,
) -> c_int {
    // SAFETY: by the caller's promises.
    let (config, nginx, name, json) =
        unsafe { (borrow(config), Nginx::new(r), CStr::from_ptr(name), CStr::from_ptr(json)) };
    next_step(step, |worker| worker.supply(&config, nginx, &name.to_string_lossy(), json.to_bytes()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn phasegate_log_fields(r: *mut c_void, step: &mut StepFields) -> c_int {
    // SAFETY: by the caller's promises.
    let nginx = unsafe { Nginx::new(r) };
    next_step(step, |worker| worker.log_fields(nginx))
}

#[unsafe(no_mangle)]
extern "C" fn phasegate_take_metrics(step: &mut StepFields) -> c_int {
    next_step(step, Worker::take_metrics)
}

fn take_outcome(nginx: Nginx, outcome: Outcome<'_>, step: &mut StepFields) -> c_int {
    next_step(step, |worker| worker.resume(nginx, |it, host| it.take_outcome(host, outcome)))
}

/// What the step points at is the worker's, and stays in place until the next call.
fn next_step(fields: &mut StepFields, call: impl FnOnce(&mut Worker) -> Step<'_>) -> c_int {
    with_worker(|worker| fields.fill(call(worker))).unwrap_or_else(|| fields.fill(Step::Broken))
}

/// # Safety
/// `config` is from [`load`], and stays loaded while the result is used.
unsafe fn borrow(config: *const Config) -> ManuallyDrop<Rc<Config>> {
    // SAFETY: the count that this stands for is Lua's, and is not given up.
    ManuallyDrop::new(unsafe { Rc::from_raw(config) })
}
