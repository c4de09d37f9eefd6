//! What one NGINX worker keeps: the requests under way, and what they share.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    ffi::c_void,
    fmt::Write,
    mem::ManuallyDrop,
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
};

use foldhash::HashMap;
use phasegate_engine::Event;

use crate::{
    config::Config,
    effects::{Effects, Host},
    nginx::{self, Level, Nginx},
    request::Request,
    step::{Hook, Step},
};

#[derive(Default)]
pub(crate) struct Worker {
    /// By [`Nginx::key`], which unlike `ngx.ctx` outlasts an internal redirect.
    requests: HashMap<usize, Box<Request>>,
    #[expect(clippy::vec_box, reason = "the boxes move to and from `requests`")]
    spare: Vec<Box<Request>>,
    effects: Effects,
    /// Not yet taken, by family, module and label.
    metrics: BTreeMap<(Family, &'static str, &'static str), u64>,
    /// The last text that was given to Lua.
    text: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Family {
    Events,
    Failures,
}

impl Worker {
    pub(crate) fn enter(&mut self, config: &Rc<Config>, nginx: Nginx, hook: Hook) -> Step<'_> {
        let may_begin = match hook {
            Hook::Rewrite => config.has_rewrite_phases,
            Hook::Access | Hook::ErrorPage | Hook::HeaderFilter => true,
            Hook::BodyFilter | Hook::Log => false,
        };
        let is_new = !self.requests.contains_key(&nginx.key());
        if is_new && !may_begin {
            return Step::Done;
        }
        if is_new && let Err(step) = self.begin(config, nginx) {
            // A request that has a response already is past refusing.
            return if matches!(hook, Hook::Rewrite | Hook::Access) { step } else { Step::Done };
        }
        self.resume(nginx, |request, host| request.enter(host, hook, is_new))
    }

    pub(crate) fn resume<'a>(
        &'a mut self,
        nginx: Nginx,
        call: impl FnOnce(&'a mut Request, Host<'_>) -> Step<'a>,
    ) -> Step<'a> {
        let Some(request) = self.requests.get_mut(&nginx.key()) else { return Step::Broken };
        call(request, Host { nginx, effects: &self.effects })
    }

    fn end(&mut self, key: usize) {
        let Some(mut request) = self.requests.remove(&key) else { return };
        request.finish();
        for (module, event) in &request.run.events {
            let complain = |what: std::fmt::Arguments<'_>| {
                nginx::log(None, Level::Error, format_args!("{}: module {module} {what}", request.title()));
            };
            let (family, label) = match event {
                Event::Metric(name) => (Family::Events, *name),
                Event::EffectFailed(_) => (Family::Failures, "effect"),
                Event::Panicked(message) => {
                    complain(format_args!("panicked: {message}"));
                    (Family::Failures, "panic")
                }
                Event::Misbehaved(what) => {
                    complain(format_args!("{what}"));
                    (Family::Failures, "output")
                }
                _ => continue,
            };
            *self.metrics.entry((family, module, label)).or_default() += 1;
        }
        if self.spare.len() < MAX_SPARE && request.recycle() {
            self.spare.push(request);
        }
    }

    pub(crate) fn value(&mut self, config: &Config, nginx: Nginx, name: &str) -> Step<'_> {
        match config.values.read(name, self.requests.get(&nginx.key()).map(|request| &request.run)) {
            Ok(Some(json)) => Step::Text(self.keep(json)),
            Ok(None) => Step::Done,
            Err(message) => Step::Misuse(self.keep(message)),
        }
    }

    pub(crate) fn supply(&mut self, config: &Rc<Config>, nginx: Nginx, name: &str, json: &[u8]) -> Step<'_> {
        // Where that fails, no module runs to miss the value.
        if !self.requests.contains_key(&nginx.key()) {
            _ = self.begin(config, nginx);
        }
        let run = self.requests.get_mut(&nginx.key()).map(|request| &mut request.run);
        match config.values.write(name, json, run) {
            Ok(()) => Step::Done,
            Err(message) => Step::Misuse(self.keep(message)),
        }
    }

    pub(crate) fn log_fields(&mut self, nginx: Nginx) -> Step<'_> {
        let mut fields = BTreeMap::<String, String>::new();
        for (module, event) in self.requests.get(&nginx.key()).iter().flat_map(|it| &it.run.events) {
            if let Event::LogField(key, value) = event {
                let field = fields.entry(format!("{module}.{key}"));
                field.and_modify(|text| *text = format!("{text}, {value}")).or_insert(value.to_string());
            }
        }
        Step::Text(self.keep(serde_json::to_string(&fields).unwrap_or_default()))
    }

    pub(crate) fn take_metrics(&mut self) -> Step<'_> {
        let mut lines = String::new();
        for ((family, module, label), count) in std::mem::take(&mut self.metrics) {
            let (family, key) = match family {
                Family::Events => ("phasegate_module_events_total", "event"),
                Family::Failures => ("phasegate_module_failures_total", "reason"),
            };
            let label = label.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            _ = writeln!(lines, r#"{family}{{module="{module}",{key}="{label}"}} {count}"#);
        }
        Step::Text(self.keep(lines))
    }

    /// Holds `text` until Lua has copied it.
    pub(crate) fn keep(&mut self, text: String) -> &[u8] {
        self.text = text;
        self.text.as_bytes()
    }

    /// An error is what becomes of a request that no zone takes.
    fn begin(&mut self, config: &Rc<Config>, nginx: Nginx) -> Result<(), Step<'static>> {
        if nginx.is_subrequest() {
            return Err(Step::Done);
        }
        // Not the Host header: NGINX has chosen its server by this, which a request line can override.
        let host = nginx.variable("host");
        let unknown = if config.options.passes_unknown_hosts { Step::Done } else { Step::Exit(404) };
        let site = config.find(host, &mut self.text).ok_or(unknown)?;
        let mut request = match self.spare.pop() {
            Some(mut request) => {
                request.config = config.clone();
                request.site = site.clone();
                request
            }
            None => Box::new(Request::new(config.clone(), site.clone())),
        };
        request.read(nginx, host).map_err(Step::Exit)?;
        nginx.watch_for_end(request_ended).map_err(|_| Step::Broken)?;
        self.requests.insert(nginx.key(), request);
        Ok(())
    }
}

/// NGINX calls this as it frees a request, however that ended.
extern "C" fn request_ended(key: *mut c_void) {
    with_worker(|worker| worker.end(key.addr()));
}

/// Calls it with this thread's worker. `None` if it panics.
pub(crate) fn with_worker<T>(call: impl FnOnce(&mut Worker) -> T) -> Option<T> {
    guarded(|| WORKER.with(|worker| call(&mut worker.borrow_mut())))
}

/// Logs a panic, and gives `None` for it.
pub(crate) fn guarded<T>(call: impl FnOnce() -> T) -> Option<T> {
    let report = |panic: Box<dyn std::any::Any + Send>| {
        let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref().map(String::as_str));
        nginx::log(None, Level::Error, format_args!("panicked: {}", text.unwrap_or("(no message)")));
        // A payload of another type could panic again as it is dropped.
        if text.is_none() {
            std::mem::forget(panic);
        }
    };
    catch_unwind(AssertUnwindSafe(call)).map_err(report).ok()
}

thread_local! {
    // Never dropped: at exit, what it holds may outlive the NGINX that it would call.
    static WORKER: ManuallyDrop<RefCell<Worker>> = ManuallyDrop::default();
}

/// Ended requests that are kept for their memory.
const MAX_SPARE: usize = 256;
