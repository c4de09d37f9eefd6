//! Which cells of a row in a list's CSV file make up its member.

use alloc::{borrow::Cow, format, string::String, vec::Vec};
use core::{fmt, net::Ipv4Addr};

use phasegate_module::config::{ConfigError, DataFile, Row};
use serde::de::{Deserialize, Deserializer, Error, Visitor};

use super::Kind;
use crate::parse;

/// What the columns of one file mean. Positions are from 0.
#[derive(Default)]
pub(super) struct Columns {
    pub(super) has_header: bool,
    member: usize,
    /// Whether `column` has chosen the members, which makes the other columns the file's own business.
    is_chosen: bool,
    /// The prefix length or netmask that makes a network of the address.
    length: Option<usize>,
    /// The address that makes a range of it.
    end: Option<usize>,
    /// The titles of columns that might change what a row means.
    unknown: Vec<(usize, String)>,
}

/// A list's `column`.
#[derive(Debug)]
pub(super) enum Column {
    /// As the header row has it.
    Named(String),
    /// From 0.
    At(usize),
}

impl Columns {
    pub(super) fn find(
        file: &DataFile,
        first: &Row<'_>,
        kind: Kind,
        column: Option<&Column>,
    ) -> Result<Self, ConfigError> {
        let (member, has_header) = locate(file, first, kind, column)?;
        let mut columns = Self { has_header, member, is_chosen: column.is_some(), ..Self::default() };
        if !has_header || kind == Kind::String {
            return Ok(columns);
        }
        for at in (0..first.cells.len()).filter(|&at| at != member) {
            let title = first.title(at);
            if columns.length.is_none() && is_length_title(&title) {
                columns.length = Some(at);
            } else if columns.end.is_none() && is_end_title(&title) {
                columns.end = Some(at);
            } else if !columns.is_chosen && !first.is_note(at) {
                columns.unknown.push((at, first.cell(at).into()));
            }
        }
        Ok(columns)
    }

    /// The member of `row`, as a rule would write it.
    pub(super) fn member<'r>(&self, row: &'r Row<'_>) -> Result<Cow<'r, str>, ConfigError> {
        let member = row.cell(self.member);
        if member.is_empty() {
            return Err(ConfigError::new(format!("column {} is empty", self.member + 1)));
        }
        if !self.is_chosen {
            self.refuse_doubt(row)?;
        }
        let filled = |at: Option<usize>| Some(row.cell(at?)).filter(|cell| !cell.is_empty());
        if let Some(end) = filled(self.end).filter(|end| !self.is_chosen || is_address(end)) {
            return Ok(format!("{member}..{end}").into());
        }
        // Beside the chosen column, one titled "prefix" or "cidr" may hold the network that the address lies in.
        let is_network = |cell: &str| self.is_chosen && cell.contains('/') && is_address(cell);
        let Some(cell) = filled(self.length).filter(|cell| !is_network(cell)) else {
            return Ok(member.into());
        };
        let length = prefix_length(cell)
            .ok_or_else(|| ConfigError::new(format!("{cell:?} is neither a prefix length nor a netmask")))?;
        match member.split_once('/') {
            None => Ok(format!("{member}/{length}").into()),
            Some((_, own)) if prefix_length(own) == Some(length) => Ok(member.into()),
            Some(_) => Err(ConfigError::new(format!("{member:?} does not have the prefix length {cell:?}"))),
        }
    }

    /// Refuses a row whose other cells may mean something.
    fn refuse_doubt(&self, row: &Row<'_>) -> Result<(), ConfigError> {
        let is_read = |at| at == self.member || [self.length, self.end].contains(&Some(at));
        let next = row.cell(self.member + 1);
        let doubt = if !self.has_header && prefix_length(next).is_some() {
            format!(r#"is {next:?} a prefix length? If so, add a header row such as "network,prefix""#)
        } else if address_columns(row).any(|at| !is_read(at)) {
            r#"addresses stand in two columns. For ranges, title them "start" and "end""#.into()
        } else if let Some((_, title)) = self.unknown.iter().find(|(at, _)| !row.cell(*at).is_empty()) {
            format!("the column {title:?} is not understood, and may change what the row means")
        } else {
            return Ok(());
        };
        let number = self.member + 1;
        Err(ConfigError::new(format!("{doubt}; to read the addresses alone, set column = {number}")))
    }
}

/// The position of the members, and whether `first` is a header row.
fn locate(
    file: &DataFile,
    first: &Row<'_>,
    kind: Kind,
    column: Option<&Column>,
) -> Result<(usize, bool), ConfigError> {
    // An address with a typo must not pass for a title.
    let is_title = |cell: &str| cell.starts_with(char::is_alphabetic) && !cell.contains(['.', ':']);
    let at = match (column, kind) {
        (Some(Column::Named(name)), _) => {
            let at = first.cells.iter().position(|cell| cell.eq_ignore_ascii_case(name));
            let unknown = || ConfigError::unknown("column", name, first.cells.iter().map(|cell| &**cell));
            return Ok((at.ok_or_else(unknown)?, true));
        }
        (Some(&Column::At(at)), Kind::String) => return Ok((at, false)),
        (None, Kind::String) => {
            return Err(ConfigError::new(
                r#"is this a header row? Set "column" to its title if so, and to its number, from 1, if not"#,
            ));
        }
        (Some(&Column::At(at)), Kind::Ip) => at,
        (None, Kind::Ip) => {
            let is_start =
                |at: &usize| !first.title(*at).ends_with("mask") && !is_end_title(&first.title(*at));
            file.rows().take(2).flatten().find_map(|row| address_columns(&row).find(is_start)).unwrap_or(0)
        }
    };
    let has_header = is_title(first.cell(at));
    // A server's "Not Found" must not pass for the header row of an empty table.
    let names_addresses = |at| ADDRESS_WORDS.iter().any(|word| first.title(at).contains(word));
    if has_header && file.rows().nth(1).is_none() && !(0..first.cells.len()).any(names_addresses) {
        let text = first.cell(at);
        return Err(ConfigError::new(format!(
            r##"{text:?} is no address; for an empty list, write "# none""##
        )));
    }
    Ok((at, has_header))
}

fn is_length_title(title: &str) -> bool {
    let is_known = |word| LENGTH_WORDS.contains(&word);
    title.split('_').any(is_known)
        && title.split('_').all(|word| is_known(word) || ADDRESS_WORDS.contains(&word))
}

fn is_end_title(title: &str) -> bool {
    let is_known = |word| ["end", "last", "to"].contains(&word);
    title.split('_').any(is_known)
        && title.split('_').all(|word| is_known(word) || ADDRESS_WORDS.contains(&word))
}

/// Of `24`, `/24`, `24.0` or `255.255.255.0`.
fn prefix_length(cell: &str) -> Option<u32> {
    if let Ok(mask) = cell.parse::<Ipv4Addr>().map(u32::from) {
        return Some(mask.leading_ones()).filter(|&ones| ones == mask.count_ones());
    }
    let digits = cell.strip_prefix('/').unwrap_or(cell);
    digits.strip_suffix(".0").unwrap_or(digits).parse().ok().filter(|&length| length <= 128)
}

fn address_columns(row: &Row<'_>) -> impl Iterator<Item = usize> {
    (0..row.cells.len()).filter(|&at| is_address(row.cell(at)))
}

fn is_address(cell: &str) -> bool {
    // Most other cells are told apart by their letters, which costs far less than the error of a failed parse.
    cell.contains(['.', ':'])
        && cell.bytes().all(|byte| byte.is_ascii_hexdigit() || b".:/".contains(&byte))
        && parse::addresses(cell).is_ok()
}

impl<'de> Deserialize<'de> for Column {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ColumnVisitor)
    }
}

struct ColumnVisitor;

impl Visitor<'_> for ColumnVisitor {
    type Value = Column;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a column's title in quotes, or its number")
    }

    fn visit_str<E>(self, title: &str) -> Result<Column, E> {
        Ok(Column::Named(title.trim().into()))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Column, E> {
        let at = usize::try_from(number).ok().and_then(|number| number.checked_sub(1));
        at.map(Column::At).ok_or_else(|| E::custom("columns count from 1"))
    }
}

const ADDRESS_WORDS: [&str; 9] =
    ["address", "addr", "cidr", "ip", "net", "network", "prefix", "range", "subnet"];
const LENGTH_WORDS: [&str; 10] =
    ["bits", "cidr", "len", "length", "mask", "masklen", "netmask", "prefix", "prefixlen", "prefixlength"];
