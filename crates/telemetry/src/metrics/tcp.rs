//! What is counted of TCP connections.

use super::Counter;
use crate::samples::{Family, Samples};

#[derive(Clone, Copy)]
pub enum TcpOutcome {
    Relayed,
    Refused,
    BadHello,
    NoZone,
    UpstreamFailed,
}

impl TcpOutcome {
    const LABELS: [&str; 5] = ["relayed", "refused", "bad_hello", "no_zone", "upstream_failed"];

    pub fn label(self) -> &'static str {
        Self::LABELS[self as usize]
    }
}

/// One worker's counts. They move while a connection is open, since that may be days.
#[derive(Default)]
pub struct TcpMetrics {
    by_outcome: [Counter; TcpOutcome::LABELS.len()],
    pub received: Counter,
    pub sent: Counter,
}

impl TcpMetrics {
    pub fn count(&self, outcome: TcpOutcome) {
        self.by_outcome[outcome as usize].add(1);
    }

    pub(crate) fn collect(&self, samples: &mut Samples) {
        for (label, counter) in TcpOutcome::LABELS.iter().zip(&self.by_outcome) {
            samples.add(Family::TcpConnections, &[("result", label)], counter.get());
        }
        samples.add(Family::TcpReceivedBytes, &[], self.received.get());
        samples.add(Family::TcpSentBytes, &[], self.sent.get());
    }
}
