//! Which cell of a row holds what.

use phasegate_module::{
    config::{Row, nearest},
    prelude::*,
};

/// The position of each of [`TITLES`] in a file.
pub(crate) struct Columns {
    positions: [Option<usize>; 4],
    /// How many cells a row may have.
    width: usize,
}

/// One row's cells.
pub(crate) struct Cells<'a> {
    pub(crate) source: &'a str,
    pub(crate) target: &'a str,
    pub(crate) status: Option<u16>,
    pub(crate) preserve_query: Option<bool>,
}

impl Columns {
    /// For a file without a header row.
    pub(crate) const IN_ORDER: Self = Self { positions: [Some(0), Some(1), Some(2), Some(3)], width: 4 };

    /// Nothing, if `first` is no header row. Columns with other titles are the file's own notes.
    pub(crate) fn of_header(first: &Row) -> Result<Option<Self>, String> {
        let titles: Vec<String> =
            first.cells.iter().map(|cell| cell.to_lowercase().replace([' ', '-'], "_")).collect();
        let meaning = |title: &str| TITLES.iter().position(|names| names.contains(&title));
        if first.cell(0).contains('/') && titles.iter().all(|title| meaning(title).is_none()) {
            return Ok(None);
        }
        let mut positions = [None; 4];
        for (at, column) in titles.iter().enumerate().filter_map(|(at, title)| Some((at, meaning(title)?))) {
            if positions[column].replace(at).is_some() {
                return Err(format!("two columns are the {}", TITLES[column][0]));
            }
        }
        for (column, names) in TITLES.iter().enumerate().filter(|&(column, _)| positions[column].is_none()) {
            let misspells =
                |title: &&String| meaning(title).is_none() && nearest(title, [names[0]]).is_some();
            if let Some(title) = titles.iter().find(misspells) {
                return Err(format!("unknown column {title:?}; did you mean {:?}?", names[0]));
            } else if column < 2 {
                return Err(format!(
                    "this is neither a redirect, such as /old,/new, nor a header row with the column {:?}",
                    names[0]
                ));
            }
        }
        Ok(Some(Self { positions, width: titles.len() }))
    }

    pub(crate) fn read<'a>(&self, row: &'a Row) -> Result<Cells<'a>, String> {
        if row.cells.len() > self.width {
            let (count, width) = (row.cells.len(), self.width);
            return Err(format!(
                "this row has {count} cells, not {width}; put a URL with a separator in quotes"
            ));
        }
        let [source, target, code, preserve] = self.positions.map(|at| at.map_or("", |at| row.cell(at)));
        if source.is_empty() || target.is_empty() {
            return Err("a row needs a source and a target, separated as in the other rows".into());
        }
        let status = (!code.is_empty()).then(|| status(code)).transpose()?;
        let preserve_query = match preserve.to_ascii_lowercase().as_str() {
            "" => None,
            "true" | "yes" | "1" => Some(true),
            "false" | "no" | "0" => Some(false),
            _ => return Err(format!("preserve_query is true or false, not {preserve:?}")),
        };
        Ok(Cells { source, target, status, preserve_query })
    }
}

/// A column of numbers with gaps is often saved as `301.0`.
pub(crate) fn status(text: &str) -> Result<u16, String> {
    let whole =
        text.split_once(['.', ',']).filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    match whole.map_or(text, |(whole, _)| whole).parse() {
        Ok(status @ (301 | 302 | 303 | 307 | 308)) => Ok(status),
        _ => Err(format!("{text:?} is not the status of a redirect; use 301, 302, 303, 307 or 308")),
    }
}

/// Each column's title, and what other tools call it.
const TITLES: [&[&str]; 4] = [
    &["source", "source_url", "from", "old", "old_url"],
    &["target", "target_url", "to", "new", "new_url", "destination"],
    &["status", "status_code", "code"],
    &["preserve_query", "preserve_query_string"],
];
