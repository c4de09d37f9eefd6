//! Effects that a binary performs with services of its own.

use alloc::format;

use serde::{Serialize, de::DeserializeOwned};

use super::{Effect, Failed, Resume};
use crate::{
    Bytes,
    host::{Ask, Port, PortKind, Reply},
    output::Output,
    sealed::Sealed,
};

/// A question that a tower service answers, such as a lookup in a database. The binary's `main` gives the service.
///
/// The question and its reply travel as JSON, so that captures can record them and `explain` can replay them.
pub trait OwnEffect: Serialize + DeserializeOwned + Send + 'static {
    /// Its name in messages and captures. No two in a binary have the same.
    const NAME: &str;

    /// What the service answers.
    type Reply: Serialize + DeserializeOwned;
}

/// Asks the binary's service for `E`. The effect fails if the service does, or if its deadline passes.
pub struct Call<E>(pub E);

/// A [`Call`] as a host gets it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct Called {
    pub name: &'static str,
    /// Empty if the question cannot be written as JSON, which no service can read.
    pub json: Bytes,
}

impl<E> Sealed for Call<E> {}

#[diagnostic::do_not_recommend]
impl<E: OwnEffect> Effect for Call<E> {
    type Reply = E::Reply;

    fn into_ask(self) -> Ask {
        Ask::Call(Called { name: E::NAME, json: serde_json::to_vec(&self.0).unwrap_or_default().into() })
    }

    fn from_reply(reply: Reply) -> Result<E::Reply, Failed> {
        match reply {
            Reply::Called(json) => serde_json::from_slice(&json).map_err(|_| Failed::Refused),
            Reply::Failed(failed) => Err(failed),
            _ => Err(Failed::Refused),
        }
    }
}

impl<E: OwnEffect, P: Resume<Self>> Output<P> for Call<E> {
    fn port() -> Port {
        Port::new(&format!("Call<{}>", E::NAME), PortKind::Call(E::NAME))
    }
}
