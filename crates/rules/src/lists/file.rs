//! Finds the members in a list's file.

use alloc::{format, string::String};
use core::fmt;

use phasegate_module::config::{ConfigError, DataFile, Row};
use serde::de::{Deserialize, Deserializer, Error, Visitor};

use super::Kind;
use crate::parse;

type Add<'a> = &'a mut dyn FnMut(&str) -> Result<(), ConfigError>;

/// A list's `column`.
#[derive(Debug)]
pub(super) enum Column {
    /// As the header row has it.
    Named(String),
    /// From 0.
    At(usize),
}

pub(super) fn each_line(file: &DataFile, kind: Kind, add: Add<'_>) -> Result<(), ConfigError> {
    for (number, line) in file.lines() {
        let member = if kind == Kind::Ip { without_comment(line) } else { line };
        if !member.is_empty() {
            let is_table = kind == Kind::Ip && member.contains([',', ';', '\t']);
            let advice =
                if is_table { r#"; write one on each line, or for a table set "column""# } else { "" };
            add(member).map_err(|error| file.error(number, format_args!("{error}{advice}")))?;
        }
    }
    Ok(())
}

/// Published blocklists start comments with `;` too. Right after an address, that would be a separator.
fn without_comment(line: &str) -> &str {
    let line = line.split('#').next().unwrap_or(line);
    match line.split_once(';') {
        Some((member, _)) if member.is_empty() || member.ends_with(char::is_whitespace) => member.trim_end(),
        _ => line.trim_end(),
    }
}

pub(super) fn each_cell(
    file: &DataFile,
    kind: Kind,
    column: Option<&Column>,
    add: Add<'_>,
) -> Result<(), ConfigError> {
    let mut rows = file.rows();
    let Some(first) = rows.next().transpose()? else { return Ok(()) };
    let (at, has_header) =
        locate(file, &first, kind, column).map_err(|error| file.error(first.line, error))?;
    for row in (!has_header).then_some(Ok(first)).into_iter().chain(rows) {
        let row = row?;
        let added = match row.cell(at) {
            "" => Err(ConfigError::new(format!("column {} is empty", at + 1))),
            _ if column.is_none() && address_columns(&row).any(|other| other != at) => {
                Err(ConfigError::new(r#"addresses stand in two columns; choose one with "column""#))
            }
            cell => add(cell),
        };
        added.map_err(|error| file.error(row.line, error))?;
    }
    Ok(())
}

/// The position of the column, and whether `first` is a header row.
fn locate(
    file: &DataFile,
    first: &Row<'_>,
    kind: Kind,
    column: Option<&Column>,
) -> Result<(usize, bool), ConfigError> {
    // An address with a typo must not pass for a title.
    let is_title = |cell: &str| cell.starts_with(char::is_alphabetic) && !cell.contains(['.', ':']);
    match (column, kind) {
        (Some(Column::Named(name)), _) => {
            let at = first.cells.iter().position(|cell| cell.eq_ignore_ascii_case(name));
            let unknown = || ConfigError::unknown("column", name, first.cells.iter().map(|cell| &**cell));
            Ok((at.ok_or_else(unknown)?, true))
        }
        (Some(&Column::At(at)), _) => Ok((at, kind == Kind::Ip && is_title(first.cell(at)))),
        (None, Kind::Ip) => {
            let at = file.rows().take(2).flatten().find_map(|row| address_columns(&row).next()).unwrap_or(0);
            Ok((at, is_title(first.cell(at))))
        }
        (None, Kind::String) => Err(ConfigError::new(
            r#"is this a header row? Set "column" to its title if so, and to its number, from 1, if not"#,
        )),
    }
}

fn address_columns(row: &Row<'_>) -> impl Iterator<Item = usize> {
    // Most other cells are told apart by their letters, which costs far less than the error of a failed parse.
    let may_be = |cell: &str| {
        cell.contains(['.', ':']) && cell.bytes().all(|it| it.is_ascii_hexdigit() || b".:/".contains(&it))
    };
    (0..row.cells.len()).filter(move |&at| may_be(row.cell(at)) && parse::addresses(row.cell(at)).is_ok())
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
