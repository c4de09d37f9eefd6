//! Finds where new's answer differs from both of legacy's: the one from before it, and any from after.
//!
//! A field that is missing or added is a difference at once. A value that changed is none if legacy's two values show
//! it to be noise; otherwise it stays a suspect until the run is over and [`Noise`] is complete.

mod allowed;
mod ignore;
mod noise;
mod pattern;
mod shape;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::{Duration, Instant},
};

pub(crate) use allowed::allowed;
pub(crate) use ignore::Ignore;
pub(crate) use noise::{Likeness, Noise};
pub(crate) use pattern::varies_like;
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use crate::{
    finding::{Finding, Kind},
    view::{Content, Fields, View, is_json},
};

pub(crate) fn differences(
    before: &View,
    new: &View,
    after: Option<&View>,
    noise: &mut Noise,
) -> Vec<Finding> {
    let status = |view: &View| view.answer.status;
    let (legacy, again) = match after {
        Some(after) if status(after) != status(before) => {
            noise.remark("status", "changed between legacy's two answers");
            (if status(after) == status(new) { after } else { before }, None)
        }
        _ => (before, after),
    };
    // All else follows from another status, and would only bury it.
    if status(legacy) != status(new) {
        return vec![Finding::new("status", Kind::Changed, legacy.lookup("status"), new.lookup("status"))];
    }
    let mut search = Search { noise, found: Vec::new(), line: None };
    search.fields(&legacy.fields, &new.fields, again.map(|it| &it.fields));
    search.body(legacy, new, again.map(|it| &it.content));
    search.found
}

struct Search<'a> {
    noise: &'a mut Noise,
    found: Vec<Finding>,
    /// Of legacy's text, while one is being compared.
    line: Option<usize>,
}

impl Search<'_> {
    fn fields(&mut self, legacy: &Fields, new: &Fields, again: Option<&Fields>) {
        // What one side lacks is one difference, and not one for each of its details.
        let follows_from_another = |field: &str| {
            let whole = match field.split_once(';') {
                Some((cookie, _)) if field.starts_with("cookie.") => cookie,
                _ if field.starts_with("upstream.") && field != "upstream.requests" => "upstream.method",
                _ => return false,
            };
            legacy.contains_key(whole) != new.contains_key(whole)
        };
        for field in legacy.keys().chain(new.keys().filter(|field| !legacy.contains_key(*field))) {
            if !follows_from_another(field) {
                let again = again.map(|again| again.get(field).map(String::as_str));
                self.value(
                    field,
                    legacy.get(field).map(String::as_str),
                    new.get(field).map(String::as_str),
                    again,
                );
            }
        }
    }

    /// `again` is `None` if legacy was asked once, and `Some(None)` if its second answer lacks the field.
    fn value(&mut self, field: &str, legacy: Option<&str>, new: Option<&str>, again: Option<Option<&str>>) {
        // A short run may not see the clock tick.
        if field == "header.date" && [legacy, new].iter().all(|date| date.is_some_and(shape::is_http_date)) {
            return self.noise.remark(field, "{date}");
        }
        let (legacy, again) = match again {
            Some(again) if again.is_some() != legacy.is_some() => {
                self.noise.remark(field, "in only one of legacy's two answers");
                (if again.is_some() == new.is_some() { again } else { legacy }, None)
            }
            again => (legacy, again.flatten()),
        };
        let varied = legacy.zip(again).filter(|(legacy, again)| legacy != again);
        let pattern = varied.map(|(legacy, again)| self.noise.learn(field, legacy, again));
        let kind = match (legacy, new) {
            _ if new == legacy || new.is_some() && new == again => return,
            (Some(legacy), Some(new)) if pattern.as_ref().is_some_and(|it| it.explains(legacy, new)) => {
                if !(pattern.is_some_and(|it| it.is_random) && self.noise.is_only_value(field, new)) {
                    return;
                }
                Kind::Stuck
            }
            (Some(_), Some(_)) if field == "upstream.requests" => Kind::Changed,
            (Some(_), Some(_)) => Kind::Suspect { line: self.line },
            (Some(_), None) => Kind::Missing,
            (None, _) => Kind::Added,
        };
        self.found.push(Finding::new(field, kind, legacy.map(String::from), new.map(String::from)));
    }

    fn body(&mut self, legacy: &View, new: &View, again: Option<&Content>) {
        // So that `--ignore body` hides no JSON, even if that is broken or too large to be compared by its structure.
        let field = if is_json(&legacy.answer) || is_json(&new.answer) { "json" } else { "body" };
        match (&legacy.content, &new.content) {
            (Content::Echo, Content::Echo) => {}
            (Content::Json(legacy), Content::Json(new)) => {
                self.fields(
                    legacy,
                    new,
                    if let Some(Content::Json(again)) = again { Some(again) } else { None },
                );
            }
            (Content::Text(legacy), Content::Text(new)) => {
                self.text(
                    field,
                    legacy,
                    new,
                    if let Some(Content::Text(again)) = again { Some(again) } else { None },
                );
            }
            (Content::Opaque(legacy), Content::Opaque(new)) => {
                let again =
                    if let Some(Content::Opaque(again)) = again { Some(Some(&**again)) } else { None };
                self.value(field, Some(legacy), Some(new), again);
            }
            (_, new) if again == Some(new) => {
                self.noise.remark(field, "of another kind in legacy's two answers")
            }
            _ => {
                let (legacy, new) = (legacy.body_summary(), new.body_summary());
                // The content type alone may have made the kinds differ, and that is a field of its own.
                if legacy != new {
                    self.found.push(Finding::new(field, Kind::Changed, Some(legacy), Some(new)));
                }
            }
        }
    }

    fn text(&mut self, field: &str, legacy: &str, new: &str, again: Option<&String>) {
        if legacy == new && again.is_none_or(|again| again == legacy) {
            return;
        }
        let (legacy, new, again) = (lines(legacy), lines(new), again.map(|again| lines(again)));
        let in_new = Edits::between(&legacy, &new);
        let in_again = again.as_ref().map(|again| Edits::between(&legacy, again));
        let edited = in_new.replaced.keys().chain(in_again.iter().flat_map(|edits| edits.replaced.keys()));
        for &at in edited.collect::<BTreeSet<_>>() {
            let again = in_again.as_ref().map(|edits| edits.line(&legacy, at));
            self.line = Some(at);
            self.value(field, Some(legacy[at]), in_new.line(&legacy, at), again);
        }
        for (place, line) in &in_new.added {
            self.value(
                field,
                None,
                Some(line),
                in_again.as_ref().map(|edits| edits.added.get(place).copied()),
            );
        }
    }
}

/// The values of an answer, as they are compared.
pub(crate) struct Values<'a> {
    view: &'a View,
    lines: Vec<&'a str>,
}

impl<'a> Values<'a> {
    pub(crate) fn of(view: &'a View) -> Self {
        Self { view, lines: if let Content::Text(text) = &view.content { lines(text) } else { Vec::new() } }
    }

    /// What stands in the place of a suspect.
    pub(crate) fn get(&self, finding: &Finding) -> Option<&'a str> {
        let field = &*finding.field;
        match (finding.kind, &self.view.content) {
            (Kind::Suspect { line: Some(line) }, _) => self.lines.get(line).copied(),
            (_, Content::Opaque(digest)) if matches!(field, "body" | "json") => Some(digest),
            (_, Content::Json(fields)) if field.starts_with("json") => fields.get(field).map(String::as_str),
            _ => self.view.fields.get(field).map(String::as_str),
        }
    }
}

/// How one text is made from another.
#[derive(Default)]
struct Edits<'a> {
    /// What stands in place of a line, if anything.
    replaced: BTreeMap<usize, Option<&'a str>>,
    /// By the line before which they stand, and their order there.
    added: BTreeMap<(usize, usize), &'a str>,
}

impl<'a> Edits<'a> {
    fn between(from: &[&str], to: &[&'a str]) -> Self {
        let mut edits = Self::default();
        for (old, new) in align(from, to) {
            let mut lines = to[new].iter().copied();
            edits.replaced.extend(old.clone().map(|at| (at, lines.next())));
            edits.added.extend(lines.enumerate().map(|(order, line)| ((old.end, order), line)));
        }
        edits
    }

    fn line(&self, from: &[&'a str], at: usize) -> Option<&'a str> {
        self.replaced.get(&at).copied().unwrap_or(Some(from[at]))
    }
}

/// Lines with their endings. A long one, as of minified code, is cut after each tag or statement.
pub(crate) fn lines(text: &str) -> Vec<&str> {
    let cut =
        |line| str::split_inclusive(line, if str::len(line) > 1000 { &['>', ';', '}'][..] } else { &[] });
    text.split_inclusive('\n').flat_map(cut).collect()
}

/// The runs in which two lists differ. Past a deadline they get coarser, but still cover every difference.
pub(crate) fn align<T: Ord + std::hash::Hash>(from: &[T], to: &[T]) -> Vec<(Range<usize>, Range<usize>)> {
    let deadline = Instant::now() + Duration::from_secs(1);
    let (mut changes, mut at) = (Vec::new(), (0, 0));
    for operation in capture_diff_slices_deadline(Algorithm::Myers, from, to, Some(deadline)) {
        let end = (at.0 + operation.old_range().len(), at.1 + operation.new_range().len());
        if operation.tag() != DiffTag::Equal {
            changes.push((at.0..end.0, at.1..end.1));
        }
        at = end;
    }
    changes
}
