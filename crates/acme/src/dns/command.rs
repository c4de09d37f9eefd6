//! Has the operator's own program edit a record, for providers that have an API of their own.

use std::{
    io,
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use super::Edit;

/// No shell reads the arguments. The last three are those that lego's `exec` provider gives, so its scripts work.
pub(super) async fn run(
    program: &Path,
    args: &[String],
    edit: Edit,
    record: &str,
    value: &str,
) -> io::Result<()> {
    let mut command = Command::new(program);
    command.args(args).args([
        if edit == Edit::Add { "present" } else { "cleanup" },
        &format!("{record}."),
        value,
    ]);
    // With it, the program could speak to systemd in our name.
    command.env_remove("NOTIFY_SOCKET").stdin(Stdio::null()).stdout(Stdio::null());
    let named = |why: &dyn std::fmt::Display| io::Error::other(format!("{}: {why}", program.display()));
    let mut child = Running(command.spawn().map_err(|error| named(&error))?);
    loop {
        match child.0.try_wait()? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(named(&status)),
            None => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

/// Ends a program that is given up on.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
