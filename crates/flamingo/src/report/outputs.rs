//! Writes a report to the terminal and to the files that were asked for.

use std::{
    fs::File,
    io::{IsTerminal, Write},
    path::PathBuf,
};

use super::{Report, html, junit, terminal};
use crate::{Fatal, args::Common, in_file, inputs::Unit};

/// The report files. They are emptied before the run, so a bad path costs no time and no old pass is left behind.
pub(crate) struct Outputs(Vec<(PathBuf, File, Render)>);

type Render = fn(&Report) -> String;

impl Outputs {
    pub(crate) fn create(common: &Common, units: &[Unit]) -> Result<Self, Fatal> {
        let json: Render = |report| serde_json::to_string_pretty(report).unwrap_or_default() + "\n";
        let mut inputs: Vec<_> = units.iter().map(|unit| &unit.path).chain(&common.inputs).collect();
        inputs.dedup();
        let mut taken: Vec<_> = inputs.into_iter().flat_map(|path| path.canonicalize()).collect();
        let mut files = Vec::new();
        for (path, render) in
            [(&common.json, json), (&common.junit, junit::render), (&common.html, html::render)]
        {
            let Some(path) = path else { continue };
            if path.is_file() && path.canonicalize().is_ok_and(|path| taken.contains(&path)) {
                return Err(in_file(path, "a report would overwrite this input or other report"));
            }
            files.push((path.clone(), File::create(path).map_err(|error| in_file(path, error))?, render));
            taken.extend(path.canonicalize());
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
