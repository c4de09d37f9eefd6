//! A config value that remembers where it was written.

use core::{cmp::Ordering, fmt, marker::PhantomData, ops::Deref, ops::Range};

use serde::de::{Deserialize, Deserializer, Error, SeqAccess, Visitor};

use super::ConfigError;

/// A config value that remembers where it was written, so that a later check can point at it.
#[derive(Clone, Debug, Default)]
pub struct Spanned<T> {
    value: T,
    span: Range<usize>,
}

impl<T> Spanned<T> {
    /// The name by which the config reader recognises this type.
    #[doc(hidden)]
    pub const MARKER: &str = "$phasegate::Spanned";

    /// A value that was written at these bytes of its file.
    pub fn new(value: T, span: Range<usize>) -> Self {
        Self { value, span }
    }

    /// The bytes of the file that hold the value.
    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    /// The value alone.
    pub fn into_inner(self) -> T {
        self.value
    }

    /// An error that points at this value.
    pub fn error(&self, message: impl fmt::Display) -> ConfigError {
        ConfigError::new(message).at(self)
    }
}

impl<T> Deref for Spanned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: PartialEq> PartialEq for Spanned<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: Eq> Eq for Spanned<T> {}

impl<T: Ord> PartialOrd for Spanned<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T: Ord> Ord for Spanned<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.value.cmp(&other.value)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Spanned<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_tuple_struct(Self::MARKER, 3, SpannedVisitor(PhantomData))
    }
}

struct SpannedVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for SpannedVisitor<T> {
    type Value = Spanned<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value with its position, which `flatten` and untagged enums do not pass on")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Spanned<T>, A::Error> {
        match (parts.next_element()?, parts.next_element()?, parts.next_element()?) {
            (Some(start), Some(end), Some(value)) => Ok(Spanned { value, span: start..end }),
            _ => Err(A::Error::invalid_length(0, &self)),
        }
    }
}
