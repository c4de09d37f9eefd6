//! The fixed order in which every request meets the phases.
//!
//! `normalize → rewrite → protect → answer → route → forward → (upstream) → error → response → log`
//!
//! An answer from a module or from the proxy skips to [`Error`], so error pages and response headers apply
//! to it too.

use crate::sealed::Sealed;

/// A place in the order. Implemented by the types of this module only.
pub trait Stage: Sealed + 'static {
    /// The place as a value.
    const ID: StageId;
}

/// `Self` comes no later than `S`. `V` only names the value in the compiler's message.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "`{V}` is produced in stage `{Self}`, so stage `{S}` is too early to read it",
    label = "read too early",
    note = "move this phase to the producer's stage or a later one"
)]
pub trait NotAfter<S, V> {}

macro_rules! stages {
    ($($(#[$doc:meta])* $stage:ident $name:literal)*) => {
        /// A [`Stage`] as a value; they compare in running order.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum StageId {
            $(#[doc = $name] $stage,)*
        }

        impl StageId {
            /// The name used in docs, logs and graphs.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$stage => $name,)*
                }
            }
        }

        $(
            $(#[$doc])*
            pub enum $stage {}
            impl Sealed for $stage {}
            impl Stage for $stage {
                const ID: StageId = StageId::$stage;
            }
        )*
        order!($($stage)*);
    };
}

macro_rules! order {
    () => {};
    ($first:ident $($later:ident)*) => {
        #[diagnostic::do_not_recommend]
        impl<V> NotAfter<$first, V> for $first {}
        $(
            #[diagnostic::do_not_recommend]
            impl<V> NotAfter<$later, V> for $first {}
        )*
        order!($($later)*);
    };
}

stages! {
    /// Runs first. For bringing requests to one spelling.
    Normalize "normalize"
    /// For changing the path, the query and request headers before any protection looks at them.
    Rewrite "rewrite"
    /// For refusing requests. Skipped after an earlier answer. Its modules fail closed.
    Protect "protect"
    /// For answering without an upstream, as redirects do. Skipped after an earlier answer.
    Answer "answer"
    /// For choosing the upstream. Skipped after an earlier answer.
    Route "route"
    /// The last look at a request that is about to be sent upstream. Skipped after an earlier answer.
    Forward "forward"
    /// Runs for every response, whoever made it, and may replace it.
    Error "error"
    /// Runs for every response just before its head is sent. For headers and body transforms.
    Response "response"
    /// Runs when the response has ended or the client has gone. It can no longer change either.
    Log "log"
}

impl StageId {
    /// Whether a response exists at this stage.
    #[doc(hidden)]
    pub const fn has_response(self) -> bool {
        self as u8 >= Self::Error as u8
    }
}
