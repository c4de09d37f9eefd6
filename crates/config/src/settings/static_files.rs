//! The keys of an upstream that is a folder, and the check that it holds none of the proxy's own files.

use std::{
    cell::LazyCell,
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use phasegate_config_reader::unreadable;
use phasegate_engine::config::{Diagnostic, Node};
use phasegate_module::{
    HeaderValue,
    config::{ConfigError, Spanned},
};
use phasegate_upstream::{Digests, Folder, Scripts, Survey, Watch};
use rustix::fs::{Access, access};

use super::{Settings, gateway::PhpSites, paths::refuse_blank_path};
use crate::source::Files;

/// The keys of an `[upstreams.NAME]` that has a `folder`.
pub(super) struct FolderConfig {
    pub(crate) folder: Spanned<String>,
    pub(crate) linked_folders: Vec<Spanned<String>>,
    pub(crate) index: Option<Spanned<Vec<Spanned<String>>>>,
    pub(crate) fallback_page: Option<Spanned<String>>,
    pub(crate) precompressed: bool,
    pub(crate) listing: bool,
    pub(crate) types: BTreeMap<Spanned<String>, Spanned<HeaderValue>>,
}

impl FolderConfig {
    /// `scripts` make it a PHP site.
    pub(crate) fn build(
        self,
        scripts: Option<Scripts>,
        php_sites: &PhpSites,
        files: &Files,
        warn: &mut dyn FnMut(ConfigError),
    ) -> Result<Folder, ConfigError> {
        let root = existing_folder(&self.folder, files)?;
        if let Some(extra) = self.linked_folders.get(MAX_LINKED) {
            return Err(extra.error(format!("list at most {MAX_LINKED} folders")));
        }
        let linked = self.linked_folders.iter().map(|folder| existing_folder(folder, files));
        let linked = linked.collect::<Result<Vec<_>, _>>()?;

        let index = match &self.index {
            None if scripts.is_some() => vec!["index.php".into(), "index.html".into()],
            None => vec!["index.html".into()],
            Some(names) if names.len() > MAX_INDEX => {
                return Err(names.error(format!("list at most {MAX_INDEX} names")));
            }
            Some(names) => match names.iter().find(|name| !is_segment(name)) {
                Some(name) => return Err(name.error(r#"write a file's name, such as "index.html""#)),
                None => names.iter().map(|name| name.to_string()).collect(),
            },
        };
        let fallback_page = self.fallback_page.map(|written| {
            let page = written.trim_start_matches("./").trim_start_matches('/');
            if !page.split('/').all(is_segment) {
                return Err(written.error(r#"write a file's path within the folder, such as "index.html""#));
            }
            if !root.join(page).is_file() {
                warn(written.error("the folder has no such file, so paths that match nothing get 404"));
            }
            Ok(page.to_owned())
        });

        let mut types = BTreeMap::new();
        for (written, media_type) in self.types {
            let extension = written.trim_start_matches('.').to_ascii_lowercase();
            if extension.contains(['.', '/', '*', ' ']) {
                return Err(written.error(r#"write what follows a name's last dot, such as "gpx""#));
            }
            if !media_type.as_bytes().contains(&b'/') {
                return Err(media_type.error(r#"write a media type, such as "text/plain""#));
            }
            if types.insert(extension, media_type.into_inner()).is_some() {
                return Err(written.error("this extension is listed twice"));
            }
        }
        let fallback_page = fallback_page.transpose()?;
        Ok(Folder {
            id: fastrand::u64(..),
            hides_source: scripts.is_some()
                || linked.iter().chain([&root]).any(|it| php_sites.share_files_with(it)),
            scripts,
            has_listings: self.listing,
            root,
            linked,
            index,
            fallback_page,
            precompressed: self.precompressed,
            types,
            watch: Watch::new(files.own_files()),
            digests: Digests::default(),
        })
    }
}

/// Refuses a folder that holds a file which the main file names or implies. `root` is the main file's top table.
pub(crate) fn refuse_own_files(
    root: Node<'_>,
    settings: &Settings,
    files: &Files,
) -> Result<(), ConfigError> {
    let own_files = files.own_files();
    own_files.add(&settings.fixed.state_dir);
    files
        .main_file()
        .into_iter()
        .chain(settings.fixed.control.as_deref())
        .for_each(|file| own_files.add(file));
    // Messages, and perhaps the access log, go to wherever the standard streams lead.
    ["/dev/stdout", "/dev/stderr"].into_iter().for_each(|stream| own_files.add(stream.as_ref()));

    let Some(upstreams) = root.child("upstreams") else { return Ok(()) };
    for (name, table) in upstreams.entries()? {
        let folder = settings.upstreams.get(*name).and_then(|upstream| upstream.folder.as_deref());
        let Some((key, folder)) = table.child("folder").zip(folder) else { continue };
        // The main file is the plainest thing to name.
        let check =
            |place| Survey::of(files.main_file()).check(place).and_then(|()| own_files.survey().check(place));
        folder.places().try_for_each(check).map_err(|exposure| {
            key.spot().error(format!(
                "this folder cannot be served: {exposure}; keep the site's files in a folder of their own, apart \
                 from the config, keys, logs, zones and state, and name that, as in folder = \"public\""
            ))
        })?;
    }
    Ok(())
}

/// The same for a file that a zone of the main file reads. A tenant's are all in `zones_dir`.
///
/// A web page is no secret, and a site's error pages often lie among its others.
pub(crate) fn refuse_served_data(settings: &Settings, file: &Path) -> Result<(), Diagnostic> {
    if file.extension().is_some_and(|it| it.eq_ignore_ascii_case("html") || it.eq_ignore_ascii_case("htm")) {
        return Ok(());
    }
    let survey = LazyCell::new(|| Survey::of([file]));
    for folder in settings.upstreams.values().filter_map(|upstream| upstream.folder.as_deref()) {
        folder.places().try_for_each(|place| survey.check(place)).map_err(|exposure| {
            let folder = folder.root.display();
            Diagnostic::new(format!(
                "the folder {folder} cannot be served: {exposure}; move this file out of it"
            ))
        })?;
        folder.watch.own_files.add(file);
    }
    Ok(())
}

fn existing_folder(written: &Spanned<String>, files: &Files) -> Result<PathBuf, ConfigError> {
    refuse_blank_path(written)?;
    let folder = files.path("").join(&**written);
    can_enter(&folder).map_err(|error| written.error(unreadable(&folder, &error)))?;
    Ok(folder)
}

fn can_enter(root: &Path) -> io::Result<()> {
    if !root.metadata()?.is_dir() {
        return Err(io::Error::other("it is not a folder"));
    }
    Ok(access(root, Access::EXEC_OK)?)
}

fn is_segment(name: &str) -> bool {
    !matches!(name.trim(), "" | "." | "..") && !name.contains(['/', '\0'])
}

const MAX_INDEX: usize = 8;
const MAX_LINKED: usize = 16;
