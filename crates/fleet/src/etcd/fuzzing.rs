//! The fuzz target for etcd's answers.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::messages::{EventKind, KeyValue, Page, WatchLine};

/// A page of a listing, or a line of a watch, gives every key, value, revision and delete that its JSON has.
pub fn etcd(input: &[u8]) -> bool {
    let page = serde_json::from_slice::<Page>(input).ok();
    let watched = serde_json::from_slice::<WatchLine>(input).ok().and_then(|line| line.result);
    let json: Value = serde_json::from_slice(input).unwrap_or_default();
    if let Some((page, written)) = page.as_ref().zip(json["kvs"].as_array()) {
        assert_eq!(page.kvs.len(), written.len());
        page.kvs.iter().zip(written).for_each(|(read, written)| assert_same(read, written));
    }
    if let Some((watched, written)) = watched.as_ref().zip(json["result"]["events"].as_array()) {
        assert_eq!(watched.events.len(), written.len());
        for (event, written) in watched.events.iter().zip(written) {
            assert!(written["type"] != "DELETE" || event.kind == EventKind::Delete);
            assert_same(&event.kv, &written["kv"]);
        }
    }
    page.is_some() || watched.is_some()
}

fn assert_same(read: &KeyValue, written: &Value) {
    // serde also takes a struct as a list, which has no names to compare by.
    if written.is_object() {
        let text = |name: &str| written[name].as_str().unwrap_or("");
        assert_eq!(BASE64_STANDARD.encode(&read.key), text("key"));
        assert_eq!(BASE64_STANDARD.encode(&read.value), text("value"));
        assert_eq!(read.mod_revision, text("mod_revision").parse::<u64>().unwrap_or(0));
    }
}
