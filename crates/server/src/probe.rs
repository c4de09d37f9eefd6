//! Before a process takes traffic, each of its workers must serve a request through the real request path.

use std::time::Duration;

use phasegate_http_head::{Known, Length, RequestHead};
use phasegate_net::{Fault, Stream, Wire};
use phasegate_proxy::{Accepted, Command, Probe, Shared, Via};
use phasegate_upstream::{Http1Upstream, final_head};
use tokio::net::UnixStream;

/// Without `server.probe`, the request runs one zone's phases but reaches no upstream, so that an origin's outage
/// cannot block an upgrade; then only a 500, which is a module's or a layer's fault, fails it.
pub(crate) async fn probe(shared: &Shared) -> Result<(), String> {
    let config = shared.config.load_full();
    let (probe, host, target) = match &config.settings.probe {
        Some(url) => (Probe::Upstream, url.authority(), url.target()),
        None => (Probe::Phases, &*config.sample_host, "/"),
    };
    let mut request = RequestHead::default();
    request.method = "GET".into();
    request.target = target.into();
    request.headers.set_known(Known::Host, host);
    request.headers.append("User-Agent", "phasegate-probe");

    for worker in &shared.workers {
        let exchange = async {
            let (ours, theirs) = UnixStream::pair().map_err(Fault::Connect)?;
            let socket = theirs.into_std().map_err(Fault::Connect)?.into();
            worker.metrics.connection_opened();
            _ = worker.commands.send(Command::Serve(Accepted {
                is_overdrawn: false,
                socket,
                address: None,
                via: Via::Probe(probe),
            }));
            let wire = Wire::new(Stream::Unix(ours));
            let mut own_worker =
                Http1Upstream::new(wire, &request, Length::Empty, config.settings.limits.http1());
            final_head(&mut own_worker).await.map(|head| head.status).map_err(Fault::Upstream)
        };
        match tokio::time::timeout(TIMEOUT, exchange).await {
            Ok(Ok(status)) if status < 400 || (probe == Probe::Phases && status != 500) => {}
            Ok(Ok(status)) => {
                return Err(format!("GET http://{host}{target} got the status {status}"));
            }
            Ok(Err(fault)) => return Err(format!("GET http://{host}{target}: {fault}")),
            Err(_) => return Err(format!("GET http://{host}{target} got no answer in {TIMEOUT:?}")),
        }
    }
    Ok(())
}

const TIMEOUT: Duration = Duration::from_secs(10);
