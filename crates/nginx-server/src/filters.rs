//! What every response passes on its way out, in NGINX's order: conditions, `expires` and `add_header`, `sub_filter`,
//! `charset`, gzip and ranges.

use std::{
    io::Write,
    mem,
    time::{Duration, UNIX_EPOCH},
};

use phasegate_http_head::{Known, Version, syntax};
use phasegate_module::{
    host::{Body, Drafted},
    output::Coding,
};
use phasegate_nginx_conf::{AddedHeader, Expiry, Groups, Template, units};

use crate::{
    conditional, page,
    substitute::Substitute,
    uri,
    walk::{Flow, Next, Stop, Walk},
};

/// What the filters need to know of a response beside its head.
#[derive(Clone, Copy, Default)]
pub(crate) struct Shape {
    /// Of a file, in seconds since the Unix epoch.
    pub(crate) modified: Option<u64>,
    pub(crate) allows_ranges: bool,
    pub(crate) is_precompressed: bool,
    pub(crate) is_from_upstream: bool,
    /// It was fetched for the cache, so its conditions are ours to judge.
    pub(crate) is_cacheable: bool,
    /// NGINX does not know its length.
    pub(crate) hides_length: bool,
}

impl Walk<'_> {
    /// Begins a response of our own. Its type follows from the URI unless it is given.
    pub(crate) fn draft_head(&mut self, status: u16, media_type: Option<&[u8]>, length: u64) {
        let scope = self.scope();
        let frame = &self.state.frame;
        let response = &mut self.draft.response;
        response.reset(status);
        response.headers.append("Server", SERVER);
        let of_uri = || Self::type_of_uri(scope, &frame.uri).as_bytes();
        let media_type = media_type.or(frame.carried_type.as_deref()).unwrap_or_else(of_uri);
        if !media_type.is_empty() {
            uri::append_header(&mut response.headers, "Content-Type", media_type);
        }
        response.headers.set_known(Known::ContentLength, itoa::Buffer::new().format(length));
        frame.pending.iter().for_each(|header| response.headers.append(header.name, header.value));
    }

    /// Finishes the response whose head is in the draft.
    pub(crate) fn send(&mut self, shape: Shape, mut body: Body) -> Flow {
        self.draft.part = None;
        let error_status = self.state.frame.error_status;
        if error_status != 0 {
            self.draft.response.status = error_status;
            self.draft.response.reason.clear();
        }
        if self.state.frame.is_included {
            return self.take_included(shape, body);
        }
        if let Some(parent) = self.state.parents.pop() {
            return self.take_permission(parent);
        }
        if let Some(modified) =
            shape.modified.filter(|_| matches!(self.draft.response.status, 200 | 206 | 304))
        {
            with_date(modified, |date| self.draft.response.headers.append("Last-Modified", date));
        }
        if self.draft.response.status == 200 && !shape.is_from_upstream {
            self.check_conditions(shape.modified)?;
        } else if matches!(self.draft.response.status, 200 | 206) && shape.is_cacheable {
            self.check_conditions(
                self.draft.response.headers.get("last-modified").and_then(conditional::parse_date),
            )?;
            if self.draft.response.status == 304 {
                body = Body::Text(Default::default());
            }
        }
        self.write_location();
        self.add_headers(shape.modified);
        let length = self.draft.response.headers.first(Known::ContentLength).and_then(syntax::decimal);
        let is_a_page = self.scope().output.includes.is_on && self.prepare_page(shape, length);
        let length = self.encode(shape, length.filter(|_| !shape.hides_length && !is_a_page));
        if is_a_page
            && let Body::Text(text) = &body
            && self.method() != "HEAD"
        {
            self.finish_head();
            return Ok(self.begin_page(text.clone()));
        }
        if let Some(length) = length.filter(|_| shape.allows_ranges && self.draft.response.status == 200) {
            body = self.select_ranges(body, length)?;
        }
        self.finish_head();
        self.respond(body)
    }

    /// Sends the head in the draft as it is.
    pub(crate) fn respond(&mut self, body: Body) -> Flow {
        self.state.next = Next::Done;
        Err(Stop::Emit(Drafted::Respond(self.draft.response.status, body)))
    }

    /// The type in the drafted head, as lists of types are searched for it.
    pub(crate) fn bare_type(&self, shape: Shape) -> &[u8] {
        let written = self.draft.response.headers.get("content-type").unwrap_or_default();
        // Only in an upstream's header does NGINX tell the charset from the type.
        let is_parsed = shape.is_from_upstream || self.state.frame.carried_type.is_some();
        if is_parsed { without_charset(written) } else { written }
    }

    /// What `sub_filter` does to a body of this type.
    pub(crate) fn substitute_in(&mut self, media_type: &[u8]) -> Option<Box<Substitute>> {
        let substitutions = Some(&self.scope().output.substitutions).filter(|it| it.types.has(media_type))?;
        let pairs = substitutions.list.iter().map(|(old, new)| (self.evaluate(old), self.evaluate(new)));
        Substitute::new(pairs.collect(), substitutions.repeats).map(Box::new)
    }

    fn finish_head(&mut self) {
        let scope = self.scope();
        let mut rate_of =
            |template: &Option<Template>| template.as_ref().map(|template| self.evaluate(template));
        let [rate, after] = [rate_of(&scope.output.limit_rate), rate_of(&scope.output.limit_rate_after)];
        let size = |text: Option<&Vec<u8>>| units::size(str::from_utf8(text?).ok()?).filter(|&size| size > 0);
        self.draft.max_rate = size(self.state.limit_rate.as_ref().or(rate.as_ref()));
        self.draft.max_rate_after = size(after.as_ref()).unwrap_or(0);
        self.draft.keepalive.get_or_insert(scope.client.keepalive_timeout);
        self.draft.client_timeout = Some(scope.client.send_timeout);
        let response = &mut self.draft.response;
        if self.state.frame.varies && scope.output.gzip.varies {
            response.headers.append("Vary", "Accept-Encoding");
        }
        if response.reason.is_empty() {
            response.reason.push_str(page::reason(response.status));
        }
    }

    /// A path becomes a whole URL, unless `absolute_redirect` is off.
    fn write_location(&mut self) {
        let Some(target) = self.state.frame.redirect.clone().filter(|target| !target.is_empty()) else {
            return;
        };
        let client = &self.scope().client;
        let mut url = Vec::new();
        if target.starts_with(b"/") && client.redirects_absolutely {
            let (scheme, usual_port) = if self.tls().is_some() { ("https", 443) } else { ("http", 80) };
            _ = write!(url, "{scheme}://");
            let local = self.local_address();
            match (&*self.exchange.host, local) {
                _ if client.redirects_with_server_name => {
                    url.extend_from_slice(self.server_name().as_bytes())
                }
                ("", Some(local)) => _ = write!(url, "{}", local.ip()),
                (host, _) => url.extend_from_slice(host.as_bytes()),
            }
            if let Some(local) =
                local.filter(|local| client.redirects_with_port && local.port() != usual_port)
            {
                _ = write!(url, ":{}", local.port());
            }
        }
        url.extend_from_slice(&target);
        uri::append_header(&mut self.draft.response.headers, "Location", &url);
    }

    fn add_headers(&mut self, modified: Option<u64>) {
        let output = &self.scope().output;
        let status = self.draft.response.status;
        let is_success = matches!(status, 200 | 201 | 204 | 206 | 301..=304 | 307 | 308);
        if let Some((value, is_from_file)) = output.expires.as_ref().filter(|_| is_success) {
            let expiry = str::from_utf8(&self.evaluate(value)).ok().and_then(Expiry::parse);
            let expiry = expiry.filter(|expiry| !is_from_file || matches!(expiry, Expiry::After(_)));
            let of_upstream = || conditional::parse_date(self.draft.response.headers.get("last-modified")?);
            let start = is_from_file.then(|| modified.or_else(of_upstream)).flatten();
            self.expire(expiry.unwrap_or(Expiry::Off), start);
        }
        let mut has_own_length = false;
        let mut value = Vec::new();
        for AddedHeader { name, value: template, .. } in
            output.headers.iter().filter(|it| is_success || it.is_always)
        {
            value.clear();
            self.write(template, &mut value);
            let headers = &mut self.draft.response.headers;
            if name.eq_ignore_ascii_case("last-modified") || name.eq_ignore_ascii_case("etag") {
                headers.remove(name);
            }
            // A second length would make the response unreadable, but the usual answer to a preflight has this one alone.
            if name.eq_ignore_ascii_case("content-length") {
                has_own_length |= value == b"0";
            } else if !value.is_empty() {
                if status == 204 && name.eq_ignore_ascii_case("content-type") {
                    self.state.frame.has_own_type = true;
                }
                uri::append_header(headers, name, &value);
            }
        }
        if status == 204 {
            self.empty_head(has_own_length);
        }
    }

    /// A 204 loses what describes a body, but for the lines of `add_header`.
    fn empty_head(&mut self, has_own_length: bool) {
        let headers = &mut self.draft.response.headers;
        let last_type =
            headers.all("content-type").last().filter(|_| self.state.frame.has_own_type).map(<[u8]>::to_vec);
        headers.remove("content-type");
        headers.remove_known(Known::ContentLength);
        last_type.into_iter().for_each(|value| headers.append("Content-Type", value));
        if has_own_length {
            headers.set_known(Known::ContentLength, "0");
        }
    }

    /// `start` is when the time counts from, if that is not now.
    fn expire(&mut self, expiry: Expiry, start: Option<u64>) {
        let now = self.now().as_secs() as i64;
        let (date, max_age) = match expiry {
            Expiry::Off => return,
            Expiry::Epoch => (1, -1),
            Expiry::Max => (2_145_916_555, 315_360_000),
            Expiry::After(0) => (now, 0),
            Expiry::After(seconds) => {
                let date = start.map_or(now, |start| start as i64) + seconds;
                (date, if seconds < 0 { -1 } else { date - now })
            }
            Expiry::Daily(second) => {
                let offset =
                    self.conf.time_zone.to_offset(jiff::Timestamp::from_second(now).unwrap_or_default());
                let wait = (second - now - i64::from(offset.seconds()) - 1).rem_euclid(86_400) + 1;
                (now + wait, wait)
            }
        };
        let headers = &mut self.draft.response.headers;
        headers.set("Expires", http_date(date).to_string());
        headers
            .set("Cache-Control", if max_age < 0 { "no-cache".into() } else { format!("max-age={max_age}") });
    }

    /// Chooses `sub_filter`, `charset` and gzip. Returns the body's length, if it is still known.
    fn encode(&mut self, shape: Shape, mut length: Option<u64>) -> Option<u64> {
        let output = &self.scope().output;
        let has_charset = output.charset.is_some() || self.state.frame.upstream_charset.is_some();
        if !has_charset && !output.gzip.is_on && output.substitutions.list.is_empty() {
            return length;
        }
        let response = &self.draft.response;
        let status = response.status;
        let is_encoded = response.headers.get("content-encoding").is_some_and(|coding| !coding.is_empty());
        let written = response.headers.get("content-type").unwrap_or_default().to_vec();
        let bare = &written[..self.bare_type(shape).len()];

        let substitutions = &output.substitutions;
        if !substitutions.list.is_empty() && length != Some(0) {
            self.state.substitute = self.substitute_in(bare);
            if self.state.substitute.is_some() && !substitutions.keeps_last_modified {
                ["last-modified", "etag"]
                    .into_iter()
                    .for_each(|name| self.draft.response.headers.remove(name));
            }
            length = length.filter(|_| self.state.substitute.is_none());
        }
        if !bare.is_empty()
            && bare.len() == written.len()
            && (!is_encoded || shape.is_precompressed)
            && !matches!(status, 301 | 302)
        {
            let configured = output.charset.as_ref().filter(|_| output.charset_types.has(bare));
            let charset =
                self.state.frame.upstream_charset.take().or_else(|| Some(self.evaluate(configured?)));
            if let Some(charset) = charset.filter(|charset| !charset.is_empty()) {
                self.set_type(&[&written[..], b"; charset=", &charset].concat());
            }
        }
        let gzip = &output.gzip;
        let is_long = length.is_none_or(|length| length >= gzip.min_length);
        if gzip.is_on && matches!(status, 200 | 403 | 404) && !is_encoded && is_long && gzip.types.has(bare) {
            self.state.frame.varies = true;
            if self.accepts_gzip() {
                self.state.gzip_level = Some(gzip.level);
                self.state.plain_length = length.take();
            }
        }
        length
    }

    /// Replaces the first `Content-Type`. Any other is from `add_header`.
    fn set_type(&mut self, value: &[u8]) {
        let headers = &mut self.draft.response.headers;
        let added: Vec<_> = headers.all("content-type").skip(1).map(<[u8]>::to_vec).collect();
        headers.remove("content-type");
        uri::append_header(headers, "Content-Type", value);
        added.into_iter().for_each(|value| headers.append("Content-Type", value));
    }

    pub(crate) fn accepts_gzip(&mut self) -> bool {
        let gzip = &self.scope().output.gzip;
        let accepted = self.header("accept-encoding").unwrap_or_default();
        let items = accepted.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
        let mut own =
            items.filter(|item| item.get(..4).is_some_and(|name| name.eq_ignore_ascii_case(b"gzip")));
        let is_accepted =
            own.next().is_some_and(|item| Coding::negotiate([Coding::Gzip], [item].into_iter()).is_some());
        let is_too_old = self.exchange.request.version == Version::Http10 && !gzip.takes_http10;
        if !is_accepted
            || is_too_old
            || self.is_subrequest()
            || (self.header("via").is_some() && !self.may_gzip_for_proxy())
        {
            return false;
        }
        let agent = self.header("user-agent");
        agent.is_none_or(|agent| {
            gzip.disabled.iter().all(|regex| matches!(regex.find(agent, &mut Groups::new()), Ok(false)))
        })
    }

    /// `gzip_proxied`
    fn may_gzip_for_proxy(&self) -> bool {
        let words = &self.scope().output.gzip.proxied;
        let has = |word: &str| words.iter().any(|it| it == word);
        let headers = &self.draft.response.headers;
        if words.is_empty() || has("off") {
            return false;
        }
        if has("any") || (has("auth") && self.header("authorization").is_some()) {
            return true;
        }
        if let Some(expires) = headers.get("expires") {
            return has("expired")
                && conditional::parse_date(expires).is_some_and(|date| date < self.now().as_secs());
        }
        let mut directives =
            headers.all("cache-control").flat_map(|line| line.split(|&byte| byte == b',')).peekable();
        if directives.peek().is_some() {
            let is_listed = |directive: &[u8]| {
                ["no-cache", "no-store", "private"]
                    .iter()
                    .any(|it| has(it) && directive.trim_ascii().eq_ignore_ascii_case(it.as_bytes()))
            };
            return directives.any(is_listed);
        }
        !(has("no_last_modified") && headers.get("last-modified").is_some()
            || has("no_etag") && headers.get("etag").is_some())
    }

    /// Makes an error of a response that has begun. `keeps_headers` carries over what `add_header` has added.
    pub(crate) fn abandon_response<T>(&mut self, status: u16, keeps_headers: bool) -> Flow<T> {
        let mut headers = mem::take(&mut self.draft.response.headers);
        let own = ["server", "content-type", "content-length", "last-modified", "etag", "accept-ranges"];
        headers.retain(|header| {
            keeps_headers && !own.iter().any(|name| header.name.eq_ignore_ascii_case(name.as_bytes()))
        });
        self.state.frame.pending = headers;
        self.state.frame.redirect = None;
        self.state.gzip_level = None;
        Err(Stop::Status(status))
    }
}

pub(crate) fn without_charset(media_type: &[u8]) -> &[u8] {
    let names_charset = |at: &usize| {
        let parameter = media_type[at + 1..].trim_ascii_start();
        media_type[*at] == b';'
            && parameter.get(..8).is_some_and(|name| name.eq_ignore_ascii_case(b"charset="))
    };
    &media_type[..(0..media_type.len()).find(names_charset).unwrap_or(media_type.len())]
}

/// Of a time in seconds since the Unix epoch.
pub(crate) fn http_date(seconds: i64) -> httpdate::HttpDate {
    const END_OF_9999: i64 = 253_402_300_799;
    (UNIX_EPOCH + Duration::from_secs(seconds.clamp(0, END_OF_9999) as u64)).into()
}

fn with_date(seconds: u64, take: impl FnOnce(&[u8])) {
    let mut date = [0; "Thu, 01 Jan 1970 00:00:00 GMT".len()];
    _ = write!(&mut date[..], "{}", http_date(seconds as i64));
    take(&date);
}

pub(crate) const SERVER: &str = "Phasegate";
