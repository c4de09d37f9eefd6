//! Refuses rows that would send a client round in a circle.

use phasegate_module::prelude::*;

use crate::{table::Table, url::Parts};

/// Follows each row's target to the next row, visiting each once.
pub(crate) fn check(table: &Table, file: &DataFile) -> Result<(), ConfigError> {
    let mut reached_from = vec![usize::MAX; table.len()];
    for start in 0..table.len() {
        let mut at = Some(start);
        while let Some(row) = at.filter(|&row| reached_from[row] == usize::MAX) {
            reached_from[row] = start;
            at = next(table, row);
        }
        if let Some(row) = at.filter(|&row| reached_from[row] == start) {
            let line = table.row(row).line;
            let target = table.target(table.row(row));
            let why = match next(table, row).filter(|&other| other != row) {
                Some(other) => format!("leads back to this row by way of line {}", table.row(other).line),
                None => "matches this row's own source".into(),
            };
            return Err(file.error(line as usize, format_args!("a loop: the target {target:?} {why}")));
        }
    }
    Ok(())
}

/// The row that a client meets when it follows this one.
fn next(table: &Table, position: usize) -> Option<usize> {
    let row = table.row(position);
    let target = Some(Parts::of(table.target(row))).filter(|target| !target.has_port())?;
    let host = target.host()?;
    let own_host = table.key(row).host;
    let is_same_site = host.is_empty() || host == own_host;
    let mut path = target.normal_path();
    if target.is_prefix {
        // It stands for any rest, so it must fit no exact row: a normal path has no control character.
        path.push('\0');
    }
    let (found, _) = table.find(if is_same_site { own_host } else { &host }, &path, target.query)?;
    let found_row = table.row(found);
    // Another host is this zone's only if a row names it, and where a rest ends up depends on the rest.
    let is_ours = is_same_site || !table.key(found_row).host.is_empty();
    (is_ours && (!target.is_prefix || Parts::of(table.target(found_row)).is_prefix)).then_some(found)
}
