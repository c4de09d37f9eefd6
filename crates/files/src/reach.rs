use std::path::{Component, Path};

use phasegate_engine::config::{Diagnostic, Source};

use crate::{read_source, unreadable};

/// The files that one zone's modules may read.
///
/// A module can serve what it reads, so a tenant who could name any path could fetch our private keys.
#[derive(Clone, Copy)]
pub enum Reach<'a> {
    /// The operator's own zone, in the main file. It reads any file; relative paths start in this folder.
    Operator(&'a Path),
    /// A tenant's zone. It reads what is under `NAME/` and `shared/` in `zones_dir`.
    Tenant {
        /// The zone's name.
        name: &'a str,
        /// Where its paths start, if the config has a `zones_dir`.
        zones_dir: Option<&'a Path>,
    },
}

impl Reach<'_> {
    /// Reads the file that the zone names as `written`.
    pub fn read(self, written: &str) -> Result<Source, Diagnostic> {
        let (name, dir) = match self {
            Self::Operator(base) => return read_source(&base.join(written)),
            Self::Tenant { name, zones_dir: Some(dir) } => (name, dir),
            Self::Tenant { zones_dir: None, .. } => {
                return Err(Diagnostic::new("this zone's files are in server.zones_dir, which is not set"));
            }
        };
        let refusal = || {
            let dir = dir.display();
            Diagnostic::new(format!(
                "{written:?} is out of this zone's reach; it reads {name}/… and shared/… in {dir}"
            ))
        };
        let mut parts = Path::new(written).components().filter(|part| *part != Component::CurDir);
        let folder =
            parts.next().map(Component::as_os_str).filter(|&first| first == name || first == "shared");
        let folder =
            folder.filter(|_| parts.all(|part| matches!(part, Component::Normal(_)))).ok_or_else(refusal)?;
        // A tenant who uploads files may upload a link.
        let path = dir.join(written);
        let real = |place: &Path| place.canonicalize().map_err(|error| unreadable(&path, &error));
        if real(&path)?.starts_with(real(&dir.join(folder))?) { read_source(&path) } else { Err(refusal()) }
    }
}
