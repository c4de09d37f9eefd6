//! The file that answers a request.

use std::{
    fs::{File, Metadata},
    sync::Arc,
    time::SystemTime,
};

use phasegate_module::{HeaderValue, output::Coding};
use phasegate_net::read_from_memory;

use super::validators::{self, Revision};

/// A regular file.
pub struct Selected {
    /// Its name in the folder. Empty if it was recalled.
    pub(super) name: Vec<u8>,
    pub(super) bytes: Bytes,
    pub(super) about: Arc<About>,
}

/// Where a file's bytes are.
pub(super) enum Bytes {
    Open(Arc<File>),
    Read(Arc<[u8]>),
}

/// What a response says of a file.
pub(super) struct About {
    pub(super) size: u64,
    /// When it was last written to.
    pub(super) written: Option<SystemTime>,
    pub(super) etag: String,
    /// Also as text.
    pub(super) last_modified: Option<(SystemTime, String)>,
    pub(super) content_type: HeaderValue,
    pub(super) coding: Option<Coding>,
    revision: Revision,
}

impl Selected {
    pub(super) fn new(
        name: &[u8],
        file: File,
        metadata: &Metadata,
        digest: u128,
        content_type: HeaderValue,
        coding: Option<Coding>,
    ) -> Self {
        let about = About {
            size: metadata.len(),
            written: metadata.modified().ok(),
            etag: validators::etag(digest, metadata.len()),
            last_modified: validators::last_modified(metadata)
                .map(|date| (date, httpdate::fmt_http_date(date))),
            content_type,
            coding,
            revision: Revision::of(metadata),
        };
        Self { name: name.into(), bytes: Bytes::Open(file.into()), about: about.into() }
    }

    /// Closes the file, if the kernel has all of it in memory. Returns the state in which it was opened.
    pub(super) fn read_into_memory(&mut self) -> Option<Revision> {
        let Bytes::Open(file) = &self.bytes else { return None };
        let mut bytes = vec![0; self.about.size as usize];
        read_from_memory(file, &mut bytes, 0).filter(|&read| read == bytes.len())?;
        self.bytes = Bytes::Read(bytes.into());
        Some(self.about.revision)
    }

    /// A copy, if it has been read.
    pub(super) fn shared(&self) -> Option<Self> {
        let Bytes::Read(bytes) = &self.bytes else { return None };
        Some(Self { name: Vec::new(), bytes: Bytes::Read(bytes.clone()), about: self.about.clone() })
    }
}
