//! The limits that `docs/reference/rules.md` lists.

/// Bytes in one expression. Nearly all of a long one is the members of sets.
pub(crate) const EXPRESSION_BYTES: usize = 32 << 20;
/// Nesting of parentheses, `not` and calls. It bounds the recursion of parsing, evaluating and dropping.
pub(crate) const DEPTH: usize = 64;
/// Comparisons in one expression.
pub(crate) const COMPARISONS: usize = 1000;
/// Bytes in one string or regex, as written.
pub(crate) const STRING_BYTES: usize = 4096;
/// Members of one set.
pub(crate) const SET_MEMBERS: usize = 1_000_000;
/// Named lists in one zone.
pub(crate) const LISTS: usize = 64;
/// Members of one named list.
pub(crate) const LIST_MEMBERS: usize = 2_000_000;
/// Bytes in the file of a page.
pub(crate) const PAGE_BYTES: usize = 1 << 20;
/// Values that `concat` joins, those of inner calls included. It bounds the length of the result.
pub(crate) const CONCAT_PARTS: usize = 16;
/// Bytes in the automaton of one regex.
pub(crate) const REGEX_BYTES: usize = 1 << 20;
/// Nesting within one regex.
pub(crate) const REGEX_DEPTH: u32 = 64;
/// Regexes of one list whose automata wait for their first use.
pub(crate) const UNPREPARED_REGEXES: usize = 8;
/// Rules in one list.
pub(crate) const RULES: usize = 100_000;
/// Tokens in one template. It bounds how far a long path can swell a page.
pub(crate) const TOKENS: usize = 64;
