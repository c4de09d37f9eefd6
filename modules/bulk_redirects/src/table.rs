//! Packs a file's redirects into a hash table, and finds the most specific row for a request.

use core::hash::Hasher;

use hashbrown::{HashTable, hash_table::Entry};
use phasegate_module::prelude::*;
use siphasher::{sip::SipHasher13, sip128};
use unicode_normalization::{UnicodeNormalization, is_nfc};

use crate::{
    columns::{Cells, Columns},
    loops, url,
};

/// One file's rows. Zones whose files have the same text share it.
pub(crate) struct Table {
    /// Each row's host, path, query and target, one after the other.
    text: String,
    rows: Vec<Row>,
    /// Positions in `rows`.
    by_source: HashTable<u32>,
    /// Keyed by the file's text, so that no author can write rows that collide.
    hasher: SipHasher13,
    has_hosts: bool,
    has_queries: bool,
    longest_prefix: usize,
}

pub(crate) struct Row {
    start: u32,
    /// Of the host, the path, the query and the target.
    lengths: [u16; 4],
    pub(crate) is_prefix: bool,
    pub(crate) line: u32,
    pub(crate) status: Option<u16>,
    pub(crate) preserve_query: Option<bool>,
}

/// What a row matches. Without a host or a query, it matches any.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Key<'a> {
    pub(crate) host: &'a str,
    path: &'a str,
    query: &'a str,
    is_prefix: bool,
}

/// What becomes of a row whose source an earlier one has.
#[derive(Clone, Copy, PartialEq)]
enum OnRepeat {
    Refuse,
    Skip,
}

impl Table {
    pub(crate) fn read(file: &DataFile, ignored: &[String]) -> Result<Self, ConfigError> {
        let seed = sip128::SipHasher13::new().hash(file.text().as_bytes());
        // Room for all rows at once, so that none is hashed again.
        let count = file.lines().take(MAX_ROWS).count();
        let mut table = Self {
            text: String::new(),
            rows: Vec::with_capacity(count),
            by_source: HashTable::with_capacity(count),
            hasher: SipHasher13::new_with_keys(seed.h1, seed.h2),
            has_hosts: false,
            has_queries: false,
            longest_prefix: 0,
        };
        let mut columns = Columns::IN_ORDER;
        let mut respelled = Vec::new();
        for (at, row) in file.rows().enumerate() {
            let row = row?;
            let place = |why| file.error(row.line, why);
            if at == 0
                && let Some(header) = Columns::of_header(&row, ignored).map_err(place)?
            {
                columns = header;
            } else {
                let cells = columns.read(&row).map_err(place)?;
                let Some([source, target]) = composed(&cells) else {
                    table.add(&cells, row.line, OnRepeat::Refuse).map_err(place)?;
                    continue;
                };
                table.add(&Cells { target: &target, ..cells }, row.line, OnRepeat::Refuse).map_err(place)?;
                respelled.push((source, target, cells.status, cells.preserve_query, row.line));
            }
        }
        // Last, so that a row of its own for the composed spelling wins.
        for (source, target, status, preserve_query, line) in respelled {
            let cells = Cells { source: &source, target: &target, status, preserve_query };
            table.add(&cells, line, OnRepeat::Skip).map_err(|why| file.error(line, why))?;
        }
        table.text.shrink_to_fit();
        loops::check(&table, file).map(|()| table)
    }

    fn add(&mut self, cells: &Cells, line: usize, on_repeat: OnRepeat) -> Result<(), String> {
        if self.rows.len() == MAX_ROWS {
            return Err(format!("a file may have {MAX_ROWS} redirects"));
        }
        let source = url::source(cells.source)?;
        url::check_target(cells.target, &source)?;
        let host = source.host().unwrap_or_default();
        let path = source.normal_path();
        // A cell's limit keeps it within 16 bits when escaped, and a file's limit all of them within 32.
        let start = self.text.len() as u32;
        self.text.extend([&*host, &*path]);
        let [query, target] = [source.query, cells.target].map(|part| {
            let before = self.text.len();
            url::push_escaped(part, &mut self.text);
            self.text.len() - before
        });
        let lengths = [host.len(), path.len(), query, target].map(|length| length as u16);
        let Cells { status, preserve_query, .. } = *cells;
        let row =
            Row { start, lengths, is_prefix: source.is_prefix, line: line as u32, status, preserve_query };

        let key = row.key(&self.text);
        let key_at = |at: &u32| self.rows[*at as usize].key(&self.text);
        match self.by_source.entry(
            key.hash(self.hasher),
            |at| key_at(at) == key,
            |at| key_at(at).hash(self.hasher),
        ) {
            Entry::Vacant(entry) => _ = entry.insert(self.rows.len() as u32),
            Entry::Occupied(_) if on_repeat == OnRepeat::Skip => return Ok(()),
            Entry::Occupied(entry) => {
                let first = self.rows[*entry.get() as usize].line;
                return Err(format!(
                    "the source {:?} is also on line {first}; keep one of the two",
                    cells.source
                ));
            }
        }
        self.has_hosts |= !host.is_empty();
        self.has_queries |= query > 0;
        self.longest_prefix = self.longest_prefix.max(if source.is_prefix { path.len() } else { 0 });
        self.rows.push(row);
        Ok(())
    }

    /// The position of the most specific row for a request, and what follows that row's prefix in `path`.
    pub(crate) fn find<'p>(&self, host: &str, path: &'p str, query: &str) -> Option<(usize, &'p str)> {
        let get = |key: Key| {
            let is_key = |at: &u32| self.key(self.row(*at as usize)) == key;
            self.by_source.find(key.hash(self.hasher), is_key).map(|&at| at as usize)
        };
        let on_any_host = |path: &str, query: &str, is_prefix| {
            let key = Key { host: "", path, query, is_prefix };
            self.has_hosts.then(|| get(Key { host, ..key })).flatten().or_else(|| get(key))
        };
        let with_query = self.has_queries.then(|| on_any_host(path, query, false)).flatten();
        if let Some(exact) = with_query.or_else(|| on_any_host(path, "", false)) {
            return Some((exact, ""));
        }
        let slashes = path.bytes().enumerate().take(self.longest_prefix).filter(|&(_, byte)| byte == b'/');
        slashes.rev().find_map(|(at, _)| Some((on_any_host(&path[..=at], "", true)?, &path[at + 1..])))
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn row(&self, position: usize) -> &Row {
        &self.rows[position]
    }

    pub(crate) fn key(&self, row: &Row) -> Key<'_> {
        row.key(&self.text)
    }

    pub(crate) fn target(&self, row: &Row) -> &str {
        row.parts(&self.text)[3]
    }
}

/// A row's source and target with their accents composed, if that changes either. macOS may save an accent apart
/// from its letter, but links have the two as one. A row that leads from one spelling to the other stays as it is.
fn composed(cells: &Cells) -> Option<[String; 2]> {
    let written = [cells.source, cells.target];
    if written.iter().all(|text| text.is_ascii() || is_nfc(text)) {
        return None;
    }
    let [source, target] = written.map(|text| text.nfc().collect::<String>());
    (source != target).then_some([source, target])
}

impl Row {
    fn key<'t>(&self, text: &'t str) -> Key<'t> {
        let [host, path, query, _] = self.parts(text);
        Key { host, path, query, is_prefix: self.is_prefix }
    }

    fn parts<'t>(&self, text: &'t str) -> [&'t str; 4] {
        let mut rest = &text[self.start as usize..];
        self.lengths.map(|length| {
            let (part, after) = rest.split_at(length.into());
            rest = after;
            part
        })
    }
}

impl Key<'_> {
    fn hash(self, mut hasher: SipHasher13) -> u64 {
        // A host has no slash, and no text has these two bytes.
        hasher.write(self.host.as_bytes());
        hasher.write(self.path.as_bytes());
        hasher.write_u8(if self.is_prefix { 0xfe } else { 0xff });
        hasher.write(self.query.as_bytes());
        hasher.finish()
    }
}

const MAX_ROWS: usize = 2_000_000;
