//! What becomes of an upstream's response: `X-Accel-*`, intercepted errors, and the headers that are hidden or rewritten.

use phasegate_http_head::{Header, Known, ResponseHead};
use phasegate_module::host::{Body, Errand, Reply};
use phasegate_nginx_conf::{Pass, Pattern, Protocol, Replacement, Target};

use crate::{
    filters::{SERVER, Shape, without_charset},
    uri,
    walk::{Flow, Stop, Walk},
};

impl Walk<'_> {
    pub(crate) fn received(&mut self) -> Flow {
        let response = &self.exchange.response;
        if !self.needs_whole_body(response) {
            return self.take_response(response, Body::Upstream);
        }
        match self.ask(|_| Errand::ReadResponse)? {
            Reply::Fetched(whole) => self.take_response(response, Body::Text(whole.body)),
            _ => Err(Stop::Status(502)),
        }
    }

    /// For `ssi`, or to cut several ranges from it.
    #[inline]
    fn needs_whole_body(&self, response: &ResponseHead) -> bool {
        let is_a_page = || {
            let media_type = response.headers.get("content-type").unwrap_or_default();
            self.has_includes(without_charset(media_type))
                && response.headers.get("content-encoding").is_none()
        };
        (self.state.uses_cache && self.is_hit_with_several_ranges(response)
            || self.scope().output.includes.is_on && is_a_page() && self.method() != "HEAD")
            && !response.forbids_body()
            && !response.opens_tunnel()
    }

    pub(crate) fn take_response(&mut self, received: &ResponseHead, body: Body) -> Flow {
        let pass = self.pass()?;
        let headers = &received.headers;
        let of_cache = self.read_cache_status(received);
        if self.conf.reads_upstream {
            self.state.upstream_headers.copy_from(headers);
        }
        if pass.settings.intercepts_errors
            && self.scope().error_pages.iter().any(|page| page.status == received.status)
        {
            for challenge in headers.all("www-authenticate").filter(|_| received.status == 401) {
                self.state.frame.pending.append("WWW-Authenticate", challenge);
            }
            return Err(Stop::Status(received.status));
        }
        self.draft.is_unbuffered = !self.conf.transports[pass.transport].buffers_responses;
        if headers.has(Known::XAccel)
            && let Some(target) = self.obey(pass, received)
        {
            return self.follow(pass, received, target);
        }

        let response = &mut self.draft.response;
        response.reset(received.status);
        response.version = received.version;
        response.reason.clone_from(&received.reason);
        if is_hidden(pass, b"server", None) || headers.get("server").is_none() {
            response.headers.append("Server", SERVER);
        }
        self.state.frame.pending.iter().for_each(|header| response.headers.append(header.name, header.value));
        if let Some(carried) =
            self.state.frame.carried_type.as_ref().filter(|_| headers.get("content-type").is_none())
        {
            response.headers.append("Content-Type", carried);
        }

        let own = headers.iter().enumerate().take(headers.len().saturating_sub(of_cache));
        for (at, header) in own.filter(|(_, it)| !is_hidden(pass, it.name, it.known)) {
            match self.rewritten(pass, header)? {
                None => self.draft.response.headers.append_from(headers, at),
                Some(value) if is(header, "location") => self.state.frame.redirect = Some(value),
                Some(value) => uri::append_header(
                    &mut self.draft.response.headers,
                    &String::from_utf8_lossy(header.name),
                    &value,
                ),
            }
        }
        let shape =
            if of_cache > 0 { self.shape_from_cache(pass, received, of_cache) } else { Shape::default() };
        self.send(Shape { is_from_upstream: true, ..shape }, body)
    }

    /// Obeys the `X-Accel-*` headers. Returns the target of a redirect.
    fn obey<'r>(&mut self, pass: &Pass, received: &'r ResponseHead) -> Option<&'r [u8]> {
        let heeded = |name| received.headers.get(name).filter(|_| !pass.settings.ignores(name));
        if let Some(word) = heeded("x-accel-buffering") {
            self.draft.is_unbuffered = word.eq_ignore_ascii_case(b"no");
        }
        if let Some(rate) = heeded("x-accel-limit-rate") {
            self.state.limit_rate = Some(rate.into());
        }
        self.state.frame.upstream_charset = heeded("x-accel-charset").map(Into::into);
        heeded("x-accel-redirect")
    }

    fn follow(&mut self, pass: &Pass, received: &ResponseHead, target: &[u8]) -> Flow {
        const CARRIED: [&str; 5] =
            ["set-cookie", "content-disposition", "cache-control", "expires", "accept-ranges"];
        for header in received.headers.iter().filter(|header| CARRIED.iter().any(|name| is(*header, name))) {
            let value = self.rewritten(pass, header)?;
            let name = String::from_utf8_lossy(header.name);
            uri::append_header(
                &mut self.state.frame.pending,
                &name,
                value.as_deref().unwrap_or(header.value),
            );
        }
        self.state.frame.carried_type =
            received.headers.get("content-type").filter(|it| !it.is_empty()).map(Into::into);
        if target.starts_with(b"@") {
            return self.redirect_to_named(target);
        }
        let (path, args) = uri::read_target(target).ok_or(Stop::Status(404))?;
        self.state.frame.has_become_get |= self.method() != "HEAD";
        self.redirect_internally(path, args)
    }

    /// The value that `proxy_redirect`, `proxy_cookie_domain` or `proxy_cookie_path` gives the header, if any does.
    #[inline]
    fn rewritten(&mut self, pass: &Pass, header: Header<'_>) -> Flow<Option<Vec<u8>>> {
        let settings = &pass.settings;
        if pass.protocol != Protocol::Http {
            Ok(None)
        } else if is(header, "location") {
            self.rewrite_url(pass, header.value)
        } else if is(header, "refresh") {
            let Some(at) = header.value.windows(4).position(|word| word.eq_ignore_ascii_case(b"url=")) else {
                return Ok(None);
            };
            let (before, url) = header.value.split_at(at + 4);
            Ok(self.rewrite_url(pass, url)?.map(|url| [before, &url].concat()))
        } else if is(header, "set-cookie")
            && !(settings.cookie_domains.is_empty()
                && settings.cookie_paths.is_empty()
                && settings.cookie_flags.is_empty())
        {
            self.rewrite_cookie(pass, header.value)
        } else {
            Ok(None)
        }
    }

    fn rewrite_url(&mut self, pass: &Pass, url: &[u8]) -> Flow<Option<Vec<u8>>> {
        for rule in pass.settings.redirects.as_deref().unwrap_or(&[None]) {
            let rewritten = match (rule, &pass.target) {
                (Some(rule), _) => self.replace_start(rule, url)?,
                (None, Target::Fixed { url: own, written, location, .. }) => {
                    let rest = url.strip_prefix(written.as_bytes());
                    match own.uri.is_empty() {
                        true => rest.filter(|rest| rest.starts_with(b"/")).map(<[u8]>::to_vec),
                        false => rest.map(|rest| [location.as_bytes(), rest].concat()),
                    }
                }
                (None, Target::Chosen(_)) => None,
            };
            if rewritten.is_some() {
                return Ok(rewritten);
            }
        }
        Ok(None)
    }

    /// A text replaces the start of `value`, and a regex all of it.
    fn replace_start(&mut self, rule: &Replacement, value: &[u8]) -> Flow<Option<Vec<u8>>> {
        let rest = match &rule.pattern {
            Pattern::Text(start) => value.strip_prefix(&self.evaluate(start)[..]),
            Pattern::Regex(regex) => self.matches(regex, value)?.then_some(&[][..]),
        };
        Ok(rest.map(|rest| [&self.evaluate(&rule.with), rest].concat()))
    }

    fn replace_domain(&mut self, rule: &Replacement, domain: &[u8]) -> Flow<Option<Vec<u8>>> {
        let Pattern::Text(wanted) = &rule.pattern else { return self.replace_start(rule, domain) };
        let bare = domain.strip_prefix(b".").unwrap_or(domain);
        let is_match = bare.eq_ignore_ascii_case(&self.evaluate(wanted));
        Ok(is_match.then(|| [&domain[..domain.len() - bare.len()], &self.evaluate(&rule.with)].concat()))
    }

    fn rewrite_cookie(&mut self, pass: &Pass, cookie: &[u8]) -> Flow<Option<Vec<u8>>> {
        let mut has_changed = false;
        let mut attributes = Vec::new();
        for attribute in cookie.split(|&byte| byte == b';') {
            let Some(equals) = attribute.iter().position(|&byte| byte == b'=') else {
                attributes.push(attribute.trim_ascii().to_vec());
                continue;
            };
            let (name, value) = (attribute[..equals].trim_ascii(), attribute[equals + 1..].trim_ascii());
            let mut new = None;
            if name.eq_ignore_ascii_case(b"domain") && !attributes.is_empty() {
                for rule in &pass.settings.cookie_domains {
                    new = new.map_or_else(|| self.replace_domain(rule, value), |new| Ok(Some(new)))?;
                }
            } else if name.eq_ignore_ascii_case(b"path") && !attributes.is_empty() {
                for rule in &pass.settings.cookie_paths {
                    new = new.map_or_else(|| self.replace_start(rule, value), |new| Ok(Some(new)))?;
                }
            }
            has_changed |= new.is_some();
            attributes.push([name, b"=", new.as_deref().unwrap_or(value)].concat());
        }
        has_changed |= self.flag_cookie(pass, &mut attributes)?;
        Ok(has_changed.then(|| attributes.join(&b"; "[..])))
    }

    /// Obeys the first `proxy_cookie_flags` that is for this cookie, and returns whether there is one.
    fn flag_cookie(&mut self, pass: &Pass, attributes: &mut Vec<Vec<u8>>) -> Flow<bool> {
        fn name_of(attribute: &[u8]) -> &[u8] {
            attribute.split(|&byte| byte == b'=').next().unwrap_or_default()
        }
        let cookie = attributes.first().map(|first| name_of(first).to_vec()).unwrap_or_default();
        for (pattern, flags) in &pass.settings.cookie_flags {
            let is_for_it = match pattern {
                Pattern::Text(name) => self.evaluate(name).eq_ignore_ascii_case(&cookie),
                Pattern::Regex(regex) => self.matches(regex, &cookie)?,
            };
            if !is_for_it {
                continue;
            }
            let flags: Vec<_> = flags.iter().map(|flag| self.evaluate(flag)).collect();
            let is_given = |word: &str| flags.iter().any(|flag| flag.eq_ignore_ascii_case(word.as_bytes()));
            for flag in COOKIE_FLAGS.into_iter().filter(|flag| is_given(flag)) {
                let name = name_of(flag.strip_prefix("no").unwrap_or(flag).as_bytes());
                let own = attributes.iter().skip(1).position(|it| name_of(it).eq_ignore_ascii_case(name));
                match (own, flag.starts_with("no")) {
                    (Some(at), true) => _ = attributes.remove(at + 1),
                    (Some(at), false) => attributes[at + 1] = flag.into(),
                    (None, true) => {}
                    (None, false) => attributes.push(flag.into()),
                }
            }
            return Ok(true);
        }
        Ok(false)
    }
}

fn is(header: Header<'_>, name: &str) -> bool {
    header.name.eq_ignore_ascii_case(name.as_bytes())
}

#[inline]
fn is_hidden(pass: &Pass, name: &[u8], known: Option<Known>) -> bool {
    let is = |other: &str| name.eq_ignore_ascii_case(other.as_bytes());
    let is_hidden_by_default = match (known, pass.protocol) {
        (Some(Known::ContentLength), _) => return false,
        (Some(Known::XAccel), _) => ["expires", "redirect", "limit-rate", "buffering", "charset"]
            .iter()
            .any(|it| name[8..].eq_ignore_ascii_case(it.as_bytes())),
        (_, Protocol::Http | Protocol::Grpc) => known == Some(Known::Date) || is("server") || is("x-pad"),
        _ => false,
    };
    (is_hidden_by_default || pass.settings.hidden.iter().any(|it| is(it)))
        && !pass.settings.passed.iter().any(|it| is(it))
}

/// In the order in which NGINX adds them.
const COOKIE_FLAGS: [&str; 8] = [
    "Secure",
    "HttpOnly",
    "SameSite=None",
    "SameSite=Lax",
    "SameSite=Strict",
    "noSecure",
    "noHttpOnly",
    "noSameSite",
];
