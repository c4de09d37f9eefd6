//! `sub_filter`: replaces strings in a body as it streams.

use phasegate_module::output::Transform;

#[derive(Default)]
pub(crate) struct Substitute {
    /// What is looked for in any letter case, and what takes its place.
    pairs: Vec<(Vec<u8>, Vec<u8>)>,
    repeats: bool,
    /// The end of the last piece, which may be the start of a match.
    held: Vec<u8>,
}

impl Substitute {
    /// `None` if there is nothing to look for.
    pub(crate) fn new(mut pairs: Vec<(Vec<u8>, Vec<u8>)>, repeats: bool) -> Option<Self> {
        pairs.retain(|(old, _)| !old.is_empty());
        (!pairs.is_empty()).then(|| Self { pairs, repeats, held: Vec::new() })
    }

    fn replace(&mut self, is_last: bool, out: &mut Vec<u8>) {
        let mut at = 0;
        let mut copied = 0;
        while at < self.held.len() && !self.pairs.is_empty() {
            let rest = &self.held[at..];
            let fits = |(old, _): &(Vec<u8>, Vec<u8>)| {
                let length = old.len().min(rest.len());
                (length == old.len() || !is_last) && rest[..length].eq_ignore_ascii_case(&old[..length])
            };
            match self.pairs.iter().position(fits) {
                None => at += 1,
                Some(pair) if self.pairs[pair].0.len() > rest.len() => break,
                Some(pair) => {
                    out.extend_from_slice(&self.held[copied..at]);
                    out.extend_from_slice(&self.pairs[pair].1);
                    at += self.pairs[pair].0.len();
                    copied = at;
                    if !self.repeats {
                        self.pairs.remove(pair);
                    }
                }
            }
        }
        let done = if self.pairs.is_empty() { self.held.len() } else { at };
        out.extend_from_slice(&self.held[copied..done]);
        self.held.drain(..done);
    }
}

impl Transform for Substitute {
    fn piece(&mut self, piece: &[u8], out: &mut Vec<u8>) {
        self.held.extend_from_slice(piece);
        self.replace(false, out);
    }

    fn finish(&mut self, out: &mut Vec<u8>) {
        self.replace(true, out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_match_is_found_wherever_the_pieces_end() {
        let text = b"aab-AB-abc-a";
        for (repeats, expected) in [(true, "aX-X-Xc-a"), (false, "aX-AB-Y-a")] {
            for size in 1..=text.len() {
                let pairs = vec![(b"ab".into(), b"X".into()), (b"abc".into(), b"Y".into())];
                let mut substitute = Substitute::new(pairs, repeats).unwrap();
                let mut out = Vec::new();
                text.chunks(size).for_each(|piece| substitute.piece(piece, &mut out));
                substitute.finish(&mut out);
                assert_eq!(String::from_utf8(out).unwrap(), expected);
            }
        }
    }
}
