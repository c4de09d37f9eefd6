//! A token's claims, and what a rule requires of them.

use core::slice;

use phasegate_module::prelude::*;
use serde_json::{Map, Value as Json};

use crate::{Check, refusal::Refusal};

/// The claims of a token that has passed.
pub struct Claims(Map<String, Json>);

impl ModuleValue for Claims {
    type Producer = Check;
    const FIELDS: &[Field<Self>] =
        &[Field::Text("auth.user", Self::subject), Field::Map("auth.jwt.claims", Self::items)];

    fn show(&self) -> Option<String> {
        self.subject().map(|subject| format!("sub {subject}"))
    }
}

impl Claims {
    /// `sub`: whom the token is about.
    pub fn subject(&self) -> Option<&str> {
        self.get("sub")?.as_str()
    }

    /// The claim with this name or, if there is none, at this path, such as `realm_access.roles`. A step of the path
    /// may itself have dots, as in `https://shop.example/meta.groups`. Never `null`.
    pub fn get(&self, name: &str) -> Option<&Json> {
        member(&self.0, name).filter(|claim| !claim.is_null())
    }

    pub(crate) fn read(payload: &[u8]) -> Result<Self, Refusal> {
        serde_json::from_slice(payload).map(Self).map_err(|_| Refusal::MALFORMED)
    }

    /// A string as it is, a list of plain strings with commas between, and anything else as JSON.
    pub(crate) fn header_value(&self, name: &str) -> Result<Option<HeaderValue>, Refusal> {
        let Some(claim) = self.get(name) else { return Ok(None) };
        let is_plain = |item: &&str| !item.contains(',') && item.trim() == *item;
        let plain_list = || -> Option<Vec<&str>> {
            claim.as_array()?.iter().map(|item| item.as_str().filter(is_plain)).collect()
        };
        let text = match claim {
            Json::String(text) => text.clone(),
            _ => plain_list().map_or_else(|| claim.to_string(), |items| items.join(",")),
        };
        // Tidying it up could turn "admin " into "admin".
        let value = text.parse().ok().filter(|value: &HeaderValue| value.as_bytes() == text.as_bytes());
        value.map(Some).ok_or(Refusal::Invalid("a claim cannot stand in a header"))
    }

    /// Whether the claim, or an item of it, is one of `wanted`.
    fn has_any(&self, name: &str, wanted: &[String]) -> bool {
        self.items(name).iter().any(|item| wanted.contains(item))
    }

    /// The claim as text, or each of its items if it is a list.
    fn items(&self, name: &str) -> Vec<String> {
        let items =
            self.get(name).map(|claim| claim.as_array().map_or(slice::from_ref(claim), Vec::as_slice));
        let texts = items.unwrap_or_default().iter().flat_map(|item| match item {
            // RFC 8693 §4.2: one string, with spaces between the scopes.
            Json::String(scopes) if matches!(name, "scope" | "scp") => {
                scopes.split(' ').map(String::from).collect()
            }
            Json::String(text) => vec![text.clone()],
            Json::Bool(_) | Json::Number(_) => vec![item.to_string()],
            _ => Vec::new(),
        });
        texts.collect()
    }

    fn time(&self, name: &str) -> Result<Option<f64>, Refusal> {
        self.get(name).map(|time| time.as_f64().ok_or(Refusal::MALFORMED)).transpose()
    }
}

/// Any dot of `path` may be the one that leads into an object. The earliest that finds something wins.
fn member<'a>(object: &'a Map<String, Json>, path: &str) -> Option<&'a Json> {
    let within = |dot: usize| member(object.get(&path[..dot])?.as_object()?, &path[dot + 1..]);
    object.get(path).or_else(|| path.match_indices('.').find_map(|(dot, _)| within(dot)))
}

/// What a rule asks of the claims.
pub(crate) struct Policy {
    pub(crate) leeway: Duration,
    pub(crate) require_exp: bool,
    /// `None` takes any.
    pub(crate) issuers: Option<Vec<String>>,
    /// `None` takes any. An empty list takes only tokens without one.
    pub(crate) audiences: Option<Vec<String>>,
    pub(crate) required: Vec<String>,
    pub(crate) values: Vec<(String, Vec<String>)>,
}

impl Policy {
    pub(crate) fn judge(&self, claims: &Claims, now: Duration) -> Result<(), Refusal> {
        let now = now.as_secs_f64();
        let leeway = self.leeway.as_secs_f64();
        let need = |holds: bool, otherwise| if holds { Ok(()) } else { Err(Refusal::Invalid(otherwise)) };
        let expiry = claims.time("exp")?;
        need(expiry.is_some() || !self.require_exp, "the token has no exp")?;
        need(expiry.is_none_or(|expiry| now < expiry + leeway), "the token has expired")?;
        need(claims.time("nbf")?.is_none_or(|start| start <= now + leeway), "the token is not valid yet")?;
        let is_from = |issuers: &[String]| {
            claims.get("iss").is_some_and(Json::is_string) && claims.has_any("iss", issuers)
        };
        need(self.issuers.as_deref().is_none_or(is_from), "the issuer is not accepted")?;
        // RFC 7519 §4.1.3: a token that names its audience is for no one else.
        let is_for = |ours: &[String]| match ours {
            [] => claims.get("aud").is_none(),
            _ => claims.has_any("aud", ours),
        };
        need(self.audiences.as_deref().is_none_or(is_for), "the audience is not accepted")?;
        need(self.required.iter().all(|name| claims.get(name).is_some()), "a required claim is missing")?;
        let has_values = self.values.iter().all(|(name, wanted)| claims.has_any(name, wanted));
        if has_values { Ok(()) } else { Err(Refusal::Insufficient) }
    }
}
