//! The pid file of nginx.conf. Once NGINX has gone it names us, so that `nginx -s reload`, which certbot runs, reaches us.

use std::{fs, path::Path};

use phasegate_config::Settings;
use phasegate_telemetry::log;
use rustix::process::Pid;

/// Looks at the file once a second.
#[derive(Default)]
pub(crate) struct Claim {
    /// For how many looks in a row it has named no process.
    vacant_for: u32,
    has_failed: bool,
}

impl Claim {
    pub(crate) fn look(&mut self, settings: &Settings) {
        let Some(path) = path(settings).filter(|_| !self.has_failed) else { return };
        let is_due = match owner(path) {
            Some((pid, name)) => {
                self.vacant_for = 0;
                pid != rustix::process::getpid() && !is_nginx(&name)
            }
            // When NGINX ends, its systemd unit signals whoever the file names. So we let that moment pass.
            None => {
                self.vacant_for += 1;
                self.vacant_for > 2
            }
        };
        if is_due && let Err(error) = fs::write(path, format!("{}\n", std::process::id())) {
            self.has_failed = true;
            log::warn(format_args!("cannot write {}: {error}; `nginx -s` will not reach us", path.display()));
        }
    }
}

pub(crate) fn give_up(settings: &Settings) {
    if let Some(path) = path(settings)
        && owner(path).is_some_and(|(pid, _)| pid == rustix::process::getpid())
    {
        _ = fs::remove_file(path);
    }
}

/// The NGINX that runs the copy which `import` has written.
pub(crate) fn nginx_behind(settings: &Settings) -> Option<Pid> {
    let path = settings.nginx.as_ref()?.process().pid_behind()?;
    owner(&path).filter(|(_, name)| is_nginx(name)).map(|(pid, _)| pid)
}

/// `None` unless we have all of NGINX's addresses, so that it cannot come back by itself.
fn path(settings: &Settings) -> Option<&Path> {
    settings.nginx.as_ref().filter(|nginx| nginx.is_in_place)?.process().pid.as_deref()
}

/// The living process that `path` names, with the name of its program.
fn owner(path: &Path) -> Option<(Pid, String)> {
    let pid: u32 = fs::read_to_string(path).ok()?.trim().parse().ok()?;
    let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
    Some((Pid::from_raw(pid.try_into().ok()?)?, name))
}

fn is_nginx(name: &str) -> bool {
    name.starts_with("nginx") || name.starts_with("openresty")
}
