//! Plumbing: configs, an origin that tells what it sees, CPUs and namespaces.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    os::fd::OwnedFd,
    process::Command,
    thread,
};

use phasegate_testbed::{Connection, Proxy, Ran, Site, program};
use rustix::{
    net::sockopt::socket_incoming_cpu,
    thread::{CpuSet, sched_getaffinity},
};

use crate::binary;

/// The listener `http`, and a zone that sends every host to `url`, each table with the keys given for it.
pub(crate) fn config(url: &str, server: &str, listener: &str, upstream: &str) -> String {
    format!(
        "[server]\n{server}\n\
         [[listeners]]\nname = 'http'\naddress = '127.0.0.1:0'\n{listener}\n\
         [upstreams.app]\nservers = ['{url}']\nkeepalive_timeout = '1h'\n{upstream}\n\
         [zones.shop]\nhosts = ['*']\nupstream = 'app'\n"
    )
}

/// Returns once it takes commands.
pub(crate) fn start(config: &str) -> Proxy {
    let proxy = Proxy::start(binary(), config);
    proxy.status();
    proxy
}

/// Starts it on one socket, passed as systemd does.
pub(crate) fn start_activated(config: &str) -> Proxy {
    let site = Site::new(binary(), config);
    let script =
        "LISTEN_PID=$$ LISTEN_FDS=1 LISTEN_FDNAMES=http exec \"$0\" run -c phasegate.toml 3<&0 </dev/null";
    let mut command = Command::new("sh");
    command.args(["-c", script]).arg(binary()).current_dir(site.path(""));
    command.stdin(OwnedFd::from(TcpListener::bind("127.0.0.1:0").unwrap()));
    site.start_with(command)
}

/// Writes `config`, and runs `reload` or `restart`.
pub(crate) fn apply(proxy: &Proxy, verb: &str, config: &str) -> Ran {
    proxy.write("phasegate.toml", config).cli(verb, &[])
}

#[track_caller]
pub(crate) fn assert_ran(ran: &Ran, code: i32, stderr: &str) {
    assert!(ran.code == code && ran.stderr.contains(stderr), "{stderr}: {ran:?}");
}

/// Starts an origin that answers with what it knows of the connection, and returns its URL. It tells the
/// peer's address for `/ip`, and the CPU that sent the request for `/cpu`. For `/worker` it tells the peer's port:
/// each worker has a pool of its own, so while requests come one at a time, that stands for the worker.
pub(crate) fn telling_origin() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| _ = thread::spawn(|| tell(stream)))
    });
    url
}

fn tell(stream: TcpStream) {
    let (peer, mut connection) = (stream.peer_addr().unwrap(), Connection::tcp(stream));
    while let Ok(request) = connection.try_request() {
        let body = match request.target() {
            "/ip" => peer.ip().to_string(),
            "/cpu" => socket_incoming_cpu(&*connection.stream()).unwrap().to_string(),
            _ => peer.port().to_string(),
        };
        connection.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()));
    }
}

/// The CPUs that a thread may use; this one, unless named.
pub(crate) fn cpus_of(thread: Option<i32>) -> Vec<usize> {
    let mask = sched_getaffinity(thread.and_then(rustix::process::Pid::from_raw)).unwrap_or_default();
    (0..CpuSet::MAX_CPU).filter(|&cpu| mask.is_set(cpu)).collect()
}

/// Runs `work` on a thread that, with any process that it starts, may use only `cpus`.
pub(crate) fn on_cpus<T: Send>(cpus: &[usize], work: impl FnOnce() -> T + Send) -> T {
    let mut mask = CpuSet::new();
    cpus.iter().for_each(|&cpu| mask.set(cpu));
    let confined = || {
        rustix::thread::sched_setaffinity(None, &mask).unwrap();
        work()
    };
    thread::scope(|scope| scope.spawn(confined).join().unwrap())
}

pub(crate) fn two_cpus() -> [usize; 2] {
    *cpus_of(None).first_chunk().expect("this test needs two CPUs")
}

/// The name and id of each thread of the current generation.
pub(crate) fn threads(proxy: &Proxy) -> Vec<(String, i32)> {
    let tasks = fs::read_dir(format!("/proc/{}/task", proxy.status()["pid"])).unwrap().flatten();
    let describe = |task: fs::DirEntry| {
        let name = fs::read_to_string(task.path().join("comm")).ok()?;
        Some((name.trim().to_owned(), task.file_name().to_str()?.parse().ok()?))
    };
    tasks.filter_map(describe).collect()
}

pub(crate) fn ss(arguments: &str) -> String {
    let output = Command::new(program("ss", "apt-get install iproute2")).args(arguments.split(' ')).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

/// Runs the calling test again in a network namespace of its own, which has these settings.
pub(crate) fn with_sysctls(settings: &[(&str, &str)], test: impl FnOnce()) {
    let namespace = fs::read_link("/proc/self/ns/net").unwrap();
    if let Some(outer) = std::env::var_os("OUTER_NETWORK") {
        assert_ne!(namespace, outer);
        let mut ip = Command::new(program("ip", "apt-get install iproute2"));
        assert!(ip.args(["link", "set", "lo", "up"]).status().unwrap().success());
        for (name, value) in settings {
            assert!(name.starts_with("net."), "{name} would change the whole machine");
            fs::write(format!("/proc/sys/{}", name.replace('.', "/")), value).unwrap();
        }
        return test();
    }
    let mut command = Command::new(program("unshare", "apt-get install util-linux"));
    command.args(["--net", "--map-root-user"]).arg(std::env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]).env("OUTER_NETWORK", namespace);
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}
