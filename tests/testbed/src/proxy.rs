use std::{
    fmt, fs,
    io::{self, BufRead, BufReader, Read},
    net::SocketAddr,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    sync::{Arc, Condvar, Mutex},
    thread,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::{Connection, PATIENCE, program};

/// A temporary folder with `phasegate.toml`, and the binary to use on it.
pub struct Site {
    binary: PathBuf,
    dir: TempDir,
    /// In MiB.
    cap: Option<usize>,
}

/// What a command did.
#[derive(Debug)]
pub struct Ran {
    /// The exit code, or -1 after a signal.
    pub code: i32,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl fmt::Display for Ran {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit {}\n{}{}", self.code, self.stdout, self.stderr)
    }
}

impl Site {
    /// Writes `config` to a new folder.
    pub fn new(binary: impl AsRef<Path>, config: &str) -> Self {
        let site =
            Self { binary: std::path::absolute(binary).unwrap(), dir: TempDir::new().unwrap(), cap: None };
        site.write("phasegate.toml", config);
        site
    }

    /// Lets each process have so many MiB of heap and thread stacks. An allocation beyond that aborts it.
    #[must_use]
    pub fn capped(self, mib: usize) -> Self {
        Self { cap: Some(mib), ..self }
    }

    /// The path of a file in the folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes a file in the folder, making the folders on the way.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    /// Fills a file with NULs up to `size`. They take no room on disk.
    pub fn sparse(&self, name: &str, size: usize) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        let file = fs::File::options().create(true).append(true).open(self.path(name)).unwrap();
        file.set_len(size as u64).unwrap();
        self
    }

    /// The binary without arguments, to be run in the folder.
    pub fn binary(&self) -> Command {
        let mut command = Command::new(&self.binary);
        if let Some(mib) = self.cap {
            command = Command::new(program("prlimit", "apt-get install util-linux"));
            command.args([&format!("--data={}", mib << 20), "--core=0"]).arg(&self.binary);
            // Printing one takes memory.
            command.env_remove("RUST_BACKTRACE");
        }
        command.current_dir(self.dir.path()).stdin(Stdio::null());
        command
    }

    /// `BINARY VERB -c phasegate.toml`, to be run in the folder.
    pub fn command(&self, verb: &str) -> Command {
        let mut command = self.binary();
        command.args([verb, "-c", "phasegate.toml"]);
        command
    }

    /// Runs a verb, such as `check` or `reload`, to its end.
    pub fn cli(&self, verb: &str, args: &[&str]) -> Ran {
        self.command(verb).args(args).output().expect("cannot run the binary").into()
    }

    /// Runs the binary to its end, with the words of `line` as its only arguments.
    pub fn run(&self, line: &str) -> Ran {
        self.feed(line, io::empty()).0
    }

    /// Like [`Self::run`], with standard input. Also says whether the binary took all of it.
    pub fn feed(&self, line: &str, mut input: impl Read + Send) -> (Ran, bool) {
        let mut command = self.binary();
        command
            .args(line.split_whitespace())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().expect("cannot run the binary");
        let mut stdin = child.stdin.take().unwrap();
        thread::scope(|scope| {
            let feeder = scope.spawn(move || io::copy(&mut input, &mut stdin).is_ok());
            (child.wait_with_output().unwrap().into(), feeder.join().unwrap())
        })
    }

    /// Starts the proxy.
    pub fn start(self) -> Proxy {
        let command = self.command("run");
        self.start_with(command)
    }

    /// Starts the proxy by a command of the test's own, such as one that sets a limit first.
    pub fn start_with(self, command: Command) -> Proxy {
        let (child, log) = spawn(command);
        Proxy { site: self, child, log }
    }
}

/// A running proxy. Dropping it kills every generation, and shows the log if the test is failing.
pub struct Proxy {
    site: Site,
    child: Child,
    log: Arc<Log>,
}

/// The lines of stderr, and whether it has ended.
type Log = (Mutex<(Vec<String>, bool)>, Condvar);

impl Proxy {
    /// Starts `binary` with `config`, whose listeners should have port 0.
    pub fn start(binary: impl AsRef<Path>, config: &str) -> Self {
        Site::new(binary, config).start()
    }

    /// Where the listener called `name`, or `admin`, listens.
    #[track_caller]
    pub fn address(&self, name: &str) -> SocketAddr {
        let line = self.wait_for_line(name, |line| {
            line.contains("listening on ") && line.ends_with(&format!(" ({name})"))
        });
        line.split(' ').skip_while(|word| *word != "on").nth(1).unwrap().parse().expect("it has no port")
    }

    /// Connects to the listener called `http`.
    #[track_caller]
    pub fn connect(&self) -> Connection {
        Connection::to(self.address("http"))
    }

    /// Waits for a line on stderr that contains `text`, and returns it.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        self.wait_for_line(text, |line| line.contains(text))
    }

    /// All of stderr so far.
    pub fn log(&self) -> String {
        self.log.0.lock().unwrap().0.join("\n")
    }

    /// The text of `/metrics`.
    #[track_caller]
    pub fn metrics(&self) -> String {
        Connection::to(self.address("admin")).get("admin", "/metrics").text()
    }

    /// The sum of the series that start with `prefix`.
    #[track_caller]
    pub fn metric(&self, prefix: &str) -> f64 {
        let value = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
        self.metrics().lines().filter(|line| line.starts_with(prefix)).map(value).sum()
    }

    /// What `status --json` says.
    #[track_caller]
    pub fn status(&self) -> Value {
        self.wait_for_log("listening on ");
        let ran = self.site.cli("status", &["--json"]);
        serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
    }

    /// The process that was started first.
    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    /// Kills every generation.
    pub fn crash(&mut self) {
        self.kill();
    }

    /// Kills every generation, and starts again in the same folder.
    pub fn crash_and_start_again(&mut self) {
        self.kill();
        (self.child, self.log) = spawn(self.site.command("run"));
    }

    #[track_caller]
    fn wait_for_line(&self, what: &str, is_it: impl Fn(&str) -> bool) -> String {
        let (log, changed) = &*self.log;
        let is_pending = |(lines, has_ended): &mut (Vec<String>, bool)| {
            !*has_ended && !lines.iter().any(|line| is_it(line))
        };
        let found = changed
            .wait_timeout_while(log.lock().unwrap(), PATIENCE, is_pending)
            .unwrap()
            .0
            .0
            .iter()
            .find(|line| is_it(line))
            .cloned();
        found.unwrap_or_else(|| panic!("the proxy never logged {what:?}"))
    }

    fn kill(&mut self) {
        let is_up = self.log().contains("listening on ");
        let status = if is_up { self.site.cli("status", &["--json"]).stdout } else { String::new() };
        let status: Value = serde_json::from_str(&status).unwrap_or_default();
        for generation in status["draining"].as_array().into_iter().flatten().chain([&status]) {
            let pid = generation["pid"].as_i64().and_then(|pid| Pid::from_raw(pid as i32));
            pid.into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
        }
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl std::ops::Deref for Proxy {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("--- the proxy's log ---\n{}", self.log());
        }
    }
}

fn spawn(mut command: Command) -> (Child, Arc<Log>) {
    // In a group of its own it is not in the terminal's foreground, however the tests were started.
    let mut child = command.stderr(Stdio::piped()).process_group(0).spawn().expect("cannot start the proxy");
    let (stderr, log) = (BufReader::new(child.stderr.take().unwrap()), Arc::new(Log::default()));
    let shared = log.clone();
    thread::spawn(move || {
        for line in stderr.lines().map_while(Result::ok) {
            shared.0.lock().unwrap().0.push(line);
            shared.1.notify_all();
        }
        shared.0.lock().unwrap().1 = true;
        shared.1.notify_all();
    });
    (child, log)
}
