//! One `Fetch`. The library resolves the name, so that it can check the addresses, and speaks HTTP; Lua only
//! moves the bytes.

use std::{
    fmt::Display,
    io, mem,
    net::{IpAddr, ToSocketAddrs},
    rc::Rc,
    time::{Duration, Instant},
};

use phasegate_http_head::ResponseHead;
use phasegate_http1::{BodyDecoder, Decoded, Framing, HeadParser, Limits, write_request};
use phasegate_module::effect::{Failed, Fetch, Fetched};

use super::{
    Effects, Host,
    job::{Job, pause_since},
    pages::Page,
};
use crate::{
    allowance::Permit,
    config::{Config, Site},
    nginx::{self, Level},
    step::{Outcome, Step},
};

pub(crate) struct Download {
    fetch: Fetch,
    site: Rc<Site>,
    started: Instant,
    /// Where equal fetches meet, if it may be cached.
    shared: Option<Rc<Page>>,
    /// Held by the one request that does the work.
    permit: Option<Permit>,
    state: State,
}

enum State {
    /// Not begun, or waiting for another request's equal fetch.
    Waiting,
    Resolving(Job<io::Result<Vec<IpAddr>>>),
    /// To the last of the addresses.
    Connecting {
        addresses: Vec<String>,
        request: Vec<u8>,
    },
    Receiving(Box<Response>),
}

/// With the reason, for the log.
type Failure = (Failed, String);

impl Download {
    pub(super) fn new(fetch: Fetch, site: Rc<Site>, effects: &Effects) -> Self {
        let shared =
            (!fetch.cache_for.is_zero()).then(|| effects.pages.borrow_mut().entry(&site.zone.name, &fetch));
        Self { fetch, site, started: Instant::now(), shared, permit: None, state: State::Waiting }
    }

    pub(super) fn step(&self) -> Step<'_> {
        let url = &self.fetch.url;
        match &self.state {
            State::Waiting | State::Resolving(_) => Step::Sleep(pause_since(self.started)),
            State::Connecting { addresses, request } => Step::Connect {
                address: addresses.last().map_or("", String::as_str),
                port: url.port(),
                server_name: url.is_secure().then(|| url.host()),
                request,
                within: self.time_left(),
            },
            State::Receiving(_) => Step::Receive,
        }
    }

    pub(super) fn advance(
        &mut self,
        host: Host<'_>,
        config: &Config,
        outcome: Outcome<'_>,
    ) -> Option<Result<Fetched, Failed>> {
        let waits_on = self.shared.as_ref().filter(|_| self.permit.is_none());
        if let Some(result) =
            waits_on.and_then(|page| page.kept.answer(&self.fetch, self.started, page.is_claimed.get()))
        {
            return Some(result);
        }
        let result = self.work(config, outcome).transpose()?.map_err(|(failed, why)| {
            // The query may hold a secret.
            let message = format_args!("cannot fetch from {}: {why}", self.fetch.url.authority());
            nginx::log(Some(host.nginx), Level::Warn, message);
            failed
        });
        if let Some(page) = self.shared.as_ref().filter(|_| self.permit.is_some()) {
            if let Some(useless) = result.as_ref().ok().filter(|fetched| !self.fetch.keeps(fetched)) {
                let (server, status) = (self.fetch.url.authority(), useless.status);
                let why = if status < 300 { ", but not with what was asked for" } else { "" };
                let message = format_args!("cannot fetch from {server}: it answered {status}{why}");
                nginx::log(Some(host.nginx), Level::Warn, message);
            }
            host.effects.pages.borrow_mut().fill(page, &result);
        }
        Some(
            self.shared
                .as_ref()
                .and_then(|page| page.kept.usable(&self.fetch, Instant::now()))
                .map_or(result, Ok),
        )
    }

    fn work(&mut self, config: &Config, outcome: Outcome<'_>) -> Result<Option<Fetched>, Failure> {
        if self.time_left().is_zero() || matches!(outcome, Outcome::Failed { why: "timeout", .. }) {
            return Err((Failed::TimedOut, "timed out".into()));
        }
        match (&mut self.state, outcome) {
            (State::Waiting, _) if self.shared.as_ref().is_some_and(|page| page.is_claimed.get()) => {}
            (State::Waiting, _) => {
                let too_many = || (Failed::Refused, "too many fetches are under way already".to_owned());
                self.permit = Some(self.site.allowance.fetches.take().ok_or_else(too_many)?);
                self.shared.iter().for_each(|page| page.is_claimed.set(true));
                let name = self.fetch.url.host().to_owned();
                if let Ok(address) = name.parse() {
                    self.state = self.connect_to(vec![address], config)?;
                    return Ok(None);
                }
                let mut lookup =
                    Job::new(move || Ok((name, 0).to_socket_addrs()?.map(|it| it.ip()).collect()));
                self.state = match lookup.poll(|| self.site.allowance.lookups.take()) {
                    Some(found) => self.connect_to(addresses(found)?, config)?,
                    None => State::Resolving(lookup),
                };
            }
            (State::Resolving(lookup), _) => {
                if let Some(found) = lookup.poll(|| self.site.allowance.lookups.take()) {
                    self.state = self.connect_to(addresses(found)?, config)?;
                }
            }
            (State::Connecting { addresses, .. }, Outcome::Failed { was_connected: false, .. })
                if addresses.len() > 1 =>
            {
                addresses.pop();
            }
            (State::Connecting { .. }, Outcome::Received(_)) => {
                self.state = State::Receiving(Box::default());
                return self.work(config, outcome);
            }
            (State::Receiving(response), Outcome::Received(data)) => {
                return response.receive(data, &self.fetch);
            }
            (_, Outcome::Failed { why, .. }) => return Err(unreachable(why)),
            _ => return Err(unreachable("Lua answered out of turn")),
        }
        Ok(None)
    }

    /// The addresses are checked after resolving, since a tenant's name can point anywhere.
    fn connect_to(&self, found: Vec<IpAddr>, config: &Config) -> Result<State, Failure> {
        let mut refusal = "its address is in server.fetch_deny".to_owned();
        let mut is_granted = |address| {
            !self.site.zone.is_tenant
                || config.grants.check_address(address).map_err(|why| refusal = why).is_ok()
        };
        let allowed = found.into_iter().rev().filter(|&it| config.fetch_deny.allows(it) && is_granted(it));
        let addresses: Vec<_> = allowed
            .map(|address| if address.is_ipv6() { format!("[{address}]") } else { address.to_string() })
            .collect();
        if addresses.is_empty() {
            return Err((Failed::Refused, refusal));
        }
        let head = self.fetch.head().ok_or((Failed::Refused, String::new()))?;
        let mut request = Vec::new();
        write_request(&head, Framing::Empty, &mut request);
        Ok(State::Connecting { addresses, request })
    }

    fn time_left(&self) -> Duration {
        self.fetch.timeout.min(MAX_TIMEOUT).saturating_sub(self.started.elapsed())
    }
}

impl Drop for Download {
    /// If its request ends early, one of those that wait takes over.
    fn drop(&mut self) {
        if let Some(page) = self.shared.as_ref().filter(|_| self.permit.is_some()) {
            page.is_claimed.set(false);
        }
    }
}

/// A response, as far as it has arrived.
struct Response {
    unread: Vec<u8>,
    parser: HeadParser,
    head: ResponseHead,
    decoder: Option<BodyDecoder>,
    body: Vec<u8>,
}

impl Default for Response {
    fn default() -> Self {
        let parser = HeadParser::new(Limits::default());
        Self { unread: Vec::new(), parser, head: ResponseHead::default(), decoder: None, body: Vec::new() }
    }
}

impl Response {
    fn with_body(&mut self, body: Vec<u8>) -> Fetched {
        Fetched::new(self.head.status, mem::take(&mut self.head.headers), body.into())
    }

    /// No `data` says that the server has closed.
    fn receive(&mut self, data: &[u8], fetch: &Fetch) -> Result<Option<Fetched>, Failure> {
        let max_size = fetch.max_size.min(MAX_SIZE);
        self.unread.extend_from_slice(data);
        let decoder = loop {
            if let Some(decoder) = &mut self.decoder {
                break decoder;
            }
            let Some(parsed) =
                self.parser.response(&self.unread, false, &mut self.head).map_err(unreachable)?
            else {
                return if data.is_empty() {
                    Err(unreachable("it closed without an answer"))
                } else {
                    Ok(None)
                };
            };
            self.unread.drain(..parsed.length);
            self.decoder =
                (self.head.status >= 200).then(|| BodyDecoder::new(parsed.framing, Limits::default()));
        };
        let mut used = 0;
        loop {
            let rest = &self.unread[used..];
            let (length, decoded) = decoder.decode(rest).map_err(unreachable)?;
            used += length;
            match decoded {
                Decoded::Data(range) if self.body.len() + range.len() > max_size => {
                    if fetch.drops_large_body {
                        return Ok(Some(self.with_body(Vec::new())));
                    }
                    return Err((Failed::TooLarge, format!("the body is over {max_size} bytes")));
                }
                Decoded::Data(range) => self.body.extend_from_slice(&rest[range]),
                Decoded::NeedMore if data.is_empty() => decoder.close().map_err(unreachable)?,
                Decoded::NeedMore => {
                    self.unread.drain(..used);
                    return Ok(None);
                }
                Decoded::End => {
                    let body = mem::take(&mut self.body);
                    return Ok(Some(self.with_body(body)));
                }
            }
        }
    }
}

fn addresses(looked_up: Option<io::Result<Vec<IpAddr>>>) -> Result<Vec<IpAddr>, Failure> {
    looked_up.ok_or_else(|| unreachable("no thread could look its name up"))?.map_err(unreachable)
}

fn unreachable(why: impl Display) -> Failure {
    (Failed::Unreachable, why.to_string())
}

const MAX_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_SIZE: usize = 16 << 20;
