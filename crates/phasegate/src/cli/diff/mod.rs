//! `phasegate diff`: plays recorded traffic through two configs, one request at a time.

mod changes;
mod compare;
mod matches;
mod read_ahead;
mod report;

use std::{
    fmt::Write as _,
    fs::File,
    io::{self, Read, Write},
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use clap::Args;
use matches::Matches;
use phasegate_config::ConfigSource;
use phasegate_engine::{Registry, trace::Aspect};
use phasegate_explain::{Action, Fate, Inputs, Message, Offline, Tls};
use phasegate_recordings::{FORMATS, Legibility, Options, Recorded, Url};
use phasegate_redact::{Form, redact};
use read_ahead::read_ahead;
use report::Report;

use super::{Failure, print};

#[derive(Args)]
#[command(
    after_help = "Exit codes: 0 nothing differs; 1 something does; 2 too little was checked, or the command could not run."
)]
pub(super) struct DiffArgs {
    /// The main config file as it is
    old: PathBuf,
    /// The main config file as it will be
    new: PathBuf,
    /// An access log, a HAR file or a list of URLs, perhaps gzipped; "-" is standard input. Repeat it for several
    #[arg(long, value_name = "FILE", required = true)]
    traffic: Vec<PathBuf>,
    /// The host of lines that name none, as HOST or https://HOST [default: that of OLD's only zone]
    #[arg(long, value_name = "HOST", value_parser = site)]
    host: Option<Url>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &DiffArgs, registry: Arc<Registry>) -> Result<u8, Failure> {
    let mut old = load(&args.old, &registry)?;
    let mut new = load(&args.new, &registry)?;
    // They outlive a reload.
    old.shares = old.stored_shares().map_err(Failure::unable)?;
    new.shares = old.shares.clone();
    let named = args.host.as_ref().and_then(|url| url.authority.as_deref());
    let mut replay = Replay {
        host: named.or(old.only_host()).map(Into::into),
        is_secure: args.host.as_ref().is_some_and(|url| url.secure),
        report: Report::default(),
        old_matches: Matches::new(&old.places),
        new_matches: Matches::new(&new.places),
        inputs: Inputs::default(),
        clock: Clock::default(),
        old,
        new,
    };
    args.traffic.iter().try_for_each(|path| replay.read(path))?;

    let Replay { mut report, old, new, old_matches, new_matches, .. } = replay;
    if report.requests == 0 {
        let advice = if report.skipped_for(NO_HOST) > 0 { "name their host with --host" } else { FORMATS };
        return Err(Failure::unable(
            format!("there is no request to replay; {advice}\n{}", report.skipped()).trim_end(),
        ));
    } else if report.in_a_zone == 0 && report.different == 0 {
        return Err(Failure::unable("no request is for a host that a zone has, in either config"));
    }
    if report.different == 0 {
        let [before, after] = [old_matches.by_line(&old.places), new_matches.by_line(&new.places)];
        report.unchecked.extend(changes::untried((&args.old, before), (&args.new, after))?);
    }
    let idle = new_matches.never(&new);
    print(if args.json { format!("{:#}\n", report.json(&idle)) } else { report.text(&idle) })?;
    Ok(match report.different {
        0 if report.unchecked.is_empty() => 0,
        0 => 2,
        _ => 1,
    })
}

/// A wrong config is no difference, so it has the exit code 2.
fn load(path: &Path, registry: &Arc<Registry>) -> Result<Offline, Failure> {
    let mut offline =
        Offline::load(registry.clone(), ConfigSource::File(path.into())).map_err(Failure::unable)?;
    if !offline.summary.zone_errors.is_empty() {
        return Err(Failure::unable(offline.summary.zone_errors.join("\n\nerror: ")));
    }
    offline.keep_counts(MAX_COUNTERS);
    Ok(offline)
}

struct Replay {
    old: Offline,
    new: Offline,
    /// For requests that name none, with whether those have TLS.
    host: Option<String>,
    is_secure: bool,
    /// Filled in again for each request.
    inputs: Inputs,
    clock: Clock,
    report: Report,
    old_matches: Matches,
    new_matches: Matches,
}

impl Replay {
    fn read(&mut self, path: &Path) -> Result<(), Failure> {
        let is_piped = path == Path::new("-");
        let name = if is_piped { "(stdin)".into() } else { path.display().to_string() };
        let unreadable =
            |error: &dyn std::fmt::Display| Failure::unable(format!("cannot read {name}: {error}"));
        let input: Box<dyn Read + Send> = if is_piped {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(path).map_err(|it| unreadable(&it))?)
        };
        // Nothing is sent, so nothing can do harm.
        let mut options = Options::default();
        options.unsafe_methods = true;
        options.credentials = true;
        let mut legibility = Legibility::default();
        let replayed = self.report.requests;
        let hostless = self.report.skipped_for(NO_HOST);
        let each = |entry: &mut phasegate_recordings::Entry| {
            legibility.count(&entry.request);
            let place = || format!("{name}:{}", entry.position);
            match &mut entry.request {
                Err(skip) => self.report.skip(&skip.to_string(), place),
                Ok(request) if request.url.authority.is_none() && self.host.is_none() => {
                    self.report.skip(NO_HOST, place)
                }
                Ok(request) => self.play(request, &place),
            }
        };
        read_ahead(input, options, each).map_err(|error| unreadable(&error))?;

        let replayed = self.report.requests - replayed;
        let hostless = self.report.skipped_for(NO_HOST) - hostless;
        // A real log has a few lines that name a host, as a scanner's do. They must not pass for all of it.
        let gap = legibility
            .complaint()
            .or_else(|| (hostless > replayed).then(|| "most lines name no host; give it with --host".into()))
            .or_else(|| (replayed == 0).then(|| "there is no request to replay".into()));
        self.report.unchecked.extend(gap.map(|gap| format!("{name}  {gap}")));
        Ok(())
    }

    fn play(&mut self, request: &mut Recorded, place: &dyn Fn() -> String) {
        let Self { old, new, inputs, report, .. } = self;
        let is_secure = request.url.secure || (request.url.authority.is_none() && self.is_secure);
        let host = request.url.authority.as_deref().or(self.host.as_deref()).unwrap_or("");
        write_head(request, host, &mut inputs.head.0);
        inputs.body.0 = std::mem::take(&mut request.body);
        inputs.body_ended = true;
        inputs.time = self.clock.read(request.time);
        inputs.peer = request.client_ip.or(Some(Ipv4Addr::LOCALHOST.into()));
        inputs.request_id.clear();
        // Ids must vary as real ones do, since a split of the traffic may go by them.
        let id = u128::from(report.requests + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        _ = write!(inputs.request_id, "{id:032x}");
        // It got through the handshake then, so it had a certificate if it needed one.
        let certificate = || old.demands_certificate(host).then(|| "0".repeat(64));
        inputs.tls =
            is_secure.then(|| Tls { server_name: host.into(), certificate: certificate(), hello: None });
        let status = request.status.filter(|status| (200..600).contains(status));
        let headers =
            Vec::from_iter(request.response_type.iter().map(|it| format!("Content-Type: {it}").into()));
        inputs.upstream = status.map(|status| Message { status, headers, body: None });

        old.play(inputs);
        // The status in the log was then the old config's own, and says nothing of the upstream.
        if old.last().is_some_and(|fate| matches!(fate.action(), Action::Answer | Action::Refuse)) {
            inputs.upstream = None;
        } else if let Some(upstream) =
            inputs.upstream.as_mut().filter(|_| old.last().is_some_and(wrote_the_type))
        {
            upstream.headers.clear();
        }
        new.play(inputs);
        for (config, matches) in [(&*old, &mut self.old_matches), (&*new, &mut self.new_matches)] {
            config.last().into_iter().for_each(|fate| matches.add(&config.places, report.requests, fate));
        }

        let scheme = if is_secure { "https" } else { "http" };
        let describe = || {
            let method = &request.method;
            let target = String::from_utf8_lossy(&request.url.target);
            let client = request.client_ip.map_or(String::new(), |ip| format!(" from {ip}"));
            (place(), format!("{method} {scheme}://{host}{}{client}", redact(Form::Url, &target)))
        };
        report.add(old, new, &describe);
    }
}

/// Whether a recorded `Content-Type` is a module's, and not the upstream's.
fn wrote_the_type(fate: Fate<'_>) -> bool {
    fate.trace.deeds.iter().any(|deed| match &deed.aspect {
        Aspect::ResponseHeader(name) => name.as_str().eq_ignore_ascii_case("content-type"),
        aspect => matches!(aspect, Aspect::Answer),
    })
}

fn write_head(request: &Recorded, host: &str, head: &mut Vec<u8>) {
    head.clear();
    let start =
        [request.method.as_bytes(), b" ", &request.url.target, b" HTTP/1.1\r\nHost: ", host.as_bytes()];
    start.iter().for_each(|part| head.extend_from_slice(part));
    for (name, value) in &request.headers {
        [b"\r\n", name.as_bytes(), b": ", value].iter().for_each(|part| head.extend_from_slice(part));
    }
    if !request.body.is_empty() {
        _ = write!(head, "\r\nContent-Length: {}", request.body.len());
    }
    head.extend_from_slice(b"\r\n\r\n");
}

/// The log's own time, made never to go back.
#[derive(Default)]
struct Clock {
    now: Duration,
    /// How far it is ahead of the log's.
    ahead: Duration,
}

impl Clock {
    /// A log is a little out of order, and the clock then waits. A long step back begins another log, for which a
    /// waiting clock would put every request in one window.
    fn read(&mut self, logged: Option<Duration>) -> Duration {
        let time = logged.map_or(self.now + Duration::from_secs(1), |time| time.saturating_add(self.ahead));
        if self.now.saturating_sub(time) > Duration::from_secs(60) {
            let later = self.now.saturating_add(Duration::from_secs(86_400));
            self.now = later;
            self.ahead = self.ahead.saturating_add(later - time);
        }
        self.now = self.now.max(time);
        self.now
    }
}

fn site(text: &str) -> Result<Url, String> {
    let scheme = if text.contains("://") { "" } else { "http://" };
    let url = Url::parse(format!("{scheme}{text}").as_bytes()).map_err(|error| error.to_string())?;
    if url.target == b"/" { Ok(url) } else { Err("leave the path out".into()) }
}

const NO_HOST: &str = "no host";
/// For each config. As in the proxy, the lowest counts go first.
const MAX_COUNTERS: usize = 100_000;
