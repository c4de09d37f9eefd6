//! Writes an outcome as a Flamingo test.
//!
//! The request is played again as Flamingo will send it, several times, with everything changed that will
//! differ from run to run. The test expects only what the plays agree on.

use std::{
    collections::BTreeMap,
    fmt::Write as _,
    fs::OpenOptions,
    io::Write,
    net::{IpAddr, Ipv4Addr},
    path::Path,
    time::{Duration, SystemTime},
};

use phasegate_explain as explain;
use phasegate_explain::{Action, Assumptions, EffectResult, Inputs, Message, Octets, Offline, Outcome};
use phasegate_http_head::Known;
use phasegate_redact::{Form, Redactor, is_credential, redact};
use serde_json::json;

use super::args::{is_named, join_head};
use crate::cli::{Failure, complain};

/// By lower-case name, with repeated lines joined.
type Table = BTreeMap<String, String>;

/// A `[[tests]]` entry that holds a proxy to `wanted`, or why Flamingo could not bring that about.
pub(super) fn test(offline: &mut Offline, inputs: &Inputs, wanted: &Outcome) -> Result<String, String> {
    let status = |outcome: &Outcome| outcome.response.as_ref().map(|response| response.status);
    let wanted_status =
        status(wanted).ok_or("the response is not Phasegate's, so there is nothing to expect")?;
    if wanted.upstream.as_ref().is_some_and(|upstream| offline.is_folder(&upstream.name)) {
        return Err("the upstream is a folder, whose answer a test cannot set".into());
    }
    let request = Request::of(inputs)?;
    let origin = Origin::of(inputs);
    let plays = [1, 2, 3, 4, 5, 6, 7, 8, 9].map(|round| {
        let page = Message { status: 200, headers: Vec::new(), body: Some(format!("page {round}").into()) };
        let assumed =
            Assumptions { fetches: vec![(String::new(), EffectResult::Fetched(page))], ..Default::default() };
        offline.explain(&request.as_sent(inputs, &origin, round), &assumed).outcome
    });
    let gist =
        |it: &Outcome| (it.action, status(it), it.answered_by.clone(), it.upstream.clone().map(|it| it.name));
    if let Some(other) = plays.iter().find(|played| gist(played) != gist(wanted)) {
        return Err(format!(
            "Flamingo's request would end otherwise ({}). The outcome rests on something that a test cannot set: \
             a redacted credential, a count, a fetch, the time, chance, or a client address while 127.0.0.1 is not in \
             trusted_proxies",
            status(other).map_or("at the legacy proxy".into(), |status| format!("with {status}")),
        ));
    }

    let [first, second, ..] = plays;
    let mut expect = vec![format!("status = {wanted_status}")];
    if let Some((one, other)) = first.response.as_ref().zip(second.response.as_ref()) {
        let mut headers = stable(&one.headers, &other.headers);
        let is_own = first.action != Action::Forward || first.replaced_by.is_some();
        headers.retain(|name, value| is_own || origin.headers.get(name) != Some(value));
        expect.extend(entry("headers", &headers));
        let mut absent =
            origin.headers.keys().filter(|name| !table(&one.headers).contains_key(*name)).peekable();
        expect.extend(
            absent.peek().is_some().then(|| format!("headers_absent = {}", json!(Vec::from_iter(absent)))),
        );
        let is_plain = !headers.contains_key("content-encoding");
        let body = one
            .body
            .as_ref()
            .filter(|body| is_own && is_plain && body.0.len() <= 4096 && one.body == other.body);
        expect.extend(
            body.and_then(|body| str::from_utf8(&body.0).ok()).map(|body| format!("body = {}", text(body))),
        );
    }
    match first.upstream.as_ref().zip(second.upstream.as_ref()) {
        // A request that gets no answer may be tried again, any number of times.
        Some(_) if origin.closes => {}
        Some((one, other)) => {
            let mut headers = stable(&one.headers, &other.headers);
            headers.retain(|name, value| request.headers.get(name) != Some(value) && name != "host");
            let mut redactor = Redactor::default();
            inputs.make_known(&mut redactor);
            redactor.know(one.target.as_bytes());
            headers.retain(|name, value| !redactor.is_from_config(name.as_bytes(), value.as_bytes()));
            let got = table(&one.headers);
            let is_removed =
                |name: &&String| !got.contains_key(*name) && Known::find(name.as_bytes()).is_none();
            let absent: Vec<_> = request.headers.keys().filter(is_removed).collect();
            let mut upstream = vec![format!("method = {}", text(&one.method))];
            let is_telling = one.target != request.target && redact(Form::Url, &one.target) != one.target;
            upstream.extend(
                (one.target == other.target && !is_telling)
                    .then(|| format!("target = {}", text(&one.target))),
            );
            upstream.extend(entry("headers", &headers));
            upstream.extend((!absent.is_empty()).then(|| format!("headers_absent = {}", json!(absent))));
            expect.push(format!("upstream = {{ {} }}", upstream.join(", ")));
        }
        None => expect.push("upstream = { requests = 0 }".into()),
    }

    let name = format!("{} {} gets {wanted_status}", request.method, redact(Form::Url, &request.url()));
    let mut test = format!("[[tests]]\nname = {}\nrequest = {{ {} }}\n", quoted(&name), request.written());
    if first.upstream.is_some() {
        _ = writeln!(test, "origin = {{ {} }}", origin.written()?);
    }
    expect.iter().for_each(|line| _ = writeln!(test, "expect.{line}"));
    Ok(test)
}

pub(super) fn append(path: &Path, test: &str) -> Result<(), Failure> {
    let add = || {
        let mut file = OpenOptions::new().append(true).create(true).open(path)?;
        let gap = if file.metadata()?.len() > 0 { "\n" } else { "" };
        file.write_all(format!("{gap}{test}").as_bytes())
    };
    add().map_err(|error| Failure::unable(format!("cannot write to {}: {error}", path.display())))?;
    complain("info", format_args!("added a test to {}", path.display()));
    Ok(())
}

/// The request as a suite can write it.
struct Request {
    method: String,
    scheme: &'static str,
    host: String,
    target: String,
    headers: Table,
    body: String,
    is_http2: bool,
}

impl Request {
    fn of(inputs: &Inputs) -> Result<Self, String> {
        const NO_TEXT: &str = "the request is not UTF-8, which a suite must be";
        let lines = Octets::lines(str::from_utf8(&inputs.head.0).or(Err(NO_TEXT))?.as_bytes());
        let first = lines.first().map(Octets::text).unwrap_or_default();
        let mut headers = table(lines.get(1..).unwrap_or_default());
        let ([method, target, _], Some(host)) =
            (&first.split(' ').collect::<Vec<_>>()[..], headers.remove("host"))
        else {
            return Err("the request is malformed; write the test with `raw`".into());
        };
        let is_writable = target.starts_with('/') && *method == method.to_uppercase();
        if !is_writable || phasegate_recordings::Url::check_authority(host.as_bytes()).is_err() {
            return Err("the request is unusual; write the test with `raw`".into());
        }
        headers.retain(|name, _| {
            !name.starts_with("flamingo-")
                && !matches!(&**name, "expect" | "content-length")
                && !is_of_a_hop(name)
        });
        if let Some(client) = inputs.peer.filter(|&peer| peer != LOOPBACK) {
            let chain = headers.remove("x-forwarded-for").map_or(String::new(), |chain| chain + ", ");
            headers.insert("x-forwarded-for".into(), format!("{chain}{client}"));
        }
        Ok(Self {
            method: method.to_string(),
            scheme: if inputs.tls.is_some() { "https" } else { "http" },
            host,
            target: target.to_string(),
            headers,
            body: String::from_utf8(inputs.body.0.clone()).or(Err(NO_TEXT))?,
            is_http2: inputs.is_http2,
        })
    }

    fn url(&self) -> String {
        format!("{}://{}{}", self.scheme, self.host, self.target)
    }

    fn as_sent(&self, original: &Inputs, origin: &Origin, round: u32) -> Inputs {
        let mut lines =
            vec![format!("{} {} HTTP/1.1", self.method, self.target), format!("Host: {}", self.host)];
        lines.extend(self.headers.iter().map(|(name, value)| format!("{name}: {value}")));
        lines.extend((!self.body.is_empty()).then(|| format!("Content-Length: {}", self.body.len())));
        let mut inputs = Inputs::default();
        inputs.head = join_head(lines.into_iter().map(Octets::from).collect::<Vec<_>>().iter());
        inputs.body = self.body.clone().into();
        inputs.body_ended = true;
        inputs.peer = Some(LOOPBACK);
        inputs.tls = original.tls.clone();
        inputs.is_http2 = self.is_http2;
        inputs.request_id = round.to_string().repeat(32);
        inputs.time = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
            + Duration::from_millis(1111) * round;
        let headers = origin.headers.iter().map(|(name, value)| format!("{name}: {value}").into()).collect();
        inputs.upstream =
            Some(Message { status: origin.status, headers, body: Some(origin.body.clone().into()) });
        inputs.failure = origin.closes.then(|| explain::Failure { status: 502, why: String::new() });
        inputs
    }

    fn written(&self) -> String {
        let mut keys =
            vec![format!("method = {}", text(&self.method)), format!("url = {}", text(&self.url()))];
        keys.extend(entry("headers", &self.headers));
        keys.extend((!self.body.is_empty()).then(|| format!("body = {}", text(&self.body))));
        keys.extend(self.is_http2.then(|| "protocol = \"http2\"".into()));
        keys.join(", ")
    }
}

/// What Flamingo's origin is to answer.
struct Origin {
    status: u16,
    headers: Table,
    body: String,
    closes: bool,
}

impl Origin {
    fn of(inputs: &Inputs) -> Self {
        let answer = inputs.upstream.as_ref().filter(|answer| answer.status >= 200);
        let mut headers = table(answer.map_or(&[][..], |answer| &answer.headers));
        headers.retain(|name, _| {
            !matches!(&**name, "content-length" | "content-encoding" | "date") && !is_of_a_hop(name)
        });
        // The origin adds it if the test does not.
        headers.entry("content-type".into()).or_insert("text/plain; charset=utf-8".into());
        let body = answer.and_then(|answer| answer.body.as_ref()).map(|body| body.text().into());
        let status = answer.map_or(200, |answer| answer.status);
        Self { status, headers, body: body.unwrap_or_default(), closes: inputs.failure.is_some() }
    }

    fn written(&self) -> Result<String, String> {
        if self.closes {
            return Ok("close = true".into());
        } else if json!([self.headers, self.body]).to_string().len() > 4000 {
            return Err("the upstream's answer is over the 4 KB that a test's `origin` may hold".into());
        }
        let headers: Vec<_> =
            self.headers.iter().map(|(name, it)| format!("{} = {}", quoted(name), quoted(it))).collect();
        Ok(format!(
            "status = {}, headers = {{ {} }}, body = {}",
            self.status,
            headers.join(", "),
            quoted(&self.body)
        ))
    }
}

fn table(lines: &[Octets]) -> Table {
    let mut table = Table::new();
    for line in lines {
        let Some((name, value)) = line.as_header() else { continue };
        let value = String::from_utf8_lossy(value);
        let separator = if is_named(line, b"cookie") { "; " } else { ", " };
        let entry = table.entry(String::from_utf8_lossy(name).to_lowercase());
        entry.and_modify(|earlier| *earlier += &format!("{separator}{value}")).or_insert(value.to_string());
    }
    table
}

/// The headers that two plays agree on, without credentials and those that every proxy writes.
fn stable(one: &[Octets], other: &[Octets]) -> Table {
    let mut one = table(one);
    let other = table(other);
    one.retain(|name, value| {
        let is_plumbing = Known::find(name.as_bytes()).is_some() || name == "retry-after";
        other.get(name) == Some(value) && !is_plumbing && !is_credential(name)
    });
    one
}

fn is_of_a_hop(name: &str) -> bool {
    Known::find(name.as_bytes()).is_some_and(Known::is_hop_by_hop)
}

fn entry(key: &str, table: &Table) -> Option<String> {
    let pairs: Vec<_> =
        table.iter().map(|(name, value)| format!("{} = {}", quoted(name), text(value))).collect();
    (!pairs.is_empty()).then(|| format!("{key} = {{ {} }}", pairs.join(", ")))
}

/// For a place where Flamingo expands variables.
fn text(text: &str) -> String {
    quoted(&text.replace("${", "$${"))
}

/// JSON's strings are TOML's, but for one character.
fn quoted(text: &str) -> String {
    json!(text).to_string().replace('\u{7f}', "\\u007f")
}

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
