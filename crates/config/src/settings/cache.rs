//! The `[cache]` table.

use phasegate_engine::config::Node;
use phasegate_module::config::{ByteSize, ConfigError, Spanned};
use serde::Deserialize;

/// The main file's `[cache]`, which all zones share.
pub struct CacheSettings {
    pub size: u64,
    pub max_object_size: u64,
    /// What `Cache-Status` calls this proxy.
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct CacheConfig {
    size: Option<Spanned<ByteSize>>,
    max_object_size: Option<Spanned<ByteSize>>,
    name: Option<Spanned<String>>,
}

impl CacheSettings {
    /// `memory` is the process's budget.
    pub(crate) fn build(root: Node<'_>, memory: u64) -> Result<Self, ConfigError> {
        let config: CacheConfig = root.child("cache").map(Node::read).transpose()?.unwrap_or_default();
        let for_one_object = config.max_object_size.as_ref().map_or(0, |size| size.0.saturating_mul(2));
        let by_default = || (memory / 4).max(for_one_object).clamp(MIB, 256 * MIB);
        let size = match config.size {
            Some(size) if !(MIB..=1 << 40).contains(&size.0) => {
                return Err(size.error(r#"the cache's size is from "1MiB" to "1TiB""#));
            }
            size => size.map_or_else(by_default, |size| size.0),
        };
        let most = (size / 2).min(1024 * MIB);
        let max_object_size = match config.max_object_size {
            Some(limit) if !(1..=most).contains(&limit.0) => {
                return Err(limit.error(format!(
                    "expected from 1 to {most} bytes: half of cache.size, and at most 1 GiB"
                )));
            }
            limit => limit.map_or(most.min(8 * MIB), |limit| limit.0),
        };
        let name = match config.name {
            Some(name) if !is_token(&name) => {
                return Err(name
                    .error("a cache's name is a letter and up to 63 more letters, digits, dots and dashes"));
            }
            name => name.map_or_else(|| "phasegate".into(), Spanned::into_inner),
        };
        Ok(Self { size, max_object_size, name })
    }
}

/// It needs no quotes in a structured field (RFC 9651 §3.3.4).
fn is_token(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

const MIB: u64 = 1 << 20;
