//! Tables of limits, and inputs of a given size.

use std::fmt::Display;

/// Makes a test of each row: `NAME: SIZES, WORKS, REFUSAL, ATTEMPT;`. See [`try_sizes`].
#[macro_export]
macro_rules! limits {
    ($($(#[$attribute:meta])* $name:ident: $sizes:expr, $works:expr, $refusal:expr, $attempt:expr;)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            $crate::limit::try_sizes(&$sizes, $works, $refusal, $attempt);
        }
    )*};
}

/// The outcome of the last size must match `works` alone, and that of every other must match `refusal` and be short.
/// A pattern matches an outcome that has each of its parts, which ` … ` separates.
#[track_caller]
pub fn try_sizes<T: Display>(
    sizes: &[usize],
    works: &str,
    refusal: &str,
    mut attempt: impl FnMut(usize) -> T,
) {
    for (at, &size) in sizes.iter().enumerate() {
        let outcome = attempt(size).to_string();
        let matches = |pattern: &str| pattern.split(" … ").all(|part| outcome.contains(part));
        let shown = &outcome[..outcome.floor_char_boundary(2000)];
        if at + 1 == sizes.len() {
            assert!(matches(works) && !matches(refusal), "{size} should give {works:?}, but gave:\n{shown}");
        } else {
            assert!(matches(refusal), "{size} should give {refusal:?}, but gave:\n{shown}");
            assert!(outcome.len() < 8000, "the refusal of {size} has {} bytes:\n{shown}", outcome.len());
        }
    }
}

/// Ten times `limit`, one over it, and itself.
pub fn around(limit: usize) -> [usize; 3] {
    [10 * limit, limit + 1, limit]
}

/// Ten times `limit`, and itself.
pub fn tenfold(limit: usize) -> [usize; 2] {
    [10 * limit, limit]
}

/// `item` so many times, each with its position in place of `#`.
pub fn numbered(item: &str, count: usize) -> String {
    (0..count).map(|at| item.replace('#', &at.to_string())).collect()
}

/// `template` with its `~` grown into letters until the whole is `size` bytes long.
pub fn padded(template: &str, size: usize) -> String {
    template.replacen('~', &letters(size + 1 - template.len()), 1)
}

/// So many letters.
pub fn letters(count: usize) -> String {
    "x".repeat(count)
}

/// `inner` within so many of `open` and `close`.
pub fn nested(open: &str, inner: &str, close: &str, depth: usize) -> String {
    open.repeat(depth) + inner + &close.repeat(depth)
}

/// A kibibyte.
pub const KIB: usize = 1 << 10;
/// A mebibyte.
pub const MIB: usize = 1 << 20;
