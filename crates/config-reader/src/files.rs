//! Reads files within their limits, and lists the zones in a folder.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use phasegate_budget::memory;
use rustix::fs::OFlags;

use crate::{Diagnostic, Source};

/// Reads a text file, as people really save it.
pub fn read_source(path: &Path) -> Result<Source, Diagnostic> {
    Source::decode(&path.display().to_string(), &read(path).map_err(|error| unreadable(path, &error))?)
}

/// Reads a zone's own file. Parsing takes up to 300 bytes for each token, so their number has a ceiling whatever the
/// memory budget is.
pub fn read_zone_file(path: &Path) -> Result<Source, Diagnostic> {
    let source = read_source(path)?;
    let text = source.text();
    if text.len() > MAX_TOKENS && toml_parser::Source::new(text).lex().nth(MAX_TOKENS).is_some() {
        let why = "it has over 5,000,000 words, signs and line ends; move long lists to data files";
        return Err(unreadable(path, &io::Error::other(why)));
    }
    Ok(source)
}

/// Reads a file of up to 64 MiB. Refuses pipes and devices, on which a reload could wait for ever.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    read_opened(OpenOptions::new().read(true).custom_flags(OFlags::NONBLOCK.bits() as i32).open(path)?)
}

pub(crate) fn read_opened(file: File) -> io::Result<Vec<u8>> {
    let metadata: fs::Metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MAX_FILE_SIZE {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is over the limit of 64 MiB"));
    }
    // Its bytes, and its text.
    let _memory = memory::claim(2 * metadata.len()).map_err(io::Error::other)?;
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(MAX_FILE_SIZE).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The message for a file that could not be read.
pub fn unreadable(path: &Path, error: &io::Error) -> Diagnostic {
    Diagnostic::new(format!("cannot read {}: {error}", path.display()))
}

/// Zone names with their files, sorted. Hidden files, editors' backups and folders of data are not zones.
pub fn zone_files(dir: &Path, warnings: &mut Vec<String>) -> io::Result<Vec<(String, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        match path.extension().map(|extension| extension.to_string_lossy().to_ascii_lowercase()).as_deref() {
            _ if name.starts_with(['.', '#']) => {}
            Some("toml") => files.push((name, path)),
            Some(other) if other.ends_with('~') || warnings.len() >= MAX_WARNINGS => {}
            _ if path.is_dir() => {}
            _ => warnings.push(format!("{} is not read: a zone's file ends in .toml", path.display())),
        }
    }
    files.sort();
    Ok(files)
}

const MAX_FILE_SIZE: u64 = 64 << 20;
/// Room for 100,000 rules of five keys each.
const MAX_TOKENS: usize = 5_000_000;
const MAX_WARNINGS: usize = 20;
