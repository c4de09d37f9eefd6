//! Writes the request that `proxy_pass` and its kin send.

use std::{mem, net::IpAddr};

use phasegate_http_head::{Header, Known, claims, syntax};
use phasegate_module::{
    Text,
    host::{Body, Chosen, Destination, Drafted, Errand, Purpose, Reply},
};
use phasegate_nginx_conf::{Balance, Handler, Pass, PassUrl, Protocol, Target};

use crate::{
    uri,
    walk::{Flow, Next, Stop, Walk},
};

impl<'a> Walk<'a> {
    /// The pass that answers.
    pub(crate) fn pass(&self) -> Flow<&'a Pass> {
        match &self.server.locations[self.state.frame.handler].handler {
            Some(Handler::Pass(pass)) => Ok(pass),
            _ => Err(Stop::Status(500)),
        }
    }

    /// For `$request_body`, which NGINX has once a pass has read the body into memory.
    pub(crate) fn read_request_body(&mut self) -> Flow {
        let pass = self.pass()?;
        let is_there = !self.state.has_passed && !self.state.frame.has_dropped_body;
        if !is_there || !self.conf.transports[pass.transport].buffers_requests {
            return Ok(Next::WritePass);
        }
        let client = &self.scope().client;
        self.draft.body_limit = Some(client.max_body_size).filter(|&limit| limit > 0);
        self.draft.client_timeout = Some(client.body_timeout);
        match self.ask(|_| Errand::ReadRequest(client.body_buffer_size))? {
            Reply::Fetched(read) if read.status == 200 => Ok(Next::WritePass),
            Reply::Fetched(failure) => Err(Stop::Status(failure.status)),
            _ => Err(Stop::Status(500)),
        }
    }

    pub(crate) fn write_pass(&mut self) -> Flow {
        let pass = self.pass()?;
        if pass.needs_real_root {
            let found = self.look(Purpose::Resolve, |walk| Ok(walk.root()))?;
            self.state.real_root = Some(found.bytes.ok_or(Stop::Status(404))?.into());
        }
        self.cite(pass.line);
        let chosen;
        let url = match &pass.target {
            Target::Fixed { url, .. } => url,
            Target::Chosen(template) => {
                chosen = Self::parse_url(&self.evaluate(template), pass)?;
                &chosen
            }
        };
        let destination = self.destination(pass, url)?;

        let mut request = mem::take(&mut self.draft.request);
        request.version = self.exchange.request.version;
        request.headers.clear();
        request.target.clear();
        let method = pass.settings.method.as_ref().map(|method| self.evaluate(method));
        let method = method
            .as_deref()
            .filter(|method| syntax::is_token(method))
            .and_then(|it| str::from_utf8(it).ok());
        method.unwrap_or(self.method()).clone_into(&mut request.method);
        self.write_target(pass, url, &mut request.target)?;
        self.draft.request = request;
        self.draft.body = pass.settings.body.as_ref().map(|body| self.evaluate(body).into());
        self.draft.omits_body =
            pass.settings.omits_body || self.state.frame.has_dropped_body || self.draft.body.is_some();
        self.draft.heeds_half_close = !pass.settings.outlasts_client && pass.cache.is_none();
        match pass.protocol {
            Protocol::FastCgi | Protocol::Uwsgi => self.write_parameters(pass),
            _ => self.write_headers(pass),
        }

        self.choose_cache(pass);
        if self.is_subrequest() {
            self.state.destination = Some(destination);
            return Ok(Next::AskSubrequest);
        }
        let client = &self.scope().client;
        self.draft.body_limit = Some(client.max_body_size).filter(|&limit| limit > 0);
        self.draft.client_timeout = Some(client.body_timeout);
        self.state.has_passed = true;
        self.state.next = Next::Passed;
        Err(Stop::Emit(Drafted::Pass(destination)))
    }

    pub(crate) fn parse_url(text: &[u8], pass: &Pass) -> Flow<PassUrl> {
        let mut escaped = String::new();
        push_target(text, &mut escaped);
        let url = PassUrl::parse(&escaped, pass.protocol).map_err(|_| Stop::Status(500))?;
        Ok(PassUrl { is_secure: url.is_secure || pass.settings.is_secure, ..url })
    }

    /// Also sets what follows from it: `$proxy_host`, `$proxy_port` and the key for balancing.
    pub(crate) fn destination(&mut self, pass: &Pass, url: &PassUrl) -> Flow<Destination> {
        self.state.proxy_host.clear();
        url.write_authority(&mut self.state.proxy_host);
        self.state.proxy_port = url.port.unwrap_or(url.default_port());
        self.draft.records_attempts = self.conf.reads_upstream;
        let (group, fixed) = match &pass.target {
            Target::Fixed { upstream, group, .. } => (Some(*group), Some(upstream)),
            Target::Chosen(_) => (self.conf.group_for(url, self.nginx.is_stream), None),
        };
        match group.map(|at| &self.conf.groups[at]) {
            Some(group) if group.is_unsupported() => return self.fall_back(),
            Some(group) => self.set_hash_key(&group.balance),
            None => {}
        }
        let tls_name = pass.settings.tls_name.as_ref().filter(|_| url.is_secure);
        if let Some(upstream) = fixed.filter(|_| tls_name.is_none_or(|name| name.literal().is_some())) {
            return Ok(Destination::Named(upstream.clone()));
        }
        let tls_name = tls_name.map(|name| String::from_utf8_lossy(&self.evaluate(name)).into_owned());
        Ok(Destination::Chosen(Box::new(Chosen {
            transport: pass.transport,
            group,
            host: Text::from(url.host.to_ascii_lowercase()),
            port: self.state.proxy_port,
            tls_name: url.is_secure.then(|| tls_name.unwrap_or_else(|| url.host.clone()).into()),
        })))
    }

    fn set_hash_key(&mut self, balance: &Balance) {
        self.draft.hash_key = match (balance, self.state.client.ip()) {
            (Balance::ByKey { key, .. }, _) => self.evaluate(key),
            (Balance::ByAddress, Some(IpAddr::V4(ip))) => ip.octets()[..3].into(),
            (Balance::ByAddress, Some(IpAddr::V6(ip))) => ip.octets().into(),
            (Balance::ByAddress, None) => vec![0; 3],
            _ => Vec::new(),
        };
    }

    fn write_target(&self, pass: &Pass, url: &PassUrl, out: &mut String) -> Flow<()> {
        let frame = &self.state.frame;
        let mut target = Vec::new();
        match &pass.target {
            _ if url.uri.is_empty() && !frame.is_rewritten => {
                out.push_str(&self.exchange.request.target);
                return Ok(());
            }
            Target::Chosen(_) if !url.uri.is_empty() => {
                target.extend(url.uri.starts_with('?').then_some(b'/'));
                target.extend_from_slice(url.uri.as_bytes());
            }
            fixed => {
                let mut rest = &frame.uri[..];
                if let Target::Fixed { location, .. } = fixed
                    && !url.uri.is_empty()
                    && !frame.has_left_location
                {
                    target.extend_from_slice(url.uri.as_bytes());
                    rest = rest.get(location.len()..).unwrap_or_default();
                }
                if frame.had_escape || frame.is_internal {
                    uri::escape_path(rest, &mut target)
                } else {
                    target.extend_from_slice(rest)
                }
                uri::push_args(&frame.args, &mut target);
            }
        }
        push_target(&target, out);
        if out.is_empty() { Err(Stop::Status(500)) } else { Ok(()) }
    }

    fn write_headers(&mut self, pass: &Pass) {
        let settings = &*pass.settings;
        let is_set = |name: &[u8]| {
            settings.fields.iter().any(|field| field.name.as_bytes().eq_ignore_ascii_case(name))
        };
        let mut value = Vec::with_capacity(128);
        for field in &settings.fields {
            value.clear();
            self.write(&field.value, &mut value);
            // How the body is framed is the host's to say.
            let frames =
                ["content-length", "transfer-encoding"].iter().any(|it| field.name.eq_ignore_ascii_case(it));
            if !value.is_empty() && !frames {
                uri::append_header(&mut self.draft.request.headers, &field.name, &value);
            }
        }
        let is_grpc = pass.protocol == Protocol::Grpc;
        let received = &self.exchange.request.headers;
        let mut headers = mem::take(&mut self.draft.request.headers);
        if !is_set(b"host") {
            headers.set_known(Known::Host, &self.state.proxy_host);
        }
        if !is_grpc && !is_set(b"connection") {
            headers.set_known(Known::Connection, "close");
        }
        if let Some(length) = received.first(Known::ContentLength).filter(|_| !self.draft.omits_body) {
            headers.set_known(Known::ContentLength, length);
        }
        if is_grpc && received.lists(Known::Te, "trailers") {
            headers.set_known(Known::Te, "trailers");
        }
        let is_replaced = |header: &Header<'_>| {
            use Known::{Connection, ContentLength, Expect, Host, KeepAlive, Te, TransferEncoding, Upgrade};
            matches!(
                header.known,
                Some(
                    Host | Connection | ContentLength | TransferEncoding | Te | KeepAlive | Expect | Upgrade
                )
            ) || is_set(header.name)
                || self.is_ours_to_judge(pass, header.name)
        };
        let passing =
            self.numbered_headers().filter(|(_, header)| !settings.omits_headers && !is_replaced(header));
        passing.for_each(|(at, _)| headers.append_from(received, at));
        self.draft.request.headers = headers;
        self.draft.is_http10 = !settings.is_http11 && !is_grpc;
    }

    fn write_parameters(&mut self, pass: &Pass) {
        let settings = &*pass.settings;
        let mut variables = mem::take(&mut self.draft.variables);
        variables.clear();
        for field in &settings.fields {
            // The host puts the body's length in the place of any number.
            let is_length = &*field.name == "CONTENT_LENGTH";
            if is_length && self.exchange.request.headers.has(Known::TransferEncoding) {
                variables.push(field.name.as_bytes(), false, |out| out.push(b'0'));
                continue;
            }
            let awaits_length = || is_length && !matches!(self.method(), "GET" | "HEAD");
            // A parameter such as `HTTP_PROXY ""` only takes the client's header away.
            let is_removal = field.value.0.is_empty() && field.name.starts_with("HTTP_");
            let skips_empty = is_removal || field.skips_empty && !awaits_length();
            variables.push(field.name.as_bytes(), skips_empty, |out| self.write(&field.value, out));
        }
        self.draft.variables = variables;
        let mut headers = mem::take(&mut self.draft.request.headers);
        let replaced =
            Vec::from_iter(settings.fields.iter().filter_map(|field| field.name.strip_prefix("HTTP_")));
        let is_passed = |header: &Header<'_>| {
            let is_of_body = matches!(header.known, Some(Known::ContentLength | Known::TransferEncoding));
            let is_omitted = settings.omits_headers
                || is_of_body && self.draft.omits_body
                || self.is_ours_to_judge(pass, header.name);
            !is_omitted && !replaced.iter().any(|name| claims::is_same_variable(name.as_bytes(), header.name))
        };
        let passing = self.numbered_headers().filter(|(_, header)| is_passed(header));
        passing.for_each(|(at, _)| headers.append_from(&self.exchange.request.headers, at));
        self.draft.request.headers = headers;
    }

    pub(crate) fn ask_subrequest(&mut self) -> Flow {
        let destination = self.state.destination.take();
        match (self.reply.take(), destination) {
            (None, Some(destination)) => {
                Err(Stop::Ask(Errand::Subrequest { destination, wants_body: self.state.frame.is_included }))
            }
            (Some(Reply::Fetched(fetched)), _) => {
                let mut head = phasegate_http_head::ResponseHead::default();
                head.reset(fetched.status);
                fetched.headers().iter().for_each(|(name, value)| head.headers.append(name, value));
                self.take_response(&head, Body::Text(fetched.body))
            }
            _ => Err(Stop::Status(502)),
        }
    }
}

/// A target can have no blank or control character, which a decoded variable may hold.
fn push_target(target: &[u8], out: &mut String) {
    for chunk in target.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\0'..=' ' | '\x7f' => phasegate_http_head::path::push_escape(character as u8, out),
                _ => out.push(character),
            }
        }
        chunk.invalid().iter().for_each(|&byte| phasegate_http_head::path::push_escape(byte, out));
    }
}
