//! What a varying piece of a value looks like, so that another can be told to be of its kind or not.

use std::{collections::BTreeSet, time::UNIX_EPOCH};

/// All that legacy has shown in one place. Merging is commutative, so the order of requests does not matter.
#[derive(Clone, Debug)]
pub(super) struct Shape {
    kinds: BTreeSet<Kind>,
    shortest: usize,
    longest: usize,
    /// Whether it has held dates that were far apart, and so is not a clock.
    wanders: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Nothing,
    HttpDate,
    IsoTime,
    Uuid,
    Number,
    Hex,
    Token,
    Text,
}

impl Shape {
    pub(super) fn of(first: &str, second: &str) -> Self {
        let ((first_kind, first_length), (second_kind, second_length)) = (measure(first), measure(second));
        Self {
            kinds: [first_kind, second_kind].into(),
            shortest: first_length.min(second_length),
            longest: first_length.max(second_length),
            wanders: are_far_apart(first, second),
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.kinds.extend(&other.kinds);
        self.shortest = self.shortest.min(other.shortest);
        self.longest = self.longest.max(other.longest);
        self.wanders |= other.wanders;
    }

    /// Whether legacy might have said `new` where it said `legacy`.
    pub(super) fn admits(&self, legacy: &str, new: &str) -> bool {
        self.fits(legacy) && self.fits(new) && (self.wanders || !are_far_apart(legacy, new))
    }

    fn fits(&self, piece: &str) -> bool {
        let (kind, length) = measure(piece);
        let has = |kind| self.kinds.contains(&kind);
        let is_as_long = (self.shortest * 3 / 4..=self.longest * 5 / 4 + 2).contains(&length);
        // By chance, a random token may have only digits, or only those of hexadecimal.
        let has_wider = |kind| self.kinds.last().is_some_and(|&widest| widest >= kind);
        match kind {
            Kind::Nothing | Kind::HttpDate | Kind::IsoTime | Kind::Uuid => has(kind),
            // A count may have any length, but a time in seconds is not one in milliseconds.
            Kind::Number if has(kind) => {
                self.shortest < 9 || (self.shortest - 2..=self.longest + 2).contains(&length)
            }
            Kind::Number | Kind::Hex => is_as_long && has_wider(Kind::Hex),
            Kind::Token => is_as_long && (has_wider(kind) || has(Kind::Hex) && self.longest < 8),
            Kind::Text => is_as_long && has(kind),
        }
    }

    /// A number must be as long as a Unix time, since a shorter one may be an amount.
    pub(super) fn is_id_or_time(&self) -> bool {
        self.longest >= if self.kinds.last() == Some(&Kind::Number) { 10 } else { 8 }
    }

    pub(super) fn name(&self) -> &'static str {
        match self.kinds.last() {
            Some(Kind::HttpDate | Kind::IsoTime) => "date",
            Some(Kind::Uuid) => "uuid",
            Some(Kind::Number) => "number",
            Some(Kind::Hex) => "hex",
            Some(Kind::Token) => "token",
            _ => "text",
        }
    }
}

fn measure(piece: &str) -> (Kind, usize) {
    let all = |is: fn(u8) -> bool| piece.bytes().all(is);
    let is_decimal = piece.starts_with(|c: char| c.is_ascii_digit()) && piece.parse::<f64>().is_ok();
    let kind = match piece {
        "" | "-" | "null" | "nil" | "None" | "undefined" | "NaN" => Kind::Nothing,
        _ if http_date_length(piece) == Some(piece.len()) => Kind::HttpDate,
        _ if iso_time_length(piece) == Some(piece.len()) => Kind::IsoTime,
        _ if piece.len() == 36 && starts_like(piece, "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx") => Kind::Uuid,
        _ if all(|byte| byte.is_ascii_digit()) => Kind::Number,
        _ if all(|byte| byte.is_ascii_hexdigit()) => Kind::Hex,
        _ if is_decimal => return (Kind::Number, piece.bytes().take_while(u8::is_ascii_digit).count()),
        _ if all(|byte| is_word(byte) || b"/=".contains(&byte)) => Kind::Token,
        _ => Kind::Text,
    };
    (kind, piece.len())
}

/// The length of the date, word or single other character with which `text` starts.
pub(super) fn token_length(text: &str) -> usize {
    let word = || Some(text.bytes().take_while(|&byte| is_word(byte)).count()).filter(|&length| length > 0);
    let other = || text.chars().next().map_or(0, char::len_utf8);
    http_date_length(text).or_else(|| iso_time_length(text)).or_else(word).unwrap_or_else(other)
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'+' | b'.' | b'%')
}

pub(super) fn is_http_date(text: &str) -> bool {
    http_date_length(text) == Some(text.len())
}

fn http_date_length(text: &str) -> Option<usize> {
    let forms =
        ["aaa, 99 aaa 9999 99:99:99 GMT", "aaa, 99-aaa-9999 99:99:99 GMT", "aaa, 99-aaa-99 99:99:99 GMT"];
    forms.into_iter().find(|form| starts_like(text, form)).map(str::len)
}

fn iso_time_length(text: &str) -> Option<usize> {
    (starts_like(text, "9999-99-99T99:99:99") || starts_like(text, "9999-99-99 99:99:99")).then_some(())?;
    let fraction = text[19..]
        .strip_prefix('.')
        .map_or(0, |rest| 1 + rest.bytes().take_while(u8::is_ascii_digit).count());
    let zone = ["Z", "+99:99", "-99:99", "+9999", "-9999"]
        .into_iter()
        .find(|form| starts_like(&text[19 + fraction..], form));
    Some(19 + fraction + zone.map_or(0, str::len))
}

/// In `form`, `9` is a digit, `x` a hexadecimal one and `a` a letter.
fn starts_like(text: &str, form: &str) -> bool {
    text.len() >= form.len()
        && text.bytes().zip(form.bytes()).all(|(byte, wanted)| match wanted {
            b'9' => byte.is_ascii_digit(),
            b'x' => byte.is_ascii_hexdigit(),
            b'a' => byte.is_ascii_alphabetic(),
            _ => byte == wanted,
        })
}

fn are_far_apart(first: &str, second: &str) -> bool {
    seconds(first)
        .zip(seconds(second))
        .is_some_and(|(first, second)| first.abs_diff(second) > MAX_SKEW_SECONDS)
}

fn seconds(date: &str) -> Option<i64> {
    if iso_time_length(date).is_some() {
        let civil =
            || date.parse::<jiff::civil::DateTime>().and_then(|it| jiff::tz::Offset::UTC.to_timestamp(it));
        return date.parse::<jiff::Timestamp>().or_else(|_| civil()).ok().map(|time| time.as_second());
    }
    let century = if http_date_length(date)? == 27 { "20" } else { "" };
    let time =
        httpdate::parse_http_date(&format!("{}{century}{}", &date[..12], &date[12..]).replace('-', " "))
            .ok()?;
    Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs() as i64)
}

/// Two clocks and a slow answer may be this far apart. An expiry that is an hour off is a fault.
const MAX_SKEW_SECONDS: u64 = 300;
