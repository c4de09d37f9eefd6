//! NGINX's loop over its phases, as a machine that stops wherever it needs the host.
//!
//! A step asks for at most one effect. With the reply it runs again from its start, so it changes nothing before it asks.

use std::{mem, time::Duration};

use phasegate_http_head::{Header, Headers, Known, syntax};
use phasegate_module::host::{Draft, Drafted, Errand, Exchange, Reply};
use phasegate_nginx_conf::{Conf, Found, Groups, Level, Line, Location, Regex, Scope, Server};

use crate::{Nginx, Totals, address::Client, ssi::Pages, stream::Relayed, substitute::Substitute, uri};

/// One call's view of a request.
pub(crate) struct Walk<'a> {
    pub(crate) nginx: &'a Nginx,
    pub(crate) conf: &'a Conf,
    pub(crate) server: &'a Server,
    pub(crate) exchange: &'a Exchange,
    pub(crate) draft: &'a mut Draft,
    pub(crate) state: &'a mut State,
    pub(crate) reply: Option<Reply>,
    /// Set once the response has ended.
    pub(crate) totals: Option<Totals>,
    pub(crate) relayed: Relayed,
    /// How many maps are being looked up, one within the other.
    pub(crate) depth: u8,
}

/// What is kept between calls.
#[derive(Default)]
pub struct State {
    pub(crate) next: Next,
    pub(crate) frame: Frame,
    /// The requests that wait while `frame` is that of a subrequest. The client's own is the first.
    pub(crate) parents: Vec<Frame>,
    /// Set once a page has `ssi`.
    pub(crate) pages: Option<Box<Pages>>,
    /// How long `limit_req` has held the request.
    pub(crate) delay: Duration,
    /// `$secure_link_expires`
    pub(crate) link_expires: Vec<u8>,
    /// The zone's own `answer` phases have had their turn.
    pub(crate) may_serve: bool,
    /// An upstream has been sent the request.
    pub(crate) has_passed: bool,
    pub(crate) client: Client,
    /// The variables that have a value so far.
    pub(crate) values: Vec<(usize, Vec<u8>)>,
    pub(crate) limit_rate: Option<Vec<u8>>,
    pub(crate) real_root: Option<Vec<u8>>,
    pub(crate) password_hash: phasegate_module::Text,
    pub(crate) limit_req_status: &'static str,
    pub(crate) limit_conn_status: &'static str,
    /// `$proxy_host` and `$proxy_port`.
    pub(crate) proxy_host: Vec<u8>,
    pub(crate) proxy_port: u16,
    /// Of a subrequest that is about to be sent.
    pub(crate) destination: Option<phasegate_module::host::Destination>,
    pub(crate) uses_cache: bool,
    /// `$upstream_cache_status`
    pub(crate) cache_status: &'static str,
    /// Of the last upstream's response, if the config reads them.
    pub(crate) upstream_headers: Headers,
    /// The length of the body before `gzip`.
    pub(crate) plain_length: Option<u64>,
    pub(crate) gzip_level: Option<u8>,
    pub(crate) substitute: Option<Box<Substitute>>,
}

/// What a subrequest has for itself.
#[derive(Default)]
pub(crate) struct Frame {
    /// Decoded.
    pub(crate) uri: Vec<u8>,
    pub(crate) args: Vec<u8>,
    /// A position in [`Server::locations`].
    pub(crate) location: usize,
    /// The location whose handler answers.
    pub(crate) handler: usize,
    /// `$1` to `$9`, as places in `subject`.
    pub(crate) groups: Groups,
    pub(crate) subject: Vec<u8>,
    /// How many times the URI has changed.
    pub(crate) changes: u8,
    pub(crate) is_internal: bool,
    /// It is a subrequest of `ssi`, and not of `auth_request`.
    pub(crate) is_included: bool,
    /// The client's target no longer stands for `uri` and `args`.
    pub(crate) is_rewritten: bool,
    /// The location must be searched again when its script ends.
    pub(crate) has_new_uri: bool,
    /// `break` has kept the location, although the URI may no longer match it.
    pub(crate) has_left_location: bool,
    /// The client's path had a `%`, or a `+`.
    pub(crate) had_escape: bool,
    pub(crate) had_plus: bool,
    pub(crate) adds_uri_to_alias: bool,
    pub(crate) has_become_get: bool,
    pub(crate) has_dropped_body: bool,
    /// Another client might get the response compressed.
    pub(crate) varies: bool,
    /// The status of whatever is sent now, after an error. Zero if there was none.
    pub(crate) error_status: u16,
    pub(crate) has_used_error_page: bool,
    /// Under `satisfy any`, the refusal that stands unless a later check passes.
    pub(crate) refusal: Option<u16>,
    /// Headers for the response, whoever gives it.
    pub(crate) pending: Headers,
    pub(crate) redirect: Option<Vec<u8>>,
    /// From a response with `X-Accel-Redirect`.
    pub(crate) carried_type: Option<Vec<u8>>,
    /// From `X-Accel-Charset`.
    pub(crate) upstream_charset: Option<Vec<u8>>,
    /// `add_header` has given a 204 a type.
    pub(crate) has_own_type: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Next {
    #[default]
    Begin,
    ServerScript(usize),
    Search,
    /// A step of the script of this location.
    Script(usize, usize),
    LimitRequests,
    LimitConnections(usize),
    Addresses,
    ReadPasswords,
    CheckPassword,
    Subrequest,
    Admitted,
    TryFile(usize),
    Content,
    ReadRequest,
    WritePass,
    AskSubrequest,
    Index(usize),
    /// The first index is missing, and its folder may be too.
    CheckFolder,
    Listing,
    Precompressed,
    File,
    Passed,
    Received,
    /// The next command of a page with `ssi`.
    Interpret,
    Error(u16),
    Done,
}

/// Why a step names no next one.
pub(crate) enum Stop {
    Status(u16),
    Ask(Errand),
    Emit(Drafted),
    Pause,
}

pub(crate) type Flow<T = Next> = Result<T, Stop>;

impl<'a> Walk<'a> {
    pub(crate) fn new(
        nginx: &'a Nginx,
        exchange: &'a Exchange,
        draft: &'a mut Draft,
        state: &'a mut State,
    ) -> Self {
        let server = nginx.server();
        let relayed = Relayed::default();
        Self {
            nginx,
            conf: &nginx.conf,
            server,
            exchange,
            draft,
            state,
            reply: None,
            totals: None,
            relayed,
            depth: 0,
        }
    }

    pub(crate) fn run(&mut self) -> Stop {
        loop {
            match self.step() {
                Ok(next) => self.state.next = next,
                Err(Stop::Status(status)) => self.state.next = Next::Error(status),
                Err(stop) => return stop,
            }
        }
    }

    fn step(&mut self) -> Flow {
        match self.state.next {
            Next::Begin => self.begin(),
            Next::ServerScript(at) => self.server_script(at),
            Next::Search => self.search(),
            Next::Script(location, at) => self.location_script(location, at),
            Next::LimitRequests => self.limit_requests(),
            Next::LimitConnections(at) => self.limit_connections(at),
            Next::Addresses => self.check_address(),
            Next::ReadPasswords => self.read_passwords(),
            Next::CheckPassword => self.check_password(),
            Next::Subrequest => self.ask_for_permission(),
            Next::Admitted => self.admitted(),
            Next::TryFile(at) => self.try_file(at),
            Next::Content => self.content(),
            Next::ReadRequest => self.read_request_body(),
            Next::WritePass => self.write_pass(),
            Next::AskSubrequest => self.ask_subrequest(),
            Next::Index(at) => self.index(at),
            Next::CheckFolder => self.check_folder(),
            Next::Listing => self.listing(),
            Next::Precompressed => self.precompressed(),
            Next::File => self.file(),
            Next::Received => self.received(),
            Next::Interpret => self.interpret(),
            Next::Error(status) => self.error(status),
            Next::Passed | Next::Done => Err(Stop::Pause),
        }
    }

    /// The reply to `errand`, once the host has given it.
    pub(crate) fn ask(&mut self, errand: impl FnOnce(&mut Self) -> Errand) -> Flow<Reply> {
        self.reply.take().ok_or_else(|| Stop::Ask(errand(self)))
    }

    pub(crate) fn location(&self) -> &'a Location {
        &self.server.locations[self.state.frame.location]
    }

    pub(crate) fn scope(&self) -> &'a Scope {
        &self.location().scope
    }

    pub(crate) fn is_subrequest(&self) -> bool {
        !self.state.parents.is_empty()
    }

    /// Puts the request aside, until a subrequest for `uri` has its response.
    pub(crate) fn begin_subrequest(&mut self, uri: Vec<u8>, args: Vec<u8>) -> Next {
        let frame = Frame {
            uri,
            args,
            is_internal: true,
            is_rewritten: true,
            has_become_get: true,
            has_dropped_body: true,
            ..Frame::default()
        };
        self.state.parents.push(mem::replace(&mut self.state.frame, frame));
        Next::ServerScript(0)
    }

    pub(crate) fn method(&self) -> &'a str {
        if self.state.frame.has_become_get { "GET" } else { &self.exchange.request.method }
    }

    /// The client's headers, without those whose names NGINX ignores.
    pub(crate) fn headers(&self) -> impl Iterator<Item = Header<'a>> + Clone + use<'a> {
        self.numbered_headers().map(|(_, header)| header)
    }

    /// The same, each with its position among all.
    pub(crate) fn numbered_headers(&self) -> impl Iterator<Item = (usize, Header<'a>)> + Clone + use<'a> {
        let client = &self.server.scope().client;
        let allowed = match (client.ignores_invalid_headers, client.allows_underscores) {
            (false, _) => NameByte::Other,
            (true, true) => NameByte::Underscore,
            (true, false) => NameByte::Plain,
        };
        let is_valid = move |name: &[u8]| name.iter().all(|&byte| NAME_BYTES[usize::from(byte)] <= allowed);
        self.exchange.request.headers.iter().enumerate().filter(move |(_, header)| is_valid(header.name))
    }

    /// The first value of a header whose name has only letters and dashes.
    pub(crate) fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.exchange.request.headers.get(name)
    }

    /// Tells `explain` that the request has met this line.
    pub(crate) fn cite(&self, line: Line) {
        if self.nginx.is_tracked {
            self.exchange.matched.borrow_mut().push((Nginx::RULE_LIST, line));
        }
    }

    /// A match sets `$1` to `$9`, and the variables of named groups.
    pub(crate) fn matches(&mut self, regex: &Regex, subject: &[u8]) -> Flow<bool> {
        let frame = &mut self.state.frame;
        if !regex.find(subject, &mut frame.groups).map_err(|_| Stop::Status(500))? {
            return Ok(false);
        }
        if regex.has_groups {
            subject.clone_into(&mut frame.subject);
        }
        for &(group, variable) in &regex.named {
            let (start, end) = self.state.frame.groups[group];
            self.state.set(variable, subject[start..end].into());
        }
        Ok(true)
    }

    fn search(&mut self) -> Flow {
        let uri = mem::take(&mut self.state.frame.uri);
        let server = self.server;
        let found = server.search(&uri, &mut |regex| {
            self.matches(regex, &uri).map_err(|_| phasegate_nginx_conf::TooCostly)
        });
        self.state.frame.uri = uri;
        self.state.frame.has_new_uri = false;
        let found = found.map_err(|_| Stop::Status(500))?;
        let Some(at) = found.location() else { return self.fall_back() };
        self.state.frame.location = at;
        if self.scope().is_internal && !self.state.frame.is_internal {
            self.cite(self.location().line);
            return Err(Stop::Status(404));
        }
        self.enter(at)?;

        let length = self.exchange.request.headers.first(Known::ContentLength).and_then(syntax::decimal);
        let limit = self.scope().client.max_body_size;
        if let Some(length) =
            length.filter(|&length| limit > 0 && length > limit && !self.state.frame.has_dropped_body)
        {
            self.report(Level::Error, format_args!("client intended to send too large body: {length} bytes"));
            return Err(Stop::Status(413));
        }
        if let Found::NeedsSlash(_) = found {
            return self.redirect_to_folder();
        }
        Ok(Next::Script(self.state.frame.location, 0))
    }

    /// From here on, the settings of the location at `at` hold.
    pub(crate) fn enter(&mut self, mut at: usize) -> Flow<()> {
        if let Some((methods, other)) = &self.server.locations[at].limit_except
            && !methods.iter().any(|method| method == self.method())
        {
            self.cite(self.server.locations[at].line);
            at = *other;
        }
        self.state.frame.location = at;
        self.state.frame.handler = at;
        if at > 0 {
            self.cite(self.location().line);
        }
        if self.scope().is_unsupported { self.fall_back() } else { Ok(()) }
    }

    pub(crate) fn redirect_to_folder(&mut self) -> Flow {
        let frame = &mut self.state.frame;
        let mut target = Vec::new();
        uri::escape_path(&frame.uri, &mut target);
        target.push(b'/');
        uri::push_args(&frame.args, &mut target);
        frame.redirect = Some(target);
        Err(Stop::Status(301))
    }

    /// Starts the request again with another URI.
    pub(crate) fn redirect_internally(&mut self, uri: Vec<u8>, args: Vec<u8>) -> Flow {
        self.count_change()?;
        let frame = &mut self.state.frame;
        frame.uri = uri;
        frame.args = args;
        frame.location = 0;
        frame.is_internal = true;
        frame.is_rewritten = true;
        frame.has_left_location = false;
        frame.adds_uri_to_alias = false;
        frame.refusal = None;
        Ok(Next::ServerScript(0))
    }

    pub(crate) fn redirect_to_named(&mut self, name: &[u8]) -> Flow {
        self.count_change()?;
        let (_, at) =
            self.server.named.iter().find(|(own, _)| own.as_bytes() == name).ok_or(Stop::Status(500))?;
        let frame = &mut self.state.frame;
        frame.is_internal = true;
        frame.has_new_uri = false;
        frame.refusal = None;
        self.enter(*at)?;
        Ok(Next::Script(self.state.frame.location, 0))
    }

    pub(crate) fn count_change(&mut self) -> Flow<()> {
        self.state.frame.changes += 1;
        if self.state.frame.changes <= MAX_CHANGES {
            return Ok(());
        }
        let uri = self.state.frame.uri.escape_ascii().to_string();
        self.report(
            Level::Error,
            format_args!("rewrite or internal redirection cycle while processing \"{uri}\""),
        );
        Err(Stop::Status(500))
    }

    /// Leaves the request to the NGINX behind us.
    pub(crate) fn fall_back<T>(&mut self) -> Flow<T> {
        let request = &self.exchange.request;
        let has_body =
            request.headers.has(Known::ContentLength) || request.headers.has(Known::TransferEncoding);
        // NGINX would send it to the upstream a second time.
        if self.state.has_passed && (has_body || !matches!(&*request.method, "GET" | "HEAD")) {
            self.state.frame.changes = MAX_CHANGES + 1;
            return Err(Stop::Status(502));
        }
        self.state.next = Next::Done;
        Err(Stop::Emit(Drafted::Fallback))
    }

    /// The time since the Unix epoch, as far as we can know it.
    pub(crate) fn now(&self) -> Duration {
        let of_upstream = || self.draft.attempts.last().and_then(|attempt| attempt.answered);
        self.exchange.now
            + self.totals.map(|totals| totals.duration).or_else(of_upstream).unwrap_or(self.state.delay)
    }
}

impl State {
    pub(crate) fn set(&mut self, variable: usize, value: Vec<u8>) {
        match self.values.iter_mut().find(|(known, _)| *known == variable) {
            Some((_, old)) => *old = value,
            None => self.values.push((variable, value)),
        }
    }
}

/// As in NGINX.
pub(crate) const MAX_CHANGES: u8 = 10;

/// A byte of a header's name, from the most welcome to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum NameByte {
    Plain,
    Underscore,
    Other,
}

const NAME_BYTES: [NameByte; 256] = {
    let mut table = [NameByte::Other; 256];
    let mut byte = 0u8;
    while byte.is_ascii() {
        if byte.is_ascii_alphanumeric() || byte == b'-' {
            table[byte as usize] = NameByte::Plain;
        }
        byte += 1;
    }
    table[b'_' as usize] = NameByte::Underscore;
    table
};
