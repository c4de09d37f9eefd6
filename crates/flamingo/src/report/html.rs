//! One page with no script, which loads nothing. Its policy forbids both, should any text ever escape its escaping.

use std::fmt::Write;

use super::{Cause, Example, Report, Row, escape};
use crate::view::family;
use std::collections::BTreeSet;

pub(super) fn render(report: &Report) -> String {
    let (verdict, summary) = (report.verdict.word(), escape(&report.summary));
    let mut out = format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Flamingo: {verdict}</title>
<style>{}</style>
<h1><span class="verdict {verdict}">{verdict}</span> {summary}</h1>
<table class="figures"><tr><th>Side<th>Target<th>Answers<th>p50, ms<th>p90<th>p99<th>max
"#,
        include_str!("page.css")
    );
    for (side, figures) in &report.sides {
        let times = figures.percentiles().join("<td>");
        _ = writeln!(
            out,
            "<tr><th>{}<td>{}<td>{}<td>{times}",
            side.name(),
            escape(&figures.url),
            figures.classes()
        );
    }
    out.push_str("</table>\n<dl>\n");
    for notes in report.notes().chunk_by(|one, other| one.0 == other.0) {
        _ = write!(out, "<dt>{}", notes[0].0);
        notes.iter().for_each(|(_, note)| _ = writeln!(out, "<dd>{}", escape(note)));
    }
    out.push_str("</dl>\n");
    if !report.causes.is_empty() {
        out.push_str("<nav><h2>Causes</h2><ol>\n");
        for (at, cause) in report.causes.iter().enumerate() {
            _ = writeln!(
                out,
                "<li><a href=\"#cause-{at}\">{}</a> <b>{}</b>",
                escape(&cause.title),
                cause.count
            );
        }
        out.push_str("</ol></nav>\n");
    }
    let real: BTreeSet<_> =
        report.causes.iter().flat_map(|it| &it.examples).map(|it| family(&it.field)).collect();
    report.causes.iter().enumerate().for_each(|(at, it)| cause(it, at, &real, &mut out));
    out + "</html>\n"
}

/// `real` are the fields that have a cause. What differs in any other has turned out to be noise.
fn cause(cause: &Cause, at: usize, real: &BTreeSet<String>, out: &mut String) {
    let open = |is_open| if is_open { " open" } else { "" };
    let (title, count) = (escape(&cause.title), cause.count);
    _ = writeln!(
        out,
        "<details class=\"cause\" id=\"cause-{at}\"{}><summary>{title} <b>{count}</b></summary>",
        open(at < 10)
    );
    for (order, it) in cause.examples.iter().enumerate() {
        let place =
            escape(&it.test.as_ref().map_or(it.place.clone(), |name| format!("{name}, {}", it.place)));
        let request = escape(&it.request);
        _ = writeln!(
            out,
            "<details{}><summary><code>{request}</code> <small>{place}</small></summary>",
            open(order == 0)
        );
        example(it, at == 0, real, out);
        out.push_str("</details>\n");
    }
    out.push_str("</details>\n");
}

fn example(example: &Example, shows_answers: bool, real: &BTreeSet<String>, out: &mut String) {
    let labels: Vec<_> = example.values.keys().copied().collect();
    let mut values = example.values.values().cloned();
    let (legacy, new) = (values.next().flatten(), values.next().flatten());
    table(&labels, &[Row { field: example.field.clone(), legacy, new, differs: true }], out);
    if !example.rows.is_empty() {
        let open = if shows_answers { " open" } else { "" };
        _ = writeln!(
            out,
            "<details{open}><summary>Both answers <small>with noise and ignored fields</small></summary>"
        );
        let settled =
            |row: &Row| Row { differs: row.differs && real.contains(&family(&row.field)), ..row.clone() };
        table(&["legacy", "new"], &example.rows.iter().map(settled).collect::<Vec<_>>(), out);
        out.push_str("</details>\n");
    }
    for (side, command) in &example.curl {
        _ = writeln!(
            out,
            "<p class=\"curl\"><small>{}</small><code>{}</code></p>",
            side.name(),
            escape(command)
        );
    }
}

fn table(labels: &[&str], rows: &[Row], out: &mut String) {
    _ = writeln!(out, "<table class=\"diff\"><tr><th><th>{}", labels.join("<th>"));
    let mut previous = "";
    for row in rows {
        let field = if std::mem::replace(&mut previous, &row.field) == row.field { "" } else { &row.field };
        if row.field.is_empty() {
            out.push_str("<tr><th><td colspan=\"2\"><i>⋯</i>\n");
            continue;
        }
        let class = if row.differs { " class=\"differs\"" } else { "" };
        let [legacy, new] = [(&row.legacy, &row.new), (&row.new, &row.legacy)]
            .map(|(own, other)| cell(own, if row.differs { other } else { &None }));
        _ = writeln!(out, "<tr{class}><th>{}</th><td>{legacy}</td><td>{new}</td></tr>", escape(field));
    }
    out.push_str("</table>\n");
}

/// Marks what lies between the start and the end that `value` shares with `other`.
fn cell(value: &Option<String>, other: &Option<String>) -> String {
    let Some(value) = value else { return "<i>absent</i>".into() };
    let Some(other) = other.as_ref().filter(|other| *other != value) else { return escape(value) };
    let shared = |pairs: &mut dyn Iterator<Item = (char, char)>| -> usize {
        pairs.take_while(|(one, other)| one == other).map(|(one, _)| one.len_utf8()).sum()
    };
    let (start, rest) = value.split_at(shared(&mut value.chars().zip(other.chars())));
    let (middle, end) =
        rest.split_at(rest.len() - shared(&mut rest.chars().rev().zip(other[start.len()..].chars().rev())));
    format!("{}<mark>{}</mark>{}", escape(start), escape(middle), escape(end))
}
