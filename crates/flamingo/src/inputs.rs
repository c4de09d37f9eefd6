//! From the INPUT arguments to a stream of cases.

use std::{
    collections::BTreeMap,
    fs::File,
    io::Read,
    ops::ControlFlow,
    path::{Path, PathBuf},
    sync::Arc,
};

use phasegate_module::config::ConfigError;
use phasegate_recordings::{Legibility, Options, Skip};
use serde::Serialize;
use tokio::sync::mpsc::Sender;

use crate::{
    Fatal, folder, in_file,
    message::{Lines, Request},
    play::{Case, Work},
    suite::{Defaults, Loader, Test},
};

/// What JUnit calls a test case: one test of a suite, or a whole file of traffic.
pub(crate) struct Unit {
    pub(crate) path: PathBuf,
    pub(crate) test: Option<Arc<Test>>,
}

pub(crate) fn units(
    inputs: &[PathBuf],
    tags: &[String],
    loader: &mut Loader<'_>,
) -> Result<Vec<Unit>, Fatal> {
    let mut files = Vec::new();
    for input in inputs {
        if input == Path::new("-") || !input.metadata().map_err(|error| in_file(input, error))?.is_dir() {
            files.push(input.clone());
        } else {
            let before = files.len();
            list(input, 0, &mut files)?;
            if files.len() == before && !input.join(folder::FILE).exists() {
                return Err(in_file(
                    input,
                    "this folder has no .toml, .har, .log, .jsonl, .urls or .txt file",
                ));
            }
        }
    }
    let mut units = Vec::new();
    for path in files {
        if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
            let tests = loader.load(&path)?.into_iter();
            units.extend(tests.map(|test| Unit { path: path.clone(), test: Some(Arc::new(test)) }));
        } else {
            units.push(Unit { path, test: None });
        }
    }
    let known = || units.iter().flat_map(|unit| &unit.test).flat_map(|test| &test.tags).map(String::as_str);
    if let Some(tag) = tags.iter().find(|tag| !known().any(|known| known.eq_ignore_ascii_case(tag))) {
        let known: std::collections::BTreeSet<_> = known().collect();
        return Err(Fatal::new(ConfigError::unknown("tag", tag, known).to_string()));
    }
    let is_wanted = |own: &String| tags.iter().any(|tag| tag.eq_ignore_ascii_case(own));
    units.retain(|unit| {
        tags.is_empty() || unit.test.as_ref().is_some_and(|test| test.tags.iter().any(is_wanted))
    });
    Ok(units)
}

fn list(folder: &Path, depth: usize, files: &mut Vec<PathBuf>) -> Result<(), Fatal> {
    if depth > MAX_DEPTH {
        return Err(in_file(folder, "folders are nested more than 16 deep"));
    }
    let paths = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = paths.map_err(|error| in_file(folder, error))?;
    paths.sort();
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        let is_traffic =
            name.split('.').skip(1).any(|part| matches!(part, "har" | "log" | "jsonl" | "urls" | "txt"));
        if name.starts_with('.') || name == folder::FILE || name == folder::TARGETS || name == "site" {
            continue;
        } else if path.is_dir() {
            list(&path, depth + 1, files)?;
        } else if is_traffic || name.ends_with(".toml") {
            files.push(path);
        }
    }
    Ok(())
}

/// What became of the recorded traffic.
#[derive(Default)]
pub(crate) struct Reading {
    pub(crate) skipped: BTreeMap<Skip, Skipped>,
    pub(crate) without_credentials: u64,
    /// A sentence on each file that was not checked.
    pub(crate) gaps: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct Skipped {
    pub(crate) reason: String,
    pub(crate) count: u64,
    pub(crate) first: String,
}

/// Blocks while `cases` is full, so that a file is read only as fast as it is played.
pub(crate) fn feed(
    units: &[Unit],
    defaults: &Defaults,
    options: Options,
    cases: &Sender<Case>,
) -> Result<Reading, Fatal> {
    let mut reading = Reading::default();
    for (unit, Unit { path, test }) in units.iter().enumerate() {
        if let Some(test) = test {
            _ = cases.blocking_send(Case {
                unit,
                position: test.line as u64,
                work: Work::Test(test.clone()),
            });
            continue;
        }
        let file: Box<dyn Read> = match path.to_str() {
            Some("-") => Box::new(std::io::stdin()),
            _ => Box::new(File::open(path).map_err(|error| in_file(path, error))?),
        };
        let mut legibility = Legibility::default();
        let mut is_any_sent = false;
        let read = phasegate_recordings::read(file, options, |entry| {
            legibility.count(&entry.request);
            let recorded = match entry.request {
                Ok(recorded) => recorded,
                Err(skip) => {
                    let first = || format!("{}:{}", path.display(), entry.position);
                    let start = || Skipped { reason: skip.to_string(), count: 0, first: first() };
                    reading.skipped.entry(skip).or_insert_with(start).count += 1;
                    return ControlFlow::Continue(());
                }
            };
            is_any_sent = true;
            reading.without_credentials += u64::from(recorded.lost_credentials);
            let request = Request {
                method: recorded.method,
                authority: recorded.url.authority.unwrap_or_else(|| defaults.host.clone()),
                target: recorded.url.target,
                headers: Lines(recorded.headers),
                body: recorded.body,
                form: defaults.protocol.into(),
            };
            let case = Case {
                unit,
                position: entry.position,
                work: Work::Recorded { request, status: recorded.status },
            };
            cases.blocking_send(case).map_or(ControlFlow::Break(()), ControlFlow::Continue)
        });
        read.map_err(|error| in_file(path, error))?;
        let name = path.display();
        if let Some(complaint) = legibility.complaint() {
            reading.gaps.push(format!(
                "{name} is not an access log, a HAR file, a list of URLs or a suite named *.toml: {complaint}"
            ));
        } else if !is_any_sent {
            reading.gaps.push(format!("{name} has nothing to send"));
        }
    }
    Ok(reading)
}

const MAX_DEPTH: usize = 16;
