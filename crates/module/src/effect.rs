//! IO that a phase asks of its host, through [`Cx::ask`](crate::Cx::ask).
//!
//! The host performs an effect within a deadline and a size cap, and the phase resumes with the result. A
//! request may ask for 256 effects in all; one more is answered with 500.

pub(crate) mod call;
pub(crate) mod compute;
mod count;
mod fetch;
mod find_file;
mod password;
mod verify;

use core::fmt;

pub use call::{Call, OwnEffect};
pub use compute::{Digest, Random, Sign, hex};
pub use count::{Count, Counted};
pub use fetch::{Fetch, Fetched};
pub use find_file::FindFile;
pub use password::{PasswordHash, PasswordScheme};
pub use verify::{Algorithm, Signed, Verify, VerifyingKey};

use crate::{
    Bytes, Cx, Phase,
    host::{Ask, Port, PortKind, Reply},
    output::Output,
    sealed::Sealed,
};

/// Something that the host does for a module.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an effect",
    note = "an output goes through `cx.emit`"
)]
pub trait Effect: Sealed + Sized + 'static {
    /// What comes back.
    type Reply;

    #[doc(hidden)]
    fn into_ask(self) -> Ask;

    #[doc(hidden)]
    fn from_reply(reply: Reply) -> Result<Self::Reply, Failed>;
}

/// The second half of a phase that asks for `E`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` asks for `{E}` but does not implement `Resume<{E}>`",
    label = "nothing takes the result"
)]
pub trait Resume<E: Effect>: Phase {
    /// What the phase keeps while the host works.
    type Carry: Send + 'static;

    /// Takes the result, and may emit or ask again.
    fn resume(zone: &Self::Module, cx: Cx<Self>, carry: Self::Carry, reply: E::Reply);

    /// Takes the place of [`Self::resume`] if the effect fails and the module [fails open](crate::Fail::Open). By default the
    /// request simply goes on.
    fn failed(_zone: &Self::Module, _cx: Cx<Self>, _carry: Self::Carry, _why: Failed) {}
}

/// Why the host could not perform an effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failed {
    /// The other side could not be reached, or broke off.
    Unreachable,
    /// The deadline passed.
    TimedOut,
    /// The result was over the size cap.
    TooLarge,
    /// The host does not allow or support it.
    Refused,
}

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unreachable => "unreachable",
            Self::TimedOut => "timed out",
            Self::TooLarge => "too large",
            Self::Refused => "refused",
        })
    }
}

impl core::error::Error for Failed {}

macro_rules! effects {
    ($($effect:ident as $ask:ident -> $variant:ident($reply:ty);)*) => {$(
        impl Sealed for $effect {}

        #[diagnostic::do_not_recommend]
        impl Effect for $effect {
            type Reply = $reply;

            #[inline]
            fn into_ask(self) -> Ask {
                Ask::$ask(self.into())
            }

            #[inline]
            fn from_reply(reply: Reply) -> Result<$reply, Failed> {
                match reply {
                    Reply::$variant(reply) => Ok(reply),
                    Reply::Failed(failed) => Err(failed),
                    _ => Err(Failed::Refused),
                }
            }
        }

        impl<P: Resume<$effect>> Output<P> for $effect {
            fn port() -> Port {
                Port::new(stringify!($effect), PortKind::Effect)
            }
        }
    )*};
}

effects! {
    Fetch as Fetch -> Fetched(Fetched);
    Count as Count -> Counted(Counted);
    Verify as Verify -> Verified(bool);
    Digest as Compute -> Computed(Bytes);
    Sign as Compute -> Computed(Bytes);
    Random as Compute -> Computed(Bytes);
}
