//! How text and numbers are written into the page.

use std::fmt::{self, Write};

/// Anyone's text, safe in an element or a quoted attribute, and cut at [`MAX_TEXT`] characters.
pub(super) struct Escaped<'a>(pub(super) &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut characters = self.0.chars();
        for character in characters.by_ref().take(MAX_TEXT) {
            match character {
                '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(character))?,
                // These would reorder the text around them.
                '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => f.write_char('\u{fffd}')?,
                _ if character.is_control() => f.write_char('\u{fffd}')?,
                _ => f.write_char(character)?,
            }
        }
        characters.next().map_or(Ok(()), |_| f.write_char('…'))
    }
}

/// Only all is 100% and only none is 0%: an operator turns the legacy proxy off by these.
pub(super) fn percent(part: u64, whole: u64) -> String {
    match 100.0 * part as f64 / whole as f64 {
        _ if whole == 0 => "no traffic".into(),
        _ if part == 0 => "0%".into(),
        _ if part == whole => "100%".into(),
        ..0.1 => "under 0.1%".into(),
        share if share > 99.9 => "over 99.9%".into(),
        share => format!("{share:.1}%"),
    }
}

/// With commas between thousands.
pub(crate) fn number(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", number(value / 1000), value % 1000),
    }
}

pub(super) fn latency(time: std::time::Duration) -> String {
    match time.as_secs_f64() * 1000.0 {
        millis @ ..10.0 => format!("{millis:.1} ms"),
        millis @ ..1000.0 => format!("{millis:.0} ms"),
        millis => format!("{:.1} s", millis / 1000.0),
    }
}

/// Requests for each second.
pub(super) fn rate(requests: u64, seconds: f64) -> String {
    match requests as f64 / seconds {
        _ if requests == 0 => "0".into(),
        ..0.05 => "under 0.1".into(),
        rate @ ..100.0 => format!("{rate:.1}"),
        rate => number(rate as u64),
    }
}

pub(super) fn size(bytes: u64) -> String {
    match bytes {
        ..0x400 => format!("{bytes} B"),
        0x400..0x10_0000 => format!("{} KiB", bytes >> 10),
        _ => format!("{} MiB", number(bytes >> 20)),
    }
}

pub(super) fn duration(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds} s"),
        60..3600 => format!("{} min", seconds / 60),
        _ => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
    }
}

const MAX_TEXT: usize = 400;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_and_is_cut() {
        assert_eq!(Escaped("<a b='\"'>&\0\u{202e}é").to_string(), "&#60;a b=&#39;&#34;&#39;&#62;&#38;��é");
        assert_eq!(Escaped(&"é".repeat(401)).to_string(), "é".repeat(400) + "…");
    }

    #[test]
    fn a_share_is_never_rounded_to_all_or_none() {
        let shares = [(0, 0), (0, 5), (1, 99_999), (1, 3), (99_998, 99_999), (5, 5)];
        assert_eq!(
            shares.map(|(part, whole)| percent(part, whole)),
            ["no traffic", "0%", "under 0.1%", "33.3%", "over 99.9%", "100%"]
        );
    }

    #[test]
    fn numbers_and_durations_read_easily() {
        assert_eq!([999, 1_002_030].map(number), ["999", "1,002,030"]);
        assert_eq!([59, 61, 3720].map(duration), ["59 s", "1 min", "1 h 2 min"]);
    }
}
