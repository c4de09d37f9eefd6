//! Changes one instance, and changes it back. Each method may be called again after it was cut short.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    plan::{Access, Change, digest},
    shell::{Shell, print_bytes, quote},
    state::{Before, OldConfig},
    store::Store,
};

pub(crate) struct Instance<'a> {
    pub(crate) access: &'a Access,
    pub(crate) shell: &'a Shell,
}

pub(crate) enum Trouble {
    /// The change is at fault.
    Failed(String),
    /// Nothing is known about the change.
    Unknown(String),
}

/// What `phasegate status --json` says.
#[derive(Deserialize)]
pub(crate) struct Running {
    pid: u32,
    generation: u64,
    binary: String,
    #[serde(default)]
    restarting: bool,
    #[serde(default)]
    holding: Value,
}

#[derive(Deserialize)]
struct Cohort {
    share: f64,
    is_overridden: bool,
}

impl Instance<'_> {
    /// Looks, without changing anything, for a reason why `change` could not be made and then undone.
    pub(crate) fn vet(&self, change: &Change) -> Result<(), String> {
        let (name, running) = (&self.access.name, self.running()?);
        match change {
            Change::Share { cohort, .. } => self.cohort(cohort).map(drop)?,
            Change::Release { binary, config, needs_restart } => {
                if binary.as_ref() == Some(&running.binary) {
                    return Err(format!(
                        "{name} already runs {}, so there would be nothing to go back to; give each build its own path",
                        running.binary
                    ));
                }
                if let Some(relative) = binary.as_ref().filter(|binary| !binary.starts_with('/')) {
                    return Err(format!("the binary {relative:?} must be an absolute path on {name}"));
                }
                for binary in binary.iter().chain(needs_restart.then_some(&running.binary)) {
                    let script = format!("test -f {0} && test -x {0}", quote(binary));
                    self.sh(&format!("find the program {binary}"), &script)?;
                }
                if config.is_some() {
                    self.config()?;
                }
            }
        }
        Ok(())
    }

    /// Checks the config and the binary that each of `changes` would leave together, and installs none of them.
    pub(crate) fn rehearse(&self, changes: &[(&str, &Change)]) -> Result<(), String> {
        let mut binary = self.running()?.binary;
        let mut config = self.config()?;
        let known_errors = self.errors(&config, &binary)?;
        let mut has_new_config = false;
        for &(stage, change) in changes {
            let in_stage = |why: String| format!("{stage}: {why}");
            match change {
                // A config of an earlier stage may bring the cohort.
                Change::Share { .. } if has_new_config => {}
                Change::Share { cohort, .. } => self.cohort(cohort).map(drop).map_err(in_stage)?,
                Change::Release { binary: new_binary, config: new_config, .. } => {
                    has_new_config |= new_config.is_some();
                    binary = new_binary.clone().unwrap_or(binary);
                    config = new_config.clone().unwrap_or(config);
                    self.try_config(&config, &binary).map_err(|trouble| in_stage(trouble.into()))?;
                    let errors = self.errors(&config, &binary)?;
                    if errors.len() > known_errors.len() {
                        let error = errors.iter().find(|it| !known_errors.contains(it)).unwrap_or(&errors[0]);
                        let name = &self.access.name;
                        return Err(in_stage(format!(
                            "the change breaks a zone on {name}: {}",
                            error.trim_end()
                        )));
                    }
                }
            }
        }
        Ok(())
    }

    /// Notes what `change` would replace.
    pub(crate) fn record(&self, change: &Change, store: &Store) -> Result<Before, String> {
        let running = self.running()?;
        Ok(match change {
            Change::Share { cohort, .. } => {
                let Cohort { share, is_overridden } = self.cohort(cohort)?;
                Before::Share { cohort: cohort.clone(), percent: share, is_overridden }
            }
            Change::Release { config, needs_restart, .. } => {
                let config = match config {
                    Some(new) => {
                        Some(OldConfig { copy: store.keep(&self.config()?)?, successor: digest(new) })
                    }
                    None => None,
                };
                let broken_zones = running.broken_zones();
                Before::Release {
                    binary: running.binary,
                    config,
                    needs_restart: *needs_restart,
                    broken_zones,
                }
            }
        })
    }

    pub(crate) fn apply(&self, change: &Change, before: &Before) -> Result<(), Trouble> {
        let running = self.running()?;
        match change {
            Change::Share { cohort, percent } => {
                self.phasegate("cohort", &[cohort, &percent.to_string()]).map(drop)?
            }
            Change::Release { binary, config, needs_restart } => {
                let target = binary.as_ref().unwrap_or(&running.binary);
                if let Some(config) = config {
                    self.try_config(config, target)?;
                    self.install(config)?;
                }
                if !needs_restart {
                    self.reload()?;
                } else if binary.as_ref() != Some(&running.binary) {
                    self.phasegate("restart", &["--binary", target])?;
                }
            }
        }
        let broken = self.confirm(change)?.broken_zones();
        let Before::Release { broken_zones, .. } = before else { return Ok(()) };
        match broken.iter().find(|zone| !broken_zones.contains(zone)) {
            Some(zone) => {
                Err(Trouble::Failed(format!("the change breaks the zone {zone} on {}", self.access.name)))
            }
            None => Ok(()),
        }
    }

    /// Sees that the instance is serving, and has the change.
    pub(crate) fn confirm(&self, change: &Change) -> Result<Running, Trouble> {
        let running = self.running()?;
        let has_it = match change {
            Change::Share { cohort, percent } => is_same_share(self.cohort(cohort)?.share, *percent),
            Change::Release { binary, config, .. } => {
                binary.as_ref().is_none_or(|binary| Path::new(binary) == Path::new(&running.binary))
                    && (config.is_none() || *config == Some(self.config()?))
            }
        };
        if !has_it {
            return Err(Trouble::Failed(format!("{} no longer has the change ({change})", self.access.name)));
        }
        Ok(running)
    }

    /// Puts back what was recorded, and then reads it back.
    pub(crate) fn undo(&self, before: &Before, store: &Store) -> Result<(), String> {
        let is_back = match before {
            Before::Share { cohort, percent, is_overridden } => {
                self.running()?;
                let share = if *is_overridden { percent.to_string() } else { "--reset".into() };
                self.phasegate("cohort", &[cohort, &share])?;
                let now = self.cohort(cohort)?;
                now.is_overridden == *is_overridden && (!is_overridden || is_same_share(now.share, *percent))
            }
            Before::Release { binary, config, needs_restart, .. } => {
                // The file comes first: an instance that is down needs it to start again.
                let old = config.as_ref().map(|config| self.restore(config, store)).transpose()?;
                if self.running()?.binary != *binary || (*needs_restart && old.is_some()) {
                    self.phasegate("restart", &["--binary", binary])?;
                } else if old.is_some() {
                    self.reload()?;
                }
                self.running()?.binary == *binary && (old.is_none() || old == Some(self.config()?))
            }
        };
        if is_back { Ok(()) } else { Err(format!("{} is still not as it was", self.access.name)) }
    }

    /// Waits out a restart that is under way. The change is blamed only if the host answers and no process does.
    pub(crate) fn running(&self) -> Result<Running, Trouble> {
        let started = Instant::now();
        loop {
            let output = self.shell.run(self.access, &self.command("status", &["--json"]))?;
            if output.code != Some(0) {
                let why = format!("{} gives no status: {}", self.access.name, output.stderr);
                let is_down = output.stderr.contains("cannot reach the control socket");
                return Err(if is_down { Trouble::Failed(why) } else { Trouble::Unknown(why) });
            }
            let running: Running = self.parse(&output.stdout)?;
            if !running.restarting {
                return Ok(running);
            } else if started.elapsed() > self.shell.timeout {
                return Err(format!("{} is in a restart that does not end", self.access.name).into());
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn cohort(&self, name: &str) -> Result<Cohort, String> {
        let mut all: std::collections::BTreeMap<String, Cohort> =
            self.parse(&self.phasegate("cohort", &["--json"])?)?;
        all.remove(name).ok_or_else(|| format!("{} has no cohort named {name:?}", self.access.name))
    }

    fn config(&self) -> Result<Vec<u8>, String> {
        Ok(self.sh("read the config", &format!("cat -- {}", quote(&self.access.config)))?)
    }

    /// So that no crash can find a wrong config in the place of the real one.
    fn try_config(&self, config: &[u8], binary: &str) -> Result<(), Trouble> {
        let (binary, phasegate) = (quote(binary), quote(&self.access.phasegate));
        let script = format!(
            "{binary} check -c \"$copy\" --main-only || exit\n\
             {phasegate} status -c \"$copy\" >/dev/null || {{ echo 'a rollout cannot move server.control' >&2; exit 1; }}"
        );
        self.sh("accept the new config", &self.with_copy(config, &script)).map(drop)
    }

    /// What `check` finds wrong. Once the main file is known to be right, that is in the zones' own files.
    fn errors(&self, config: &[u8], binary: &str) -> Result<Vec<String>, Trouble> {
        let script = format!("{} check -c \"$copy\" 2>&1; true", quote(binary));
        let said = self.sh("check the zone files", &self.with_copy(config, &script))?;
        Ok(format!("\n{}", String::from_utf8_lossy(&said))
            .split("\nerror: ")
            .skip(1)
            .map(Into::into)
            .collect())
    }

    /// A script that runs `script` while `$copy` holds `config`. The copy lies beside the real file and has the same
    /// stem, and thus the same relative paths and default control socket.
    fn with_copy(&self, config: &[u8], script: &str) -> String {
        let copy = Path::new(&self.access.config).with_extension("flamingo-incoming");
        format!(
            "copy={}; trap 'rm -f -- \"$copy\"' EXIT\n(umask 077; {} >\"$copy\") || exit 2\n{script}",
            quote(&copy.to_string_lossy()),
            print_bytes(config)
        )
    }

    /// Replaces the file in one step, and keeps its owner, its mode and any link to it.
    fn install(&self, config: &[u8]) -> Result<(), String> {
        let script = format!(
            "file=$(readlink -f -- {}) && next=\"$file.flamingo-next\" && cp -p -- \"$file\" \"$next\" && {} >\"$next\" &&\n\
             sync \"$next\" && mv -f -- \"$next\" \"$file\" && sync \"${{file%/*}}/\"",
            quote(&self.access.config),
            print_bytes(config)
        );
        Ok(self.sh("write the config", &script).map(drop)?)
    }

    /// Someone's edit since the change is set aside, and not lost.
    fn restore(&self, config: &OldConfig, store: &Store) -> Result<Vec<u8>, String> {
        let (old, present) = (store.kept(&config.copy)?, self.config()?);
        if present != old {
            if digest(&present) != config.successor {
                let script = format!(
                    "file={}; copy=\"$file.edited\"; count=1\n\
                     while test -e \"$copy\"; do count=$((count + 1)); copy=\"$file.edited.$count\"; done\n\
                     cp -p -- \"$file\" \"$copy\"",
                    quote(&self.access.config)
                );
                self.sh("keep the edited config", &script)?;
            }
            self.install(&old)?;
        }
        Ok(old)
    }

    /// A reload that applies the file still exits with 1 if some tenant's zone is wrong.
    fn reload(&self) -> Result<(), Trouble> {
        let reload = self.command("reload", &[]);
        let script = format!("said=$({reload}); code=$?; case $said in reloaded*) ;; *) exit $code ;; esac");
        self.sh("reload", &script).map(drop)
    }

    fn phasegate(&self, verb: &str, args: &[&str]) -> Result<Vec<u8>, Trouble> {
        self.sh(&format!("run `phasegate {verb}`"), &self.command(verb, args))
    }

    fn command(&self, verb: &str, args: &[&str]) -> String {
        let words = [&self.access.phasegate, verb, "-c", &self.access.config];
        Vec::from_iter(words.iter().chain(args).map(|word| quote(word))).join(" ")
    }

    fn sh(&self, purpose: &str, script: &str) -> Result<Vec<u8>, Trouble> {
        let output = self.shell.run(self.access, script)?;
        let colon = if output.stderr.is_empty() { "" } else { ": " };
        let why = format!("{} could not {purpose}{colon}{}", self.access.name, output.stderr);
        match output.code {
            Some(0) => Ok(output.stdout),
            Some(1) => Err(Trouble::Failed(why)),
            _ => Err(Trouble::Unknown(why)),
        }
    }

    fn parse<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T, String> {
        serde_json::from_slice(json)
            .map_err(|error| format!("unreadable answer from {}: {error}", self.access.name))
    }
}

impl Running {
    /// A hand-over raises the generation. A supervisor's fresh start after a crash does not.
    pub(crate) fn has_crashed_since(&self, earlier: &Self) -> bool {
        self.pid != earlier.pid && self.generation <= earlier.generation
    }

    fn broken_zones(&self) -> Vec<String> {
        serde_json::from_value(self.holding["broken_zone_names"].clone()).unwrap_or_default()
    }
}

/// An instance keeps a share to a hundredth of a percent.
fn is_same_share(one: f64, other: f64) -> bool {
    (one - other).abs() < 0.01
}

impl From<String> for Trouble {
    fn from(why: String) -> Self {
        Self::Unknown(why)
    }
}

impl From<Trouble> for String {
    fn from((Trouble::Failed(why) | Trouble::Unknown(why)): Trouble) -> Self {
        why
    }
}
