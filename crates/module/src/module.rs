//! The trait that ties a module's name, settings and phases together.

use alloc::vec::Vec;

use serde::de::DeserializeOwned;

use crate::{
    HeaderName,
    config::{ConfigError, Setup},
    lists::PhaseList,
};

/// One product. A value of the type holds one zone's compiled settings.
///
/// Its life, in order:
///
/// 1. A binary lists the type in its `main`.
/// 2. For each zone with a `modules.NAME` table, the table is read as [`Self::Config`] and given to
///    [`Self::compile`]. An error keeps that zone from loading.
/// 3. Zone-level filters decide which of [`Self::Phases`] enter the zone's plan.
/// 4. Every worker shares the value, read-only, for each request of the zone.
/// 5. A reload that changes the zone compiles a new value. The old one is dropped with its last request.
///
/// In a fleet of over 2,000 zones, the value of an idle zone is dropped too, and a worker compiles it again for the
/// zone's next request. So [`Self::compile`] must give the same answer each time.
pub trait Module: Sized + Send + Sync + 'static {
    /// The key under `modules` in a zone, and the label in metrics: lower case, digits and `_`.
    const NAME: &str;

    /// What a failed effect means. A module with a `protect` phase must say [`Fail::Closed`].
    const ON_FAILURE: Fail;

    /// The zone's table as written. Unknown keys are always an error, with no serde attribute needed.
    type Config: DeserializeOwned;

    /// A tuple of this module's [`Phase`](crate::Phase) types.
    type Phases: PhaseList<Self>;

    /// Checks the config and prepares it, so that requests have nothing left to parse.
    fn compile(config: Self::Config, setup: &mut Setup) -> Result<Self, ConfigError>;

    /// The request headers in which this module tells the upstream who the client is. The host removes them, and
    /// their [lookalikes](crate::HeadersRef::lookalikes), from every request of the zone: from its head before the
    /// first phase, from its trailers, and on its way to the legacy proxy. It asks after [`Self::compile`].
    fn identity_headers(&self) -> Vec<HeaderName> {
        Vec::new()
    }

    /// The other request headers that this module checks, sets or removes. No phase sees trailers, so the host
    /// drops these, and their lookalikes, from those that an upstream gets. It asks after [`Self::compile`].
    fn guarded_headers(&self) -> Vec<HeaderName> {
        Vec::new()
    }
}

/// What happens to a request when the host cannot perform a module's effect.
///
/// A panic is answered with 500 under either choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fail {
    /// The request goes on. The phase can decide otherwise in [`Resume::failed`](crate::effect::Resume::failed).
    Open,
    /// The request is answered with 503, and the module does not resume.
    Closed,
}
