//! The traits behind `Inputs`, `Outputs` and `Phases`. They exist for the compiler's checks and messages.

use alloc::vec::Vec;

use crate::{
    Module, Phase,
    host::{PhaseInfo, Port},
    input::ReadableIn,
    output::Output,
};

/// A tuple of inputs, all readable in stage `S`.
#[diagnostic::on_unimplemented(
    message = "`Inputs` must be a tuple of up to 12 inputs, not `{Self}`",
    note = "a single input needs its comma: `(Path,)`"
)]
pub trait InputList<S> {
    fn ports() -> Vec<Port>;
}

/// A tuple of outputs, all allowed to phase `P`.
#[diagnostic::on_unimplemented(
    message = "`Outputs` must be a tuple of up to 12 outputs, not `{Self}`",
    note = "a single output needs its comma: `(Respond,)`"
)]
pub trait OutputList<P> {
    fn ports() -> Vec<Port>;
}

/// A tuple of phases, all of module `M`.
#[diagnostic::on_unimplemented(
    message = "`Phases` must be a tuple of up to 12 phases, not `{Self}`",
    note = "a single phase needs its comma: `(Block,)`"
)]
pub trait PhaseList<M> {
    fn phases() -> Vec<PhaseInfo>;
}

/// The tuple holds `T` at position `I`.
#[diagnostic::on_unimplemented(
    message = "`{P}` reads `{T}`, which is not in its `Inputs`",
    label = "undeclared input",
    note = "add it to `type Inputs`"
)]
pub trait Reads<T, I, P> {}

/// The tuple holds `T` at position `I`.
#[diagnostic::on_unimplemented(
    message = "`{P}` emits `{T}`, which is not in its `Outputs`",
    label = "undeclared output",
    note = "add it to `type Outputs`"
)]
pub trait Emits<T, I, P> {}

/// A position in a tuple, which the compiler infers.
pub trait Position {}

/// Position `N`.
pub enum At<const N: usize> {}

impl<const N: usize> Position for At<N> {}

// With a single candidate impl, rustc infers `T` from it and says "mismatched types" in place of our message.
// Two decoys that can never be passed keep it from guessing, whatever the tuple's length.
macro_rules! decoys {
    ($($decoy:ident)*) => {$(
        /// Cannot be built.
        pub enum $decoy {}
        #[diagnostic::do_not_recommend]
        impl<L, P> Reads<$decoy, $decoy, P> for L {}
        #[diagnostic::do_not_recommend]
        impl<L, P> Emits<$decoy, $decoy, P> for L {}
    )*};
}

decoys!(FirstDecoy SecondDecoy);

macro_rules! tuple {
    ($($item:ident $at:literal)*) => {
        impl<S, $($item: ReadableIn<S>),*> InputList<S> for ($($item,)*) {
            fn ports() -> Vec<Port> {
                alloc::vec![$($item::port()),*]
            }
        }

        impl<P, $($item: Output<P>),*> OutputList<P> for ($($item,)*) {
            fn ports() -> Vec<Port> {
                alloc::vec![$($item::port()),*]
            }
        }

        impl<M: Module, $($item: Phase<Module = M>),*> PhaseList<M> for ($($item,)*) {
            fn phases() -> Vec<PhaseInfo> {
                alloc::vec![$(PhaseInfo::of::<$item>()),*]
            }
        }

        positions!([$($item)*] $($item $at)*);
    };
}

macro_rules! positions {
    ([$($all:ident)*]) => {};
    ([$($all:ident)*] $item:ident $at:literal $($rest:tt)*) => {
        #[diagnostic::do_not_recommend]
        impl<P, $($all),*> Reads<$item, At<$at>, P> for ($($all,)*) {}
        #[diagnostic::do_not_recommend]
        impl<P, $($all),*> Emits<$item, At<$at>, P> for ($($all,)*) {}
        positions!([$($all)*] $($rest)*);
    };
}

macro_rules! tuples {
    ([$($done:tt)*]) => { tuple!($($done)*); };
    ([$($done:tt)*] $item:ident $at:literal $($rest:tt)*) => {
        tuple!($($done)*);
        tuples!([$($done)* $item $at] $($rest)*);
    };
}

tuples!([] T0 0 T1 1 T2 2 T3 3 T4 4 T5 5 T6 6 T7 7 T8 8 T9 9 T10 10 T11 11);
