//! A folder's `flamingo.toml`: its targets, and how to start them.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read, Seek},
    net::{SocketAddr, TcpListener},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use phasegate_engine::config::Source;
use phasegate_module::config::ConfigError;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;
use tempfile::TempDir;

use crate::{
    Fatal,
    client::Target,
    compare::Ignore,
    finding::Side,
    message::text,
    suite::{
        Text, read_source,
        template::{self, Variables},
    },
};

pub(crate) const FILE: &str = "flamingo.toml";
/// A subfolder of this name holds no inputs, but what the targets need.
pub(crate) const TARGETS: &str = "targets";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    legacy: Option<Text>,
    new: Option<Text>,
    new_admin: Option<Text>,
    start_legacy: Vec<Text>,
    start_new: Vec<Text>,
    pub(crate) origin: Option<SocketAddr>,
    pub(crate) host: Option<String>,
    pub(crate) ca: Option<PathBuf>,
    pub(crate) ignore: Vec<Ignore>,
}

/// Dropping it stops what it has started.
pub(crate) struct Folder {
    pub(crate) settings: Settings,
    path: PathBuf,
    source: Source,
    pub(crate) variables: Variables,
    ports: BTreeMap<String, u16>,
    started: Vec<Started>,
}

impl Folder {
    /// The settings of the one input that has any, or else empty ones.
    pub(crate) fn among(inputs: &[PathBuf]) -> Result<Self, Fatal> {
        let (path, source) =
            match inputs.iter().filter(|input| input.join(FILE).exists()).collect::<Vec<_>>()[..] {
                [] => (PathBuf::new(), Source::new(FILE, "")),
                [path] => (path.clone(), read_source(&path.join(FILE))?),
                [first, second, ..] => {
                    let (first, second) = (first.display(), second.display());
                    return Err(Fatal::new(format!(
                        "{first} and {second} each have a {FILE}; give one at a time"
                    )));
                }
            };
        let mut settings: Settings =
            source.parse()?.root().read().map_err(|error| source.diagnose(&error))?;
        settings.ca = settings.ca.map(|ca| path.join(ca));
        Ok(Self {
            settings,
            path,
            source,
            variables: Variables::new(),
            ports: BTreeMap::new(),
            started: Vec::new(),
        })
    }

    /// The folder's target for `side`, started if the folder says how.
    pub(crate) async fn target(&mut self, side: Side) -> Result<Option<Target>, Fatal> {
        let (url, command) = match side {
            Side::Legacy => (self.settings.legacy.clone(), self.settings.start_legacy.clone()),
            Side::New | Side::Target => (self.settings.new.clone(), self.settings.start_new.clone()),
        };
        let Some(target) = url.map(|url| self.parse_target(&url)).transpose()? else { return Ok(None) };
        if !command.is_empty() {
            let cannot = |cause: String| Fatal::new(format!("cannot start {}: {cause}", side.name()));
            if accepts(&target).await {
                return Err(cannot(format!("something else already listens on {target}")));
            }
            let scratch = TempDir::new().map_err(|error| cannot(error.to_string()))?;
            self.variables.insert("scratch".into(), scratch.path().display().to_string());
            let words: Vec<String> =
                command.iter().map(|word| self.expand(word)).collect::<Result<_, _>>()?;
            let started = Started::spawn(&words, &self.path, scratch);
            let mut started = started.map_err(|error| cannot(format!("{}: {error}", words[0])))?;
            started.wait_until_ready(&target).await.map_err(cannot)?;
            self.started.push(started);
        }
        Ok(Some(target))
    }

    pub(crate) fn new_admin(&mut self) -> Result<Option<Target>, Fatal> {
        self.settings.new_admin.clone().map(|url| self.parse_target(&url)).transpose()
    }

    fn parse_target(&mut self, url: &Text) -> Result<Target, Fatal> {
        self.expand(url)?.parse().map_err(|error: String| self.source.diagnose(&url.error(error)))
    }

    fn expand(&mut self, written: &Text) -> Result<String, Fatal> {
        let expanded = template::expand(written, |name| match name.split_once('.') {
            Some(("env", name)) => template::environment(name),
            Some(("port", name)) => {
                while !self.ports.contains_key(name) {
                    let free = TcpListener::bind("127.0.0.1:0").and_then(|listener| listener.local_addr());
                    let port =
                        free.map_err(|error| ConfigError::new(format!("no port is free: {error}")))?.port();
                    if self.ports.values().all(|&taken| taken != port) {
                        self.ports.insert(name.into(), port);
                    }
                }
                Ok(self.ports[name].to_string())
            }
            _ => template::find(name, &[&self.variables]),
        });
        expanded.map_err(|error| self.source.diagnose(&error))
    }
}

/// A target's process, in a group of its own so that its children stop with it.
struct Started {
    child: Child,
    output: File,
    _scratch: TempDir,
}

impl Started {
    fn spawn(words: &[String], folder: &Path, scratch: TempDir) -> io::Result<Self> {
        let (folder, output) = (std::path::absolute(folder)?, tempfile::tempfile()?);
        // A `phasegate` that was built or installed with this program is found without being on the PATH.
        let beside = std::env::current_exe()?.parent().map(PathBuf::from);
        let path = std::env::var_os("PATH").unwrap_or_default();
        let path =
            std::env::join_paths(beside.into_iter().chain(std::env::split_paths(&path))).unwrap_or(path);
        let program = if words[0].contains('/') { folder.join(&words[0]) } else { words[0].clone().into() };
        let mut command = Command::new(program);
        command.args(&words[1..]).current_dir(folder).env("PATH", path).process_group(0);
        let child =
            command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?;
        Ok(Self { child, output, _scratch: scratch })
    }

    async fn wait_until_ready(&mut self, target: &Target) -> Result<(), String> {
        let deadline = Instant::now() + START_TIMEOUT;
        let cause = loop {
            match self.child.try_wait() {
                Ok(Some(status)) => break format!("it ended with {status}"),
                _ if accepts(target).await => return Ok(()),
                _ if Instant::now() > deadline => {
                    break format!("nothing listens on {target} after {START_TIMEOUT:?}");
                }
                _ => tokio::time::sleep(POLL).await,
            }
        };
        let mut output = Vec::new();
        _ = self.output.rewind().and_then(|()| (&self.output).take(8192).read_to_end(&mut output));
        Err(format!("{cause}\n{}", text(&output).trim_end()))
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let group = Pid::from_child(&self.child);
        _ = kill_process_group(group, Signal::TERM);
        let deadline = Instant::now() + STOP_TIMEOUT;
        while matches!(self.child.try_wait(), Ok(None)) {
            if Instant::now() > deadline {
                _ = kill_process_group(group, Signal::KILL);
            }
            std::thread::sleep(POLL);
        }
    }
}

async fn accepts(target: &Target) -> bool {
    let connecting = tokio::net::TcpStream::connect(target.authority());
    tokio::time::timeout(Duration::from_secs(1), connecting).await.is_ok_and(|connection| connection.is_ok())
}

const POLL: Duration = Duration::from_millis(20);
const START_TIMEOUT: Duration = Duration::from_secs(60);
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
