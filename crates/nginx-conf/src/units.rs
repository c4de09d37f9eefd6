//! NGINX's sizes and times.

use std::time::Duration;

/// A number of bytes such as `512`, `8k` or `1G`.
pub fn size(text: &str) -> Option<u64> {
    let (digits, shift) = match text.as_bytes().last()?.to_ascii_lowercase() {
        b'k' => (&text[..text.len() - 1], 10),
        b'm' => (&text[..text.len() - 1], 20),
        b'g' => (&text[..text.len() - 1], 30),
        _ => (text, 0),
    };
    number(digits)?.checked_mul(1 << shift)
}

/// Decimal digits, without a sign.
pub fn number(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}

/// A time such as `90`, `500ms` or `1h 30m`, of at most 68 years.
pub fn time(text: &str) -> Option<Duration> {
    const DAY: u64 = 86_400_000;
    const UNITS: [(&str, u64); 9] = [
        ("ms", 1),
        ("s", 1000),
        ("m", 60_000),
        ("h", 3_600_000),
        ("d", DAY),
        ("w", 7 * DAY),
        ("M", 30 * DAY),
        ("y", 365 * DAY),
        ("", 1000),
    ];
    let mut rest = text;
    let mut millis = 0u64;
    loop {
        let (digits, after) = rest.split_at(rest.find(|it: char| !it.is_ascii_digit()).unwrap_or(rest.len()));
        let (after, factor) =
            UNITS.iter().find_map(|(unit, factor)| Some((after.strip_prefix(unit)?, factor)))?;
        millis = millis.checked_add(number(digits)?.checked_mul(*factor)?)?;
        rest = after.trim_start_matches(' ');
        if rest.is_empty() {
            return (millis / 1000 <= i32::MAX as u64).then(|| Duration::from_millis(millis));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_add_up_and_tell_months_from_minutes() {
        let seconds =
            ["90", "1h 30m", "1M", "2000ms", "", "h", "5x", "69y"].map(|it| Some(time(it)?.as_secs()));
        assert_eq!(seconds, [Some(90), Some(5400), Some(2_592_000), Some(2), None, None, None, None]);
    }

    #[test]
    fn sizes_are_powers_of_two() {
        assert_eq!(["7", "8k", "1G", "k", "1é"].map(size), [Some(7), Some(8192), Some(1 << 30), None, None]);
    }
}
