//! Tells the terminal, or a reader of JSON, and the plan's hook what happens.

use std::{
    io::{self, Seek, Write},
    path::Path,
    process::Command,
    time::Duration,
};

use phasegate_redact::{Form, redact};
use serde_json::json;

use crate::process;

pub(crate) struct Events<'a> {
    pub(crate) as_json: bool,
    pub(crate) hook: &'a [String],
    pub(crate) dir: &'a Path,
}

impl Events<'_> {
    /// Neither a closed pipe nor a broken hook may stop a rollout half-way.
    pub(crate) fn emit(&self, event: &str, stage: Option<&str>, message: &str) {
        let message = redact(Form::Words, message);
        let time = jiff::Timestamp::now();
        let line =
            json!({ "time": format!("{time:.3}"), "event": event, "stage": stage, "message": message });
        let text =
            printable(&format!("{}{message}", stage.map_or(String::new(), |stage| format!("{stage}: "))));
        _ = match event {
            _ if self.as_json => writeln!(io::stdout(), "{line}"),
            "complete" | "rolled_back" | "paused" | "planned" | "unchanged" | "reset" => {
                writeln!(io::stdout(), "{text}")
            }
            _ => writeln!(io::stderr(), "{} {text}", time.strftime("%H:%M:%SZ")),
        };
        if let Err(why) = self.notify(event, &format!("{line}\n")) {
            _ = writeln!(io::stderr(), "warning: the notify command failed: {}", printable(&why));
        }
    }

    fn notify(&self, event: &str, line: &str) -> Result<(), String> {
        let [program, args @ ..] = self.hook else { return Ok(()) };
        let input = tempfile::tempfile().and_then(|mut file| {
            file.write_all(line.as_bytes())?;
            file.rewind().map(|()| file)
        });
        let mut command = Command::new(program);
        command.args(args).current_dir(self.dir).env("FLAMINGO_EVENT", event);
        command.stdin(input.map_err(|error| error.to_string())?);
        let output = process::run(&mut command, HOOK_TIMEOUT, &|| false)?;
        if output.code == Some(0) {
            Ok(())
        } else {
            Err(format!("{program} did not exit with 0. {}", output.stderr))
        }
    }
}

/// Messages quote other machines, whose text must neither steer the terminal nor show a secret.
pub(crate) fn printable(text: &str) -> String {
    redact(Form::Words, text).replace(|c: char| c.is_control() && c != '\n', " ")
}

const HOOK_TIMEOUT: Duration = Duration::from_secs(10);
