//! Evaluates strings with variables.

use std::{
    fmt::Display,
    io::Write,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use phasegate_http_head::{Header, Known, ResponseHead, Version, syntax};
use phasegate_module::host::{Attempt, LinkTls};
use phasegate_nginx_conf::{Builtin, Groups, Part, Protocol, Socket, Template, Variable};

use crate::walk::Walk;

impl<'a> Walk<'a> {
    pub(crate) fn evaluate(&mut self, template: &Template) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(template, &mut out);
        out
    }

    pub(crate) fn write(&mut self, template: &Template, out: &mut Vec<u8>) {
        for part in &template.0 {
            // A script that doubles a variable again and again must not take all memory.
            if out.len() < MAX_LENGTH {
                self.write_part(part, out);
            }
        }
    }

    pub(crate) fn write_part(&mut self, part: &Part, out: &mut Vec<u8>) {
        match part {
            Part::Text(text) => out.extend_from_slice(text.as_bytes()),
            Part::Group(number) => out.extend_from_slice(self.group(*number)),
            Part::Variable(variable) => _ = self.write_variable(variable, out),
        }
    }

    pub(crate) fn group(&self, number: usize) -> &[u8] {
        let frame = &self.state.frame;
        frame.groups.get(number).map_or(&[], |&(start, end)| &frame.subject[start..end])
    }

    /// Returns whether it has a value. A log has `-` for one that has none.
    pub(crate) fn write_variable(&mut self, variable: &Variable, out: &mut Vec<u8>) -> bool {
        let written = match variable {
            Variable::Defined(at) => return self.write_defined(*at, out),
            Variable::Builtin(builtin) => self.write_builtin(*builtin, out),
            Variable::Header(name) => match &**name {
                "cookie" => join(named(self.headers(), name), b"; ", out),
                "x_forwarded_for" => join(named(self.headers(), name), b", ", out),
                _ => put(named(self.headers(), name).next(), out),
            },
            Variable::SentHeader(name) => {
                let most = if matches!(&**name, "cache_control" | "link") { usize::MAX } else { 1 };
                join(named(self.response().headers.iter(), name).take(most), b", ", out)
            }
            Variable::UpstreamHeader(name) => {
                put(named(self.state.upstream_headers.iter(), name).next(), out)
            }
            Variable::Cookie(name) => {
                let lines = self.exchange.request.headers.known(Known::Cookie);
                put(
                    lines
                        .flat_map(|line| line.split(|&byte| byte == b';'))
                        .find_map(|pair| value_of(pair, name, true)),
                    out,
                )
            }
            Variable::UpstreamCookie(name) => {
                let mut pairs = self
                    .state
                    .upstream_headers
                    .all("set-cookie")
                    .filter_map(|line| line.split(|&byte| byte == b';').next());
                put(pairs.find_map(|pair| value_of(pair, name, true)), out)
            }
            Variable::Argument(name) => put(
                self.state
                    .frame
                    .args
                    .split(|&byte| byte == b'&')
                    .find_map(|pair| value_of(pair, name, false)),
                out,
            ),
        };
        written.is_some()
    }

    fn write_builtin(&mut self, builtin: Builtin, out: &mut Vec<u8>) -> Option<()> {
        use Builtin::*;
        let request = &self.exchange.request;
        let frame = &self.state.frame;
        let flag = |is_set: bool, text: &'static str| Some(if is_set { text } else { "" });
        match builtin {
            Uri => put(Some(&frame.uri), out),
            Args => put(Some(&frame.args).filter(|args| !args.is_empty()), out),
            IsArgs => put(flag(!frame.args.is_empty(), "?"), out),
            RequestUri => put(Some(self.exchange.received_target()), out),
            RequestMethod => {
                let has_become_get = self.state.parents.first().unwrap_or(frame).has_become_get;
                put(Some(if has_become_get { "GET" } else { &request.method }), out)
            }
            Request => match request
                .headers
                .received()
                .split(|byte| b"\r\n".contains(byte))
                .find(|line| !line.is_empty())
            {
                Some(line) => put(Some(line), out),
                None => show(
                    Some(format_args!(
                        "{} {} {}",
                        request.method,
                        self.exchange.received_target(),
                        self.protocol()
                    )),
                    out,
                ),
            },
            ServerProtocol => put(Some(self.protocol()), out),
            Http2 => put(
                flag(request.version == Version::Http2, if self.tls().is_some() { "h2" } else { "h2c" }),
                out,
            ),
            Http3 => put(flag(request.version == Version::Http3, "h3"), out),
            Scheme => put(Some(if self.tls().is_some() { "https" } else { "http" }), out),
            Https => put(flag(self.tls().is_some(), "on"), out),
            Host if self.exchange.host.is_empty() => put(Some(self.server_name()), out),
            Host => put(Some(&self.exchange.host), out),
            ServerName => put(Some(self.server_name()), out),
            ContentLength => put(request.headers.first(Known::ContentLength), out),
            ContentType => put(self.header("content-type"), out),
            RemoteUser => put(self.credentials().map(|(user, _)| user), out),
            RequestId => put(Some(&self.exchange.id), out),
            RequestBody => put(
                Some(&self.exchange.body).filter(|body| !body.is_empty() && self.exchange.body_ended),
                out,
            ),
            DocumentRoot => put(Some(self.root()), out),
            RealpathRoot => put(self.state.real_root.clone().or_else(|| Some(self.root())), out),
            RequestFilename => put(self.file_name().ok(), out),
            FastCgiScriptName | FastCgiPathInfo => self.write_script(builtin == FastCgiPathInfo, out),
            InvalidReferer => {
                let referers = self.scope().access.referers.as_ref();
                put(flag(referers.is_some_and(|referers| !self.is_referer_valid(referers)), "1"), out)
            }
            LimitRate => {
                let written = self.state.limit_rate.as_deref().and_then(|text| str::from_utf8(text).ok());
                number(written.and_then(phasegate_nginx_conf::units::size).or(Some(0)), out)
            }
            LimitReqStatus => put(Some(self.state.limit_req_status).filter(|it| !it.is_empty()), out),
            LimitConnStatus => put(Some(self.state.limit_conn_status).filter(|it| !it.is_empty()), out),
            // The link's own parts may name it.
            SecureLink if self.depth < crate::maps::MAX_DEPTH => {
                self.depth += 1;
                let written = self.write_link_verdict(out);
                self.depth -= 1;
                written
            }
            SecureLinkExpires => put(Some(&self.state.link_expires).filter(|time| !time.is_empty()), out),
            DateGmt | DateLocal => put(Some(self.date(builtin == DateGmt)), out),
            ProxyHost => put(Some(&self.state.proxy_host).filter(|host| !host.is_empty()), out),
            ProxyPort => show(Some(self.state.proxy_port).filter(|&port| port != 0), out),
            ProxyAddXForwardedFor => {
                if join(named(self.headers(), "x_forwarded_for"), b", ", out).is_some() {
                    out.extend_from_slice(b", ");
                }
                self.write_builtin(RemoteAddr, out)
            }
            _ => self.write_of_connection(builtin, out),
        }
    }

    fn write_of_connection(&mut self, builtin: Builtin, out: &mut Vec<u8>) -> Option<()> {
        use Builtin::*;
        let link = self.exchange.link.as_deref()?;
        let connections = self.draft.connections;
        let port = |address: Option<SocketAddr>, out: &mut Vec<u8>| {
            number(address.map(|address| address.port()).filter(|&port| port != 0), out).or(Some(()))
        };
        match builtin {
            RemoteAddr => write_address(self.state.client.address, out),
            RemotePort => port(self.state.client.address, out),
            BinaryRemoteAddr => match self.state.client.ip() {
                Some(IpAddr::V4(ip)) => put(Some(ip.octets()), out),
                Some(IpAddr::V6(ip)) => put(Some(ip.octets()), out),
                None => put(Some("unix:"), out),
            },
            RealipRemoteAddr => write_address(link.remote, out),
            RealipRemotePort => port(link.remote, out),
            ServerAddr => match &self.conf.addresses[self.draft.address].socket {
                socket @ Socket::Unix(_) => show(Some(socket), out),
                _ => write_address(self.local_address(), out),
            },
            ServerPort => port(self.local_address(), out),
            ProxyProtocolAddr => write_address(Some(link.proxied?[0]), out),
            ProxyProtocolPort => port(Some(link.proxied?[0]), out),
            ProxyProtocolServerAddr => write_address(Some(link.proxied?[1]), out),
            ProxyProtocolServerPort => port(Some(link.proxied?[1]), out),
            Connection => number(Some(link.number), out),
            ConnectionRequests => number(Some(self.draft.request_number), out),
            SslPrereadAlpnProtocols | SslPrereadProtocol | SslPrereadServerName => {
                self.write_of_hello(builtin, out)
            }
            ConnectionsActive => number(Some(connections.open), out),
            ConnectionsReading => number(Some(connections.reading), out),
            ConnectionsWriting => number(Some(connections.writing), out),
            ConnectionsWaiting => number(Some(connections.waiting()), out),
            Protocol => put(
                Some(if self.conf.addresses[self.draft.address].socket.is_udp() { "UDP" } else { "TCP" }),
                out,
            ),
            HostName => put(Some(&self.conf.host_name), out),
            // Applications look at it to learn what they can rely on.
            NginxVersion => put(Some("1.22.1"), out),
            Pid => number(Some(std::process::id()), out),
            _ => self.write_of_outcome(builtin, out),
        }
    }

    fn write_of_outcome(&mut self, builtin: Builtin, out: &mut Vec<u8>) -> Option<()> {
        use Builtin::*;
        let totals = self.totals.unwrap_or_default();
        let since = |time: Option<Duration>, attempt: &Attempt| {
            time.map(|time| Seconds(time.saturating_sub(attempt.began)))
        };
        let attempts = &self.draft.attempts;
        match builtin {
            Status if self.nginx.is_stream => number(Some(self.relayed.status), out),
            Status => {
                let error = Some(self.state.frame.error_status)
                    .filter(|&status| status != 0 && self.totals.is_none());
                show(Some(format_args!("{:03}", error.unwrap_or(self.response().status))), out)
            }
            Msec => show(Some(Seconds(self.now())), out),
            TimeLocal => show(Some(self.local_time().strftime("%d/%b/%Y:%H:%M:%S %z")), out),
            TimeIso8601 => show(Some(self.local_time().strftime("%Y-%m-%dT%H:%M:%S%:z")), out),
            RequestTime | SessionTime => show(Some(Seconds(self.now() - self.exchange.now)), out),
            RequestCompletion => put(Some(if totals.is_complete { "OK" } else { "" }), out),
            RequestLength => {
                number(Some(self.exchange.request.headers.received().len() as u64 + totals.received), out)
            }
            BytesReceived => number(Some(totals.received), out),
            BodyBytesSent => number(Some(totals.sent), out),
            UpstreamBytesSent => {
                each(attempts, |attempt| Some(attempt.connected.map_or(0, |_| totals.received)), out)
            }
            UpstreamBytesReceived => {
                each(attempts, |attempt| Some(attempt.connected.map_or(0, |_| totals.sent)), out)
            }
            UpstreamSessionTime => {
                each(attempts, |attempt| since(attempt.connected.and(Some(totals.duration)), attempt), out)
            }
            BytesSent => {
                let head = self.totals.map_or(0, |it| it.head_size.unwrap_or_else(|| self.head_size()));
                number(Some(head + totals.sent), out)
            }
            Pipe => put(Some(if totals.is_pipelined { "p" } else { "." }), out),
            GzipRatio => show(
                Some(format_args!(
                    "{:.2}",
                    self.state.plain_length.filter(|_| totals.sent > 0)? as f64 / totals.sent as f64
                )),
                out,
            ),
            UpstreamCacheStatus => {
                put(Some(self.state.cache_status).filter(|status| !status.is_empty()), out)
            }
            UpstreamAddr => each(attempts, |attempt| Some(attempt.server.clone()), out),
            UpstreamStatus => each(attempts, |attempt| Some(attempt.status), out),
            UpstreamConnectTime => each(attempts, |attempt| since(attempt.connected, attempt), out),
            UpstreamHeaderTime => {
                each(attempts, |attempt| since(attempt.answered.filter(|_| attempt.has_head), attempt), out)
            }
            UpstreamResponseTime | UpstreamResponseLength => {
                let is_relayed = |attempt: &Attempt| {
                    attempt.has_head && attempts.last().is_some_and(|last| std::ptr::eq(last, attempt))
                };
                let declared =
                    self.state.upstream_headers.first(Known::ContentLength).and_then(syntax::decimal);
                let length = |attempt: &Attempt| {
                    Some(if is_relayed(attempt) { declared.unwrap_or(totals.sent) } else { 0 })
                };
                let end = |attempt: &Attempt| {
                    if is_relayed(attempt) { self.totals.map(|it| it.duration) } else { attempt.answered }
                };
                match builtin {
                    UpstreamResponseTime => each(attempts, |attempt| since(end(attempt), attempt), out),
                    _ => each(attempts, length, out),
                }
            }
            _ => self.write_of_tls(builtin, out),
        }
    }

    /// The response that has been sent, or else the one that is being drafted.
    fn response(&self) -> &ResponseHead {
        if self.totals.is_some() { &self.exchange.response } else { &self.draft.response }
    }

    /// As HTTP/1.1 writes it.
    fn head_size(&self) -> u64 {
        let response = self.response();
        let lines: usize =
            response.headers.iter().map(|header| header.name.len() + header.value.len() + 4).sum();
        ("HTTP/1.1 200 \r\n\r\n".len() + response.reason.len() + lines) as u64
    }

    fn protocol(&self) -> &'static str {
        match self.exchange.request.version {
            Version::Http2 => "HTTP/2.0",
            Version::Http3 => "HTTP/3.0",
            other => other.as_str(),
        }
    }

    pub(crate) fn tls(&self) -> Option<&'a LinkTls> {
        self.exchange.link.as_ref()?.tls.as_ref()
    }

    pub(crate) fn server_name(&self) -> &'a str {
        self.server.names.first().map_or("", |name| name.strip_prefix('.').unwrap_or(name))
    }

    /// The port is that of `listen`, even if we listen elsewhere in its stead.
    pub(crate) fn local_address(&self) -> Option<SocketAddr> {
        let written = self.conf.addresses[self.draft.address].socket.on_ip()?;
        let local = self.exchange.link.as_ref().and_then(|link| link.local).unwrap_or(written);
        Some((local.ip(), written.port()).into())
    }

    /// `$fastcgi_script_name` or `$fastcgi_path_info`.
    fn write_script(&self, wants_path_info: bool, out: &mut Vec<u8>) -> Option<()> {
        let settings = &self.scope().passes[Protocol::FastCgi as usize];
        let uri = &self.state.frame.uri[..];
        let mut groups = Groups::new();
        let is_split = settings
            .path_splitter
            .as_ref()
            .is_some_and(|regex| matches!(regex.find(uri, &mut groups), Ok(true)));
        let (name, path_info) = match groups[..] {
            [_, name, info, ..] if is_split => (&uri[name.0..name.1], &uri[info.0..info.1]),
            _ => (uri, &[][..]),
        };
        if wants_path_info {
            return put(Some(path_info), out);
        }
        out.extend_from_slice(name);
        put(Some(if name.ends_with(b"/") { &settings.script_index } else { "" }), out)
    }

    pub(crate) fn local_time(&self) -> jiff::ZonedDateTime {
        let now = jiff::Timestamp::from_second(self.now().as_secs() as i64).unwrap_or_default();
        jiff::ZonedDateTime::new(now, self.conf.time_zone.clone())
    }
}

/// With milliseconds.
struct Seconds(Duration);

impl Display for Seconds {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{:03}", self.0.as_secs(), self.0.subsec_millis())
    }
}

pub(crate) fn put(value: Option<impl AsRef<[u8]>>, out: &mut Vec<u8>) -> Option<()> {
    value.map(|value| out.extend_from_slice(value.as_ref()))
}

fn show(value: Option<impl Display>, out: &mut Vec<u8>) -> Option<()> {
    write!(out, "{}", value?).ok()
}

fn number(value: Option<impl itoa::Integer>, out: &mut Vec<u8>) -> Option<()> {
    put(Some(itoa::Buffer::new().format(value?)), out)
}

fn write_address(address: Option<SocketAddr>, out: &mut Vec<u8>) -> Option<()> {
    match address.map(|address| address.ip()) {
        Some(IpAddr::V4(ip)) => {
            for octet in ip.octets() {
                number(Some(octet), out);
                out.push(b'.');
            }
            out.pop().map(drop)
        }
        Some(ip) => show(Some(ip), out),
        None => put(Some("unix:"), out),
    }
}

fn join<'v>(mut values: impl Iterator<Item = &'v [u8]>, separator: &[u8], out: &mut Vec<u8>) -> Option<()> {
    put(values.next(), out)?;
    for value in values {
        out.extend_from_slice(separator);
        out.extend_from_slice(value);
    }
    Some(())
}

/// Commas part the servers of one pass, and colons the passes.
fn each<T: Display>(
    attempts: &[Attempt],
    value: impl Fn(&Attempt) -> Option<T>,
    out: &mut Vec<u8>,
) -> Option<()> {
    for (at, attempt) in attempts.iter().enumerate() {
        put((at > 0).then_some(if attempt.is_retry { ", " } else { " : " }), out);
        show(value(attempt), out).unwrap_or_else(|| out.push(b'-'));
    }
    attempts.first().map(drop)
}

/// The values of the headers for which a variable has `name`.
fn named<'h>(headers: impl Iterator<Item = Header<'h>>, name: &str) -> impl Iterator<Item = &'h [u8]> {
    let spell = |byte: &u8| if *byte == b'-' { b'_' } else { byte.to_ascii_lowercase() };
    headers
        .filter(move |it| it.name.len() == name.len() && it.name.iter().map(spell).eq(name.bytes()))
        .map(|it| it.value)
}

/// The value in `NAME=VALUE`, if it has that name.
fn value_of<'p>(pair: &'p [u8], name: &str, skips_blanks: bool) -> Option<&'p [u8]> {
    let trim =
        |text: &'p [u8]| &text[text.iter().take_while(|&&byte| skips_blanks && byte == b' ').count()..];
    let (own, rest) = trim(pair).split_at_checked(name.len())?;
    trim(rest).strip_prefix(b"=").filter(|_| own.eq_ignore_ascii_case(name.as_bytes())).map(trim)
}

const MAX_LENGTH: usize = 1 << 20;
