//! The rules of `--ignore`.

use std::str::FromStr;

use phasegate_module::config::ConfigError;
use serde::Deserialize;

use crate::{
    finding::Finding,
    view::{check_field, family},
};

/// A rule that leaves a field, and all under it, out of the comparison. `body:TEXT` leaves out lines with that text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Ignore(pub(crate) String);

impl Ignore {
    pub(crate) fn covers(&self, finding: &Finding) -> bool {
        let field = &*finding.field;
        if let Some(text) = self.0.strip_prefix("body:") {
            let mut lines = [&finding.first, &finding.second].into_iter().flatten();
            return field == "body" && lines.all(|line| matches(&format!("*{text}*"), line));
        }
        let rule = match &*self.0 {
            "header.set-cookie" => "cookie",
            "body" if field.starts_with("json") => "json",
            rule => rule,
        };
        [field, &family(field)].into_iter().any(|field| {
            let mut ends = field.match_indices(['.', '[', ';']).map(|(at, _)| at).chain([field.len()]);
            ends.any(|end| matches(rule, &field[..end]))
        })
    }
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
