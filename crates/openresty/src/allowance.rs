//! How much one zone may have under way in a worker, so that it cannot starve another.

use std::sync::Arc;

use phasegate_host_services::KnownPasswords;

#[derive(Default)]
pub(crate) struct Allowance {
    pub(crate) fetches: Permits<512>,
    /// A lookup can outlast the fetch that wanted it.
    pub(crate) lookups: Permits<8>,
    pub(crate) passwords: Passwords,
}

/// The checks of slow password hashes.
#[derive(Default)]
pub(crate) struct Passwords {
    pub(crate) waiting: Permits<256>,
    pub(crate) turn: Permits<1>,
    pub(crate) known: KnownPasswords,
}

/// Lets `N` things be under way.
#[derive(Default)]
pub(crate) struct Permits<const N: usize>(Permit);

/// It is given back by being dropped.
pub(crate) type Permit = Arc<()>;

impl<const N: usize> Permits<N> {
    pub(crate) fn take(&self) -> Option<Permit> {
        (Arc::strong_count(&self.0) <= N).then(|| self.0.clone())
    }
}
