//! What a test asks of an answer.

use std::collections::BTreeMap;

use phasegate_http_head::syntax;
use phasegate_module::config::{ConfigError, Spanned};
use serde::Deserialize;
use serde_json::Value;

use super::step::{Fill, Text};
use crate::view::{View, json_fields};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Expect {
    pub(super) status: Option<Spanned<u16>>,
    headers: BTreeMap<String, Text>,
    headers_contain: BTreeMap<String, Text>,
    headers_absent: Vec<Text>,
    trailers: BTreeMap<String, Text>,
    body: Option<Text>,
    body_contains: Option<Text>,
    body_lacks: Option<Text>,
    /// Values that the body must have; it may have more.
    json: Option<Value>,
    pub(super) messages: Option<Spanned<Vec<Text>>>,
    pub(super) upstream: Option<Spanned<Upstream>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Upstream {
    requests: Option<u32>,
    method: Option<Text>,
    target: Option<Text>,
    headers: BTreeMap<String, Text>,
    headers_absent: Vec<Text>,
    body: Option<Text>,
}

pub(crate) struct Check {
    pub(crate) field: String,
    pub(crate) wanted: Wanted,
}

pub(crate) enum Wanted {
    Equal(String),
    /// The value as JSON text, so that `1` is not `"1"`.
    Json(String),
    Containing(String),
    Lacking(String),
    Absent,
    /// What a request without expectations must meet.
    NoServerError,
}

impl Expect {
    pub(crate) fn checks(&self, fill: &mut Fill<'_>) -> Result<Vec<Check>, ConfigError> {
        let mut list = List { checks: Vec::new(), fill };
        if let Some(status) = &self.status {
            list.add("status".into(), Wanted::Equal(status.to_string()));
        }
        list.each("header", &self.headers, Wanted::Equal)?;
        list.each("header", &self.headers_contain, Wanted::Containing)?;
        list.absent("header", &self.headers_absent)?;
        list.each("trailer", &self.trailers, Wanted::Equal)?;
        list.one("body", self.body.as_ref(), Wanted::Equal)?;
        list.one("body", self.body_contains.as_ref(), Wanted::Containing)?;
        list.one("body", self.body_lacks.as_ref(), Wanted::Lacking)?;
        if let Some(json) = &self.json {
            for (field, value) in json_fields(json).ok_or_else(|| ConfigError::new("`json` is too large"))? {
                list.add(field, Wanted::Json(value));
            }
        }
        if let Some(messages) = &self.messages {
            // Otherwise a refused upgrade would count as a WebSocket that gave nothing.
            if self.status.is_none() {
                list.add("status".into(), Wanted::Equal("101".into()));
            }
            for (index, message) in messages.iter().enumerate() {
                list.one(&format!("message[{index}]"), Some(message), Wanted::Equal)?;
            }
            list.add(format!("message[{}]", messages.len()), Wanted::Absent);
        }
        if let Some(upstream) = &self.upstream {
            // Otherwise a header would count as absent from a request that never arrived.
            list.add("upstream.requests".into(), Wanted::Equal(upstream.requests.unwrap_or(1).to_string()));
            list.one("upstream.method", upstream.method.as_ref(), Wanted::Equal)?;
            list.one("upstream.target", upstream.target.as_ref(), Wanted::Equal)?;
            list.each("upstream.header", &upstream.headers, Wanted::Equal)?;
            list.absent("upstream.header", &upstream.headers_absent)?;
            list.one("upstream.body", upstream.body.as_ref(), Wanted::Equal)?;
        }
        Ok(list.checks)
    }
}

struct List<'a, 'f> {
    checks: Vec<Check>,
    fill: &'a mut Fill<'f>,
}

impl List<'_, '_> {
    fn add(&mut self, field: String, wanted: Wanted) {
        self.checks.push(Check { field, wanted });
    }

    fn one(
        &mut self,
        field: &str,
        text: Option<&Text>,
        wanted: fn(String) -> Wanted,
    ) -> Result<(), ConfigError> {
        if let Some(text) = text {
            let value = (self.fill)(text)?;
            self.add(field.into(), wanted(value));
        }
        Ok(())
    }

    fn each(
        &mut self,
        part: &str,
        texts: &BTreeMap<String, Text>,
        wanted: fn(String) -> Wanted,
    ) -> Result<(), ConfigError> {
        texts.iter().try_for_each(|(name, text)| {
            self.one(&format!("{part}.{}", name.to_ascii_lowercase()), Some(text), wanted)
        })
    }

    fn absent(&mut self, part: &str, names: &[Text]) -> Result<(), ConfigError> {
        for name in names {
            if !syntax::is_token(name.as_bytes()) || name.contains('*') {
                return Err(
                    name.error(format!("{:?} would always be absent; write one header's name", **name))
                );
            }
            self.add(format!("{part}.{}", name.to_ascii_lowercase()), Wanted::Absent);
        }
        Ok(())
    }
}

impl Check {
    pub(crate) fn no_server_error() -> Self {
        Self { field: "status".into(), wanted: Wanted::NoServerError }
    }

    pub(crate) fn holds(&self, view: &View) -> bool {
        let found = view.lookup(&self.field);
        match &self.wanted {
            Wanted::Equal(value) => found.as_ref() == Some(value),
            Wanted::Json(value) => view.json_field(&self.field).as_ref() == Some(value),
            Wanted::Containing(part) => found.is_some_and(|found| found.contains(part)),
            Wanted::Lacking(part) => found.is_some_and(|found| !found.contains(part)),
            Wanted::Absent => found.is_none(),
            Wanted::NoServerError => view.answer.status < 500,
        }
    }

    /// What was wanted, in words.
    pub(crate) fn describe(&self) -> String {
        match &self.wanted {
            Wanted::Equal(value) | Wanted::Json(value) => value.clone(),
            Wanted::Containing(part) => format!("text with {part:?}"),
            Wanted::Lacking(part) => format!("text without {part:?}"),
            Wanted::Absent => "(absent)".into(),
            Wanted::NoServerError => "below 500".into(),
        }
    }
}
