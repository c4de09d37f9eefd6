//! The limits of this machine that will hurt. The defaults of current distributions draw no warning.

use std::num::NonZero;

use rustix::process::{Resource, getrlimit};

use super::Settings;

/// What this machine would do to `settings`, each with its remedy.
pub fn machine_warnings(settings: &Settings) -> Vec<String> {
    let fixed = &settings.fixed;
    let needs = Needs {
        connections: settings.max_connections,
        own_cpus: if fixed.pin_workers || fixed.busy_poll.is_some() { fixed.workers } else { 0 },
        steers: fixed.steer_by_cpu,
        multipath: fixed.sockets.iter().any(|listener| listener.multipath),
    };
    warnings(&Machine::read(), &needs)
}

/// `None` is no limit, or one that a sandbox hides.
struct Machine {
    /// The hard limit, to which `run` raises the soft one.
    descriptors: Option<u64>,
    backlog: Option<u64>,
    ports: Option<u64>,
    cpus: Option<usize>,
    has_multipath: Option<bool>,
}

struct Needs {
    connections: u64,
    own_cpus: usize,
    steers: bool,
    multipath: bool,
}

impl Machine {
    fn read() -> Self {
        let backlog = sysctl("net/core/somaxconn").map(|[length]| length);
        Self {
            descriptors: getrlimit(Resource::Nofile).maximum,
            backlog,
            ports: sysctl("net/ipv4/ip_local_port_range").map(|[low, high]| (high + 1).saturating_sub(low)),
            cpus: std::thread::available_parallelism().ok().map(NonZero::get),
            has_multipath: backlog.map(|_| sysctl("net/mptcp/enabled") == Some([1])),
        }
    }
}

fn sysctl<const N: usize>(name: &str) -> Option<[u64; N]> {
    let text = std::fs::read_to_string(format!("/proc/sys/{name}")).ok()?;
    text.split_whitespace().map(|word| word.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn warnings(machine: &Machine, needs: &Needs) -> Vec<String> {
    // A client's connection may need another to its upstream, and the process some of its own.
    let wanted = (needs.connections * 2 + 64).max(MIN_DESCRIPTORS);
    let descriptors = machine.descriptors.filter(|&limit| limit < wanted).map(|limit| {
        format!(
            "the limit of {limit} open files is enough for only {} clients; raise it to at least {wanted} \
             with LimitNOFILE= or `ulimit -Hn`",
            limit.saturating_sub(64) / 2
        )
    });
    let backlog = machine.backlog.filter(|&length| length < MIN_BACKLOG).map(|length| {
        format!(
            "net.core.somaxconn is {length}, so a burst of new connections, or those that wait during a restart, \
             will overflow the queue; raise it to at least {MIN_BACKLOG}"
        )
    });
    let ports = machine.ports.filter(|&count| count < MIN_PORTS).map(|count| {
        format!(
            "net.ipv4.ip_local_port_range has only {count} ports, and each connection to a server takes one; \
             widen it to at least {MIN_PORTS}"
        )
    });
    let cpus = machine.cpus.filter(|&count| count < needs.own_cpus).map(|count| {
        let need = match needs.steers {
            true => "steer_by_cpu cannot start without a CPU for each worker",
            false => "workers that are pinned or poll need a CPU each",
        };
        format!("{need}, and there are {} for {count}; lower server.workers", needs.own_cpus)
    });
    let multipath = (needs.multipath && machine.has_multipath == Some(false))
        .then(|| "a listener has multipath = true, and cannot start until net.mptcp.enabled is 1".into());
    [descriptors, backlog, ports, cpus, multipath].into_iter().flatten().collect()
}

const MIN_DESCRIPTORS: u64 = 4096;
const MIN_BACKLOG: u64 = 1024;
const MIN_PORTS: u64 = 10_000;

#[cfg(test)]
mod tests {
    use super::*;

    const JUST_ENOUGH: Machine = Machine {
        descriptors: Some(4096),
        backlog: Some(1024),
        ports: Some(10_000),
        cpus: Some(2),
        has_multipath: Some(true),
    };
    const NEEDS: Needs = Needs { connections: 2016, own_cpus: 2, steers: false, multipath: true };

    #[test]
    fn machine_that_is_just_enough_or_hidden_draws_no_warning() {
        let hidden =
            Machine { descriptors: None, backlog: None, ports: None, cpus: None, has_multipath: None };
        assert_eq!([warnings(&JUST_ENOUGH, &NEEDS), warnings(&hidden, &NEEDS)].concat(), [""; 0]);
    }

    #[test]
    fn each_limit_draws_its_own_warning() {
        let few = || Needs { connections: 1, ..NEEDS };
        for (machine, needs, text) in [
            (Machine { descriptors: Some(1024), ..JUST_ENOUGH }, few(), "only 480 clients"),
            (JUST_ENOUGH, Needs { connections: 2017, ..NEEDS }, "at least 4098"),
            (Machine { backlog: Some(1023), ..JUST_ENOUGH }, NEEDS, "somaxconn is 1023"),
            (Machine { ports: Some(9999), ..JUST_ENOUGH }, NEEDS, "only 9999 ports"),
            (JUST_ENOUGH, Needs { own_cpus: 3, ..NEEDS }, "3 for 2"),
            (JUST_ENOUGH, Needs { own_cpus: 3, steers: true, ..NEEDS }, "steer_by_cpu cannot start"),
            (Machine { has_multipath: Some(false), ..JUST_ENOUGH }, NEEDS, "net.mptcp.enabled"),
        ] {
            let warnings = warnings(&machine, &needs);
            assert!(matches!(&warnings[..], [only] if only.contains(text)), "{text}: {warnings:?}");
        }
    }
}
