//! A host whose files, pages and upstream are all in memory. The test kit has no lists, and sends no raw heads.

use std::{
    net::Ipv4Addr,
    sync::{Arc, LazyLock},
    time::Duration,
};

use phasegate_engine::{
    Counters, Event, Modules, Need, Registry, Run, Zone,
    config::{Diagnostic, FileBytes, Source, ZoneCompiler, no_files},
};
use phasegate_http_head::{Headers, Known, RequestHead, ResponseHead};
use phasegate_module::effect::FindFile;
use phasegate_module::{
    effect::Fetched,
    host::{Ask, Reply},
};

use crate::http1::{assert_sendable_request, assert_sendable_response, request_head};

pub(crate) const NOW: Duration = Duration::from_secs(1_700_000_000);

pub(crate) static STOCK: LazyLock<Arc<Registry>> =
    LazyLock::new(|| phasegate_stock_modules::add(Modules::new()).into_registry().unwrap());

pub(crate) fn compiler() -> ZoneCompiler {
    let mut compiler = ZoneCompiler::new(STOCK.clone());
    compiler.set_upstreams(vec!["app".into(), "other".into()]);
    compiler.set_has_legacy(true);
    compiler
}

/// The keys of one zone, with `files` by their names.
pub(crate) fn compile(toml: &[u8], files: &[(&str, &[u8])]) -> Result<Zone, Diagnostic> {
    let source = Source::decode("zone.toml", toml)?;
    let mut read = |path: &str| match files.iter().find(|(name, _)| *name == path) {
        Some(&(name, bytes)) => Ok(FileBytes { name: name.into(), bytes: bytes.to_vec().into() }),
        None => no_files(path),
    };
    compiler().compile("shop", source.parse()?.root(), &mut read).map_err(|error| source.diagnose(&error))
}

/// How the world outside the zone answers.
#[derive(Default)]
pub(crate) struct World<'a> {
    /// The body of every fetched page.
    pub(crate) page: &'a [u8],
    /// Every signature and password is right, so that what lies behind them is reached.
    pub(crate) is_trusting: bool,
}

#[derive(Default)]
pub(crate) struct Served {
    pub(crate) forwarded: Option<RequestHead>,
    pub(crate) response: ResponseHead,
    pub(crate) body: Vec<u8>,
}

impl World<'_> {
    /// Like [`Self::serve`], for a request that is known to be valid.
    pub(crate) fn probe(&self, zone: &Zone, request: &str) -> Served {
        let (head, body) = request_head(request.as_bytes()).expect("a probe is valid");
        self.serve(zone, head, body)
    }

    /// Panics if a module fails, or makes a head that cannot be sent.
    pub(crate) fn serve(&self, zone: &Zone, head: RequestHead, body: &[u8]) -> Served {
        let (plan, mut run, mut served) = (&zone.plan, Run::default(), Served::default());
        let counters = Counters::new(64, [0, 0]);
        (run.exchange.request, run.exchange.now) = (head, NOW);
        (run.exchange.id, run.exchange.client_ip) = ("r1".into(), Ipv4Addr::new(192, 0, 2, 1).into());
        match run.admit() {
            Ok(()) => {
                run.exchange.request.headers.remove_connection_options();
                run.start(plan);
            }
            Err(status) => run.refuse(plan, status),
        }
        loop {
            match run.advance(plan) {
                Need::Body(_) => (run.exchange.body, run.exchange.body_ended) = (body.into(), true),
                Need::Effect(module, ask) => {
                    let reply = match ask {
                        Ask::Count(count) => Reply::Counted(counters.count("shop", module, &count, NOW)),
                        Ask::Verify(ask) => {
                            Reply::Verified(phasegate_host_services::verify(&ask) || self.is_trusting)
                        }
                        Ask::FindFile(_) => {
                            FindFile::reply(self.is_trusting.then(|| self.page.to_vec().into()))
                        }
                        Ask::Compute(ask) => phasegate_host_services::compute(&ask),
                        Ask::Call(_) | Ask::Errand(_) => {
                            Reply::Failed(phasegate_module::effect::Failed::Refused)
                        }
                        Ask::Fetch(_) => {
                            Reply::Fetched(Fetched::new(200, Headers::default(), self.page.to_vec().into()))
                        }
                    };
                    run.reply(plan, reply);
                }
                Need::Upstream => {
                    assert_sendable_request(served.forwarded.insert(run.exchange.request.clone()));
                    let response = &mut run.exchange.response;
                    response.reset(200);
                    response.headers.append("Content-Type", "text/html");
                    response.headers.append("Location", "http://127.0.0.1:3000/next");
                    response.headers.set_known(Known::ContentLength, UPSTREAM_BODY.len().to_string());
                    run.upstream_answered(plan);
                }
                Need::Send => {
                    served.response.clone_from(&run.exchange.response);
                    assert_sendable_response(&served.response);
                    served.body = run.answer.as_deref().unwrap_or(&UPSTREAM_BODY).into();
                    run.finish(plan);
                }
                Need::Legacy(_) | Need::Done => break,
            }
        }
        for (module, event) in run.events.drain(..) {
            if let Event::Panicked(fault) | Event::Misbehaved(fault) = event {
                panic!("{module}: {fault}");
            }
        }
        served
    }
}

/// Long enough to be compressed.
const UPSTREAM_BODY: [u8; 2048] = [b'a'; 2048];

/// Requests with a value in most fields, and with characters that need escaping.
pub(crate) const PROBES: [&str; 3] = [
    "GET / HTTP/1.0\n\n",
    "GET /app/%3Ci%3E%0d%0a%22/caf%C3%A9.tar.gz;v=1?id=7&q=<a+%62>&id=%ff&utm_x HTTP/1.1\nHost: shop.example:8080\n\
     Cookie: lane=a; session=%31\nUser-Agent: curl\nUser-Agent: é\nAccept-Encoding: gzip, br\nX-Empty:\n\
     Origin: https://a.shop.example\n\n",
    "POST /old HTTP/1.1\nHost: outlet.example\nContent-Length: 13\n\nrole=admin&a=",
];
