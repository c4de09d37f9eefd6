//! Samples of bodies, for shadow comparisons.

use std::hash::Hasher;

use siphasher::sip::SipHasher13;

/// Enough of a body to compare it, in constant memory.
#[derive(Default)]
pub struct BodySample {
    pub start: Vec<u8>,
    pub length: u64,
    /// Only kept where whole bodies are compared.
    hasher: Option<SipHasher13>,
}

impl BodySample {
    pub fn new(is_hashed: bool) -> Self {
        Self { hasher: is_hashed.then(SipHasher13::new), ..Self::default() }
    }

    pub fn add(&mut self, data: &[u8]) {
        self.start.extend_from_slice(&data[..data.len().min(KEPT - self.start.len())]);
        self.length += data.len() as u64;
        self.hasher.iter_mut().for_each(|hasher| hasher.write(data));
    }

    /// Whether `legacy` is this body, with a request id of its own wherever this one has `id`. A body with an id is
    /// compared only at its start, since the two ids may differ in length.
    pub fn agrees_with(&self, legacy: &Self, id: &str) -> bool {
        if id.is_empty() || !self.mentions(id) {
            let hashers = self.hasher.as_ref().zip(legacy.hasher.as_ref());
            return (self.length, &self.start) == (legacy.length, &legacy.start)
                && hashers.is_none_or(|(ours, theirs)| ours.finish() == theirs.finish());
        }
        let text = String::from_utf8_lossy(&self.start);
        let theirs = String::from_utf8_lossy(&legacy.start);
        let mut rest = &*theirs;
        let mut room = KEPT / 2;
        for (position, piece) in text.split(id).map(str::as_bytes).enumerate() {
            let compared = &piece[..piece.len().min(room)];
            let is_of_id = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
            let id_length = if position == 0 { 0 } else { rest.bytes().take_while(is_of_id).count() };
            let Some(at) = (0..=id_length).rfind(|&at| rest.as_bytes()[at..].starts_with(compared)) else {
                return false;
            };
            if piece.len() + id.len() >= room {
                return true;
            }
            room -= piece.len() + id.len();
            rest = rest.get(at + piece.len()..).unwrap_or_default();
        }
        rest.is_empty()
    }

    pub fn mentions(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.start).contains(text)
    }
}

const KEPT: usize = 4096;

#[cfg(test)]
mod tests {
    use super::*;

    fn agree(ours: &str, legacy: &str) -> bool {
        let sample = |text: &str| {
            let mut sample = BodySample::new(true);
            text.as_bytes().chunks(text.len() / 3 + 1).for_each(|piece| sample.add(piece));
            sample
        };
        sample(ours).agrees_with(&sample(legacy), "ID42")
    }

    #[test]
    fn only_the_request_id_may_differ() {
        assert!(agree("<p>ID42 é ID42</p>", "<p>0a-1b é 0a-1b</p>"));
        assert!(agree("request ID42", "request 0a1b"));
        assert!(!agree("<p>ID42</p>", "stack trace"));
        assert!(!agree("<p>ID42 sorry</p>", "<p>0a1b oops</p>"));
        assert!(!agree("<p>ID42</p>", "<p>0a1b</p> and more"));
        let long = "é ".repeat(KEPT);
        assert!(agree(&format!("ID42 {long}"), &format!("0a1b2c3d {long}")));
        assert!(!agree(&format!("{long}a"), &format!("{long}b")));
    }
}
