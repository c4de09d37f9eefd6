//! The answers of etcd's JSON gateway. It leaves out zeros and empty values, and writes 64-bit numbers as strings.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

#[derive(Deserialize)]
pub(super) struct Page {
    /// Required, so that another server's `{}` is not taken for an empty listing.
    pub(crate) header: Header,
    #[serde(default)]
    pub(super) kvs: Vec<KeyValue>,
    #[serde(default)]
    pub(crate) more: bool,
    /// Of all keys in the range, whatever the request's limit and filters.
    #[serde(default, deserialize_with = "number")]
    pub(crate) count: u64,
}

#[derive(Deserialize)]
pub(super) struct Header {
    #[serde(deserialize_with = "number")]
    pub(crate) revision: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct KeyValue {
    #[serde(deserialize_with = "bytes")]
    pub(crate) key: Vec<u8>,
    #[serde(deserialize_with = "bytes")]
    pub(crate) value: Vec<u8>,
    #[serde(deserialize_with = "number")]
    pub(super) mod_revision: u64,
    /// 1 for a key that this write has created.
    #[serde(deserialize_with = "number")]
    pub(crate) version: u64,
}

/// One line of a watch.
#[derive(Deserialize)]
pub(super) struct WatchLine {
    pub(crate) result: Option<Watched>,
    #[serde(default)]
    pub(crate) error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Watched {
    pub(super) canceled: bool,
    pub(super) cancel_reason: String,
    #[serde(deserialize_with = "number")]
    pub(super) compact_revision: u64,
    pub(crate) events: Vec<Event>,
}

#[derive(Deserialize)]
pub(super) struct Event {
    #[serde(default, rename = "type")]
    pub(crate) kind: EventKind,
    pub(super) kv: KeyValue,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum EventKind {
    #[default]
    Put,
    Delete,
}

#[derive(Deserialize)]
pub(super) struct Authenticated {
    pub(super) token: String,
}

fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
}

fn bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
}
