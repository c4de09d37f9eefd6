//! The trait for one step of a module, and the filters that skip it.

use core::marker::PhantomData;

use crate::{
    Cx, Module,
    host::View,
    input::{Input, Ready},
    lists::{InputList, OutputList, Position, Reads},
    stage::Stage,
};

/// A module's piece of work at one stage.
///
/// Within a stage, the producer of a module value runs before its readers; otherwise phases run in the order
/// of the binary's module list. What a phase emits takes effect when it returns.
///
/// A `protect` phase runs once for each reading of the path: as sent and as rewritten, and in each way that an
/// origin might resolve it. The first answer stands. An effect or an output that a later reading repeats
/// happens once.
pub trait Phase: Sized + 'static {
    /// The module whose settings [`Self::run`] receives.
    type Module: Module;

    /// When it runs.
    type Stage: Stage;

    /// A tuple of what it may [`Cx::get`].
    type Inputs: InputList<Self::Stage>;

    /// A tuple of what it may [`Cx::emit`] or [`Cx::ask`].
    type Outputs: OutputList<Self>;

    /// The phase runs only if all of these hold. By default it always runs.
    const FILTERS: &[Filter<Self>] = &[];

    /// A module that [reads the user](crate::config::Setup::reads_header) has its `protect` phases moved behind the
    /// zone's logins. One that sets this keeps its place, for the rules that must also hold for a failed login.
    const STAYS_BEFORE_LOGINS: bool = false;

    /// A `protect` phase that sets request headers, fetches, calls or verifies looks like a login. It must list
    /// [`Authenticated`](crate::output::Authenticated) in its outputs or set this, so that no cache shares a user's page by an oversight.
    const LETS_NO_USER_IN: bool = false;

    /// How many bytes of the request the [`Body`](crate::input::Body) input holds: 64 KiB by default, and at
    /// most 16 MiB. Unused unless `Body` is in [`Self::Inputs`].
    fn body_limit(_zone: &Self::Module) -> usize {
        64 * 1024
    }

    /// Does the work for one request.
    fn run(zone: &Self::Module, cx: Cx<Self>);
}

/// A condition for running a phase, with a few words that say what holds when it passes.
#[non_exhaustive]
pub enum Filter<P: Phase, M = <P as Phase>::Module> {
    /// Settled once, when the zone is compiled. A phase that fails it costs requests nothing.
    Zone(&'static str, fn(&M) -> bool),
    /// Checked for each request, before the host waits for any body.
    Request(&'static str, fn(&M, &Probe<P>) -> bool),
}

/// What a request filter may look at: the phase's inputs, except for the body.
pub struct Probe<'r, P> {
    view: View<'r>,
    phase: PhantomData<P>,
}

impl<'r, P: Phase> Probe<'r, P> {
    pub(crate) fn new(view: View<'r>) -> Self {
        Self { view, phase: PhantomData }
    }

    /// Reads one of the phase's inputs.
    pub fn get<T: Input + Ready, I: Position>(&self, _input: T) -> T::Ref<'r>
    where
        P::Inputs: Reads<T, I, P>,
    {
        T::read(self.view)
    }
}
