//! The user of nginx.conf. Workers act as that user, so they serve nothing that NGINX's could not read.
//!
//! The kernel keeps an identity for each thread, and a new thread inherits its maker's. The main thread stays root, and so
//! can read keys, open logs and start a successor.

use std::{
    ffi::CString,
    fs, io,
    os::unix::fs::{DirBuilderExt, lchown},
    path::Path,
};

use nix::unistd::{Group, User, getgrouplist};
use phasegate_config::Settings;
use rustix::{
    process::{Gid, Uid, geteuid},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};

#[derive(Clone)]
pub(crate) struct Account {
    user: Uid,
    group: Gid,
    groups: Vec<Gid>,
}

impl Account {
    /// `None` if the workers stay who we are. As in NGINX, only root changes user.
    pub(crate) fn of_workers(settings: &Settings) -> io::Result<Option<Self>> {
        let Some((name, group)) = settings.fixed.user.as_ref().filter(|_| geteuid().is_root()) else {
            return Ok(None);
        };
        let unknown =
            |kind, name| io::Error::other(format!("nginx.conf's `user`: there is no {kind} {name:?}"));
        let user = User::from_name(name)?.ok_or_else(|| unknown("user", name))?;
        let group = match group {
            Some(group) => Group::from_name(group)?.ok_or_else(|| unknown("group", group))?.gid,
            None => Group::from_name(name)?.map_or(user.gid, |group| group.gid),
        };
        let groups = getgrouplist(&CString::new(name.as_str())?, group)?;
        Ok(Some(Self {
            user: Uid::from_raw(user.uid.as_raw()),
            group: Gid::from_raw(group.as_raw()),
            groups: groups.iter().map(|group| Gid::from_raw(group.as_raw())).collect(),
        }))
    }

    /// The calling thread becomes this user, for good.
    pub(crate) fn enter(&self) -> io::Result<()> {
        if geteuid() != self.user {
            set_thread_groups(&self.groups)?;
            set_thread_res_gid(self.group, self.group, self.group)?;
            set_thread_res_uid(self.user, self.user, self.user)?;
        }
        Ok(())
    }

    /// Makes a folder that is this user's alone. One that exists is left as it is.
    pub(crate) fn make_folder(&self, path: &Path) -> io::Result<()> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        match fs::DirBuilder::new().mode(0o700).create(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            made => made.and_then(|()| lchown(path, Some(self.user.as_raw()), Some(self.group.as_raw()))),
        }
    }

    /// Enters it, and checks that it can do a worker's job.
    pub(crate) fn enter_as_worker(&self, settings: &Settings) -> io::Result<()> {
        self.enter()?;
        match settings.spool.create_file() {
            Err(error) if settings.spool.disk > 0 && error.kind() == io::ErrorKind::PermissionDenied => {
                let folder = settings.spool.folder.display();
                Err(io::Error::other(format!(
                    "nginx.conf's `user` cannot spool large bodies in {folder}; under [spool], name a folder that it can write to"
                )))
            }
            _ => Ok(()),
        }
    }
}
