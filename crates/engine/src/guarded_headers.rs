//! The request headers that a zone's modules vouch for, which a client must not slip in under another spelling.

use std::sync::Arc;

use phasegate_http_head::{Headers, claims};
use phasegate_module::{HeaderName, Module};

/// The request headers that a zone's modules set or check, and that must not come again after the body.
pub struct GuardedHeaders(Box<[Guard]>);

impl GuardedHeaders {
    /// `None` if there are no `names`.
    pub fn of_identity(names: impl IntoIterator<Item = HeaderName>) -> Option<Arc<Self>> {
        Self::new(names.into_iter().map(|name| Guard { name, is_identity: true }).collect())
    }

    /// Sorts them, since an upstream that many zones share can have many. Of equal names, an identity stays.
    pub(crate) fn new(mut guards: Vec<Guard>) -> Option<Arc<Self>> {
        guards.sort_by(|a, b| {
            claims::compare_variables(a.bytes(), b.bytes()).then(b.is_identity.cmp(&a.is_identity))
        });
        guards.dedup_by(|later, earlier| claims::is_same_variable(later.bytes(), earlier.bytes()));
        (!guards.is_empty()).then(|| Arc::new(Self(guards.into())))
    }

    /// `trailers` without them, in any spelling.
    pub fn remove_from(&self, trailers: &Headers) -> Headers {
        let mut rest = trailers.clone();
        rest.retain(|line| self.find(line.name).is_none());
        rest
    }

    /// Whether a server could take `name` for one that says who the client is.
    pub fn is_identity(&self, name: &[u8]) -> bool {
        self.find(name).is_some_and(|guard| guard.is_identity)
    }

    /// Those that say who the client is.
    pub fn identities(&self) -> impl Iterator<Item = &HeaderName> {
        self.0.iter().filter(|guard| guard.is_identity).map(|guard| &guard.name)
    }

    pub(crate) fn guards(&self) -> &[Guard] {
        &self.0
    }

    fn find(&self, name: &[u8]) -> Option<&Guard> {
        self.0
            .binary_search_by(|guard| claims::compare_variables(guard.bytes(), name))
            .ok()
            .map(|at| &self.0[at])
    }
}

#[derive(Clone)]
pub(crate) struct Guard {
    pub(crate) name: HeaderName,
    pub(crate) is_identity: bool,
}

impl Guard {
    fn bytes(&self) -> &[u8] {
        self.name.as_str().as_bytes()
    }

    pub(crate) fn all_of<M: Module>(module: &M) -> Vec<Self> {
        let identity = module.identity_headers().into_iter().map(|name| Self { name, is_identity: true });
        let others = module.guarded_headers().into_iter().map(|name| Self { name, is_identity: false });
        identity.chain(others).collect()
    }
}
