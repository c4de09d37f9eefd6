//! A test of a suite is a test case, and so is a whole file of traffic: CI cannot show a million.

use std::fmt::Write;

use super::{Report, UnitResult, escape, terminal};

pub(super) fn render(report: &Report) -> String {
    let gaps = report.unchecked.len();
    let mut out = String::from("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n");
    _ = writeln!(
        out,
        r#"<testsuites name="flamingo" {} time="{}">"#,
        counts(&report.units, gaps),
        report.seconds
    );
    for units in report.units.chunk_by(|one, other| one.file == other.file) {
        _ = writeln!(out, r#"  <testsuite name="{}" {}>"#, escape(&units[0].file), counts(units, 0));
        units.iter().for_each(|unit| test_case(unit, &mut out));
        out.push_str("  </testsuite>\n");
    }
    _ = writeln!(out, r#"  <testsuite name="summary" {}>"#, counts(&[], gaps));
    for reason in report.unchecked.iter().map(|gap| escape(gap)) {
        _ = writeln!(
            out,
            r#"    <testcase classname="summary" name="run"><error message="{reason}"/></testcase>"#
        );
    }
    let notes: Vec<_> = report.notes().iter().map(|(heading, note)| format!("{heading}: {note}")).collect();
    _ = writeln!(
        out,
        "    <system-out>{}\n{}</system-out>",
        escape(&report.summary),
        escape(&notes.join("\n"))
    );
    out + "  </testsuite>\n</testsuites>\n"
}

fn counts(units: &[UnitResult], more_errors: usize) -> String {
    let count = |tag| units.iter().filter(|unit| problem(unit) == Some(tag)).count();
    let (tests, failures, errors) =
        (units.len() + more_errors, count("failure"), count("error") + more_errors);
    format!(r#"tests="{tests}" failures="{failures}" errors="{errors}" skipped="{}""#, count("skipped"))
}

fn problem(unit: &UnitResult) -> Option<&'static str> {
    match (unit.counts.failed, unit.counts.without_verdict, unit.counts.total) {
        (1.., ..) => Some("failure"),
        (_, 1.., _) => Some("error"),
        (.., 0) => Some("skipped"),
        _ => None,
    }
}

fn test_case(unit: &UnitResult, out: &mut String) {
    let name = escape(unit.name.as_deref().unwrap_or("recorded traffic"));
    _ = write!(out, r#"    <testcase classname="{}" name="{name}">"#, escape(&unit.file));
    if let Some(tag) = problem(unit) {
        let counts = &unit.counts;
        let mut message = counts.causes.keys().cloned().collect::<Vec<_>>().join("; ");
        if unit.name.is_none() {
            message =
                format!("{} of {} requests: {message}", counts.failed + counts.without_verdict, counts.total);
        }
        let details: String =
            counts.causes.iter().map(|(title, it)| format!("{title}\n{}", terminal::example(it))).collect();
        _ = write!(out, r#"<{tag} message="{}">{}</{tag}>"#, escape(&message), escape(&details));
    }
    out.push_str("</testcase>\n");
}
