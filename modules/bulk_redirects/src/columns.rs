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
    /// The titles of columns that might change what a row means.
    unknown: Vec<(usize, String)>,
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
    pub(crate) const IN_ORDER: Self =
        Self { positions: [Some(0), Some(1), Some(2), Some(3)], width: 4, unknown: Vec::new() };

    /// Nothing, if `first` is no header row. Notes and the columns titled as in `ignored` are passed over.
    pub(crate) fn of_header(first: &Row, ignored: &[String]) -> Result<Option<Self>, String> {
        let is_read = |at: &usize| !ignored.iter().any(|title| title.eq_ignore_ascii_case(first.cell(*at)));
        let titles: Vec<_> = (0..first.cells.len()).filter(is_read).map(|at| (at, first.title(at))).collect();
        let meaning = |title: &str| TITLES.iter().position(|names| names.contains(&title));
        // A cell such as /old has the words of a title, but is none.
        if first.cell(0).contains('/')
            && titles.iter().all(|(at, it)| first.cell(*at).contains('/') || meaning(it).is_none())
        {
            return Ok(None);
        }
        let mut positions = [None; 4];
        let mut unknown = Vec::new();
        for (at, title) in &titles {
            match meaning(title) {
                Some(column) if positions[column].is_some() => {
                    let both = TITLES[column][0];
                    return Err(format!("two columns are the {both}; {}", how_to_ignore(first.cell(*at))));
                }
                Some(column) => positions[column] = Some(*at),
                None if first.is_note(*at) => {}
                None => unknown.push((*at, String::from(first.cell(*at)))),
            }
        }
        for (column, names) in TITLES.iter().enumerate().filter(|&(column, _)| positions[column].is_none()) {
            let mut doubtful = unknown.iter().map(|(at, _)| first.title(*at));
            if let Some(title) = doubtful.find(|title| nearest(title, [names[0]]).is_some()) {
                return Err(format!("unknown column {title:?}; did you mean {:?}?", names[0]));
            } else if column < 2 {
                return Err(format!(
                    "this is neither a redirect, such as /old,/new, nor a header row with the column {:?}",
                    names[0]
                ));
            }
        }
        Ok(Some(Self { positions, width: first.cells.len(), unknown }))
    }

    pub(crate) fn read<'a>(&self, row: &'a Row) -> Result<Cells<'a>, String> {
        if row.cells.len() > self.width {
            let count = row.cells.len();
            let width = self.width;
            return Err(format!(
                "this row has {count} cells, not {width}; put a URL with a separator in quotes"
            ));
        }
        if let Some((_, title)) = self.unknown.iter().find(|(at, _)| !row.cell(*at).is_empty()) {
            return Err(format!(
                "the column {title:?} is not understood, and may change what the row means; {}",
                how_to_ignore(title)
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

fn how_to_ignore(title: &str) -> String {
    format!("to pass over it, add ignore_columns = [{title:?}] to the rule")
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
    &[
        "status",
        "status_code",
        "statuscode",
        "code",
        "type",
        "http_status",
        "http_status_code",
        "http_code",
        "redirect_type",
        "redirect_code",
        "redirect_status",
        "response_code",
    ],
    &["preserve_query", "preserve_query_string"],
];
