//! The name of a file, which is made of hashes of its key.
//!
//! Each file also holds the whole of what its name stands for, so a collision costs a miss and nothing else.

use std::{fmt, hash::Hasher, ops::RangeInclusive};

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::Slices;

/// In their order, the files of a zone, of a URL, and of a key or a body are neighbours.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Name {
    pub(super) zone: ZoneId,
    pub(super) id: FileId,
}

/// The hash of a zone's name.
#[derive(Clone, Copy, Debug, Deserialize, Hash, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct ZoneId(u64);

/// A name within its zone.
#[derive(Clone, Copy, Debug, Default, Hash, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct FileId {
    url: u64,
    /// Stands for a key, or with [`SLICE`] set, for a body.
    group: u64,
    /// Zero for a key's first variant, and a hash for its others. For a slice it is the number.
    part: u32,
}

impl ZoneId {
    pub(super) fn of(name: &[u8]) -> Self {
        Self(hash(name))
    }
}

impl FileId {
    pub(super) fn is_slice(self) -> bool {
        self.group & SLICE != 0
    }
}

impl Name {
    /// Of the first variant of `key`.
    pub(super) fn of(key: &[u8]) -> Self {
        let [zone, host, target] = {
            let mut parts = key.split(|&byte| byte == 0);
            std::array::from_fn(|_| parts.next().unwrap_or_default())
        };
        let (url, rest) = key.split_at(key.len().min(zone.len() + host.len() + target.len() + 3));
        Self { zone: ZoneId::of(zone), id: FileId { url: hash(url), group: hash(rest) & !SLICE, part: 0 } }
    }

    /// Of another variant of the same key.
    pub(super) fn of_variant(self, variant: &[u8]) -> Self {
        Self { id: FileId { part: (hash(variant) as u32).max(1), ..self.id }, ..self }
    }

    /// Of the slice at `offset` in a body of the same URL.
    pub(super) fn of_slice(self, slices: &Slices, offset: u64) -> Self {
        // One body may be cut twice, if the slices' size has been changed.
        let group = (slices.version ^ hash(&slices.size.to_le_bytes())) | SLICE;
        Self { id: FileId { url: self.id.url, group, part: (offset / slices.size) as u32 }, ..self }
    }

    /// The same for all files of its URL.
    pub(super) fn url_only(self) -> Self {
        Self { id: FileId { group: 0, part: 0, ..self.id }, ..self }
    }

    /// The same for all variants of its key, or all slices of its body.
    pub(super) fn group_only(self) -> Self {
        Self { id: FileId { part: 0, ..self.id }, ..self }
    }

    pub(super) fn whole_url(self) -> RangeInclusive<FileId> {
        self.url_only().id..=FileId { group: u64::MAX, part: u32::MAX, ..self.id }
    }

    pub(super) fn whole_group(self) -> RangeInclusive<FileId> {
        self.group_only().id..=FileId { part: u32::MAX, ..self.id }
    }

    /// Which of the 256 subfolders has it, and all other files of its URL.
    pub(super) fn subfolder(self) -> u8 {
        self.id.url as u8
    }

    /// The subfolder, a slash, and its numbers, in hexadecimal digits.
    pub(super) fn path(self) -> [u8; 59] {
        let mut path = [b'/'; 59];
        let FileId { url, group, part } = self.id;
        let numbers =
            [(0..2, url), (3..19, self.zone.0), (19..35, url), (35..51, group), (51..59, part.into())];
        for (place, number) in numbers {
            for (at, digit) in path[place].iter_mut().rev().enumerate() {
                *digit = b"0123456789abcdef"[(number >> (4 * at)) as usize % 16];
            }
        }
        path
    }

    /// `None` unless [`Self::path`] would put it there.
    pub(super) fn parse(subfolder: u8, file: &str) -> Option<Self> {
        let number = |place| u64::from_str_radix(file.get(place)?, 16).ok();
        let id = FileId { url: number(16..32)?, group: number(32..48)?, part: number(48..56)? as u32 };
        let name = Self { zone: ZoneId(number(0..16)?), id };
        (name.subfolder() == subfolder && name.path()[3..] == *file.as_bytes()).then_some(name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.path()))
    }
}

/// The same in every process and release.
fn hash(bytes: &[u8]) -> u64 {
    let mut hasher = SipHasher13::new();
    hasher.write(bytes);
    hasher.finish()
}

const SLICE: u64 = 1 << 63;
