//! How a value reaches the test that judges it, folded or decoded on the way.
//!
//! A value is lent to a closure and not returned. A computed one can then live on the stack, a missing one is
//! no call, and a header that came twice is two calls.

use phasegate_http_head::path::unhex;
use phasegate_module::input::Facts;
use smallvec::SmallVec;

/// What an expression is evaluated against.
pub(crate) struct Scope<'a> {
    pub(crate) facts: Facts<'a>,
    /// What `[*]` stands for.
    pub(crate) element: Option<&'a [u8]>,
}

impl<'a> Scope<'a> {
    #[inline]
    pub(crate) fn new(facts: Facts<'a>) -> Self {
        Self { facts, element: None }
    }
}

/// Room for a computed string. Only an unusually long one is allocated.
pub(crate) type Buffer = SmallVec<[u8; 512]>;

/// Takes one value, and says whether it is the one looked for.
pub(crate) type Test<'a> = &'a mut dyn FnMut(&[u8]) -> bool;

/// A case of the ASCII letters.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Case {
    Lower,
    Upper,
}

impl Case {
    pub(crate) fn apply(self, value: &mut [u8]) {
        match self {
            Self::Lower => value.make_ascii_lowercase(),
            Self::Upper => value.make_ascii_uppercase(),
        }
    }

    /// Whether `value` has no letter of the other case.
    #[inline]
    pub(crate) fn fits(self, value: &[u8]) -> bool {
        match self {
            Self::Lower => !value.iter().any(u8::is_ascii_uppercase),
            Self::Upper => !value.iter().any(u8::is_ascii_lowercase),
        }
    }

    pub(crate) fn lend(self, value: &[u8], test: Test<'_>) -> bool {
        let mut folded = Buffer::new();
        folded.extend_from_slice(value);
        self.apply(&mut folded);
        test(&folded)
    }
}

/// How often `%XX` and `+` are undone. A `%` that starts no escape stays.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Decode {
    Once,
    /// Until none is left. Each step shortens the result, so the work stays linear.
    Fully,
}

impl Decode {
    pub(crate) fn lend(self, value: &[u8], test: Test<'_>) -> bool {
        if memchr::memchr2(b'%', b'+', value).is_none() {
            return test(value);
        }
        let unplus = |byte| if byte == b'+' { b' ' } else { byte };
        let mut decoded = Buffer::new();
        // Bytes before this position came out of an escape and are not looked at again.
        let mut settled = 0;
        for &byte in value {
            decoded.push(unplus(byte));
            while let [.., b'%', high, low] = decoded[settled..]
                && let Some(byte) = unhex(high, low)
            {
                decoded.truncate(decoded.len() - 3);
                decoded.push(if self == Self::Fully { unplus(byte) } else { byte });
                if self == Self::Once {
                    settled = decoded.len();
                }
            }
        }
        test(&decoded)
    }
}
