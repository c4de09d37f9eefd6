//! The options of `explain`, and the inputs that they stand for.

use std::{
    net::{IpAddr, Ipv4Addr},
    path::{Path, PathBuf},
    time::SystemTime,
};

use clap::{Args, builder::BoolishValueParser};
use jiff::Timestamp;
use phasegate_explain as explain;
use phasegate_explain::{Assumptions, EffectResult, Inputs, Message, Octets, Tls};
use phasegate_http_head::syntax;
use phasegate_recordings::Url;

use crate::cli::{Failure, args::ConfigFile};

#[derive(Args)]
#[command(
    after_help = "Exit codes: 0 success; 1 the config is wrong, a capture replays differently, or the test \
                        cannot be saved; 2 the command could not run."
)]
pub(in crate::cli) struct ExplainArgs {
    #[command(flatten)]
    pub(super) file: ConfigFile,
    /// The URL. A path will do if the config has one zone. For a connection, tcp://[SERVER_NAME:]LISTENER, with
    /// the listener's port or name
    #[arg(required_unless_present = "capture")]
    url: Option<String>,
    /// Replay the requests in this output of `phasegate capture`; "-" is standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["url", "method"])]
    pub(super) capture: Option<PathBuf>,
    /// The method [default: GET, or POST with --data]
    #[arg(short = 'X', long = "request", value_name = "METHOD", value_parser = method)]
    method: Option<String>,
    /// A header, as "Name: value". It replaces a capture's of that name
    #[arg(short = 'H', long = "header", value_name = "HEADER", value_parser = header)]
    headers: Vec<Octets>,
    /// The body, or @FILE
    #[arg(short, long, value_name = "TEXT", value_parser = body, allow_hyphen_values = true)]
    data: Option<Octets>,
    /// Where the connection comes from [default: 127.0.0.1]
    #[arg(long, value_name = "ADDR")]
    ip: Option<IpAddr>,
    /// The SHA-256 of a client certificate that verifies, for an https URL
    #[arg(long, value_name = "HEX", value_parser = fingerprint)]
    client_cert: Option<String>,
    /// When it arrives, such as 2030-01-01T12:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    time: Option<Timestamp>,
    /// Print JSON
    #[arg(long)]
    pub(super) json: bool,
    /// Print credentials, and the values that the config writes into request headers
    #[arg(long)]
    pub(super) show_secrets: bool,
    /// Add a Flamingo test for this outcome to a suite
    #[arg(long, value_name = "FILE")]
    pub(super) save_test: Option<PathBuf>,

    /// What the upstream answers: a status, "unreachable" or "timeout" [default: 200]
    #[arg(long, value_name = "RESULT", value_parser = result, help_heading = ASSUMED)]
    upstream_status: Option<Answer>,
    /// A header of the upstream's answer
    #[arg(long, value_name = "HEADER", value_parser = header, help_heading = ASSUMED)]
    upstream_header: Vec<Octets>,
    /// The body of the upstream's answer, or @FILE
    #[arg(long, value_name = "TEXT", value_parser = body, help_heading = ASSUMED)]
    upstream_body: Option<Octets>,
    /// What every counter says, this request included [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = ASSUMED)]
    count: Option<u64>,
    /// Whether passwords and signatures hold [default: they are checked]
    #[arg(long, value_name = "yes|no", value_parser = BoolishValueParser::new(), hide_possible_values = true, help_heading = ASSUMED)]
    verify: Option<bool>,
    /// What one of the binary's own effects replies, as NAME=JSON [default: it fails]
    #[arg(long, value_name = "NAME=JSON", value_parser = parse_effect, help_heading = ASSUMED)]
    effect: Vec<(String, String)>,
    /// What fetches get, or those of URLs that start so: a status, "unreachable" or "timeout" [default: 200]
    #[arg(long, value_name = "[URL=]RESULT", value_parser = fetch, help_heading = ASSUMED)]
    fetch: Vec<(String, Answer)>,
    /// A header of every fetched page
    #[arg(long, value_name = "HEADER", value_parser = header, help_heading = ASSUMED)]
    fetch_header: Vec<Octets>,
    /// The body of every fetched page, or @FILE
    #[arg(long, value_name = "TEXT", value_parser = body, help_heading = ASSUMED)]
    fetch_body: Option<Octets>,
}

const ASSUMED: &str = "What to assume";

#[derive(Clone, Copy)]
enum Answer {
    Status(u16),
    Unreachable,
    Timeout,
}

impl ExplainArgs {
    /// What follows `tcp://`, if the URL starts so, with the connection's inputs.
    pub(super) fn connection(&self) -> Result<Option<(&str, Inputs)>, Failure> {
        let parts = self.url.as_deref().and_then(|url| url.split_once("://"));
        let Some((_, place)) = parts.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("tcp")) else {
            return Ok(None);
        };
        let lists = [&self.headers, &self.upstream_header, &self.fetch_header];
        let bodies = [&self.data, &self.upstream_body, &self.fetch_body];
        if lists.iter().any(|list| !list.is_empty())
            || bodies.iter().any(|body| body.is_some())
            || self.method.is_some()
            || self.client_cert.is_some()
            || self.save_test.is_some()
            || self.upstream_status.is_some()
            || self.verify.is_some()
            || !self.fetch.is_empty()
        {
            return Err(Failure::unable("a connection takes only --ip, --time, --count and --json"));
        }
        Ok(Some((place.trim_end_matches('/'), self.amend(arrival())?)))
    }

    /// The request for the URL. `only_host` is for a bare path.
    pub(super) fn inputs(&self, only_host: Option<&str>) -> Result<Inputs, Failure> {
        let written = self.url.as_deref().unwrap_or_default();
        let unfragmented = written.split('#').next().unwrap_or_default();
        let start = unfragmented.split('?').next().unwrap_or_default();
        let scheme = if start.starts_with(['/', '*']) || start.contains("://") { "" } else { "http://" };
        let url = Url::parse(format!("{scheme}{unfragmented}").as_bytes())
            .map_err(|error| Failure::unable(format!("{written:?}: {error}")))?;
        let named = self.headers.iter().find(|line| is_named(line, b"host")).and_then(Octets::as_header);
        let named = named.map(|(_, host)| String::from_utf8_lossy(host));
        let Some(host) = url.authority.as_deref().or(named.as_deref()).or(only_host) else {
            return Err(Failure::unable(format!("{written:?} has no host; write http://HOST{written}")));
        };

        let mut inputs = arrival();
        let method = self.method.as_deref().unwrap_or(if self.data.is_some() { "POST" } else { "GET" });
        let rest = format!(" HTTP/1.1\r\nHost: {host}\r\n\r\n");
        inputs.head = Octets([method.as_bytes(), b" ", &url.target, rest.as_bytes()].concat());
        inputs.tls = url.secure.then(|| Tls { server_name: host.into(), ..Tls::default() });
        inputs.body_ended = true;
        self.amend(inputs)
    }

    /// Puts what the options say in place of what `inputs` has.
    pub(super) fn amend(&self, mut inputs: Inputs) -> Result<Inputs, Failure> {
        let mut added = self.headers.clone();
        if let Some(data) = &self.data {
            inputs.body = data.clone();
            inputs.body_ended = true;
            let lines = [Octets::lines(&inputs.head.0), added.clone()].concat();
            let is_chunked = lines.iter().any(|line| is_named(line, b"transfer-encoding"));
            if !is_chunked && !added.iter().any(|line| is_named(line, b"content-length")) {
                added.push(format!("Content-Length: {}", data.0.len()).into());
            }
        }
        if !added.is_empty() {
            let mut lines = Octets::lines(&inputs.head.0);
            let names: Vec<_> = added.iter().filter_map(Octets::as_header).map(|(name, _)| name).collect();
            lines.retain(|line| !names.iter().any(|name| is_named(line, name)));
            inputs.head = join_head(lines.iter().chain(&added));
        }
        inputs.peer = self.ip.or(inputs.peer);
        if let Some(time) = self.time {
            inputs.time =
                time.as_duration().try_into().map_err(|_| Failure::unable("--time is before 1970"))?;
        }
        if let Some(certificate) = &self.client_cert {
            let tls =
                inputs.tls.as_mut().ok_or_else(|| Failure::unable("--client-cert needs an https URL"))?;
            tls.certificate = Some(certificate.clone());
        }

        let failure = |status, why: &str| Some(explain::Failure { status, why: why.into() });
        let has_parts = !self.upstream_header.is_empty() || self.upstream_body.is_some();
        match self.upstream_status {
            None if !has_parts => {}
            Some(Answer::Unreachable | Answer::Timeout) if has_parts => {
                return Err(Failure::unable("an upstream that does not answer has no header and no body"));
            }
            Some(Answer::Unreachable) => {
                inputs.failure = failure(502, "the upstream is unreachable (assumed)")
            }
            Some(Answer::Timeout) => inputs.failure = failure(504, "the upstream timed out (assumed)"),
            answer => {
                let mut message = inputs.upstream.unwrap_or(Message { status: 200, ..Message::default() });
                if let Some(Answer::Status(status)) = answer {
                    message.status = status;
                }
                message.headers.extend(self.upstream_header.iter().cloned());
                message.body.clone_from(&self.upstream_body);
                inputs.upstream = Some(message);
                inputs.failure = None;
                inputs.is_recorded = false;
            }
        }
        Ok(inputs)
    }

    pub(super) fn assumptions(&self) -> Assumptions {
        let headers = &self.fetch_header;
        let body = &self.fetch_body;
        let rest = (!headers.is_empty() || body.is_some()).then_some((String::new(), Answer::Status(200)));
        let result = |answer| match answer {
            Answer::Status(status) => {
                EffectResult::Fetched(Message { status, headers: headers.clone(), body: body.clone() })
            }
            Answer::Unreachable => EffectResult::Unreachable,
            Answer::Timeout => EffectResult::TimedOut,
        };
        let mut fetches: Vec<_> =
            self.fetch.iter().cloned().chain(rest).map(|(start, answer)| (start, result(answer))).collect();
        fetches.sort_by_key(|(start, _)| std::cmp::Reverse(start.len()));
        Assumptions { count: self.count, verify: self.verify, fetches, calls: self.effect.clone() }
    }
}

/// Now, and from this machine.
fn arrival() -> Inputs {
    let mut inputs = Inputs::default();
    inputs.time = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    inputs.request_id = "0".repeat(32);
    inputs.peer = Some(Ipv4Addr::LOCALHOST.into());
    inputs
}

pub(super) fn join_head<'a>(lines: impl Iterator<Item = &'a Octets>) -> Octets {
    Octets(lines.flat_map(|line| [&line.0[..], b"\r\n"]).chain([&b"\r\n"[..]]).flatten().copied().collect())
}

pub(super) fn is_named(line: &Octets, name: &[u8]) -> bool {
    line.as_header().is_some_and(|(its, _)| its.eq_ignore_ascii_case(name))
}

fn method(text: &str) -> Result<String, &'static str> {
    if text == "CONNECT" {
        return Err("a tunnel cannot be explained");
    }
    syntax::is_token(text.as_bytes()).then(|| text.into()).ok_or("a method is one word, such as POST")
}

fn header(text: &str) -> Result<Octets, &'static str> {
    let line = Octets::from(text.as_bytes());
    match line.as_header() {
        Some((name, value)) if syntax::is_token(name) && syntax::is_header_value(value) => {
            Ok(Octets([name, b": ", value].concat()))
        }
        Some(_) => Err("the header has a character that HTTP forbids"),
        None => Err("write it as \"Name: value\""),
    }
}

fn body(text: &str) -> Result<Octets, String> {
    let Some(path) = text.strip_prefix('@').map(Path::new) else { return Ok(text.as_bytes().into()) };
    phasegate_config_reader::read(path)
        .map(Octets)
        .map_err(|error| phasegate_config_reader::unreadable(path, &error).to_string())
}

fn fingerprint(text: &str) -> Result<String, &'static str> {
    let digits = text.replace(':', "").to_ascii_lowercase();
    let is_valid = digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_valid.then_some(digits).ok_or("a SHA-256 is 64 hexadecimal digits")
}

fn result(text: &str) -> Result<Answer, &'static str> {
    match (&*text.to_ascii_lowercase(), text.parse()) {
        ("unreachable", _) => Ok(Answer::Unreachable),
        ("timeout", _) => Ok(Answer::Timeout),
        (_, Ok(status @ 200..600)) => Ok(Answer::Status(status)),
        _ => Err("write a status from 200 to 599, \"unreachable\" or \"timeout\""),
    }
}

fn fetch(text: &str) -> Result<(String, Answer), &'static str> {
    let (start, answer) = text.rsplit_once('=').unwrap_or(("", text));
    if !start.is_empty() && !start.starts_with("http://") && !start.starts_with("https://") {
        return Err("a URL starts with http:// or https://");
    }
    Ok((start.into(), result(answer)?))
}

fn parse_effect(text: &str) -> Result<(String, String), String> {
    let (name, json) = text.split_once('=').ok_or("write the effect's name, = and its reply in JSON")?;
    serde_json::from_str::<serde_json::Value>(json)
        .map_err(|error| format!("the reply is not JSON: {error}"))?;
    Ok((name.into(), json.into()))
}
