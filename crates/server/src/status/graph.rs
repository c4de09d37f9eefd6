//! Draws recent counts as SVG.

use std::fmt;

use super::{
    history::{COLUMN_SECONDS, COLUMNS, Counts},
    html::{Escaped, duration, number, percent},
};

/// The last hour as an SVG of stacked columns, from 0 to 100%. A column without traffic is left blank; one with
/// traffic has a tinted track behind it, which is how 0% differs from a gap.
pub(super) struct Graph<'a> {
    pub(crate) label: &'static str,
    pub(super) columns: &'a [Counts],
    /// The pieces of a column from the bottom up, each with the name that gives it its colour.
    pub(super) parts: fn(&Counts) -> Vec<(&str, u64)>,
}

impl fmt::Display for Graph<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let right = LEFT + COLUMNS * WIDTH;
        let bottom = TOP + HEIGHT;
        let size = format!("0 0 {} {}", right + 2, bottom + 22);
        writeln!(f, r#"<svg viewBox="{size}" role="img" aria-label="{}">"#, self.label)?;
        for share in [0, 25, 50, 75, 100] {
            let y = bottom - HEIGHT * share / 100;
            write!(f, r#"<line x1="{LEFT}" x2="{right}" y1="{y}" y2="{y}"/>"#)?;
            writeln!(f, r#"<text x="{}" y="{}" text-anchor="end">{share}%</text>"#, LEFT - 6, y + 4)?;
        }
        let times = [("1 h ago", "start"), ("40 min", "middle"), ("20 min", "middle"), ("now", "end")];
        for (third, (time, anchor)) in (0..).zip(times) {
            let x = LEFT + COLUMNS * WIDTH * third / 3;
            writeln!(f, r#"<text x="{x}" y="{}" text-anchor="{anchor}">{time}</text>"#, bottom + 17)?;
        }
        for (index, counts) in (0..).zip(self.columns).filter(|(_, counts)| counts.total() > 0) {
            self.column(f, index, counts)?;
        }
        f.write_str("</svg>\n")
    }
}

impl Graph<'_> {
    fn column(&self, f: &mut fmt::Formatter<'_>, index: u64, counts: &Counts) -> fmt::Result {
        let x = LEFT + index * WIDTH;
        let total = counts.total();
        let parts = (self.parts)(counts);
        let when = match (COLUMNS - 1 - index) * COLUMN_SECONDS {
            0 => "now".into(),
            age => format!("{} ago", duration(age)),
        };
        write!(f, "<g><title>{when}, requests: {}", number(total))?;
        for (name, count) in &parts {
            write!(f, ", {}: {}", Escaped(name), percent(*count, total))?;
        }
        write!(f, r#"</title><rect class="track" x="{x}" y="{TOP}" width="{WIDTH}" height="{HEIGHT}"/>"#)?;
        let mut y = (TOP + HEIGHT) as f64;
        for (name, count) in parts.into_iter().filter(|(_, count)| *count > 0) {
            let name = Escaped(name);
            let height = HEIGHT as f64 * count as f64 / total as f64;
            y = (y - height).max(TOP as f64);
            write!(
                f,
                r#"<rect data-part="{name}" x="{x}" y="{y:.1}" width="{WIDTH}" height="{height:.1}"/>"#
            )?;
        }
        f.write_str("</g>\n")
    }
}

const LEFT: u64 = 42;
const TOP: u64 = 8;
/// Of one column.
const WIDTH: u64 = 4;
const HEIGHT: u64 = 160;
