//! Runs the toy server in a directory of its own.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use phasegate_restart::{Client, ClientError, Restarted};
use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

pub(crate) const TOY: &str = env!("CARGO_BIN_EXE_restart-toy");
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Site {
    directory: tempfile::TempDir,
    config: Value,
    pub(crate) client: Client,
    pub(crate) first: Option<Child>,
}

impl Site {
    /// Writes the config, with `settings` on top of one listener, and a symlink `toy` to start by.
    pub(crate) fn new(settings: Value) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let control = directory.path().join("control.sock");
        let config = json!({ "control": control, "anchor": false, "listeners": { "main": "127.0.0.1:0" } });
        let mut site = Self { directory, config, client: Client::new(control), first: None };
        symlink(TOY, site.path("toy")).unwrap();
        site.set(settings);
        site
    }

    pub(crate) fn running(settings: Value) -> Self {
        let mut site = Self::new(settings);
        site.start(&[]);
        site
    }

    pub(crate) fn set(&mut self, settings: Value) {
        self.config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        fs::write(self.path("config.json"), self.config.to_string()).unwrap();
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Returns the command that runs the toy after the words of `wrapper`.
    pub(crate) fn command(&self, wrapper: &[&str]) -> Command {
        let mut command = Command::new("env");
        command.args(wrapper).arg(self.path("toy")).arg("run").arg(self.path("config.json"));
        command.stdin(Stdio::null()).stdout(Stdio::null()).env_remove("NOTIFY_SOCKET");
        command.stderr(File::options().create(true).append(true).open(self.path("stderr")).unwrap());
        command
    }

    pub(crate) fn start(&mut self, wrapper: &[&str]) {
        self.launch(self.command(wrapper));
    }

    pub(crate) fn launch(&mut self, mut command: Command) {
        self.first = Some(command.spawn().unwrap());
        until("the toy answers", || self.client.status().is_ok());
    }

    /// Waits for the process that the test started, and returns its exit code.
    pub(crate) fn first_exit(&mut self) -> Option<i32> {
        let first = self.first.as_mut().unwrap();
        until("the first process exits", || first.try_wait().unwrap().is_some());
        first.wait().unwrap().code()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.client.status().unwrap().pid
    }

    pub(crate) fn draining(&self) -> Vec<u32> {
        self.client.status().unwrap().draining.iter().map(|draining| draining.pid).collect()
    }

    pub(crate) fn restart(&self) -> u32 {
        self.client.restart(None, None).unwrap().pid
    }

    /// Starts a restart that waits at `step` until `release`, and returns the waiting process's pid too.
    pub(crate) fn hold_restart(&mut self, step: &str) -> (u32, JoinHandle<Result<Restarted, ClientError>>) {
        self.set(json!({ "hold": step }));
        let client = self.client.clone();
        let restart = thread::spawn(move || client.restart(None, None));
        (self.held(), restart)
    }

    pub(crate) fn held(&self) -> u32 {
        let read = || fs::read_to_string(self.path("held")).ok()?.parse().ok();
        until("a process is held", || read().is_some());
        read().unwrap()
    }

    pub(crate) fn release(&self) {
        fs::write(self.path("go"), "").unwrap();
    }

    pub(crate) fn ask(&self, command: &str) -> Value {
        self.client.command(json!(command)).unwrap()
    }

    pub(crate) fn address(&self, name: &str) -> SocketAddr {
        let sockets: Vec<(String, Option<SocketAddr>)> = serde_json::from_value(self.ask("sockets")).unwrap();
        sockets.into_iter().find(|socket| socket.0 == name).unwrap().1.unwrap()
    }

    /// Returns a connection that the current generation has accepted and answered one line on.
    pub(crate) fn connect(&self) -> Connection {
        let mut connection = Connection::to(self.address("main"));
        connection.line();
        connection
    }

    pub(crate) fn stderr(&self) -> String {
        fs::read_to_string(self.path("stderr")).unwrap_or_default()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("{}", self.stderr());
        }
        // An answer shows that the latest successor has made the socket its own.
        let _ = self.client.status();
        // A pid that the toy reports may belong to another namespace; the kernel's is always ours.
        if let Ok(control) = std::os::unix::net::UnixStream::connect(self.path("control.sock"))
            && let Ok(peer) = rustix::net::sockopt::socket_peercred(&control)
        {
            let _ = rustix::process::kill_process(peer.pid, Signal::KILL);
        }
        if let Some(first) = &mut self.first {
            let _ = first.kill();
            let _ = first.wait();
        }
    }
}

pub(crate) struct Connection(BufReader<TcpStream>);

impl Connection {
    pub(crate) fn to(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    /// Sends a line, and returns the pid that answered.
    pub(crate) fn line(&mut self) -> u32 {
        self.0.get_mut().write_all(b"hello\n").unwrap();
        let mut answer = String::new();
        self.0.read_line(&mut answer).unwrap();
        answer.trim().parse().expect("an answer")
    }
}

/// Repeats `probe` on another thread for as long as `work` runs, and returns how many times it ran.
pub(crate) fn meanwhile(mut probe: impl FnMut() + Send, work: impl FnOnce()) -> u64 {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let finished = AtomicBool::new(false);
    thread::scope(|scope| {
        let prober = scope.spawn(|| {
            let mut count = 0;
            while count == 0 || !finished.load(Ordering::Relaxed) {
                probe();
                count += 1;
            }
            count
        });
        let finish = Finish(&finished);
        work();
        drop(finish);
        prober.join().unwrap()
    })
}

/// Opens one connection after another during `work`; each must be answered. Returns their number.
pub(crate) fn under_load(address: SocketAddr, work: impl FnOnce()) -> u64 {
    meanwhile(|| _ = Connection::to(address).line(), work)
}

#[track_caller]
pub(crate) fn until(event: &str, mut happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !happened() {
        assert!(Instant::now() < deadline, "timed out waiting until {event}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub(crate) fn signal(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// Returns a field of /proc/PID/status, or `None` once the process has been reaped.
pub(crate) fn proc_status(pid: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}

pub(crate) fn is_reaped(pid: u32) -> bool {
    proc_status(pid, "State").is_none()
}

pub(crate) fn has_exited(pid: u32) -> bool {
    proc_status(pid, "State").is_none_or(|state| state.starts_with('Z'))
}

pub(crate) fn children(parent: u32) -> Vec<u32> {
    let pids =
        fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| proc_status(pid, "PPid") == Some(parent.to_string())).collect()
}

/// Returns the path that each descriptor leads to, by its number.
pub(crate) fn descriptors(pid: u32) -> Vec<(u32, PathBuf)> {
    let read = |entry: fs::DirEntry| {
        Some((entry.file_name().to_str()?.parse().ok()?, fs::read_link(entry.path()).ok()?))
    };
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().filter_map(|entry| read(entry.ok()?)).collect()
}

/// Returns the descriptors that would survive an exec, but for those that came from whatever runs the tests.
pub(crate) fn leaking(pid: u32) -> Vec<(u32, PathBuf)> {
    let ours = inheritable(std::process::id());
    inheritable(pid).into_iter().filter(|descriptor| !ours.contains(descriptor)).collect()
}

fn inheritable(pid: u32) -> Vec<(u32, PathBuf)> {
    let flags = |number| {
        let info = fs::read_to_string(format!("/proc/{pid}/fdinfo/{number}")).ok()?;
        i32::from_str_radix(info.lines().find_map(|line| line.strip_prefix("flags:"))?.trim(), 8).ok()
    };
    let survives = |number| number > 2 && flags(number).is_some_and(|flags| flags & libc::O_CLOEXEC == 0);
    descriptors(pid).into_iter().filter(|descriptor| survives(descriptor.0)).collect()
}

/// Writes an executable from another process: a fork in this one could hold it open and make it "busy".
pub(crate) fn script(path: PathBuf, body: &str) -> PathBuf {
    let write = r#"printf '#!/bin/sh\n%s\n' "$1" >"$0" && chmod +x "$0""#;
    assert!(Command::new("sh").args(["-c", write]).arg(&path).arg(body).status().unwrap().success());
    path
}
