//! The steps of a request that only run with `[tracing]`.

use phasegate_engine::Stopwatch;
use phasegate_net::{Fault, uptime};
use phasegate_telemetry::{Call, Trace, Tracing};
use phasegate_upstream::Upstream;

use super::{Request, content::Content, entry::Entry, record::Record};

impl Request<'_> {
    /// Modules see the new headers, and may remove them. The legacy proxy gets the head as it came.
    #[cold]
    pub(super) fn begin_trace(&mut self, tracing: &Tracing, entry: &Entry) {
        if self.peer.probe.is_some() {
            return;
        }
        let exchange = &mut self.run.exchange;
        let trace = Trace::begin(tracing, &exchange.request.headers, exchange.client_ip);
        if let Entry::Phases = entry {
            trace.propagate(&mut exchange.request.headers);
            self.run.stopwatch = trace.is_sampled().then(|| Stopwatch::new(uptime).into());
        }
        self.trace = Some(trace.into());
    }

    /// [`Self::forward`], timed. It has lent out its trace, and so does not come here again.
    pub(super) async fn forward_traced(
        &mut self,
        upstream: &Upstream,
        mut trace: Box<Trace>,
    ) -> Result<Content, Fault> {
        let start = uptime();
        let answered = self.forward(upstream).await;
        trace.call = Some(Call {
            upstream: upstream.name.clone(),
            is_folder: upstream.servers.is_empty(),
            start,
            end: uptime(),
            outcome: match &answered {
                Ok(_) => Ok(self.run.exchange.response.status),
                Err(fault) => Err((fault.kind(), fault.to_string())),
            },
        });
        self.trace = Some(trace);
        answered
    }

    #[cold]
    pub(super) fn end_trace(&self, trace: &Trace, record: &Record, zone: Option<&phasegate_module::Text>) {
        if let Some(tracing) = self.settings.tracing.as_ref().filter(|_| trace.is_sampled()) {
            let end = uptime();
            let entry = record.entry(self.run, zone);
            let write = |out: &mut _| trace.write_spans(&entry, self.plan, end, out);
            self.worker.shared.spans.add(self.worker.index, tracing, write);
        }
    }
}
