//! The keys that only a FastCGI or uwsgi upstream has.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    ops::Bound,
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use phasegate_config_reader::unreadable;
use phasegate_module::config::{ConfigError, Spanned};
use phasegate_upstream::{ScriptPattern, Scripts, is_script};

/// The keys that make a folder a PHP site.
pub(super) struct ScriptsConfig {
    pub(super) front_controller: Option<Spanned<String>>,
    pub(super) scripts: Option<Spanned<Vec<ScriptPattern>>>,
}

impl ScriptsConfig {
    /// `root` is what `folder` names.
    pub(super) fn build(
        self,
        folder: &Spanned<String>,
        root: &Path,
        variables: &[(String, String)],
        warn: &mut dyn FnMut(ConfigError),
    ) -> Result<Scripts, ConfigError> {
        let configured_root = variables.iter().find(|(name, _)| name == "DOCUMENT_ROOT");
        let mut document_root = match configured_root {
            Some((_, value)) => value.as_bytes().to_vec(),
            None => {
                let path = without_dots(root).map_err(|error| folder.error(unreadable(root, &error)))?;
                path.as_os_str().as_bytes().to_vec()
            }
        };
        document_root.pop_if(|last| *last == b'/');

        let front_controller = self.front_controller.map(|written| {
            let name = written.trim_start_matches("./").trim_start_matches('/');
            let is_inside = name.split('/').all(|segment| !matches!(segment, "" | "." | ".."));
            if !is_inside || name.contains(char::is_control) || !is_script(name.as_bytes()) {
                return Err(written.error(r#"write a script's path within the folder, such as "index.php""#));
            }
            if configured_root.is_none() && !root.join(name).is_file() {
                warn(written.error("the folder has no such file, so paths that match nothing get 404"));
            }
            Ok(format!("/{name}"))
        });
        if let Some(listed) = self.scripts.as_ref().filter(|listed| listed.len() > MAX_SCRIPTS) {
            return Err(listed.error(format!("list at most {MAX_SCRIPTS} entries")));
        }
        Ok(Scripts {
            document_root,
            front_controller: front_controller.transpose()?,
            listed: self.scripts.map(Spanned::into_inner),
        })
    }
}

/// The folders of the config's PHP sites, with their links followed.
pub(super) struct PhpSites(BTreeSet<PathBuf>);

impl PhpSites {
    pub(super) fn new(folders: impl Iterator<Item = PathBuf>) -> Self {
        Self(folders.filter_map(|folder| folder.canonicalize().ok()).collect())
    }

    /// Whether `folder` is one of them, holds one, or lies inside one.
    pub(super) fn share_files_with(&self, folder: &Path) -> bool {
        let Ok(folder) = folder.canonicalize() else { return false };
        let next = self.0.range::<Path, _>((Bound::Included(&*folder), Bound::Unbounded)).next();
        next.is_some_and(|site| site.starts_with(&folder))
            || folder.ancestors().any(|above| self.0.contains(above))
    }
}

/// An absolute path without `..`, which PHP refuses. Links after the last `..` stay, so that a deploy can swap them.
fn without_dots(path: &Path) -> io::Result<PathBuf> {
    let mut plain = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        plain.push(component);
        if component == Component::ParentDir {
            plain = plain.canonicalize()?;
        }
    }
    Ok(plain)
}

/// Checks the table `variables`.
pub(super) fn variables(
    written: BTreeMap<Spanned<String>, Spanned<String>>,
) -> Result<Vec<(String, String)>, ConfigError> {
    let mut size = 0;
    let check = |(name, value): (Spanned<String>, Spanned<String>)| {
        size += name.len() + value.len();
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'=') {
            return Err(name.error("write a variable's name, such as APP_ENV"));
        }
        if *name == "CONTENT_LENGTH" {
            return Err(name.error("CONTENT_LENGTH is always the length of the request's body; leave it out"));
        }
        if value.contains('\0') {
            return Err(value.error("a variable cannot hold a NUL"));
        }
        if let Some(variable) = NGINX_VARIABLES.iter().find(|variable| value.contains(**variable)) {
            return Err(value.error(format!(
                "a value is sent as it is written, so NGINX's {variable} means nothing here; what fastcgi_params sets, \
                 and SCRIPT_FILENAME, are sent already"
            )));
        }
        if size > MAX_VARIABLES_SIZE {
            return Err(name.error("the variables are over the limit of 16 KiB in all"));
        }
        Ok((name.into_inner(), value.into_inner()))
    };
    written.into_iter().map(check).collect()
}

/// How the usual ones start. A password may hold any other `$`.
const NGINX_VARIABLES: [&str; 11] = [
    "$document_",
    "$fastcgi_",
    "$host",
    "$http",
    "$query_string",
    "$realpath_root",
    "$remote_",
    "$request_",
    "$scheme",
    "$server_",
    "$uri",
];
const MAX_SCRIPTS: usize = 1000;
/// They share 64 KiB with the request's headers.
const MAX_VARIABLES_SIZE: usize = 16 * 1024;
