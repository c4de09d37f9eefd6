//! The edits of a query: sorting its arguments, and dropping some.

use phasegate_http_head::path::decode_once;
use phasegate_module::prelude::*;

/// What is done to a query.
pub(crate) struct QueryEdits {
    sort: bool,
    drop: Box<[Box<str>]>,
}

impl QueryEdits {
    pub(crate) fn compile(sort: bool, drop: &[Spanned<String>]) -> Result<Self, ConfigError> {
        if let Some(extra) = drop.get(MAX_NAMES) {
            return Err(extra.error(format!("drop_query may have {MAX_NAMES} names")));
        }
        let is_wrong = |name: &&Spanned<String>| {
            name.is_empty() || name.strip_suffix('*').unwrap_or(name).contains(['*', '=', '&', '?', '%', ','])
        };
        if let Some(name) = drop.iter().find(is_wrong) {
            return Err(name.error(r#"write one argument's name, decoded, or its start and a star: "utm_*""#));
        }
        Ok(Self { sort, drop: drop.iter().map(|name| name.as_str().into()).collect() })
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.sort && self.drop.is_empty()
    }

    /// The new query, unless it is the same. Arguments keep their spelling.
    pub(crate) fn apply(&self, query: &str) -> Option<String> {
        if self.is_empty() || query.is_empty() {
            return None;
        }
        let mut kept: Vec<&str> = query.split('&').filter(|it| !it.is_empty() && !self.drops(it)).collect();
        if self.sort {
            kept.sort_by(|a, b| name(a).cmp(name(b)));
        }
        Some(kept.join("&")).filter(|new| new != query)
    }

    fn drops(&self, argument: &str) -> bool {
        self.drop.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(start) => name(argument).take(start.len()).eq(start.bytes()),
            None => name(argument).eq(pattern.bytes()),
        })
    }
}

/// The name as an origin reads it, so that `a` and `%61` keep their order.
fn name(argument: &str) -> impl Iterator<Item = u8> {
    decode_once(argument.as_bytes())
        .take_while(|(_, spelling)| *spelling != b"=")
        .map(|(byte, spelling)| if spelling == b"+" { b' ' } else { byte })
}

const MAX_NAMES: usize = 256;
