//! Runs a script on an instance, as `VIA... sh` with the script on standard input.
//!
//! ssh joins its arguments for a shell to split again, and `docker exec` does not. With no argument but `sh`,
//! both see the same text, and a value is quoted exactly once.

use std::{
    fmt::Write as _,
    fs::File,
    io::{self, Seek, Write},
    path::PathBuf,
    process::Command,
    time::{Duration, Instant},
};

use crate::{
    plan::Access,
    process::{self, Output},
};

pub(crate) struct Shell {
    pub(crate) dir: PathBuf,
    pub(crate) timeout: Duration,
    /// Holds the script, and is locked while that runs. A script that outlives a killed rollout keeps the lock
    /// with its standard input, so the next process cannot overtake it. A dry run has none.
    pub(crate) turn: Option<PathBuf>,
}

impl Shell {
    /// An error means that the script was not seen to end. It may have run.
    pub(crate) fn run(&self, access: &Access, script: &str) -> Result<Output, String> {
        let unwritable = |error| format!("cannot prepare a command for {}: {error}", access.name);
        // A shell runs nothing of a group until it has read all of it, so a broken connection cuts no step short.
        let whole = format!("{{\nprintf '{BEGIN}'\n(\n{script}\n) </dev/null\nprintf '{END}%s' \"$?\"\n}}\n");
        let input = self.input(&whole).map_err(unwritable)?;

        let mut words = access.via.iter().map(|word| &**word).chain(["sh"]);
        let mut command = Command::new(words.next().unwrap_or("sh"));
        command.args(words).current_dir(&self.dir).stdin(input.try_clone().map_err(unwritable)?);
        let output = process::run(&mut command, self.timeout, &|| false);
        _ = input.unlock();

        let unreachable = |why: &str| format!("cannot reach {}: {why}", access.name);
        let Output { stdout, stderr, .. } = output.map_err(|why| unreachable(&why))?;
        let why =
            if stderr.is_empty() { "the command in `via` did not run `sh` to its end" } else { &stderr };
        let (stdout, code) = unframe(&stdout).ok_or_else(|| unreachable(why))?;
        Ok(Output { code: Some(code), stdout: stdout.into(), stderr })
    }

    fn input(&self, script: &str) -> io::Result<File> {
        let mut file = match &self.turn {
            Some(path) => File::options().create(true).truncate(false).read(true).write(true).open(path)?,
            None => tempfile::tempfile()?,
        };
        let started = Instant::now();
        while file.try_lock().is_err() {
            if started.elapsed() > self.timeout {
                return Err(io::Error::other("a command of an earlier run has not ended"));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        file.set_len(0)?;
        file.write_all(script.as_bytes())?;
        file.rewind()?;
        Ok(file)
    }
}

/// Finds the script's own output and exit code among whatever a login prints.
fn unframe(output: &[u8]) -> Option<(&[u8], i32)> {
    let start = output.windows(BEGIN.len()).position(|it| it == BEGIN.as_bytes())? + BEGIN.len();
    let end = output.windows(END.len()).rposition(|it| it == END.as_bytes())?;
    let digits = output[end + END.len()..].split(|byte| !byte.is_ascii_digit()).next()?;
    Some((output.get(start..end)?, str::from_utf8(digits).ok()?.parse().ok()?))
}

pub(crate) fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// A command that prints exactly these bytes, of which a quoted word could not hold a NUL.
pub(crate) fn print_bytes(bytes: &[u8]) -> String {
    let mut script = String::from("{ :");
    for chunk in bytes.chunks(4096) {
        script += " &&\nprintf '";
        for &byte in chunk {
            if byte.is_ascii_alphanumeric() || b" =\".,/[]_".contains(&byte) {
                script.push(byte.into());
            } else {
                _ = write!(script, "\\{byte:03o}");
            }
        }
        script.push('\'');
    }
    script + "; }"
}

const BEGIN: &str = "<flamingo>";
const END: &str = "</flamingo>";

#[cfg(test)]
mod tests {
    use super::*;

    fn run(via: &[&str], script: &str) -> Result<Output, String> {
        let via = via.iter().map(|word| word.to_string()).collect();
        let access = Access { name: "a".into(), via, phasegate: String::new(), config: String::new() };
        Shell { dir: std::env::temp_dir(), timeout: Duration::from_secs(30), turn: None }.run(&access, script)
    }

    #[test]
    fn text_and_bytes_arrive_as_they_are_by_every_kind_of_prefix() {
        let like_ssh = ["sh", "-c", r#"echo Welcome; sh -c "$*"; echo Goodbye"#, "ssh"];
        let text = "it's $(echo x) `echo y` \"*\" \\ %s\n</flamingo>7";
        let bytes: Vec<u8> = (0..=255).cycle().take(10_000).collect();
        for via in [&[][..], &["env"], &like_ssh] {
            let output = run(via, &format!("printf %s {}; exit 3", quote(text))).unwrap();
            assert_eq!((&*output.stdout, output.code), (text.as_bytes(), Some(3)));
            assert_eq!(run(via, &print_bytes(&bytes)).unwrap().stdout, bytes);
        }
    }

    #[test]
    fn a_prefix_that_runs_nothing_or_half_of_the_script_is_no_success() {
        assert!(run(&["true"], ":").is_err());
        let error = run(&["sh", "-c", "head -n 4 | sh >&2"], "echo ran$((1 + 1))").err().unwrap();
        assert!(error.starts_with("cannot reach a: ") && !error.contains("ran2"), "{error}");
    }
}
