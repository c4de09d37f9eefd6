//! Lets zones with equal rules or files share one compiled copy.

use std::{
    any::TypeId,
    collections::VecDeque,
    sync::{Arc, Weak},
};

use foldhash::HashMap;
use phasegate_module::host::Erased;

/// The values that zones share, by their type and the hash of their key, which may be a whole rule set's text.
#[derive(Default)]
pub(super) struct SharedValues {
    by_kind: HashMap<TypeId, HashMap<u128, Weak<Erased>>>,
    checking: Option<Checking>,
}

/// Keeps values beyond their zones, which are dropped as soon as they are compiled.
#[derive(Default)]
struct Checking {
    /// The last ones that were asked for.
    recent: VecDeque<Arc<Erased>>,
    costly: HashMap<Key, CostlyParts>,
    /// By the zone that is being compiled.
    built: Vec<(Key, Arc<Erased>)>,
    borrowed: Vec<CostlyParts>,
}

/// The shared values of a zone that was slow to compile. With them, another that has the same ones is quick.
#[derive(Clone)]
pub struct CostlyParts(Arc<[(Key, Arc<Erased>)]>);

type Key = (TypeId, u128);

impl SharedValues {
    pub(super) fn for_checking() -> Self {
        Self { checking: Some(Checking::default()), ..Self::default() }
    }

    pub(super) fn begin_zone(&mut self) {
        if let Some(checking) = &mut self.checking {
            checking.built.clear();
            checking.borrowed.clear();
        }
    }

    pub(super) fn find(&mut self, kind: TypeId, hash: u128) -> Option<Arc<Erased>> {
        let found = self.by_kind.get(&kind)?.get(&hash)?.upgrade()?;
        if let Some(checking) = &mut self.checking {
            checking.hold(&found);
            checking.note_borrowed((kind, hash));
        }
        Some(found)
    }

    pub(super) fn keep(&mut self, kind: TypeId, hash: u128, value: &Arc<Erased>) {
        let values = self.by_kind.entry(kind).or_default();
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
            // Without room to spare, each of the next values would cause another pass.
            values.reserve(values.len() / 2);
        }
        values.insert(hash, Arc::downgrade(value));
        if let Some(checking) = &mut self.checking {
            checking.hold(value);
            checking.built.push(((kind, hash), value.clone()));
        }
    }

    pub(super) fn mark_costly(&mut self) {
        let Some(checking) = &mut self.checking else { return };
        let parts = CostlyParts(checking.built.drain(..).collect());
        checking.costly.extend(parts.0.iter().map(|(key, _)| (*key, parts.clone())));
    }

    pub(super) fn borrowed(&self) -> &[CostlyParts] {
        self.checking.as_ref().map_or(&[], |checking| &checking.borrowed)
    }

    pub(super) fn adopt(&mut self, parts: &CostlyParts) {
        parts.0.iter().for_each(|((kind, hash), value)| self.keep(*kind, *hash, value));
    }

    pub(super) fn sweep(&mut self) {
        self.by_kind.values_mut().for_each(|values| values.retain(|_, value| value.strong_count() > 0));
    }
}

impl Checking {
    fn hold(&mut self, value: &Arc<Erased>) {
        self.recent.truncate(RECENT - 1);
        self.recent.push_front(value.clone());
    }

    fn note_borrowed(&mut self, key: Key) {
        if let Some(parts) = self.costly.get(&key)
            && !self.borrowed.iter().any(|known| Arc::ptr_eq(&known.0, &parts.0))
        {
            self.borrowed.push(parts.clone());
        }
    }
}

const RECENT: usize = 256;
