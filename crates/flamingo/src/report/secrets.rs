//! Takes the fields of an exchange to the redactor. Reports get attached to tickets, and kept by CI.

use std::cell::OnceCell;

use phasegate_redact::{Form, Redactor, is_credential};
use serde::{Deserialize, Serialize};

use crate::{
    message::text,
    play::Played,
    view::{Content, View},
};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Secrets {
    are_shown: bool,
    values: Vec<String>,
    /// The headers that the upstream got from a proxy's config.
    configured_fields: Vec<String>,
    /// Has learned `values`.
    #[serde(skip)]
    redactor: OnceCell<Redactor>,
}

impl Secrets {
    pub(crate) fn new(are_shown: bool, values: Vec<String>) -> Self {
        Self { are_shown, values, ..Self::default() }
    }

    pub(crate) fn with_those_of(&self, sides: &[&Played]) -> Self {
        let mut redactor = self.redactor().clone();
        let mut configured_fields = Vec::new();
        for Played { request, outcome, .. } in sides {
            let mut sent = |form, text: &[u8]| {
                redactor.know(text);
                redactor.learn(form, text);
            };
            sent(Form::Url, request.authority.as_bytes());
            sent(Form::Url, &request.target);
            sent(Form::Body, &request.body[..request.body.len().min(MAX_SEARCHED)]);
            for (name, value) in &request.headers.0 {
                sent(Form::Header, &[name.as_bytes(), b": ", value].concat());
            }
            for (field, value) in outcome.iter().flat_map(fields) {
                let header = field.strip_prefix("upstream.header.");
                if is_secret_field(field) {
                    redactor.learn_secret(value.trim_matches('"').as_bytes());
                } else if header
                    .is_some_and(|name| redactor.is_from_config(name.as_bytes(), value.as_bytes()))
                {
                    redactor.learn_secret(value.as_bytes());
                    configured_fields.push(field.clone());
                } else {
                    redactor.learn(Form::Words, value.as_bytes());
                }
            }
        }
        Self { configured_fields, ..Self::new(self.are_shown, redactor.secrets().map(text).collect()) }
    }

    /// The value of `field`, fit for a report.
    pub(crate) fn show(&self, field: &str, value: &str) -> String {
        if self.hides(field) {
            return format!("[hidden, {} bytes]", value.len());
        }
        text(&self.mask(Form::Body, value.as_bytes(), "[hidden]"))
    }

    /// For a sentence, such as a test's name.
    pub(crate) fn replace(&self, written: &str, mask: &str) -> String {
        text(&self.mask(Form::Words, written.as_bytes(), mask))
    }

    pub(super) fn hides(&self, field: &str) -> bool {
        !self.are_shown && (is_secret_field(field) || self.configured_fields.iter().any(|it| it == field))
    }

    pub(super) fn mask(&self, form: Form, written: &[u8], mask: &str) -> Vec<u8> {
        if self.are_shown { written.into() } else { self.redactor().mask(form, written, mask) }
    }

    fn redactor(&self) -> &Redactor {
        self.redactor.get_or_init(|| {
            let mut redactor = Redactor::default();
            self.values.iter().for_each(|value| redactor.learn_secret(value.as_bytes()));
            redactor
        })
    }
}

/// Those of the head, and the first of a JSON body.
fn fields(view: &View) -> impl Iterator<Item = (&String, &String)> {
    let json = if let Content::Json(fields) = &view.content { Some(fields) } else { None };
    view.fields.iter().chain(json.into_iter().flatten().take(MAX_JSON_FIELDS))
}

/// A cookie's attributes are no secret.
fn is_secret_field(field: &str) -> bool {
    is_credential(field) && !(field.starts_with("cookie.") && field.contains(';'))
}

const MAX_SEARCHED: usize = 64 << 10;
const MAX_JSON_FIELDS: usize = 1000;
