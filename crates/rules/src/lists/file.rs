//! Finds the members in a list's file.

use phasegate_module::config::{ConfigError, DataFile};

use super::{
    Kind,
    columns::{Column, Columns},
};

type Add<'a> = &'a mut dyn FnMut(&str) -> Result<(), ConfigError>;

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
    let columns = Columns::find(file, &first, kind, column).map_err(|error| file.error(first.line, error))?;
    for row in (!columns.has_header).then_some(Ok(first)).into_iter().chain(rows) {
        let row = row?;
        columns.member(&row).and_then(|member| add(&member)).map_err(|error| file.error(row.line, error))?;
    }
    Ok(())
}
