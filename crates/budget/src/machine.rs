//! Finds how much memory the machine lets this process have.

use std::{fs, path::Path};

use rustix::process::{Resource, getrlimit};

/// The least of the machine's memory, the limits of its cgroups and its rlimits.
pub(crate) fn memory_cap() -> u64 {
    let system = rustix::system::sysinfo();
    let installed = (system.totalram as u128 * u128::from(system.mem_unit)).try_into().unwrap_or(u64::MAX);
    let rlimits = [Resource::Data, Resource::As].map(|resource| getrlimit(resource).current);
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let of_cgroups = cgroup_limit(Path::new("/sys/fs/cgroup"), &membership);
    rlimits.into_iter().chain([of_cgroups]).flatten().fold(installed, u64::min)
}

/// A limit on any group above the process holds for it too. In a container, the top of `mount` is the container's own group.
fn cgroup_limit(mount: &Path, membership: &str) -> Option<u64> {
    let mut limits = Vec::new();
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
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let read =
                |file| fs::read_to_string(mount.join(group).join(file)).ok()?.trim().parse::<u64>().ok();
            limits.extend(files.iter().filter_map(read));
        }
    }
    limits.into_iter().min()
}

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
            memberships.map(|it| cgroup_limit(mount.path(), it)),
            [Some(900), Some(700), Some(500), None]
        );
    }
}
