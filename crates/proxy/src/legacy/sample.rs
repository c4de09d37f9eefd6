use std::hash::Hasher;

use siphasher::sip::SipHasher13;

/// Enough of a body to compare it, in constant memory.
#[derive(Default)]
pub(crate) struct BodySample {
    pub(super) start: Vec<u8>,
    pub(super) length: u64,
    /// Only kept where whole bodies are compared.
    hasher: Option<SipHasher13>,
}

impl BodySample {
    pub(super) fn new(is_hashed: bool) -> Self {
        Self { hasher: is_hashed.then(SipHasher13::new), ..Self::default() }
    }

    pub(crate) fn add(&mut self, data: &[u8]) {
        self.start.extend_from_slice(&data[..data.len().min(KEPT - self.start.len())]);
        self.length += data.len() as u64;
        self.hasher.iter_mut().for_each(|hasher| hasher.write(data));
    }

    pub(super) fn equals(&self, other: &Self) -> bool {
        let digest = |sample: &Self| (sample.length, sample.hasher.as_ref().map(Hasher::finish));
        digest(self) == digest(other)
    }

    pub(super) fn mentions(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.start).contains(text)
    }
}

const KEPT: usize = 4096;
