//! The context through which a phase reads its inputs, emits its outputs and asks for effects.

use core::marker::PhantomData;

use crate::{
    Phase,
    effect::{Effect, Resume},
    host::{Outbox, Pending, View},
    input::Input,
    lists::{Emits, Position, Reads},
    output::Emit,
};

/// A phase's window on one request. It offers exactly what the phase declared.
pub struct Cx<'r, P> {
    view: View<'r>,
    outbox: &'r mut Outbox,
    phase: PhantomData<P>,
}

impl<'r, P: Phase> Cx<'r, P> {
    pub(crate) fn new(view: View<'r>, outbox: &'r mut Outbox) -> Self {
        Self { view, outbox, phase: PhantomData }
    }

    /// Reads an input. It borrows from the host, and does not yet show what this phase has emitted.
    #[inline]
    pub fn get<T: Input, I: Position>(&self, _input: T) -> T::Ref<'r>
    where
        P::Inputs: Reads<T, I, P>,
    {
        T::read(self.view)
    }

    /// Queues an output. Outputs apply in order when the phase returns, and not at all if it panics.
    #[inline]
    pub fn emit<T: Emit, I: Position>(&mut self, output: T)
    where
        P::Outputs: Emits<T, I, P>,
    {
        output.queue(self.outbox);
    }

    /// Asks the host to perform `effect`. [`Resume::resume`] then gets `carry` and the result, before any
    /// other phase runs.
    #[inline]
    pub fn ask<E: Effect, I: Position>(self, effect: E, carry: P::Carry)
    where
        P: Resume<E>,
        P::Outputs: Emits<E, I, P>,
    {
        self.outbox.pending = Some((effect.into_ask(), Pending::of::<P, E>()));
        self.outbox.carry = Some(self.outbox.spare.store(carry));
    }
}
