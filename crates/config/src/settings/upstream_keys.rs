//! The kinds of upstream, and the keys that have no use in each.

use phasegate_engine::config::Node;
use phasegate_module::config::ConfigError;
use serde::Deserialize;

/// An upstream's `protocol`.
#[derive(Clone, Copy, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "snake_case")]
pub(super) enum UpstreamProtocol {
    Http1,
    Http2,
    #[serde(rename = "fastcgi")]
    FastCgi,
    Uwsgi,
    /// A `tcp://` server implies it; Unix sockets need it said.
    Tcp,
}

/// `root` is the top table of the main file.
pub(super) fn refuse_misplaced(root: Node<'_>) -> Result<(), ConfigError> {
    let Some(upstreams) = root.child("upstreams") else { return Ok(()) };
    for (_, table) in upstreams.entries()? {
        let protocol = table.child("protocol").map(Node::read).transpose()?;
        let has_folder = table.child("folder").is_some();
        let has_servers = table.child("servers").is_some();
        for (key, _) in table.entries()? {
            if let Some(place) = misplaced(&key.to_ascii_lowercase(), protocol, has_folder, has_servers) {
                return Err(key.error(format!("{:?} has no use {place}", *key)));
            }
        }
    }
    Ok(())
}

/// Call before the tables are read, which would suggest the wrong keys for these.
pub(super) fn refuse_nginx_words(root: Node<'_>) -> Result<(), ConfigError> {
    let tables = root.child("upstreams").and_then(|all| all.entries().ok()).into_iter().flatten();
    for (key, _) in tables.filter_map(|(_, table)| table.entries().ok()).flatten() {
        if let Some((_, ours)) = NGINX_WORDS.iter().find(|(theirs, _)| key.eq_ignore_ascii_case(theirs)) {
            return Err(key.error(format!("{:?} is NGINX's word; write {ours:?}", *key)));
        }
    }
    Ok(())
}

/// The words for where `key` stands, if it has no use there.
fn misplaced(
    key: &str,
    protocol: Option<UpstreamProtocol>,
    has_folder: bool,
    has_servers: bool,
) -> Option<&'static str> {
    let is_for_files = ["folder", "linked_folders", "index", "precompressed", "types"].contains(&key);
    let is_for_plain_folder = ["fallback_page", "listing"].contains(&key);
    let is_for_scripts = ["front_controller", "scripts"].contains(&key);
    let is_for_any_folder = is_for_files || is_for_plain_folder;
    match protocol {
        _ if ["zones", "max_rate", "max_rate_after"].contains(&key) => None,
        Some(UpstreamProtocol::FastCgi) if is_for_plain_folder => Some("in a FastCGI upstream"),
        Some(UpstreamProtocol::FastCgi) => {
            ((is_for_files || is_for_scripts) && !has_folder).then_some(WITHOUT_FOLDER)
        }
        Some(UpstreamProtocol::Uwsgi) => {
            (is_for_any_folder || is_for_scripts || key.starts_with("keepalive_"))
                .then_some("in a uwsgi upstream")
        }
        _ if is_for_scripts => Some(r#"without protocol = "fastcgi""#),
        _ if key == "variables" => Some(r#"without protocol = "fastcgi" or "uwsgi""#),
        _ if has_folder && has_servers && !is_for_any_folder => {
            Some(r#"in an upstream with a "folder"; for a PHP site, write protocol = "fastcgi""#)
        }
        _ if has_folder => (!is_for_any_folder).then_some(r#"in an upstream with a "folder""#),
        _ => is_for_any_folder.then_some(WITHOUT_FOLDER),
    }
}

const WITHOUT_FOLDER: &str = r#"in an upstream without a "folder""#;

const NGINX_WORDS: [(&str, &str); 8] = [
    ("autoindex", "listing"),
    ("fastcgi_param", "variables"),
    ("keepalive", "keepalive_connections"),
    ("limit_rate", "max_rate"),
    ("proxy_buffering", "buffer_responses"),
    ("proxy_next_upstream", "retry_on"),
    ("proxy_request_buffering", "buffer_requests"),
    ("root", "folder"),
];
