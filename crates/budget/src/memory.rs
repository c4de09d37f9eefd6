//! The process's memory: its budget, and how much of that is in use.
//!
//! What counts is the resident memory that no file backs, as the kernel reports it. That includes what the allocator
//! keeps for itself. Whoever needs much at once asks first, with a [`claim`].

use std::{
    fs::File,
    os::unix::fs::FileExt,
    sync::{
        LazyLock,
        atomic::{AtomicU8, AtomicU64, Ordering::Relaxed},
    },
};

use crate::{Claim, Resource, Shed, Usage, machine::Machine};

/// How near the last measurement was to the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    Low,
    /// From three quarters on. Nothing more is compressed, and the cache shrinks.
    Tight,
    /// From nine tenths on. Whoever holds the most gets no more.
    Short,
    /// Whoever holds the most loses some of it.
    Over,
}

/// The most that the machine lets this process have.
fn cap() -> u64 {
    MACHINE.cap
}

/// How much a process that now has `used` may have, beside the others in its cgroup or on its machine. Older and newer
/// generations are among those.
pub fn left_by_others(used: u64) -> Option<u64> {
    let (size, free) = MACHINE.size_and_free()?;
    Some((used + free).saturating_sub(size / 8))
}

/// The other half is for the kernel's socket buffers, and for the second process during a restart.
pub fn default_limit() -> u64 {
    cap() / 2
}

/// The most that a process can use safely. It is the limit of one that serves nothing.
pub fn highest_limit() -> u64 {
    cap() / 8 * 7
}

pub fn limit() -> u64 {
    Some(LIMIT.load(Relaxed)).filter(|&limit| limit > 0).unwrap_or_else(highest_limit)
}

pub fn set_limit(bytes: u64) {
    LIMIT.store(bytes, Relaxed);
}

/// The use at which memory becomes [`Pressure::Tight`].
pub fn comfortable_use() -> u64 {
    limit() / 4 * 3
}

/// Zero where `/proc` is hidden.
pub fn used() -> u64 {
    static STATUS: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/self/statm").ok());
    let pages = || {
        let mut line = [0; 128];
        let length = STATUS.as_ref()?.read_at(&mut line, 0).ok()?;
        let mut figures = str::from_utf8(&line[..length]).ok()?.split(' ').skip(1).map(str::parse::<u64>);
        let resident = figures.next()?.ok()?;
        let of_files = figures.next()?.ok()?;
        resident.checked_sub(of_files)
    };
    pages().unwrap_or(0) * rustix::param::page_size() as u64
}

/// Takes in a new measurement.
pub fn note_use(used: u64) -> Pressure {
    let pressure = match limit() {
        limit if used >= limit => Pressure::Over,
        limit if used >= limit / 10 * 9 => Pressure::Short,
        _ if used >= comfortable_use() => Pressure::Tight,
        _ => Pressure::Low,
    };
    PRESSURE.store(pressure as u8, Relaxed);
    pressure
}

#[inline]
pub fn is_tight() -> bool {
    PRESSURE.load(Relaxed) >= Pressure::Tight as u8
}

#[inline]
pub fn is_short() -> bool {
    PRESSURE.load(Relaxed) >= Pressure::Short as u8
}

/// Reading a file would take more than the budget has left.
#[derive(Debug, thiserror::Error)]
#[error(
    "reading this would take about {} MiB of memory, and {} MiB of the budget's {} MiB are free; \
     make the file smaller, or raise limits.memory and the machine's limit",
    .wanted >> 20, .free >> 20, .limit >> 20
)]
pub struct OverBudget {
    wanted: u64,
    free: u64,
    limit: u64,
}

/// Sets `bytes` aside for parsing a file, until the result is dropped. No flood of clients may keep the operator from
/// reloading, so a quarter of the budget can always be had if the machine has it, and so can twice what the main file took at
/// the start. Clients then give way.
pub fn claim(bytes: u64) -> Result<Claim, OverBudget> {
    static PARSING: LazyLock<Usage> = LazyLock::new(Usage::default);
    let mut claim = PARSING.claim();
    let limit = limit();
    if LIMIT.load(Relaxed) == 0 {
        AT_START.fetch_max(bytes, Relaxed);
    }
    if bytes <= limit / 16 {
        return Ok(claim);
    }
    let free = || {
        let used = used();
        let on_machine = left_by_others(used).unwrap_or(u64::MAX).min(highest_limit()).saturating_sub(used);
        limit.saturating_sub(used).max(on_machine.min((limit / 4).max(2 * AT_START.load(Relaxed))))
    };
    if !claim.resize(bytes, free()) {
        release_free();
    }
    if claim.resize(bytes, free()) {
        return Ok(claim);
    }
    Shed::File.count(Resource::Memory);
    Err(OverBudget { wanted: bytes, free: free().saturating_sub(PARSING.get()), limit })
}

/// glibc keeps freed pages that lie between used ones, unless it is asked.
pub fn release_free() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "no safe wrapper has this call")]
    // SAFETY: it takes the allocator's own locks, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

static MACHINE: LazyLock<Machine> = LazyLock::new(Machine::read);
/// Zero until it is set.
static LIMIT: AtomicU64 = AtomicU64::new(0);
/// The largest claim from before that.
static AT_START: AtomicU64 = AtomicU64::new(0);
static PRESSURE: AtomicU8 = AtomicU8::new(Pressure::Low as u8);
