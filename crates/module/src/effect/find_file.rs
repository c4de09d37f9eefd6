//! The effect that looks in a folder.

use alloc::string::String;

use phasegate_http_head::Headers;

use super::{Effect, Failed, Fetched, Resume};
use crate::{
    Bytes, Text,
    config::UpstreamName,
    host::{Ask, Port, PortKind, Reply},
    output::Output,
    sealed::Sealed,
};

/// Asks whether an upstream's folder has a file at a path. The result is `None` if not.
///
/// A file counts if the folder would serve it, so one that is hidden does not, and a folder's index does. Its
/// `fallback_page` and its listings do not count.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FindFile {
    /// The upstream's name.
    pub folder: Text,
    /// As it stands in a URL.
    pub path: String,
    /// Set if the result should hold the file's bytes, and is otherwise empty. A larger file fails the effect.
    pub max_size: Option<usize>,
}

impl FindFile {
    /// Looks for `path` in `folder`, which is from [`Setup::folder`](crate::config::Setup::folder).
    pub fn new(folder: UpstreamName, path: String) -> Self {
        Self { folder: folder.into(), path, max_size: None }
    }

    /// Sets [`Self::max_size`], which is at most 16 MiB.
    #[must_use]
    pub fn read_up_to(self, max_size: usize) -> Self {
        Self { max_size: Some(max_size.min(16 << 20)), ..self }
    }

    /// A host answers as the folder would answer a `Fetch`.
    #[doc(hidden)]
    pub fn reply(file: Option<Bytes>) -> Reply {
        let status = if file.is_some() { 200 } else { 404 };
        Reply::Fetched(Fetched::new(status, Headers::default(), file.unwrap_or_default()))
    }
}

impl Sealed for FindFile {}

#[diagnostic::do_not_recommend]
impl Effect for FindFile {
    type Reply = Option<Bytes>;

    fn into_ask(self) -> Ask {
        Ask::FindFile(self)
    }

    fn from_reply(reply: Reply) -> Result<Option<Bytes>, Failed> {
        match reply {
            Reply::Fetched(file) => Ok((file.status == 200).then_some(file.body)),
            Reply::Failed(failed) => Err(failed),
            _ => Err(Failed::Refused),
        }
    }
}

impl<P: Resume<Self>> Output<P> for FindFile {
    fn port() -> Port {
        Port::new("FindFile", PortKind::Effect)
    }
}
