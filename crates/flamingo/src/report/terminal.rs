//! A report as text.

use std::fmt::Write;

use super::{Example, Report, Verdict};

pub(super) fn render(report: &Report, has_colour: bool) -> String {
    let paint =
        |code: &str, text: &str| if has_colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.into() };
    let mut out = String::new();
    for cause in report.causes.iter().take(MAX_CAUSES) {
        _ = writeln!(out, "{} ({})", paint("1", &cause.title), cause.count);
        _ = writeln!(out, "{}", cause.examples.first().map(example).unwrap_or_default());
    }
    if report.causes.len() > MAX_CAUSES {
        _ = writeln!(
            out,
            "… and {} more causes; --html and --json have them\n",
            report.causes.len() - MAX_CAUSES
        );
    }
    if report.total > 0 {
        _ = writeln!(out, "{:10}{:>8} {:>8} {:>8} {:>8}  Answers", "Time, ms", "p50", "p90", "p99", "max");
        for (side, figures) in &report.sides {
            let [p50, p90, p99, max] = figures.percentiles();
            _ = writeln!(
                out,
                "  {:8}{p50:>8} {p90:>8} {p99:>8} {max:>8}  {}",
                side.name(),
                figures.classes()
            );
        }
    }
    for notes in report.notes().chunk_by(|one, other| one.0 == other.0) {
        for (at, (heading, note)) in notes.iter().take(MAX_NOTES).enumerate() {
            _ = writeln!(out, "{:10}{note}", if at == 0 { heading } else { "" });
        }
        if notes.len() > MAX_NOTES {
            _ = writeln!(out, "{:10}… and {} more", "", notes.len() - MAX_NOTES);
        }
    }
    let colour = if report.verdict == Verdict::Pass { "1;32" } else { "1;31" };
    _ = writeln!(out, "{}: {}", paint(colour, report.verdict.word()), report.summary);
    out
}

pub(super) fn example(example: &Example) -> String {
    let test = example.test.as_ref().map_or(String::new(), |name| format!(" {name}:"));
    let mut out = format!("  {}:{test} {}\n", example.place, example.request);
    for (label, value) in &example.values {
        _ = writeln!(out, "  {:9} {}", format!("{label}:"), value.as_deref().unwrap_or("(absent)"));
    }
    // Legacy's own line differs only in its address.
    let at_fault = example.curl.iter().rfind(|(side, _)| example.values.contains_key(side.name()));
    at_fault.into_iter().for_each(|(_, command)| _ = writeln!(out, "  {command}"));
    out
}

const MAX_CAUSES: usize = 30;
const MAX_NOTES: usize = 30;
