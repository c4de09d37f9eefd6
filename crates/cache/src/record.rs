//! The cache's stored format. Every file is one record, and so is each entry that passes to a successor.
//!
//! | Part | Bytes |
//! |---|---|
//! | The body, first so that the kernel can send it as it is | any |
//! | Its description, in postcard's encoding | any |
//! | The description's length | 4 |
//! | The CRC-32 of all before | 4 |
//! | `PGCACHE` and the format's version | 8 |
//!
//! Any change to a type that is written here, or to which responses may be shared, needs a new [`VERSION`].

use std::{io, sync::Arc};

use phasegate_http_head::ResponseHead;
use phasegate_module::cache::QueryKey;
use serde::{Deserialize, Serialize};

use crate::{Body, Entry, Freshness, Slices};

/// Records of another version are misses.
pub(crate) const VERSION: u8 = 1;

/// What follows `body` in a record.
pub(crate) fn trailer(body: &[u8], description: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(body);
    trailer_after(checksum, description)
}

/// The same, for a body that `checksum` has been given.
pub(crate) fn trailer_after(
    mut checksum: crc32fast::Hasher,
    description: &impl Serialize,
) -> io::Result<Vec<u8>> {
    let mut trailer = postcard::to_allocvec(description).map_err(io::Error::other)?;
    let length = u32::try_from(trailer.len()).map_err(io::Error::other)?;
    trailer.extend_from_slice(&length.to_le_bytes());
    checksum.update(&trailer);
    trailer.extend_from_slice(&checksum.finalize().to_le_bytes());
    trailer.extend_from_slice(&MAGIC);
    Ok(trailer)
}

/// The length of the body in `record`, and its description. `None` if it is damaged.
pub(crate) fn open<'a, T: Deserialize<'a>>(record: &'a [u8]) -> Option<(usize, T)> {
    let (checked, checksum) = record.strip_suffix(&MAGIC)?.split_last_chunk()?;
    if crc32fast::hash(checked) != u32::from_le_bytes(*checksum) {
        return None;
    }
    let (rest, length) = checked.split_last_chunk()?;
    let body_length = rest.len().checked_sub(u32::from_le_bytes(*length) as usize)?;
    Some((body_length, postcard::from_bytes(&rest[body_length..]).ok()?))
}

/// An entry with its key, as it was read from a record.
pub(crate) struct Record {
    pub(crate) key: Arc<[u8]>,
    pub(crate) entry: Entry,
    /// The number of the last purge before it was stored.
    pub(crate) last_purge: u64,
}

#[derive(Deserialize, Serialize)]
struct Description<'a> {
    key: &'a [u8],
    last_purge: u64,
    status: u16,
    reason: &'a str,
    #[serde(borrow)]
    headers: Vec<(&'a [u8], &'a [u8])>,
    freshness: Freshness,
    #[serde(borrow)]
    vary: Vec<&'a str>,
    variant: &'a [u8],
    query_key: StoredQueryKey,
    received_path: Option<&'a str>,
    version: u64,
    /// The length and the slices' size of a body that is not in this record.
    sliced: Option<(u64, u64)>,
}

impl Record {
    /// What follows the bytes that the body of `entry` has in memory.
    pub(crate) fn trailer(key: &[u8], entry: &Entry, last_purge: u64) -> io::Result<Vec<u8>> {
        let description = Description {
            key,
            last_purge,
            status: entry.head.status,
            reason: &entry.head.reason,
            headers: entry.head.headers.iter().map(|header| (header.name, header.value)).collect(),
            freshness: entry.freshness,
            vary: entry.vary.iter().map(|name| &**name).collect(),
            variant: &entry.variant,
            query_key: (&entry.query_key).into(),
            received_path: entry.received_path.as_deref(),
            version: entry.body.version,
            sliced: entry.body.slices().map(|slices| (slices.length, slices.size)),
        };
        trailer(&entry.body.bytes(), &description)
    }

    /// `None` if it is damaged.
    pub(crate) fn read(mut bytes: Vec<u8>) -> Option<Self> {
        let (body_length, description) = open::<Description<'_>>(&bytes)?;
        let Description { key, last_purge, freshness, version, sliced, .. } = description;
        let mut head = ResponseHead::default();
        head.reset(description.status);
        head.reason.push_str(description.reason);
        description.headers.iter().for_each(|(name, value)| head.headers.append(name, value));
        let key = key.into();
        let vary = description.vary.iter().map(|&name| name.into()).collect();
        let variant = description.variant.into();
        let received_path = description.received_path.map(Into::into);
        let query_key = description.query_key.into();

        bytes.truncate(body_length);
        bytes.shrink_to_fit();
        let body = match sliced {
            Some((length, size)) => Body::in_slices(Slices { version, ..Slices::new(length, size)? }),
            None => Body::of(bytes.into(), version),
        };
        let entry = Entry { head, body: body.into(), freshness, vary, variant, query_key, received_path };
        Some(Self { key, entry, last_purge })
    }
}

/// A [`QueryKey`] in a form that no change to the module API moves.
#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub(crate) struct StoredQueryKey {
    sort: bool,
    ignore: Vec<String>,
    only: Option<Vec<String>>,
}

impl From<&QueryKey> for StoredQueryKey {
    fn from(key: &QueryKey) -> Self {
        Self { sort: key.sort, ignore: key.ignore.clone(), only: key.only.clone() }
    }
}

impl From<StoredQueryKey> for QueryKey {
    fn from(stored: StoredQueryKey) -> Self {
        let mut key = Self::default();
        key.sort = stored.sort;
        key.ignore = stored.ignore;
        key.only = stored.only;
        key
    }
}

const MAGIC: [u8; 8] = [b'P', b'G', b'C', b'A', b'C', b'H', b'E', VERSION];
