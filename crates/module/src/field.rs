//! Fields: the parts of a module value that rules and templates can name.

use alloc::{string::String, vec::Vec};

/// A name by which rules and templates read a part of the [`ModuleValue`](crate::ModuleValue) `V`.
///
/// A name is words in lower case with dots between them, such as `auth.user`. Several values may give one name, if they agree
/// on its type. A field is missing for a request that has no such value.
#[non_exhaustive]
pub enum Field<V> {
    /// A string.
    Text(&'static str, fn(&V) -> Option<&str>),
    /// A code of two capital letters, such as a country's. Rules may write it in any letter case, and nothing else.
    Code(&'static str, fn(&V) -> Option<&str>),
    /// An integer.
    Integer(&'static str, fn(&V) -> Option<i64>),
    /// A condition. It does not hold where the value is missing.
    Bool(&'static str, fn(&V) -> bool),
    /// Strings by key. A rule reads them as `name["key"][0]`, and a template as `{{name.key}}`.
    Map(&'static str, fn(&V, &str) -> Vec<String>),
}
