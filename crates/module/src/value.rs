//! Values that one phase publishes and later phases read, in its own module or another.

use alloc::string::String;
use core::{any::TypeId, convert::Infallible, marker::PhantomData};

use crate::{Field, host::FieldInfo};
pub use key::{Value, Value::*};

use crate::{
    Phase,
    host::{Outbox, Port, PortKind, View, short_name},
    input::{Input, ReadableIn, Ready},
    output::{Emit, Output},
    sealed::Sealed,
    stage::NotAfter,
};

/// A type by which one phase tells later ones something about the request. Modules share nothing else.
///
/// It lives as long as the request and cannot borrow, so keep it cheap to make: clone an `Arc` or a
/// [`Text`](crate::Text) of the zone's settings.
pub trait ModuleValue: Sized + Send + 'static {
    /// The only phase that may [`Publish`] it.
    type Producer: Phase;

    /// Its parts that rules and templates can name. A module whose rules name one runs after the producer.
    const FIELDS: &[Field<Self>] = &[];

    /// A few words for `phasegate explain` and captures, which otherwise give only the type's name. It is
    /// never called for an ordinary request. Leave secrets out.
    fn show(&self) -> Option<String> {
        None
    }
}

/// Output: makes a [`ModuleValue`] visible to later phases. Publishing again replaces it.
pub struct Publish<V>(pub V);

mod key {
    use super::{Infallible, PhantomData};

    /// Input: the [`ModuleValue`](crate::ModuleValue) `V`, read as `cx.get(Value::<V>)`.
    ///
    /// It is an `Option`: its producer may be off in this zone, filtered out, or skipped by an early answer.
    // An enum with a variant of the same name makes `Value::<V>` both a type and an expression.
    pub enum Value<V> {
        /// The key to pass to `get`.
        Value,
        #[doc(hidden)]
        Unused(Infallible, PhantomData<V>),
    }
}

/// `Self`, the declared producer of `V`, is `P`.
#[diagnostic::on_unimplemented(
    message = "`{P}` cannot publish `{V}`: its one producer is `{Self}`",
    label = "not the producer"
)]
pub trait IsProducer<P, V> {}

#[diagnostic::do_not_recommend]
impl<P, V> IsProducer<P, V> for P {}

fn port<V: ModuleValue>() -> Port {
    Port {
        name: short_name::<V>(),
        kind: PortKind::Value(TypeId::of::<V>()),
        fields: FieldInfo::all_of::<V>(),
    }
}

impl<V> Sealed for Value<V> {}
impl<V> Sealed for Publish<V> {}

impl<V: ModuleValue> Input for Value<V> {
    type Ref<'r> = Option<&'r V>;

    fn read(view: View<'_>) -> Option<&V> {
        view.values.get()
    }

    fn port() -> Port {
        port::<V>()
    }
}

#[diagnostic::do_not_recommend]
impl<V> Ready for Value<V> {}

impl<V: ModuleValue, S> ReadableIn<S> for Value<V> where <V::Producer as Phase>::Stage: NotAfter<S, V> {}

impl<P, V: ModuleValue> Output<P> for Publish<V>
where
    V::Producer: IsProducer<P, V>,
{
    fn port() -> Port {
        port::<V>()
    }
}

#[diagnostic::do_not_recommend]
impl<V: ModuleValue> Emit for Publish<V> {
    fn queue(self, outbox: &mut Outbox) {
        let slot = outbox.spare.store(self.0).published_as::<V>(outbox.is_top_level);
        outbox.published.push(slot);
    }
}
