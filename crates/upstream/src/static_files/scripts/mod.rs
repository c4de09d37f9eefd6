//! A folder that is a PHP site: which paths run a script, and which are files to serve.
//!
//! Two rules hold whatever the path's spelling. Source is never served: `source` knows it by its name. An upload is
//! never run: the server is only told of a script that is on the disk, and that `permission` allows. Both judge the
//! name that was asked for and the one that its links lead to.

mod permission;
mod source;

use std::{
    ffi::OsStr,
    fs::{self, File, Metadata},
    io,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::MetadataExt,
    },
};

pub use permission::{NotRun, ScriptPattern};
pub use source::is_script;
use source::{is_php, is_source};

use super::{
    Entry, Folder, Found, Patience, Wanted,
    beneath::{Root, split_at_folder},
    is_hidden, look_up,
    own_files::FileId,
};

/// What a PHP site has beside its files.
pub struct Scripts {
    /// The folder as the server sees it, without a closing slash.
    pub document_root: Vec<u8>,
    /// The script for paths that match nothing, with a leading slash.
    pub front_controller: Option<String>,
    /// The only other scripts that run. Without it, all do that cannot be taken for uploads.
    pub listed: Option<Vec<ScriptPattern>>,
}

/// A decoded path, divided into what runs and what that is told.
#[derive(Clone)]
pub struct Script {
    path: Vec<u8>,
    name_length: usize,
}

impl Script {
    /// For an application that answers every path.
    pub fn unnamed(path: Vec<u8>) -> Self {
        Self { path, name_length: 0 }
    }

    fn named(name: impl Into<Vec<u8>>) -> Self {
        let path = name.into();
        Self { name_length: path.len(), path }
    }

    /// With a leading slash.
    pub fn name(&self) -> &[u8] {
        &self.path[..self.name_length]
    }

    pub fn path_info(&self) -> &[u8] {
        &self.path[self.name_length..]
    }
}

impl Scripts {
    /// The script for a path of the operator's own. The disk is not asked, so that php-fpm's `ping.path` is reached.
    pub(crate) fn for_health_check(&self, path: Vec<u8>) -> Script {
        let name_length = script_names(&path).next().map(<[u8]>::len);
        match (name_length, &self.front_controller) {
            (Some(name_length), _) => Script { path, name_length },
            (None, Some(front_controller)) => Script::named(front_controller.as_str()),
            (None, None) if path.ends_with(b"/") => Script::named([&path, MAIN_SCRIPT].concat()),
            (None, None) => Script::named(path),
        }
    }

    pub(super) fn is_front_controller(&self, name: &[u8]) -> bool {
        self.front_controller.as_ref().is_some_and(|it| it.as_bytes() == name)
    }
}

/// One request's search of a site. Names have a leading slash here.
pub(super) struct Search<'a> {
    folder: &'a Folder,
    scripts: &'a Scripts,
    wanted: &'a Wanted,
    root: Root<'a>,
}

/// What a name leads to.
enum Inspected {
    /// With the name that it really has, if that may be another.
    File(Metadata, Option<Vec<u8>>),
    Folder,
    Outside,
    Absent,
}

impl<'a> Search<'a> {
    /// Like [`Folder::find`].
    pub(super) fn run(
        folder: &'a Folder,
        scripts: &'a Scripts,
        wanted: &'a Wanted,
        patience: Patience,
    ) -> io::Result<Found> {
        let path = &wanted.path;
        // The operator has named the front controller, so the disk has nothing to add.
        if let Some(name) = script_names(path).next().filter(|name| scripts.is_front_controller(name)) {
            return Ok(with_path_info(path, name));
        }
        if let Some(index) = folder.index.first().filter(|_| path == b"/") {
            let name = [b"/", index.as_bytes()].concat();
            if scripts.is_front_controller(&name) {
                return Ok(Found::Script(Script::named(name)));
            }
        }
        let search =
            Self { folder, scripts, wanted, root: Root::open(&folder.root, &folder.linked, patience)? };
        let found = match search.find() {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && patience == Patience::Wait => {
                Some(Found::Forbidden)
            }
            found => found?,
        };
        let front_controller = || scripts.front_controller.as_deref().map(Script::named).map(Found::Script);
        Ok(found.or_else(front_controller).unwrap_or(Found::Nothing))
    }

    /// `None` if the path matches nothing.
    fn find(&self) -> io::Result<Option<Found>> {
        let path = &self.wanted.path;
        for name in script_names(path).take_while(|name| !is_hidden(name)) {
            match self.inspect(name)? {
                Inspected::Folder => {}
                Inspected::Absent => return Ok(None),
                script => {
                    let refusal = self.refusal(name, script)?;
                    return Ok(Some(refusal.map_or_else(|| with_path_info(path, name), Found::NotRun)));
                }
            }
        }
        if is_hidden(path) {
            return Ok((!matches!(self.inspect(path)?, Inspected::Absent)).then_some(Found::Nothing));
        }
        if path.ends_with(b"/") {
            let is_folder = path == b"/" || matches!(self.inspect(path)?, Inspected::Folder);
            return if is_folder { self.find_index(path) } else { Ok(None) };
        }
        match look_up(&self.root, &path[1..])? {
            Entry::Absent => Ok(None),
            Entry::Folder => Ok(self.find_index(&[path, &b"/"[..]].concat())?.map(|index| match index {
                Found::File(file) => Found::Index(file),
                Found::Script(script) => Found::IndexScript(script),
                other => other,
            })),
            file => self.serve(path, file).map(Some),
        }
    }

    /// `folder` has its closing slash.
    fn find_index(&self, folder: &[u8]) -> io::Result<Option<Found>> {
        for index in &self.folder.index {
            let name = [folder, index.as_bytes()].concat();
            if is_script(&name) {
                if let script @ (Inspected::File(..) | Inspected::Outside) = self.inspect(&name)? {
                    let refusal = self.refusal(&name, script)?;
                    return Ok(Some(refusal.map_or(Found::Script(Script::named(name)), Found::NotRun)));
                }
            } else if let file @ Entry::File(..) = look_up(&self.root, &name[1..])? {
                return self.serve(&name, file).map(Some);
            }
        }
        Ok(None)
    }

    fn serve(&self, name: &[u8], file: Entry) -> io::Result<Found> {
        let Self { folder, root, wanted, .. } = self;
        if is_source(name) || folder.is_form_of_another(root, &name[1..])? {
            return Ok(Found::Nothing);
        }
        folder.watch.check(&folder.root, root.id()?, root.patience)?;
        Ok(folder.select(root, &name[1..], file, wanted)?.map_or(Found::Nothing, Found::File))
    }

    /// Why the `script` that was found at `name` must not run.
    fn refusal(&self, name: &[u8], script: Inspected) -> io::Result<Option<NotRun>> {
        if self.scripts.is_front_controller(name) {
            return Ok(None);
        }
        let Inspected::File(metadata, real_name) = script else { return Ok(Some(NotRun::Link)) };
        let real_name = real_name.as_deref().unwrap_or(name);
        if !is_script(real_name) || is_hidden(real_name) {
            return Ok(Some(NotRun::Link));
        }
        let names = [name, real_name];
        if let Some(listed) = &self.scripts.listed {
            let is_listed = |name: &[u8]| listed.iter().any(|pattern| pattern.matches(name));
            return Ok((!names.into_iter().all(is_listed)).then_some(NotRun::NotListed));
        }
        if names.into_iter().any(permission::is_among_uploads) {
            return Ok(Some(NotRun::AmongUploads));
        }
        Ok((!self.has_the_sites_owner(&metadata)?).then_some(NotRun::OtherOwner))
    }

    /// What PHP writes belongs to PHP's user, which is not root, and ideally does not own the code.
    fn has_the_sites_owner(&self, script: &Metadata) -> io::Result<bool> {
        if script.uid() == 0 {
            return Ok(true);
        }
        let main_script = match &self.scripts.front_controller {
            Some(name) => self.inspect(name.as_bytes())?,
            None => self.inspect(&[b"/", MAIN_SCRIPT].concat())?,
        };
        Ok(!matches!(main_script, Inspected::File(main, _) if main.uid() != script.uid()))
    }

    /// It needs no right to read the file, which may be PHP's alone.
    fn inspect(&self, name: &[u8]) -> io::Result<Inspected> {
        let inspected = match self.root.patience {
            Patience::None => {
                self.root.find_without_links(&name[1..]).map_err(io::Error::from).and_then(|it| {
                    let metadata = File::from(it).metadata()?;
                    Ok(Inspected::of(metadata, None))
                })
            }
            Patience::Wait => self.folder.follow(&name[1..]),
        };
        inspected.or_else(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory | io::ErrorKind::InvalidFilename => {
                Ok(Inspected::Absent)
            }
            _ if self.root.patience == Patience::Wait && error.raw_os_error() == Some(LINKS_GO_ROUND) => {
                Ok(Inspected::Absent)
            }
            _ => Err(error),
        })
    }
}

impl Inspected {
    fn of(metadata: Metadata, real_name: Option<Vec<u8>>) -> Self {
        match metadata.file_type() {
            kind if kind.is_file() => Self::File(metadata, real_name),
            kind if kind.is_dir() => Self::Folder,
            _ => Self::Absent,
        }
    }
}

impl Folder {
    /// Whether this folder hides source, and the file that was `opened` at `name` is source under its real name. It waits
    /// for the disk.
    pub(super) fn leads_to_source(&self, name: &[u8], opened: &Metadata) -> bool {
        let is_harmless = || {
            let real = self.root.join(OsStr::from_bytes(name)).canonicalize().ok()?;
            let (_, real_name) = split_at_folder(&real, self.places())?;
            let is_same_file = FileId::of(&real.metadata().ok()?) == FileId::of(opened);
            Some(is_same_file && !is_source(&real_name) && !is_hidden(&real_name))
        };
        self.hides_source && is_harmless() != Some(true)
    }

    /// Whether `name` is a PHP script's, which no folder serves unless its `types` say how. Any server may be running it.
    pub(super) fn hides_script(&self, name: &[u8]) -> bool {
        is_php(name) && !self.types.contains_key("php")
    }

    /// Follows every link in `name`, which has no leading slash. It waits for the disk.
    fn follow(&self, name: &[u8]) -> io::Result<Inspected> {
        let root = fs::canonicalize(&self.root)?;
        let real = fs::canonicalize(root.join(OsStr::from_bytes(name)))?;
        let Ok(inside) = real.strip_prefix(&root) else { return Ok(Inspected::Outside) };
        let real_name = std::path::Path::new("/").join(inside).into_os_string().into_vec();
        Ok(Inspected::of(real.metadata()?, Some(real_name)))
    }
}

/// The starts of `path` that may be scripts, the shortest first.
fn script_names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ends_a_segment = |&end: &usize| matches!(path.get(end), None | Some(b'/'));
    (1..=path.len()).filter(ends_a_segment).map(|end| &path[..end]).filter(|name| is_script(name))
}

/// `name` is a start of `path`.
fn with_path_info(path: &[u8], name: &[u8]) -> Found {
    // Line breaks in PATH_INFO have confused servers and scripts before (CVE-2019-11043), and have no use.
    if path.iter().any(u8::is_ascii_control) {
        return Found::NotRun(NotRun::ControlCharacter);
    }
    Found::Script(Script { path: path.into(), name_length: name.len() })
}

const MAIN_SCRIPT: &[u8] = b"index.php";
const LINKS_GO_ROUND: i32 = rustix::io::Errno::LOOP.raw_os_error();
