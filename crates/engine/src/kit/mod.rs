//! Runs modules from a TOML snippet and a request, with no sockets.
//!
//! The kit is a host like the proxy, on the same engine. Its upstream, its pages and its clock are the test's.
//!
//! ```
//! # use phasegate_engine::kit::{Response, Test};
//! # use phasegate_module::prelude::*;
//! # #[derive(Deserialize)] struct Blocklist { prefixes: Vec<String> }
//! # impl Module for Blocklist {
//! #     const NAME: &str = "blocklist"; const ON_FAILURE: Fail = Fail::Closed;
//! #     type Config = Self; type Phases = (Block,);
//! #     fn compile(config: Self, _: &mut Setup) -> Result<Self, ConfigError> { Ok(config) }
//! # }
//! # struct Block;
//! # impl Phase for Block {
//! #     type Module = Blocklist; type Stage = stage::Protect; type Inputs = (Path,); type Outputs = (Respond,);
//! #     fn run(zone: &Blocklist, mut cx: Cx<Self>) {
//! #         if zone.prefixes.iter().any(|p| cx.get(Path).starts_with(p)) { cx.emit(Respond::new(403)) }
//! #     }
//! # }
//! let mut test = Test::new::<Blocklist>(r#"prefixes = ["/admin"]"#);
//! test.upstream(Response::new(200).body("hello"));
//!
//! assert_eq!(test.get("/x/../admin").status, 403);
//! assert_eq!(test.get("/cart").body, "hello");
//! ```

mod messages;

use std::{collections::HashMap, time::Duration};

use crate::{Place, config::FileBytes};
pub use messages::{Forwarded, Outcome, Request, Response};
use phasegate_http_head::Known;
use phasegate_module::effect::OwnEffect;
use phasegate_module::{
    Bytes, Module,
    config::Url,
    effect::{Failed, Fetch, Fetched, FindFile},
    host::{Ask, Reply},
};

use crate::{
    Counters, Event, Modules, Need, Plan, Run,
    config::{Source, ZoneCompiler, no_files},
};

/// One zone, named `test`, with the upstreams `app` and `other`. Its requests get the ids `r1`, `r2` and so on.
pub struct Test {
    plan: Plan,
    run: Run,
    counters: Counters,
    upstream: Response,
    pages: HashMap<Url, Response>,
    files: HashMap<String, Bytes>,
    services: HashMap<&'static str, Service>,
    /// Those of the requests that are [held](Self::hold).
    places: Vec<Place>,
    is_holding: bool,
    now: Duration,
    sent: u64,
    has_legacy: bool,
}

/// From a question in JSON to its reply.
type Service = Box<dyn FnMut(&[u8]) -> Option<Vec<u8>>>;

impl Test {
    /// A zone with the one module `M`, whose table holds `toml`.
    ///
    /// # Panics
    /// With the message that `phasegate check` would give, if the config is wrong.
    #[track_caller]
    pub fn new<M: Module>(toml: &str) -> Self {
        expect_valid(Self::try_new::<M>(toml))
    }

    /// Like [`Self::new`], but returns the message, for testing a module's config errors.
    pub fn try_new<M: Module>(toml: &str) -> Result<Self, String> {
        Self::try_with_files::<M>(toml, &[])
    }

    /// Like [`Self::try_new`], with files for the module to read, each as its path and its contents.
    pub fn try_with_files<M: Module>(toml: &str, files: &[(&str, &[u8])]) -> Result<Self, String> {
        Self::compile(Modules::new().module::<M>(), toml, Some(M::NAME), files)
    }

    /// A zone with several modules. `toml` has a table for each, such as `[firewall]`.
    ///
    /// # Panics
    /// If the config or the list is wrong.
    #[track_caller]
    pub fn with_modules(modules: Modules, toml: &str) -> Self {
        expect_valid(Self::compile(modules, toml, None, &[]))
    }

    /// Like [`Self::with_modules`], with files as for [`Self::try_with_files`], and the message if the config is wrong.
    pub fn try_with_modules(modules: Modules, toml: &str, files: &[(&str, &[u8])]) -> Result<Self, String> {
        Self::compile(modules, toml, None, files)
    }

    /// Sets what the upstream answers from now on. At first that is 200 with the body `upstream`.
    pub fn upstream(&mut self, response: Response) -> &mut Self {
        self.upstream = response;
        self
    }

    /// Sets what a `Fetch` of `url` gets. Any other URL is unreachable.
    ///
    /// # Panics
    /// If `url` is not a URL.
    #[track_caller]
    pub fn page(&mut self, url: &str, response: Response) -> &mut Self {
        self.pages.insert(url.parse().expect("a page needs a valid URL"), response);
        self
    }

    /// Puts a file in the upstream `other`, which is also a folder, for `FindFile`. `path` is as the module asks for it.
    pub fn file(&mut self, path: &str, bytes: impl Into<Bytes>) -> &mut Self {
        self.files.insert(path.into(), bytes.into());
        self
    }

    /// Sets what a `Call` of `E` gets. `None` fails it, as does an effect without this.
    pub fn effect<E: OwnEffect>(
        &mut self,
        mut answer: impl FnMut(E) -> Option<E::Reply> + 'static,
    ) -> &mut Self {
        let service =
            move |json: &[u8]| serde_json::to_vec(&answer(serde_json::from_slice(json).ok()?)?).ok();
        self.services.insert(E::NAME, Box::new(service));
        self
    }

    /// Like [`Self::send`], but the request counts as in flight until [`Self::release`].
    pub fn hold(&mut self, request: Request) -> Outcome {
        self.is_holding = true;
        let outcome = self.send(request);
        self.is_holding = false;
        outcome
    }

    /// Ends the requests that are [held](Self::hold).
    pub fn release(&mut self) -> &mut Self {
        self.places.clear();
        self
    }

    /// Gives the zone a legacy proxy, so that requests can [fall back](Outcome::fell_back).
    pub fn legacy(&mut self) -> &mut Self {
        self.has_legacy = true;
        self
    }

    /// Moves the clock, which starts at 1,700,000,000 seconds after the Unix epoch.
    pub fn advance(&mut self, time: Duration) -> &mut Self {
        self.now += time;
        self
    }

    /// Sends a `GET` for `target`.
    pub fn get(&mut self, target: &str) -> Outcome {
        self.send(Request::get(target))
    }

    /// Sends `request` through every phase.
    pub fn send(&mut self, request: Request) -> Outcome {
        self.sent += 1;
        self.run.reset();
        self.run.can_fall_back = self.has_legacy;
        request.fill(&mut self.run.exchange);
        self.run.exchange.id = format!("r{}", self.sent);
        self.run.exchange.now = self.now;
        match self.run.admit() {
            Ok(()) => {
                self.run.exchange.request.headers.remove_connection_options();
                self.run.start(&self.plan);
            }
            Err(status) => self.run.refuse(&self.plan, status),
        }
        let mut outcome = Outcome::default();
        loop {
            match self.run.advance(&self.plan) {
                Need::Body(_) => {
                    self.run.exchange.body = request.body.clone();
                    self.run.exchange.body_ended = true;
                }
                Need::Effect(module, ask) => self.perform(module, ask, &mut outcome),
                Need::Upstream => self.forward(&mut outcome),
                Need::Send => self.deliver(&mut outcome),
                Need::Legacy(_) => {
                    outcome.fell_back = true;
                    break;
                }
                Need::Done => break,
            }
        }
        outcome.dispatched.extend(self.run.take_dispatches().map(|it| it.fetch));
        for (module, event) in self.run.events.drain(..) {
            match event {
                Event::Metric(name) => outcome.metrics.push(name),
                Event::LogField(key, value) => {
                    outcome.log_fields.push((format!("{module}.{key}"), value.to_string()))
                }
                Event::Panicked(fault) | Event::Misbehaved(fault) => {
                    outcome.faults.push(format!("{module}: {fault}"))
                }
                Event::BadRedirect(why) => outcome.faults.push(why),
                Event::EffectFailed(_) => {}
            }
        }
        outcome
    }

    fn compile(
        modules: Modules,
        toml: &str,
        only: Option<&str>,
        files: &[(&str, &[u8])],
    ) -> Result<Self, String> {
        let mut compiler = ZoneCompiler::new(modules.into_registry().map_err(|error| error.to_string())?);
        compiler.set_upstreams(vec!["app".into(), "other".into()]);
        compiler.set_folders(["other".into()]);
        let source = Source::new("test.toml", toml);
        let mut document = source.parse().map_err(|error| error.to_string())?;
        if let Some(name) = only {
            document = document.nest_under(name);
        }
        let mut read = |path: &str| match files.iter().find(|(name, _)| *name == path) {
            Some(&(name, bytes)) => Ok(FileBytes { name: name.into(), bytes: Bytes::copy_from_slice(bytes) }),
            None => no_files(path),
        };
        let plan = compiler
            .plan("test", document.root(), None, &mut read)
            .and_then(|plan| compiler.check_fields(&plan).map(|()| plan))
            .map_err(|error| source.diagnose(&error).to_string())?;
        Ok(Self {
            plan,
            run: Run::default(),
            counters: Counters::new(100_000, [0, 0]),
            upstream: Response::new(200).body("upstream"),
            pages: HashMap::new(),
            files: HashMap::new(),
            services: HashMap::new(),
            places: Vec::new(),
            is_holding: false,
            now: Duration::from_secs(1_700_000_000),
            sent: 0,
            has_legacy: false,
        })
    }

    fn perform(&mut self, module: &str, ask: Ask, outcome: &mut Outcome) {
        let reply = match ask {
            Ask::Count(count) if count.is_in_flight() => {
                Reply::Counted(self.run.count_in_flight(&self.counters, "test", module, &count))
            }
            Ask::Compute(ask) => phasegate_host_services::compute(&ask),
            Ask::Errand(_) => Reply::Failed(phasegate_module::effect::Failed::Refused),
            Ask::Call(call) => {
                let json = self.services.get_mut(call.name).and_then(|service| service(&call.json));
                json.map_or(Reply::Failed(Failed::Unreachable), |json| Reply::Called(json.into()))
            }
            Ask::Count(count) => Reply::Counted(self.counters.count("test", module, &count, self.now)),
            Ask::Verify(ask) => Reply::Verified(phasegate_host_services::verify(&ask)),
            Ask::FindFile(ask) => match (self.files.get(&ask.path), ask.max_size) {
                (Some(file), Some(max_size)) if file.len() > max_size => Reply::Failed(Failed::TooLarge),
                (file, None) => FindFile::reply(file.map(|_| Bytes::new())),
                (file, Some(_)) => FindFile::reply(file.cloned()),
            },
            Ask::Fetch(fetch) => {
                let reply = self.fetch(&fetch).map_or_else(Reply::Failed, Reply::Fetched);
                outcome.fetches.push(fetch);
                reply
            }
        };
        self.run.reply(&self.plan, reply);
    }

    fn fetch(&self, fetch: &Fetch) -> Result<Fetched, Failed> {
        fetch.head().ok_or(Failed::Refused)?;
        let page = self.pages.get(&fetch.url).ok_or(Failed::Unreachable)?;
        let body = match page.body.len() <= fetch.max_size {
            true => page.body.clone(),
            false if fetch.drops_large_body => Vec::new(),
            false => return Err(Failed::TooLarge),
        };
        Ok(Fetched::new(page.head.status, page.head.headers.clone(), body.into()))
    }

    fn forward(&mut self, outcome: &mut Outcome) {
        let upstream = self.run.upstream.as_deref().unwrap_or("app").trim_start_matches('@');
        outcome.forwarded = Some(Forwarded::new(&self.run.exchange.request, upstream));
        outcome.is_authenticated = self.run.exchange.had_credentials;
        outcome.cache.clone_from(&self.run.exchange.cache);
        let response = &mut self.run.exchange.response;
        response.clone_from(&self.upstream.head);
        if !response.forbids_body() {
            response.headers.set_known(Known::ContentLength, self.upstream.body.len().to_string());
        }
        self.run.upstream_answered(&self.plan);
    }

    /// Transforms get the body a byte at a time, as they may from a real upstream.
    fn deliver(&mut self, outcome: &mut Outcome) {
        let mut body = self.run.answer.as_deref().unwrap_or(&self.upstream.body).to_vec();
        if !self.run.transforms.is_empty() {
            let original = std::mem::take(&mut body);
            for (piece, is_last) in original.chunks(1).map(|byte| (byte, false)).chain([(&[][..], true)]) {
                match self.run.transforms.feed(piece, is_last) {
                    Ok(piece) => body.extend_from_slice(piece),
                    Err(failed) => {
                        self.run.events.push((failed.module, Event::Panicked(failed.message)));
                        break;
                    }
                }
            }
        }
        outcome.set_response(&self.run.exchange.response, body);
        if self.is_holding {
            self.places.append(&mut self.run.take_places());
        }
        self.run.finish(&self.plan);
    }
}

#[track_caller]
fn expect_valid(test: Result<Test, String>) -> Test {
    match test {
        Ok(test) => test,
        Err(error) => panic!("{error}"),
    }
}
