//! The file that holds the last good text of every zone. `docs/guides/restarts.md` has its format.
//!
//! It is only ever appended to, or replaced whole by a rename, so a crash can damage nothing but its end.

#[cfg(test)]
mod tests;

use std::{
    fs::{File, OpenOptions},
    io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write},
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use foldhash::HashMap;
use phasegate_config_reader::{Outlasts, replace};
use std::{
    fs::Permissions,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
};

use crate::source::Fingerprint;

/// The file as it was when it was read.
pub(crate) struct Journal {
    file: File,
    /// The last record of each zone that has a text.
    records: HashMap<Box<str>, Record>,
    /// Where its whole records end, or 0 if even the first line is not whole.
    end: u64,
}

#[derive(Clone, Copy)]
struct Record {
    start: u64,
    length: usize,
    digest: Fingerprint,
}

/// Adds records. The caller keeps other writers away.
pub(super) struct Appender {
    path: PathBuf,
    output: BufWriter<File>,
    /// The length at which the file is next looked at for compacting.
    limit: u64,
}

/// How an [`Appender`] left the file. While that holds, the next one need not read it.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    inode: u64,
    length: u64,
    limit: u64,
}

impl Journal {
    /// Reads up to the first record that is cut short or damaged.
    pub(crate) fn read(path: &Path) -> io::Result<Self> {
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut journal = Self { file: File::open(path)?, records: HashMap::default(), end: 0 };
        let mut input = BufReader::with_capacity(BUFFER, &journal.file);
        let mut bytes = Vec::new();
        input.by_ref().take(64).read_until(b'\n', &mut bytes)?;
        if bytes == FIRST_LINE {
            journal.end = bytes.len() as u64;
        } else if bytes.starts_with(TITLE) && bytes.ends_with(b"\n") {
            let version = String::from_utf8_lossy(bytes[TITLE.len()..].trim_ascii());
            return Err(io::Error::other(format!(
                "{} has version {version}; this build knows 1",
                path.display()
            )));
        }
        while journal.end > 0 && read_record(&mut input, &mut bytes)? {
            match decode(&bytes) {
                None => break,
                Some((name, _, [])) => _ = journal.records.remove(name),
                Some((name, digest, _)) => {
                    journal
                        .records
                        .insert(name.into(), Record { start: journal.end, length: bytes.len(), digest });
                }
            }
            journal.end += bytes.len() as u64;
        }
        Ok(journal)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.records.keys().map(|name| &**name)
    }

    pub(crate) fn digest(&self, zone: &str) -> Option<Fingerprint> {
        self.records.get(zone).map(|record| record.digest)
    }

    pub(crate) fn text(&self, zone: &str) -> Option<String> {
        let bytes = self.bytes(self.records.get(zone)?).ok()?;
        let (.., text) = decode(&bytes).filter(|(name, ..)| *name == zone)?;
        String::from_utf8(text.into()).ok()
    }

    fn bytes(&self, record: &Record) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; record.length];
        self.file.read_exact_at(&mut bytes, record.start).map(|()| bytes)
    }

    /// Replaces the file with its current records. That is synced, or a power cut could lose them all.
    fn compact(&self, path: &Path) -> io::Result<()> {
        let mut records: Vec<_> = self.records.values().collect();
        records.sort_unstable_by_key(|record| record.start);
        replace(path, PRIVATE, Outlasts::PowerCut, |output| {
            output.write_all(FIRST_LINE)?;
            records.iter().try_for_each(|record| output.write_all(&self.bytes(record)?))
        })
    }
}

impl Appender {
    /// Goes on where `mark` was made, unless the file has changed since, or is due for compacting.
    pub(crate) fn resume(path: &Path, mark: Mark) -> Option<Self> {
        let file = OpenOptions::new().append(true).open(path).ok()?;
        let found = file.metadata().ok()?;
        let is_as_left = (found.ino(), found.len()) == (mark.inode, mark.length) && mark.length <= mark.limit;
        is_as_left.then(|| Self { path: path.into(), output: BufWriter::new(file), limit: mark.limit })
    }

    /// Reads the file, which it makes if need be, cuts off a damaged end, and compacts it if it is mostly outdated.
    pub(crate) fn open(path: &Path) -> io::Result<(Self, Journal)> {
        if !path.exists() {
            OpenOptions::new().append(true).create(true).mode(PRIVATE).open(path)?;
        }
        let journal = Journal::read(path)?;
        let current = journal.records.values().map(|record| record.length as u64).sum::<u64>();
        let limit = 2 * current + SLACK;
        // Appending may still work when there is no room for a copy.
        let is_compacted = journal.end > limit && journal.compact(path).is_ok();
        let mut file = OpenOptions::new().write(true).open(path)?;
        file.set_permissions(Permissions::from_mode(PRIVATE))?;
        if !is_compacted {
            file.set_len(journal.end)?;
        }
        if file.seek(SeekFrom::End(0))? == 0 {
            file.write_all(FIRST_LINE)?;
        }
        Ok((Self { path: path.into(), output: BufWriter::with_capacity(BUFFER, file), limit }, journal))
    }

    pub(crate) fn keep(&mut self, zone: &str, digest: &Fingerprint, text: &str) -> io::Result<()> {
        let length = |part: &str| u32::try_from(part.len()).map(u32::to_le_bytes).map_err(io::Error::other);
        let mut checksum = crc32fast::Hasher::new();
        for part in [&length(zone)?[..], &length(text)?, &digest.0, zone.as_bytes(), text.as_bytes()] {
            checksum.update(part);
            self.output.write_all(part)?;
        }
        self.output.write_all(&checksum.finalize().to_le_bytes())
    }

    pub(super) fn forget(&mut self, zone: &str) -> io::Result<()> {
        self.keep(zone, &Fingerprint::default(), "")
    }

    /// Says that the texts which it has been given so far were all new, and so outdate nothing.
    pub(super) fn count_as_current(&mut self) -> io::Result<()> {
        self.limit = 2 * self.output.stream_position()? + SLACK;
        Ok(())
    }

    pub(crate) fn finish(mut self) -> io::Result<Mark> {
        self.output.flush()?;
        let file = self.path.metadata()?;
        Ok(Mark { inode: file.ino(), length: file.len(), limit: self.limit })
    }
}

/// Says whether there was a record of a possible length.
fn read_record(input: &mut impl Read, bytes: &mut Vec<u8>) -> io::Result<bool> {
    bytes.clear();
    input.by_ref().take(HEAD as u64).read_to_end(bytes)?;
    let Some((name, text)) = lengths(bytes).filter(|&(name, text)| name.max(text) <= MAX_PART) else {
        return Ok(false);
    };
    let rest = name + text + CHECKSUM;
    Ok(input.take(rest as u64).read_to_end(bytes)? == rest)
}

fn lengths(record: &[u8]) -> Option<(usize, usize)> {
    let [name, text, ..] = record.get(..HEAD)?.as_chunks().0 else { return None };
    Some((u32::from_le_bytes(*name) as usize, u32::from_le_bytes(*text) as usize))
}

/// The name, the digest and the text, if the checksum is right.
fn decode(record: &[u8]) -> Option<(&str, Fingerprint, &[u8])> {
    let (checked, checksum) = record.split_last_chunk::<CHECKSUM>()?;
    let (name, text) = checked.get(HEAD..)?.split_at_checked(lengths(checked)?.0)?;
    let digest = Fingerprint(*checked[..HEAD].last_chunk()?);
    (crc32fast::hash(checked) == u32::from_le_bytes(*checksum)).then_some((
        str::from_utf8(name).ok()?,
        digest,
        text,
    ))
}

/// A zone's text may hold its key.
const PRIVATE: u32 = 0o600;
const TITLE: &[u8] = b"phasegate last good zones ";
const FIRST_LINE: &[u8] = b"phasegate last good zones 1\n";
/// Two lengths and the digest.
const HEAD: usize = 4 + 4 + 32;
const CHECKSUM: usize = 4;
/// A file of 64 MiB in UTF-16 is up to 96 MiB in UTF-8.
const MAX_PART: usize = 96 << 20;
const BUFFER: usize = 256 << 10;
/// A small file is not worth compacting.
const SLACK: u64 = 1 << 20;
