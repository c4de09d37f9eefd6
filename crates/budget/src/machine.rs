//! Finds how much memory the machine lets this process have.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustix::process::{Resource, getrlimit};

pub(crate) struct Machine {
    /// The least of its memory, the limits of the process's cgroups and its rlimits.
    pub(crate) cap: u64,
    installed: u64,
    /// The one with the least limit, if that is below the machine's memory.
    cgroup: Option<Cgroup>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cgroup {
    limit: u64,
    folder: PathBuf,
}

impl Machine {
    pub(crate) fn read() -> Self {
        let system = rustix::system::sysinfo();
        let installed =
            (system.totalram as u128 * u128::from(system.mem_unit)).try_into().unwrap_or(u64::MAX);
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let cgroup =
            Cgroup::tightest(Path::new("/sys/fs/cgroup"), &membership).filter(|it| it.limit < installed);
        let rlimits = [Resource::Data, Resource::As].map(|resource| getrlimit(resource).current);
        let limits = rlimits.into_iter().flatten().chain(cgroup.iter().map(|it| it.limit));
        Self { cap: limits.fold(installed, u64::min), installed, cgroup }
    }

    /// The memory that it shares with other processes, and how much of that can still be had.
    pub(crate) fn size_and_free(&self) -> Option<(u64, u64)> {
        if let Some(cgroup) = &self.cgroup {
            return Some((cgroup.limit, cgroup.limit.saturating_sub(cgroup.used()?)));
        }
        let figures = fs::read_to_string("/proc/meminfo").ok()?;
        let kib: u64 = figures.split_once("MemAvailable:")?.1.split_whitespace().next()?.parse().ok()?;
        Some((self.installed, kib * 1024))
    }
}

impl Cgroup {
    /// A limit on any group above the process holds for it too. In a container, the top of `mount` is the container's own group.
    fn tightest(mount: &Path, membership: &str) -> Option<Self> {
        let mut limited = Vec::new();
        for line in membership.lines() {
            let Some((controllers, group)) = line.split_once(':').and_then(|(_, rest)| rest.split_once(':'))
            else {
                continue;
            };
            let (mount, files): (_, &[&str]) = match controllers {
                "" => (mount.into(), &["memory.max", "memory.high"]),
                _ if controllers.split(',').any(|it| it == "memory") => {
                    (mount.join("memory"), &["memory.limit_in_bytes"])
                }
                _ => continue,
            };
            for folder in Path::new(group.trim_start_matches('/')).ancestors().map(|group| mount.join(group))
            {
                let read = |file| fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok();
                limited.extend(
                    files.iter().filter_map(read).map(|limit| Self { limit, folder: folder.clone() }),
                );
            }
        }
        limited.into_iter().min()
    }

    /// What all its processes use that the kernel cannot take back.
    fn used(&self) -> Option<u64> {
        let figures = fs::read_to_string(self.folder.join("memory.stat")).ok()?;
        let counted = figures
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter(|(name, _)| UNRECLAIMABLE.contains(name));
        counted.map(|(_, bytes)| bytes.parse::<u64>().ok()).sum()
    }
}

/// In version 2, and in version 1.
const UNRECLAIMABLE: [&str; 3] = ["anon", "sock", "total_rss"];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_above_the_process_holds_in_either_version_of_cgroups() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("system.slice/memory.max", "900\n"),
            ("system.slice/proxy/memory.max", "max\n"),
            ("system.slice/soft/memory.high", "700\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
        ] {
            let path = mount.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, limit).unwrap();
        }
        let memberships =
            ["0::/system.slice/proxy", "0::/system.slice/soft", "4:memory:/docker/1f\n0::/", "0::/"];
        assert_eq!(
            memberships.map(|it| Cgroup::tightest(mount.path(), it).map(|it| it.limit)),
            [Some(900), Some(700), Some(500), None]
        );
    }
}
