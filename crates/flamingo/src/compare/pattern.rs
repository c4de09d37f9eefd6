//! Two values that legacy gave for one field, as the text that they share and the holes in which they differ.

use std::ops::Range;

use super::{
    align,
    shape::{Shape, token_length},
};

#[derive(Clone, Debug)]
pub(super) struct Pattern {
    /// One more than there are holes: they stand before, between and after.
    pub(super) literals: Vec<String>,
    holes: Vec<Shape>,
    /// Whether the two differed too much for legacy ever to repeat one by chance.
    pub(super) is_random: bool,
}

impl Pattern {
    pub(super) fn between(first: &str, second: &str) -> Self {
        let (left, right) = (tokens(first), tokens(second));
        let changes: Vec<_> = if left.len() == right.len() {
            (0..left.len()).filter(|&at| left[at] != right[at]).map(|at| (at..at + 1, at..at + 1)).collect()
        } else {
            align(&left, &right)
        };
        let mut merged: Vec<(Range<usize>, Range<usize>)> = Vec::new();
        for change in changes {
            match merged.last_mut() {
                // Base64 has slashes, and two tokens may share one by chance.
                Some(last) if left[last.0.end..change.0.start].iter().all(|token| *token == "/") => {
                    last.0.end = change.0.end;
                    last.1.end = change.1.end;
                }
                _ => merged.push(change),
            }
        }
        let (mut pattern, mut used) = (Self { literals: Vec::new(), holes: Vec::new(), is_random: false }, 0);
        for (in_left, in_right) in merged {
            pattern.literals.push(left[used..in_left.start].concat());
            used = in_left.end;
            let (one, other) = (left[in_left].concat(), right[in_right].concat());
            let shape = Shape::of(&one, &other);
            let differing = one.bytes().zip(other.bytes()).filter(|(one, other)| one != other).count();
            pattern.is_random |= differing >= RANDOM_CHARACTERS && shape.name() != "date";
            pattern.holes.push(shape);
        }
        pattern.literals.push(left[used..].concat());
        pattern
    }

    /// Takes in another with the same literals.
    pub(super) fn merge(&mut self, other: &Self) {
        self.holes.iter_mut().zip(&other.holes).for_each(|(hole, other)| hole.merge(other));
        self.is_random |= other.is_random;
    }

    /// Whether only ids and times vary in it.
    pub(super) fn is_long(&self) -> bool {
        self.holes.iter().all(Shape::is_id_or_time)
    }

    /// Whether the two values differ only in the holes, and both fill those as legacy does.
    pub(super) fn explains(&self, legacy: &str, new: &str) -> bool {
        self.fill(legacy).zip(self.fill(new)).is_some_and(|(legacy, new)| {
            self.holes
                .iter()
                .zip(legacy.iter().zip(new))
                .all(|(hole, (legacy, new))| hole.admits(legacy, new))
        })
    }

    /// Like [`Self::explains`], for values whose fixed text is their own, such as an error page with an id and the
    /// path. `pair` is the pattern between them, and each of its holes must follow the same words as here.
    pub(super) fn explains_by_context(&self, pair: &Self, legacy: &str, new: &str) -> bool {
        let mut before_holes = self.literals.iter().zip(&pair.literals).take(self.holes.len());
        let ends_alike = |(own, other): (&String, &String)| {
            !own.is_empty()
                && other.as_bytes().ends_with(&own.as_bytes()[own.len().saturating_sub(CONTEXT)..])
        };
        self.is_random
            && self.holes.len() == pair.holes.len()
            && before_holes.all(ends_alike)
            && Self { literals: pair.literals.clone(), holes: self.holes.clone(), ..*self }
                .explains(legacy, new)
    }

    fn fill<'a>(&self, value: &'a str) -> Option<Vec<&'a str>> {
        let [first, middle @ .., last] = &self.literals[..] else { return None };
        let mut rest = value.strip_prefix(first)?.strip_suffix(last)?;
        let mut pieces = Vec::new();
        for literal in middle {
            let mut end = 0;
            while !rest[end..].starts_with(literal) {
                end += Some(token_length(&rest[end..])).filter(|&length| length > 0)?;
            }
            pieces.push(&rest[..end]);
            rest = &rest[end + literal.len()..];
        }
        pieces.push(rest);
        Some(pieces)
    }

    /// Such as `/login?nonce={hex}`.
    pub(super) fn describe(&self) -> String {
        let holes = self.holes.iter().map(|hole| format!("{{{}}}", hole.name())).chain([String::new()]);
        self.literals.iter().zip(holes).map(|(literal, hole)| format!("{literal}{hole}")).collect()
    }
}

/// Whether `other` differs from `first` only where `second` does.
pub(crate) fn varies_like(first: &str, second: &str, other: &str) -> bool {
    other == first || Pattern::between(first, second).fill(other).is_some()
}

fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while !text.is_empty() {
        let (token, rest) = text.split_at(token_length(text));
        tokens.push(token);
        text = rest;
    }
    tokens
}

const RANDOM_CHARACTERS: usize = 8;
const CONTEXT: usize = 12;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_value_of_the_same_shape_is_explained() {
        let date = |time| format!("Fri, 25-Dec-26 {time} GMT");
        let uuids = ["0b5c1a52-7d1e-4c55-9a57-3f1f6f2e8a10", "f3a9c0de-11aa-4b6c-8d2e-aa01bb02cc03"];
        let cases: [([&str; 3], &[&str]); 8] = [
            (
                ["9f3ac1d07be24a55", "01c4e7aa93d0b1f2", "1234567890123456"],
                &["", "9f3ac1d0", "zzzzzzzzzzzzzzzz"],
            ),
            (
                [uuids[0], uuids[1], "11111111-2222-4333-8444-555555555555"],
                &["0b5c1a527d1e4c559a573f1f6f2e8a10"],
            ),
            (
                ["/login?n=a1b2", "/login?n=c3d4", "/login?n=e5f6"],
                &["/signin?n=e5f6", "/login?n=null", "/login?n=e5f6&x"],
            ),
            (["9", "11", "10432"], &["\"10\"", "null", "-1"]),
            (["1798178400", "1798178401", "1798178402"], &["1798178400000"]),
            ([&date("06:00:00"), &date("06:00:01"), &date("06:00:09")], &[&date("07:00:00"), "0"]),
            (
                ["2026-12-25T06:00:00Z", "2026-12-25T06:00:01.5Z", "2026-12-25T05:59:59Z"],
                &["2026-12-26T06:00:00Z"],
            ),
            (
                ["id aB/9xYz+Qw cost 5", "id Zk3/PqrsTu cost 5", "id Mn0pQrStUv cost 5"],
                &["id Mn0pQrStUv cost 6"],
            ),
        ];
        for ([before, after, noise], faults) in cases {
            let pattern = Pattern::between(before, after);
            assert!(pattern.explains(before, noise), "{noise} in {pattern:?}");
            faults
                .iter()
                .for_each(|fault| assert!(!pattern.explains(before, fault), "{fault} in {pattern:?}"));
        }
    }

    #[test]
    fn an_id_is_known_by_the_words_before_it() {
        let learnt = Pattern::between("Request 9f3ac1d07be24a55 for /a", "Request 01c4e7aa93d0b1f2 for /a");
        let explains = |legacy, new| learnt.explains_by_context(&Pattern::between(legacy, new), legacy, new);
        assert!(explains("Request aaaaaaaaaaaaaaaa for /b", "Request bbbbbbbbbbbbbbbb for /b"));
        assert!(!explains("Request aaaaaaaaaaaaaaaa for /b", "Request bbbbbbbbbbbbbbbb for /c"));
        assert!(!explains("Digest aaaaaaaaaaaaaaaa for /b", "Digest bbbbbbbbbbbbbbbb for /b"));
    }

    #[test]
    fn no_text_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces =
            ["é", "/", " ", "a1", "2026-12-25T06:00:00", ".", "+", "Fri, 25 Dec 2026 06:00:00 GMT", "\n"];
        let mut text =
            || (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
        for _ in 0..3000 {
            let (before, after) = (text(), text());
            let pattern = Pattern::between(&before, &after);
            assert!(!pattern.explains(&before, &format!("{}\0{}", "\0".repeat(400), text())));
        }
    }
}
