//! Reads the times in `from` and `until`.

use core::{fmt, ops::RangeInclusive, time::Duration};

use serde::de::{Deserialize, Deserializer, Error, Visitor};

/// A time since the Unix epoch, written as in RFC 3339, with or without quotes.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) struct Moment(pub(crate) Duration);

impl Moment {
    /// Seconds may be left out, and their fraction is dropped.
    fn parse(text: &str) -> Option<Self> {
        let (date, time) = text.trim().split_once(['T', 't', ' '])?;
        let (time, offset) = time.split_at(time.find(['Z', 'z', '+', '-'])?);
        let offset = match offset.split_at(1) {
            ("Z" | "z", "") => 0,
            ("+", offset) => seconds(offset)?,
            ("-", offset) => -seconds(offset)?,
            _ => return None,
        };
        let since_epoch = days(date)? * 86_400 + seconds(time.trim_end())? - offset;
        Some(Self(Duration::from_secs(since_epoch.try_into().ok()?)))
    }
}

/// From 1970-01-01 to `date`.
fn days(date: &str) -> Option<i64> {
    let (year, (month, day)) =
        date.split_once('-').and_then(|(year, rest)| Some((year, rest.split_once('-')?)))?;
    let year = number(year, 1970..=9999)?;
    let month = number(month, 1..=12)? as usize;
    let leap_years = |through: i64| through / 4 - through / 100 + through / 400;
    let lengths = [31, 28 + leap_years(year) - leap_years(year - 1), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let before_year = (year - 1970) * 365 + leap_years(year - 1) - leap_years(1969);
    Some(before_year + lengths[..month - 1].iter().sum::<i64>() + number(day, 1..=lengths[month - 1])? - 1)
}

/// From midnight to `time`.
fn seconds(time: &str) -> Option<i64> {
    let (hour, rest) = time.split_once(':')?;
    let (minute, second) = rest.split_once(':').unwrap_or((rest, "0"));
    let (second, fraction) = second.split_once('.').unwrap_or((second, "0"));
    number(fraction, 0..=i64::MAX)?;
    Some(number(hour, 0..=23)? * 3600 + number(minute, 0..=59)? * 60 + number(second, 0..=60)?)
}

fn number(digits: &str, range: RangeInclusive<i64>) -> Option<i64> {
    digits.parse().ok().filter(|number| range.contains(number))
}

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(MomentVisitor)
    }
}

struct MomentVisitor;

impl Visitor<'_> for MomentVisitor {
    type Value = Moment;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(EXPECTED)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Moment, E> {
        Moment::parse(text).ok_or_else(|| E::custom(format_args!("{text:?} is not {EXPECTED}")))
    }
}

const EXPECTED: &str = "a time with its offset, such as 2031-03-02T04:00:00Z or 2031-03-02T05:00:00+01:00";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_a_real_date_and_an_offset() {
        let unix = |text| Moment::parse(text).map(|moment| moment.0.as_secs());
        let same = ["2023-11-14T22:13:20Z", "2023-11-15 03:43:20.5+05:30", "2023-11-14t14:13:20-08:00"];
        assert_eq!(same.map(unix), [Some(1_700_000_000); 3]);
        assert_eq!(
            ["2000-02-29T00:00Z", "2100-03-01T00:00Z"].map(unix),
            [951_782_400, 4_107_542_400].map(Some)
        );
        let wrong = [
            "2023-11-14T22:13:20",
            "2023-11-14",
            "2100-02-29T00:00Z",
            "2023-13-01T00:00Z",
            "2023-11-14T24:00Z",
        ];
        assert_eq!(wrong.map(unix), [None; 5]);
    }
}
