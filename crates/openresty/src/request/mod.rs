//! One request, from the first hook that meets it until NGINX frees it.

mod arrival;
mod edits;
mod response;

use std::rc::Rc;

use phasegate_engine::{Need, Run};
use phasegate_http_head::Headers;
use phasegate_module::{effect::Failed, host::Reply, stage::StageId};

use crate::{
    config::{Config, Site},
    effects::{Asker, Begun, Effect, Host},
    nginx::{self, Level, Nginx, Side},
    step::{Hook, Outcome, Step},
};

pub(crate) struct Request {
    pub(crate) config: Rc<Config>,
    pub(crate) site: Rc<Site>,
    pub(crate) run: Run,
    /// The hook that is being served.
    hook: Hook,
    state: State,
    effect: Option<Effect>,
    /// The headers that modules were given, to tell what they changed: the request's, and then the response's.
    given: Headers,
    /// What the client said of itself that modules were not shown, and that NGINX still has.
    claims: Headers,
    /// The target or the status that NGINX has.
    given_target: String,
    given_status: u16,
    /// How much of the body Lua was asked for.
    body_wanted: usize,
    /// Room for a path that Lua is to set.
    path: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Phases before the upstream are left.
    Arrived,
    Forwarded,
    /// Lua was given a whole response to send.
    Answered,
    /// The head of NGINX's response is settled, and its body is to pass.
    Filtering,
    Logged,
}

impl Request {
    pub(crate) fn new(config: Rc<Config>, site: Rc<Site>) -> Self {
        Self {
            config,
            site,
            run: Run::default(),
            hook: Hook::default(),
            state: State::Arrived,
            effect: None,
            given: Headers::default(),
            claims: Headers::default(),
            given_target: String::new(),
            given_status: 0,
            body_wanted: 0,
            path: Vec::new(),
        }
    }

    /// A hook comes again after each internal redirect, but no phase runs twice.
    pub(crate) fn enter(&mut self, host: Host<'_>, hook: Hook, is_new: bool) -> Step<'_> {
        self.hook = hook;
        // Lua broke off in the middle of it. Going on would skip the phase that waits.
        if self.effect.take().is_some() {
            self.run.refuse(&self.site.zone.plan, 500);
        }
        match (hook, self.state) {
            (Hook::Rewrite | Hook::Access, State::Arrived) => {
                if !is_new {
                    self.read_headers_again(host.nginx);
                }
                self.drive(host)
            }
            // The new location may have reset the variables.
            (Hook::Access, State::Forwarded) => self.destination(None, None),
            (Hook::ErrorPage | Hook::HeaderFilter, State::Arrived) => Step::Head,
            (Hook::ErrorPage | Hook::HeaderFilter, State::Forwarded) if self.site.reads_response => {
                Step::Head
            }
            (Hook::BodyFilter, State::Filtering) => self.next_piece(),
            (Hook::Log, state) if state != State::Logged => {
                self.enter_log();
                self.drive(host)
            }
            _ => Step::Done,
        }
    }

    pub(crate) fn take_body(&mut self, host: Host<'_>, start: &[u8]) -> Step<'_> {
        let exchange = &mut self.run.exchange;
        exchange.body = start.into();
        exchange.body_ended = start.len() < self.body_wanted;
        self.drive(host)
    }

    pub(crate) fn take_outcome(&mut self, host: Host<'_>, outcome: Outcome<'_>) -> Step<'_> {
        let Some(effect) = &mut self.effect else { return Step::Broken };
        if let Some(reply) = effect.advance(host, &self.config, outcome) {
            self.effect = None;
            self.run.reply(&self.site.zone.plan, reply);
            return self.drive(host);
        }
        self.effect.as_ref().map_or(Step::Broken, Effect::step)
    }

    /// Runs the `log` phases, if no hook has. Lua is out of reach by now.
    pub(crate) fn finish(&mut self) {
        self.effect = None;
        if self.state == State::Logged || !self.site.reads_response {
            return;
        }
        self.enter_log();
        let zone = &self.site.zone;
        while let Need::Effect(module, _) = self.run.advance(&zone.plan) {
            let advice = "call phasegate.log() in every location";
            nginx::log(
                None,
                Level::Error,
                format_args!("{}: module {module} cannot count; {advice}", self.title()),
            );
            self.run.reply(&zone.plan, Reply::Failed(Failed::Refused));
        }
    }

    /// Makes it ready for another request, or says that it has grown too large to keep.
    pub(crate) fn recycle(&mut self) -> bool {
        self.run.reset();
        self.state = State::Arrived;
        self.given_status = 0;
        let exchange = &self.run.exchange;
        exchange.request.headers.capacity() + exchange.response.headers.capacity() <= MAX_KEPT
    }

    /// How the error log calls it.
    pub(crate) fn title(&self) -> String {
        format!("zone {:?}, request {}", &*self.site.zone.name, self.run.exchange.id)
    }

    /// Does what the engine needs, until that takes Lua.
    fn drive(&mut self, host: Host<'_>) -> Step<'_> {
        loop {
            let zone = &self.site.zone;
            let need = match self.hook {
                Hook::Rewrite => self.run.advance_before(&zone.plan, StageId::Protect),
                _ => Some(self.run.advance(&zone.plan)),
            };
            match need {
                None => return self.forward(host.nginx),
                Some(Need::Upstream) => {
                    if self.config.options.takes_upstream
                        && self.run.upstream.is_none()
                        && zone.upstream.is_none()
                    {
                        self.run.refuse(&zone.plan, 404);
                        continue;
                    }
                    self.state = State::Forwarded;
                    return self.forward(host.nginx);
                }
                Some(Need::Effect(module, ask)) => {
                    let asker = Asker { site: &self.site, module, can_wait: self.hook.can_wait() };
                    match Effect::begin(host, &self.config, asker, ask) {
                        Begun::Waiting(effect) => return self.effect.insert(effect).step(),
                        Begun::Done(reply) => self.run.reply(&zone.plan, reply),
                    }
                }
                Some(Need::Body(limit)) => {
                    self.body_wanted = limit + 1;
                    return Step::Body(self.body_wanted);
                }
                Some(Need::Send) => return self.send(host.nginx),
                Some(Need::Done) => return Step::Done,
                // Modules that need anything else are refused at load.
                Some(_) => return Step::Broken,
            }
        }
    }

    /// Gives NGINX what the phases so far have made of the request.
    fn forward(&mut self, nginx: Nginx) -> Step<'_> {
        let request = &self.run.exchange.request;
        if edits::apply(nginx, Side::Request, &self.given, &request.headers).is_err()
            || (self.state == State::Forwarded && self.drop_claims(nginx).is_err())
        {
            return Step::Broken;
        }
        let mut path = None;
        let mut query = None;
        if request.target != self.given_target {
            let (given_path, _) = self.given_target.split_once('?').unwrap_or((&self.given_target, ""));
            if request.raw_path() != given_path {
                if !self.config.options.takes_target && edits::has_an_escaped_separator(request.raw_path()) {
                    return Step::Exit(400);
                }
                edits::unescape(request.raw_path(), &mut self.path);
                path = Some(&self.path[..]);
            }
            query = Some(request.query().unwrap_or(""));
            self.given_target.clone_from(&request.target);
        }
        self.destination(path, query)
    }

    /// The step that changes NGINX's `path` and `query`, and fills in the variables that its config has for us.
    fn destination<'a>(&'a self, path: Option<&'a [u8]>, query: Option<&'a str>) -> Step<'a> {
        let (options, is_final) = (self.config.options, self.state == State::Forwarded);
        let upstream = self.run.upstream.as_deref().or(self.site.zone.upstream.as_deref());
        let upstream = upstream.filter(|_| is_final && options.takes_upstream);
        let target = (is_final && options.takes_target).then_some(&*self.run.exchange.request.target);
        if query.or(upstream).or(target).is_none() {
            Step::Done
        } else {
            Step::Forward { path, query, upstream, target }
        }
    }

    fn enter_log(&mut self) {
        let plan = &self.site.zone.plan;
        if matches!(self.state, State::Arrived | State::Forwarded) && self.site.reads_response {
            self.run.refuse(plan, CLIENT_LEFT);
        }
        self.run.finish(plan);
        self.state = State::Logged;
    }
}

/// The status of a request that ended without a response, in NGINX's logs and in the proxy's.
const CLIENT_LEFT: u16 = 499;
/// Bytes of headers.
const MAX_KEPT: usize = 32 << 10;
