//! The proxy that Phasegate replaces: which requests go to it, over what connection, and how its answers are
//! compared with ours. `request::fallback` carries a request there.

mod cohorts;
mod compare;
mod connect;
mod loops;
mod mismatches;
mod private;
mod sample;
mod shadow;

use std::sync::Arc;

pub(crate) use cohorts::{Cohort, CohortShares, Members as CohortMembers};
pub(crate) use connect::Route;
pub(crate) use loops::{LoopGuard, Watched};
pub use mismatches::MismatchLog;
pub(crate) use mismatches::Mismatches;
use phasegate_engine::FallbackCause;
use phasegate_module::HeaderName;
pub(crate) use private::PrivateConnections;
pub(crate) use sample::BodySample;
pub(crate) use shadow::{Answer, Shadow};

use crate::upstream::Upstream;

/// `[legacy]`, ready for requests.
pub(crate) struct Legacy {
    pub(crate) plain: Arc<Upstream>,
    /// For requests that came over TLS, if it has an address for them.
    pub(crate) secure: Option<Arc<Upstream>>,
    pub(crate) client_address: ClientAddress,
    /// A response header by which it says that a request reached an upstream. Clients do not get it.
    pub(crate) upstream_status_header: Option<HeaderName>,
}

/// How the legacy proxy learns who the client is.
pub(crate) enum ClientAddress {
    Untold,
    ProxyProtocol,
    Header(HeaderName),
}

macro_rules! reasons {
    ($($(#[$doc:meta])* $reason:ident $label:literal)*) => {
        /// Why a request went to the legacy proxy.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Reason {
            $($(#[$doc])* $reason,)*
        }

        impl Reason {
            pub(crate) const ALL: &[Self] = &[$(Self::$reason),*];

            /// Its name in metrics and logs.
            pub(crate) fn label(self) -> &'static str {
                match self {
                    $(Self::$reason => $label,)*
                }
            }
        }
    };
}

reasons! {
    UnknownHost "unknown_host"
    /// The zone has `on_unknown = "legacy"`, and holds something that this build does not know.
    UnknownConfig "unknown_config"
    Mode "mode"
    Shadow "shadow"
    LegacyWhen "legacy_when"
    Cohort "cohort"
    Module "module"
    Panic "panic"
    OddRequest "odd_request"
}

impl From<FallbackCause> for Reason {
    fn from(cause: FallbackCause) -> Self {
        match cause {
            FallbackCause::Rule => Self::LegacyWhen,
            FallbackCause::Mode => Self::Mode,
            FallbackCause::Module => Self::Module,
            FallbackCause::Panic => Self::Panic,
        }
    }
}
