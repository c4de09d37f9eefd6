//! Names what can run short, and counts what is given up for it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// `limits.max_connections`
    Connections,
    Descriptors,
    Memory,
}

impl Resource {
    pub const ALL: [Self; 3] = [Self::Connections, Self::Descriptors, Self::Memory];

    pub fn label(self) -> &'static str {
        match self {
            Self::Connections => "connections",
            Self::Descriptors => "descriptors",
            Self::Memory => "memory",
        }
    }
}

/// What can be given up, the cheapest first.
#[derive(Clone, Copy)]
pub enum Shed {
    /// A response went uncompressed.
    Compression,
    /// A file was not parsed.
    File,
    /// A new connection or request was turned away.
    Newcomer,
    /// A connection or request was ended, to make room.
    Holder,
}

impl Shed {
    pub fn count(self, resource: Resource) {
        COUNTS[self as usize][resource as usize].fetch_add(1, Relaxed);
    }

    /// How often each has happened, with the labels of the resource and of what was shed.
    pub fn totals() -> impl Iterator<Item = (&'static str, &'static str, u64)> {
        let for_memory =
            [(Self::Compression, "compression"), (Self::File, "file")].map(|it| (Resource::Memory, it));
        let for_any = Resource::ALL.into_iter().flat_map(|resource| {
            [(Self::Newcomer, "newcomer"), (Self::Holder, "holder")].map(|it| (resource, it))
        });
        for_memory.into_iter().chain(for_any).map(|(resource, (shed, label))| {
            (resource.label(), label, COUNTS[shed as usize][resource as usize].load(Relaxed))
        })
    }
}

static COUNTS: [[AtomicU64; 3]; 4] = [const { [const { AtomicU64::new(0) }; 3] }; 4];
