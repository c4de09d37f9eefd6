//! Two answers, side by side.

use crate::finding::{Finding, Kind};
use serde::{Deserialize, Serialize};

use super::{Secrets, excerpts};
use crate::{
    compare::{align, lines},
    play::Played,
    view::{Content, Fields, View},
};

/// A row without either value stands for rows that are left out.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Row {
    pub(super) field: String,
    pub(super) legacy: Option<String>,
    pub(super) new: Option<String>,
    /// It has a finding, which may still turn out to be noise.
    pub(super) differs: bool,
}

type Pair<'a> = (&'a str, Option<&'a str>, Option<&'a str>);

pub(crate) fn side_by_side(
    legacy: &Played,
    new: &Played,
    findings: &[Finding],
    secrets: &Secrets,
) -> Vec<Row> {
    let (Ok(legacy), Ok(new)) = (&legacy.outcome, &new.outcome) else { return Vec::new() };
    let statuses = [legacy, new].map(|view| view.answer.status.to_string());
    let mut pairs = vec![("status", Some(&*statuses[0]), Some(&*statuses[1]))];
    pairs.extend(field_pairs(&legacy.fields, &new.fields));
    let head = pairs.len();
    let bodies = [legacy, new].map(View::body_summary);
    match (&legacy.content, &new.content) {
        (Content::Echo, Content::Echo) => {}
        (Content::Json(legacy), Content::Json(new)) => pairs.extend(field_pairs(legacy, new)),
        _ => pairs.extend(line_pairs(&lines(&bodies[0]), &lines(&bodies[1]))),
    }

    let (mut rows, gap) = (Vec::new(), Row { field: String::new(), legacy: None, new: None, differs: false });
    for (at, &(field, legacy, new)) in pairs.iter().enumerate() {
        let mut near = pairs[at.saturating_sub(CONTEXT).max(head.min(at))..].iter().take(2 * CONTEXT + 1);
        if rows.len() < MAX_ROWS && (at < head || near.any(|(_, legacy, new)| legacy != new)) {
            let is_about_it = |it: &Finding| match field {
                "body" => {
                    matches!(&*it.field, "body" | "json")
                        && (it.kind == Kind::Changed
                            || (it.first.as_deref(), it.second.as_deref()) == (legacy, new))
                }
                _ => it.field == field,
            };
            let differs =
                legacy != new && findings.iter().any(|it| it.kind != Kind::Stuck && is_about_it(it));
            let [legacy, new] = excerpts(field, [legacy, new], secrets);
            rows.push(Row { field: super::printable(field, 200), legacy, new, differs });
        } else if rows.last().is_some_and(|last: &Row| !last.field.is_empty()) {
            rows.push(gap.clone());
        }
    }
    rows
}

fn field_pairs<'a>(legacy: &'a Fields, new: &'a Fields) -> impl Iterator<Item = Pair<'a>> {
    let all: std::collections::BTreeSet<_> = legacy.keys().chain(new.keys()).collect();
    all.into_iter()
        .map(|field| (&**field, legacy.get(field).map(String::as_str), new.get(field).map(String::as_str)))
}

fn line_pairs<'a>(legacy: &[&'a str], new: &[&'a str]) -> Vec<Pair<'a>> {
    let (mut pairs, mut used) = (Vec::new(), 0);
    for (left, right) in align(legacy, new).into_iter().chain([(legacy.len()..legacy.len(), 0..0)]) {
        pairs.extend(legacy[used..left.start].iter().map(|&line| ("body", Some(line), Some(line))));
        used = left.end;
        let (left, right) = (&legacy[left], &new[right]);
        pairs.extend(
            (0..left.len().max(right.len()))
                .map(|at| ("body", left.get(at).copied(), right.get(at).copied())),
        );
    }
    pairs
}

const CONTEXT: usize = 3;
const MAX_ROWS: usize = 120;
