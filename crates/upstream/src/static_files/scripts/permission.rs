//! Which scripts may run: those that `scripts` lists, or else those that lie where no uploads do.

use std::fmt;

use serde::Deserialize;

use super::is_script;

/// Why a script that exists is not run.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum NotRun {
    #[error(
        "its folder is named like one for uploads or libraries; if it is the site's own, list it in scripts"
    )]
    AmongUploads,
    #[error(
        "its owner is not the site's, so it may be an upload; if it is the site's own, list it in scripts"
    )]
    OtherOwner,
    #[error("scripts does not list it")]
    NotListed,
    #[error("it is a link to something other than a script of the site")]
    Link,
    #[error("the path has a control character")]
    ControlCharacter,
}

/// One entry of `scripts`. Each holds a path with a leading slash.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub enum ScriptPattern {
    /// `FOLDER/NAME.php`
    One(String),
    /// `FOLDER/*.php`
    In(String),
    /// `FOLDER/**/*.php`
    Below(String),
}

impl TryFrom<String> for ScriptPattern {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let path = format!("/{}", written.trim_start_matches("./").trim_start_matches('/'));
        let folder_before = |end| path.strip_suffix(end).map(|folder| format!("{folder}/"));
        let pattern = (folder_before("/**/*.php").map(Self::Below))
            .or_else(|| folder_before("/*.php").map(Self::In))
            .unwrap_or_else(|| Self::One(path.clone()));
        let (Self::One(fixed) | Self::In(fixed) | Self::Below(fixed)) = &pattern;
        let is_plain = !fixed.contains(['*', '\\']) && !fixed.contains("//") && !fixed.contains("/..");
        if !is_plain || !is_script(path.as_bytes()) {
            return Err(format!(
                r#"{written:?} names no scripts; write one like "cron.php", a folder's like "admin/*.php", or all below a folder like "admin/**/*.php""#
            ));
        }
        Ok(pattern)
    }
}

impl ScriptPattern {
    /// `name` is a script's.
    pub(super) fn matches(&self, name: &[u8]) -> bool {
        match self {
            Self::One(script) => name == script.as_bytes(),
            Self::In(folder) => {
                name.strip_prefix(folder.as_bytes()).is_some_and(|rest| !rest.contains(&b'/'))
            }
            Self::Below(folder) => name.starts_with(folder.as_bytes()),
        }
    }
}

impl fmt::Display for ScriptPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One(script) => f.write_str(script),
            Self::In(folder) => write!(f, "{folder}*.php"),
            Self::Below(folder) => write!(f, "{folder}**/*.php"),
        }
    }
}

/// Whether any folder on the way to the script at `name` is of a kind that users or package managers fill.
pub(super) fn is_among_uploads(name: &[u8]) -> bool {
    name.rsplit(|&byte| byte == b'/').skip(1).any(|folder| {
        folder.windows(UPLOAD.len()).any(|part| part.eq_ignore_ascii_case(UPLOAD))
            || FOLDERS.split_ascii_whitespace().any(|known| folder.eq_ignore_ascii_case(known.as_bytes()))
    })
}

const UPLOAD: &[u8] = b"upload";
const FOLDERS: &str = ".well-known assets attachments avatars cache data documents downloads fileadmin files images \
    img media node_modules photos pictures static storage temp tmp userfiles vendor wp-content";
