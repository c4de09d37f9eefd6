//! State that a worker keeps for each zone.

use std::{cell::RefCell, rc::Rc};

/// A worker's `T` for each zone that has needed one, so that no zone uses up another's limits.
#[derive(Default)]
pub struct PerZone<T>(RefCell<foldhash::HashMap<Box<str>, Rc<T>>>);

impl<T: Default> PerZone<T> {
    pub fn get(&self, zone: &str) -> Rc<T> {
        let found = self.0.borrow().get(zone).cloned();
        found.unwrap_or_else(|| self.0.borrow_mut().entry(zone.into()).or_default().clone())
    }

    pub fn all(&self) -> Vec<Rc<T>> {
        self.0.borrow().values().cloned().collect()
    }

    /// Forgets the zones for which `keep` is false, unless a request is using them.
    pub fn retain(&self, mut keep: impl FnMut(&T) -> bool) {
        self.0.borrow_mut().retain(|_, state| keep(state) || Rc::strong_count(state) > 1);
    }
}
