//! Draws recent counts as SVG.

use std::fmt;

use super::html::latency;
use super::{
    history::{COLUMN_SECONDS, COLUMNS, Counts},
    html::{Escaped, duration, number, percent},
};
use std::time::Duration;

/// The last hour as an SVG of stacked columns. A column without traffic is left blank; one with
/// traffic has a tinted track behind it, which is how 0% differs from a gap.
pub(super) struct Graph<'a> {
    pub(crate) label: &'static str,
    pub(super) columns: &'a [Counts],
    /// The pieces of a column from the bottom up, each with the name that gives it its colour.
    pub(super) parts: fn(&Counts) -> Vec<(&str, u64)>,
    pub(super) unit: Unit,
}

/// What the parts of a column are, and how they are drawn.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    /// Requests, as a share of the column's.
    Share,
    /// Requests, for each second. The last column has only been counting for this many.
    Rate(f64),
    /// Microseconds. Each part is drawn from the one before up to its own value.
    Time,
}

impl fmt::Display for Graph<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let right = LEFT + COLUMNS * WIDTH;
        let bottom = TOP + HEIGHT;
        let size = format!("0 0 {} {}", right + 2, bottom + 22);
        writeln!(f, r#"<svg viewBox="{size}" role="img" aria-label="{}">"#, self.label)?;
        let top = self.top();
        for share in [0, 25, 50, 75, 100] {
            let label = self.unit.label(top * share as f64 / 100.0);
            let y = bottom - HEIGHT * share / 100;
            write!(f, r#"<line x1="{LEFT}" x2="{right}" y1="{y}" y2="{y}"/>"#)?;
            writeln!(f, r#"<text x="{}" y="{}" text-anchor="end">{label}</text>"#, LEFT - 6, y + 4)?;
        }
        let times = [("1 h ago", "start"), ("40 min", "middle"), ("20 min", "middle"), ("now", "end")];
        for (third, (time, anchor)) in (0..).zip(times) {
            let x = LEFT + COLUMNS * WIDTH * third / 3;
            writeln!(f, r#"<text x="{x}" y="{}" text-anchor="{anchor}">{time}</text>"#, bottom + 17)?;
        }
        for (index, counts) in (0..).zip(self.columns).filter(|(_, counts)| counts.total() > 0) {
            self.column(f, index, counts, top)?;
        }
        f.write_str("</svg>\n")
    }
}

impl Graph<'_> {
    /// The value at the top: a round one, which four lines divide evenly.
    fn top(&self) -> f64 {
        let highest = (0..)
            .zip(self.columns)
            .map(|(index, counts)| self.heights(index, counts).iter().sum())
            .fold(0.0, f64::max);
        let mut round = (0..20).flat_map(|power| [1.0, 2.0, 4.0].map(|digit| digit * 10_f64.powi(power)));
        match self.unit {
            Unit::Share => 100.0,
            Unit::Rate(_) | Unit::Time => round.find(|&top| top >= highest).unwrap_or(highest),
        }
    }

    /// Of each part of a column, in the graph's unit.
    fn heights(&self, index: u64, counts: &Counts) -> Vec<f64> {
        let mut below = 0.0;
        let height = |(_, value): (&str, u64)| match self.unit {
            Unit::Share => 100.0 * value as f64 / counts.total().max(1) as f64,
            Unit::Rate(seconds) if index == COLUMNS - 1 => value as f64 / seconds,
            Unit::Rate(_) => value as f64 / COLUMN_SECONDS as f64,
            Unit::Time => value as f64 - std::mem::replace(&mut below, value as f64),
        };
        (self.parts)(counts).into_iter().map(height).collect()
    }

    fn column(&self, f: &mut fmt::Formatter<'_>, index: u64, counts: &Counts, top: f64) -> fmt::Result {
        let x = LEFT + index * WIDTH;
        let total = counts.total();
        let parts = (self.parts)(counts);
        let when = match (COLUMNS - 1 - index) * COLUMN_SECONDS {
            0 => "now".into(),
            age => format!("{} ago", duration(age)),
        };
        write!(f, "<g><title>{when}, requests: {}", number(total))?;
        for (name, count) in &parts {
            let value = if let Unit::Time = self.unit {
                latency(Duration::from_micros(*count))
            } else {
                percent(*count, total)
            };
            write!(f, ", {}: {value}", Escaped(name))?;
        }
        write!(f, r#"</title><rect class="track" x="{x}" y="{TOP}" width="{WIDTH}" height="{HEIGHT}"/>"#)?;
        let mut y = (TOP + HEIGHT) as f64;
        for ((name, _), height) in
            parts.into_iter().zip(self.heights(index, counts)).filter(|(_, height)| *height > 0.0)
        {
            let name = Escaped(name);
            let height = HEIGHT as f64 * height / top;
            y = (y - height).max(TOP as f64);
            write!(
                f,
                r#"<rect data-part="{name}" x="{x}" y="{y:.1}" width="{WIDTH}" height="{height:.1}"/>"#
            )?;
        }
        f.write_str("</g>\n")
    }
}

impl Unit {
    fn label(self, value: f64) -> String {
        match self {
            Self::Share => format!("{value}%"),
            Self::Rate(_) if value >= 1000.0 => format!("{}k", value / 1000.0),
            Self::Rate(_) => value.to_string(),
            Self::Time if value >= 1e6 => format!("{} s", value / 1e6),
            Self::Time => format!("{} ms", value / 1000.0),
        }
    }
}

const LEFT: u64 = 54;
const TOP: u64 = 8;
/// Of one column.
const WIDTH: u64 = 4;
const HEIGHT: u64 = 160;
