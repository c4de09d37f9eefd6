//! The rules of `--ignore`.

use std::str::FromStr;

use phasegate_module::config::ConfigError;
use serde::Deserialize;

use crate::{
    finding::Finding,
    view::{check_field, family},
};

/// A rule that leaves a field, or all fields of a part, out of the comparison. `body:TEXT` leaves out lines with that
/// text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Ignore(pub(crate) String);

impl Ignore {
    pub(crate) fn covers(&self, finding: &Finding) -> bool {
        let field = &*finding.field;
        if let Some(text) = self.0.strip_prefix("body:") {
            let mut lines = [&finding.first, &finding.second].into_iter().flatten();
            return matches!(field, "body" | "json") && lines.all(|line| matches(&format!("*{text}*"), line));
        }
        let rule = if self.0 == "header.set-cookie" { "cookie" } else { &self.0 };
        [field, &family(field)].into_iter().any(|field| names(field).any(|name| matches(rule, name)))
    }
}

/// The field's own name, and those of what holds it. A dot within the name of a header or cookie starts nothing new:
/// `cookie.session` does not hold `cookie.session.sig`.
fn names(field: &str) -> impl Iterator<Item = &str> {
    let depth = match field {
        _ if field.starts_with("json") => usize::MAX,
        _ if field.starts_with("upstream.header.") => 2,
        _ => 1,
    };
    field.match_indices(['.', '[']).take(depth).map(|(end, _)| &field[..end]).chain([field])
}

/// `*` in `rule` is any text.
fn matches(rule: &str, text: &str) -> bool {
    let Some((start, rule)) = rule.split_once('*') else { return rule == text };
    let (middle, end) = rule.rsplit_once('*').unwrap_or(("", rule));
    let inner = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    inner
        .and_then(|inner| middle.split('*').try_fold(inner, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

impl FromStr for Ignore {
    type Err = ConfigError;

    fn from_str(rule: &str) -> Result<Self, ConfigError> {
        let lower = rule.to_ascii_lowercase();
        let has_no_case = ["header", "trailer", "upstream"].iter().any(|part| lower.starts_with(part));
        let rule = if has_no_case { lower } else { rule.into() };
        check_field(&rule)?;
        if rule.starts_with("status") {
            return Err(ConfigError::new("the status cannot be ignored"));
        }
        Ok(Self(rule))
    }
}

impl TryFrom<String> for Ignore {
    type Error = ConfigError;

    fn try_from(rule: String) -> Result<Self, ConfigError> {
        rule.parse()
    }
}
