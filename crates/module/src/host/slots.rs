//! Holds one request's module values, in boxes that the next request uses again.

use alloc::{boxed::Box, string::String, vec::Vec};
use core::any::{Any, TypeId};

use crate::Module;
use crate::ModuleValue;

/// Boxes for values of any type, at most a few, found by type.
#[derive(Default)]
pub struct Slots {
    slots: Vec<Slot>,
    /// Whose phase is running. It is only kept up to date in a zone that has top-level modules.
    pub reader: Owner,
}

/// One use of a module. The same module may be at the top level and in the zone, with values that mean nothing to the other.
#[derive(Clone, Copy, Default)]
pub struct Owner {
    pub module: &'static str,
    pub is_top_level: bool,
}

/// A box that holds an `Option<V>`, so that it can be emptied and used again.
pub struct Slot {
    holds: TypeId,
    owner: Owner,
    content: Box<dyn Content>,
    show: fn(&dyn Any) -> Option<String>,
}

trait Content: Any + Send {
    fn empty(&mut self);
}

impl<V: Send + 'static> Content for Option<V> {
    fn empty(&mut self) {
        *self = None;
    }
}

impl Slots {
    /// The newest value of type `V`.
    pub fn get<V: 'static>(&self) -> Option<&V> {
        self.find(TypeId::of::<V>())?.as_any().downcast_ref::<Option<V>>()?.as_ref()
    }

    /// The slot of the newest value of that type.
    pub fn find(&self, kind: TypeId) -> Option<&Slot> {
        self.newest(|holds| holds == kind)
    }

    /// The newest slot of a type that fits. One from the reader's own level comes first, so that no zone can override what the
    /// top level has found out.
    #[inline]
    pub(crate) fn newest(&self, fits: impl Fn(TypeId) -> bool) -> Option<&Slot> {
        let mut fitting = self.slots.iter().rev().filter(|slot| fits(slot.holds));
        let of_own_level = fitting.clone().find(|slot| slot.owner.is_top_level == self.reader.is_top_level);
        of_own_level.or_else(|| fitting.find(|slot| slot.owner.module != self.reader.module))
    }

    /// Puts `value` in a slot, taking one of these if any fits.
    pub fn store<V: Send + 'static>(&mut self, value: V) -> Slot {
        let holds = TypeId::of::<V>();
        let mut slot = match self.slots.iter().position(|slot| slot.holds == holds) {
            Some(at) => self.slots.swap_remove(at),
            None => Slot { holds, owner: Owner::default(), content: Box::new(None::<V>), show: |_| None },
        };
        if let Some(content) = slot.content() {
            *content = Some(value);
        }
        slot
    }

    #[inline]
    pub fn push(&mut self, slot: Slot) {
        self.slots.push(slot);
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    /// Takes out all but the `kept` oldest.
    pub fn split_off(&mut self, kept: usize) -> Self {
        Self { slots: self.slots.split_off(kept.min(self.slots.len())), reader: self.reader }
    }

    pub fn append(&mut self, mut newer: Self) {
        self.slots.append(&mut newer.slots);
    }

    /// Drops the values and moves their slots to `spare`.
    #[inline]
    pub fn recycle_into(&mut self, spare: &mut Self) {
        self.recycle_after(0, spare);
    }

    /// The same for all but the `kept` oldest.
    #[inline]
    pub fn recycle_after(&mut self, kept: usize, spare: &mut Self) {
        while self.slots.len() > kept
            && let Some(mut slot) = self.slots.pop()
        {
            slot.content.empty();
            spare.push(slot);
        }
    }
}

impl Slot {
    pub fn holds(&self) -> TypeId {
        self.holds
    }

    /// See [`ModuleValue::show`].
    pub fn show(&self) -> Option<String> {
        (self.show)(self.as_any())
    }

    #[inline]
    pub(crate) fn as_any(&self) -> &dyn Any {
        &*self.content
    }

    #[inline]
    pub(crate) fn published_as<V: ModuleValue>(self, is_top_level: bool) -> Self {
        let owner = Owner { module: <V::Producer as crate::Phase>::Module::NAME, is_top_level };
        Self { show: |content| content.downcast_ref::<Option<V>>()?.as_ref()?.show(), owner, ..self }
    }

    pub(crate) fn content<V: 'static>(&mut self) -> Option<&mut Option<V>> {
        (&mut *self.content as &mut dyn Any).downcast_mut()
    }
}
