//! Writes a report to the terminal and to the files that were asked for.

use std::{
    fs::{File, Metadata},
    io::{IsTerminal, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{Report, html, junit, terminal};
use crate::{Fatal, args::Common, in_file};

/// The report files. They are emptied before all else, so a bad path costs no time and no old pass is left behind.
pub(crate) struct Outputs(Vec<(PathBuf, File, Render)>);

type Render = fn(&Report) -> String;

impl Outputs {
    pub(crate) fn create(common: &Common) -> Result<Self, Fatal> {
        let json: Render = |report| serde_json::to_string_pretty(report).unwrap_or_default() + "\n";
        let identity = |metadata: Metadata| (metadata.dev(), metadata.ino());
        let mut taken: Vec<_> = common.inputs.iter().flat_map(|path| path.metadata()).map(identity).collect();
        let mut files = Vec::new();
        for (path, render) in
            [(&common.json, json), (&common.junit, junit::render), (&common.html, html::render)]
        {
            let Some(path) = path else { continue };
            // A pipe or a terminal has nothing to lose.
            if let Some(metadata) = path.metadata().ok().filter(Metadata::is_file) {
                if metadata.len() > 0 && !is_report(path) {
                    return Err(in_file(
                        path,
                        "a report would overwrite this file, which is no earlier report",
                    ));
                } else if taken.contains(&identity(metadata)) {
                    return Err(in_file(path, "a report would overwrite this input or other report"));
                }
            }
            let file = File::create(path).map_err(|error| in_file(path, error))?;
            taken.extend(file.metadata().map(identity));
            files.push((path.clone(), file, render));
        }
        Ok(Self(files))
    }

    pub(crate) fn write(self, report: &Report) -> Result<(), Fatal> {
        let mut stdout = std::io::stdout();
        let has_colour = stdout.is_terminal() && std::env::var_os("NO_COLOR").is_none();
        // A reader that has left, such as `head`, does not change the verdict.
        _ = stdout.write_all(terminal::render(report, has_colour).as_bytes());
        for (path, mut file, render) in self.0 {
            file.write_all(render(report).as_bytes()).map_err(|error| in_file(&path, error))?;
        }
        Ok(())
    }
}

/// Whether the file starts as one of the three forms does.
fn is_report(path: &Path) -> bool {
    let mut start = Vec::new();
    _ = File::open(path).and_then(|file| file.take(512).read_to_end(&mut start));
    let start = String::from_utf8_lossy(&start);
    let forms = [
        ("{\n  \"command\": \"run\"", "\n  \"verdict\": "),
        ("{\n  \"command\": \"compare\"", "\n  \"verdict\": "),
        ("<?xml ", "\n<testsuites name=\"flamingo\" "),
        ("<!doctype html>", "\n<title>Flamingo: "),
    ];
    forms.iter().any(|(first, later)| start.starts_with(first) && start.contains(later))
}
