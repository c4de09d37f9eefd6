//! Holds one request's module values, in boxes that the next request uses again.

use alloc::{boxed::Box, string::String, vec::Vec};
use core::any::{Any, TypeId};

use crate::ModuleValue;

/// Boxes for values of any type, at most a few, found by type.
#[derive(Default)]
pub struct Slots(Vec<Slot>);

/// A box that holds an `Option<V>`, so that it can be emptied and used again.
pub struct Slot {
    holds: TypeId,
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
        let slot = self.0.iter().rfind(|slot| slot.holds == TypeId::of::<V>())?;
        (&*slot.content as &dyn Any).downcast_ref::<Option<V>>()?.as_ref()
    }

    /// The slot of the newest value of that type.
    pub fn find(&self, kind: TypeId) -> Option<&Slot> {
        self.0.iter().rfind(|slot| slot.holds == kind)
    }

    /// Puts `value` in a slot, taking one of these if any fits.
    pub fn store<V: Send + 'static>(&mut self, value: V) -> Slot {
        let holds = TypeId::of::<V>();
        let mut slot = match self.0.iter().position(|slot| slot.holds == holds) {
            Some(at) => self.0.swap_remove(at),
            None => Slot { holds, content: Box::new(None::<V>), show: |_| None },
        };
        if let Some(content) = slot.content() {
            *content = Some(value);
        }
        slot
    }

    #[inline]
    pub fn push(&mut self, slot: Slot) {
        self.0.push(slot);
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Takes out all but the `kept` oldest.
    pub fn split_off(&mut self, kept: usize) -> Self {
        Self(self.0.split_off(kept.min(self.0.len())))
    }

    pub fn append(&mut self, mut newer: Self) {
        self.0.append(&mut newer.0);
    }

    /// Drops the values and moves their slots to `spare`.
    #[inline]
    pub fn recycle_into(&mut self, spare: &mut Self) {
        self.recycle_after(0, spare);
    }

    /// The same for all but the `kept` oldest.
    #[inline]
    pub fn recycle_after(&mut self, kept: usize, spare: &mut Self) {
        while self.0.len() > kept
            && let Some(mut slot) = self.0.pop()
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
        (self.show)(&*self.content as &dyn Any)
    }

    #[inline]
    pub(crate) fn shown_as<V: ModuleValue>(self) -> Self {
        Self { show: |content| content.downcast_ref::<Option<V>>()?.as_ref()?.show(), ..self }
    }

    pub(crate) fn content<V: 'static>(&mut self) -> Option<&mut Option<V>> {
        (&mut *self.content as &mut dyn Any).downcast_mut()
    }
}
