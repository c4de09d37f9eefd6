//! The folder `PLAN.state`: the state, copies of old configs, the lock, and requests to the lock's holder.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, ErrorKind},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use phasegate_config_reader::{Outlasts, replace};
use serde_json::{Value, json};

use crate::{
    plan::{digest, real_path},
    state::{State, VERSION},
};

pub(crate) struct Store {
    dir: PathBuf,
}

/// The right to change instances and the state. The kernel takes it from a process that dies.
pub(crate) struct Lock {
    _file: File,
}

/// Each is a file, and so outlives both the process that asks and the one that is asked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Request {
    Abort,
    Pause,
}

impl Store {
    pub(crate) fn of(plan: &Path) -> Self {
        let mut dir = real_path(plan).into_os_string();
        dir.push(".state");
        Self { dir: dir.into() }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub(crate) fn plan_dir(&self) -> PathBuf {
        self.dir.with_file_name("")
    }

    /// Waits a moment, as [`Self::is_locked`] holds the lock for one.
    pub(crate) fn try_lock(&self) -> Result<Option<Lock>, String> {
        let (file, started) = (self.lock_file()?, Instant::now());
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(Lock { _file: file })),
                Err(TryLockError::WouldBlock) if started.elapsed() > Duration::from_millis(500) => {
                    return Ok(None);
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
                Err(TryLockError::Error(error)) => return Err(self.failure("lock", &error)),
            }
        }
    }

    pub(crate) fn wait_for_lock(&self) -> Result<Lock, String> {
        let file = self.lock_file()?;
        file.lock().map_err(|error| self.failure("lock", &error))?;
        Ok(Lock { _file: file })
    }

    pub(crate) fn is_locked(&self) -> bool {
        File::open(self.path("lock")).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    fn lock_file(&self) -> Result<File, String> {
        // Configs may hold secrets.
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&self.dir);
        made.and_then(|()| File::open(self.plan_dir())?.sync_all())
            .and_then(|()| File::options().create(true).append(true).open(self.path("lock")))
            .map_err(|error| self.failure("lock", &error))
    }

    pub(crate) fn load(&self) -> Result<Option<State>, String> {
        let bytes = match fs::read(self.path(STATE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| self.failure(STATE, &error))?,
        };
        let path = self.path(STATE).display().to_string();
        let damaged =
            |error| format!("{path} is damaged: {error}; check the instances by hand, then `reset`");
        let value: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if value["version"] != VERSION {
            let found = value["version"].to_string();
            return Err(format!(
                "{path} has format {found}, and this build reads {VERSION}; use the one that wrote it"
            ));
        }
        serde_json::from_value(value).map(Some).map_err(damaged)
    }

    pub(crate) fn save(&self, state: &State) -> Result<(), String> {
        self.write(STATE, format!("{:#}\n", json!(state)).as_bytes())
    }

    /// Moves the state aside, where it still says what each instance had before.
    pub(crate) fn retire(&self) -> Result<(), String> {
        match fs::rename(self.path(STATE), self.path("previous.json")) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(self.failure(STATE, &error)),
            _ => [Request::Abort, Request::Pause].into_iter().try_for_each(|it| self.withdraw(it)),
        }
    }

    /// Keeps a copy of a config, and returns its name.
    pub(crate) fn keep(&self, config: &[u8]) -> Result<String, String> {
        let name = digest(config);
        self.write(&format!("{name}.toml"), config).map(|()| name)
    }

    pub(crate) fn kept(&self, name: &str) -> Result<Vec<u8>, String> {
        let file = format!("{name}.toml");
        let config = fs::read(self.path(&file)).map_err(|error| self.failure(&file, &error))?;
        if digest(&config) != name {
            return Err(format!("{} is not the config that was saved there", self.path(&file).display()));
        }
        Ok(config)
    }

    pub(crate) fn ask(&self, request: Request) -> Result<(), String> {
        self.write(request.file(), b"")
    }

    pub(crate) fn request(&self) -> Option<Request> {
        [Request::Abort, Request::Pause].into_iter().find(|request| self.path(request.file()).exists())
    }

    pub(crate) fn withdraw(&self, request: Request) -> Result<(), String> {
        match fs::remove_file(self.path(request.file())) {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(self.failure(request.file(), &error)),
            _ => Ok(()),
        }
    }

    /// A crash or a power cut leaves the old file or the new one.
    fn write(&self, name: &str, bytes: &[u8]) -> Result<(), String> {
        replace(&self.path(name), 0o600, Outlasts::PowerCut, |file| file.write_all(bytes))
            .map_err(|error| self.failure(name, &error))
    }

    fn failure(&self, name: &str, error: &io::Error) -> String {
        format!("cannot use {}: {error}", self.path(name).display())
    }
}

impl Request {
    fn file(self) -> &'static str {
        match self {
            Self::Abort => "abort",
            Self::Pause => "pause",
        }
    }
}

const STATE: &str = "state.json";
