//! The `[cache]` table.

use std::{ops::RangeInclusive, path::PathBuf};

use phasegate_engine::config::Node;
use phasegate_module::config::{ByteSize, ConfigError, Spanned};
use serde::Deserialize;

use super::paths::refuse_blank_path;
use crate::source::Files;

/// The main file's `[cache]`, which all zones share.
pub struct CacheSettings {
    pub size: u64,
    pub max_object_size: u64,
    /// What `Cache-Status` calls this proxy.
    pub name: String,
    pub disk: Option<DiskSettings>,
}

/// The cache's tier on disk.
pub struct DiskSettings {
    /// The cache makes a folder of its own in it. Only a restart can change it.
    pub folder: PathBuf,
    pub size: u64,
    pub slice_size: u64,
}

impl DiskSettings {
    const SIZES: RangeInclusive<u64> = MIB..=1 << 50;
    const SLICE_SIZES: RangeInclusive<u64> = 64 * 1024..=16 * MIB;

    /// A size that is not given is the default, and one that is out of range is the nearest that is in it.
    pub fn new(folder: PathBuf, size: Option<u64>, slice_size: Option<u64>) -> Self {
        let size = size.unwrap_or(10 << 30).clamp(*Self::SIZES.start(), *Self::SIZES.end());
        let largest_slice = (size / 4).min(*Self::SLICE_SIZES.end());
        Self {
            folder,
            size,
            slice_size: slice_size.unwrap_or(MIB).clamp(*Self::SLICE_SIZES.start(), largest_slice),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct CacheConfig {
    size: Option<Spanned<ByteSize>>,
    max_object_size: Option<Spanned<ByteSize>>,
    name: Option<Spanned<String>>,
    /// Turns the disk on.
    folder: Option<Spanned<String>>,
    disk_size: Option<Spanned<ByteSize>>,
    slice_size: Option<Spanned<ByteSize>>,
}

impl CacheConfig {
    fn disk(&self, files: &Files) -> Result<Option<DiskSettings>, ConfigError> {
        let Some(written) = &self.folder else {
            let needless = self.disk_size.as_ref().or(self.slice_size.as_ref());
            return needless.map_or(Ok(None), |key| {
                Err(key.error(r#"this is for a cache on disk; add folder = "PATH""#))
            });
        };
        refuse_blank_path(written)?;
        let folder = files.path(&**written);
        if let Some(file) = folder.ancestors().find(|path| path.exists()).filter(|path| !path.is_dir()) {
            return Err(written.error(format!("{} is not a folder", file.display())));
        }
        let bytes = |size: &Option<Spanned<ByteSize>>| size.as_ref().map(|size| size.0);
        let disk = DiskSettings::new(folder, bytes(&self.disk_size), bytes(&self.slice_size));
        if let Some(size) = self.disk_size.as_ref().filter(|size| size.0 != disk.size) {
            return Err(size.error(r#"the size on disk is from "1MiB" to "1024TiB""#));
        }
        if let Some(size) = self.slice_size.as_ref().filter(|size| size.0 != disk.slice_size) {
            return Err(size
                .error(r#"a slice has from "64KiB" to "16MiB", and at most a quarter of cache.disk_size"#));
        }
        Ok(Some(disk))
    }
}

impl CacheSettings {
    /// `memory` is the process's budget.
    pub(crate) fn build(root: Node<'_>, files: &Files, memory: u64) -> Result<Self, ConfigError> {
        let config: CacheConfig = root.child("cache").map(Node::read).transpose()?.unwrap_or_default();
        let disk = config.disk(files)?;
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
        Ok(Self { size, max_object_size, name, disk })
    }
}

/// It needs no quotes in a structured field (RFC 9651 §3.3.4).
fn is_token(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

const MIB: u64 = 1 << 20;
