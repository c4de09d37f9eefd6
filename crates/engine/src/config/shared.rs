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
    /// The last ones that were asked for, if they are to outlive their zones.
    recent: Option<VecDeque<Arc<Erased>>>,
}

impl SharedValues {
    /// For zones that are dropped as soon as they are compiled, and would otherwise share nothing.
    pub(super) fn holding_recent() -> Self {
        Self { recent: Some(VecDeque::new()), ..Self::default() }
    }

    pub(super) fn find(&mut self, kind: TypeId, hash: u128) -> Option<Arc<Erased>> {
        let found = self.by_kind.get(&kind)?.get(&hash)?.upgrade()?;
        self.hold(&found);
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
        self.hold(value);
    }

    pub(super) fn sweep(&mut self) {
        self.by_kind.values_mut().for_each(|values| values.retain(|_, value| value.strong_count() > 0));
    }

    fn hold(&mut self, value: &Arc<Erased>) {
        if let Some(recent) = &mut self.recent {
            recent.truncate(RECENT - 1);
            recent.push_front(value.clone());
        }
    }
}

const RECENT: usize = 256;
