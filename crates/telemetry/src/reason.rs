//! Why requests go to the legacy proxy, as logs and metrics name it.

use phasegate_engine::FallbackCause;

macro_rules! reasons {
    ($($(#[$doc:meta])* $reason:ident $label:literal)*) => {
        /// Why a request went to the legacy proxy.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason {
            $($(#[$doc])* $reason,)*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$reason),*];

            /// Its name in metrics and logs.
            pub fn label(self) -> &'static str {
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
    MalformedRequest "odd_request"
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
