//! etcd and Redis on loopback.

use std::{
    fs::{self, File},
    io::Write,
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    sync::Mutex,
};

use phasegate_testbed::{Authority, eventually, program};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// A process that can be killed and started again, in the same folder and on the same port.
pub(crate) struct Server {
    pub(crate) port: u16,
    pub(crate) dir: TempDir,
    command: Command,
    child: Option<Child>,
}

impl Server {
    fn new(name: &str, install: &str, port: u16, args: &str) -> Self {
        let (dir, mut command) = (TempDir::new().unwrap(), Command::new(program(name, install)));
        let log = File::create(dir.path().join("log")).unwrap();
        command.args(args.split_whitespace()).current_dir(&dir).stdout(log.try_clone().unwrap()).stderr(log);
        Self { port, dir, command, child: None }
    }

    pub(crate) fn start(&mut self) {
        self.child = Some(self.command.spawn().unwrap());
        eventually("the server listens", || TcpStream::connect(("127.0.0.1", self.port)).ok());
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            _ = child.kill();
            _ = child.wait();
        }
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), signal).unwrap();
    }

    /// Writes `ca.pem`, `own.pem` and `own.key`.
    fn certify(&self, authority: &Authority) {
        let own = authority.issue(&["127.0.0.1"]);
        for (name, text) in [("ca.pem", authority.pem()), ("own.pem", own.cert), ("own.key", own.key)] {
            fs::write(self.dir.path().join(name), text).unwrap();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.dir.path().join("log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- the end of a server's log ---\n{}",
                lines[lines.len().saturating_sub(8)..].join("\n")
            );
        }
    }
}

/// One member.
pub(crate) struct Etcd {
    pub(crate) server: Server,
    pub(crate) url: String,
    /// For each call of `etcdctl`.
    pub(crate) flags: &'static str,
}

impl Etcd {
    pub(crate) fn start() -> Self {
        let [only] = Self::cluster(None);
        only
    }

    /// With an authority, it speaks TLS and demands a client certificate.
    pub(crate) fn cluster<const N: usize>(authority: Option<&Authority>) -> [Self; N] {
        let peers = [(); N].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let all: Vec<_> = peers.iter().enumerate().map(|(name, url)| format!("{name}={url}")).collect();
        let (scheme, tls, flags) = match authority {
            Some(_) => (
                "https",
                "--client-cert-auth --trusted-ca-file ca.pem --cert-file own.pem --key-file own.key",
                "--cacert ca.pem --cert own.pem --key own.key",
            ),
            None => ("http", "", ""),
        };
        let mut members: [Self; N] = std::array::from_fn(|name| {
            let (port, peer) = (free_port(), &peers[name]);
            let url = format!("{scheme}://127.0.0.1:{port}");
            let args = format!(
                "--name {name} --data-dir data --listen-client-urls {url} --advertise-client-urls {url} \
                 --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster {} \
                 --bcrypt-cost 4 {tls}",
                all.join(",")
            );
            let server = Server::new("etcd", "apt-get install etcd-server", port, &args);
            authority.inspect(|authority| server.certify(authority));
            Self { server, url, flags }
        });
        members.iter_mut().for_each(|member| member.server.start());
        members.iter().for_each(|member| _ = member.ctl("endpoint health"));
        members
    }

    /// The `[etcd]` table for it.
    pub(crate) fn table(&self) -> String {
        format!("[etcd]\nendpoints = ['{}']\n", self.url)
    }

    pub(crate) fn put(&self, name: &str, value: impl AsRef<[u8]>) {
        self.run(&["put", &format!("{PREFIX}{name}")], value.as_ref());
    }

    /// Up to 128, in one revision.
    pub(crate) fn put_all(&self, zones: impl Iterator<Item = (String, String)>) {
        let puts: String = zones.map(|(name, value)| format!("put {PREFIX}{name} {value:?}\n")).collect();
        self.run(&["txn"], format!("\n{puts}\n\n").as_bytes());
    }

    pub(crate) fn delete(&self, name: &str) {
        self.run(&["del", &format!("{PREFIX}{name}")], b"");
    }

    pub(crate) fn revision(&self) -> u64 {
        let answer: serde_json::Value = serde_json::from_str(&self.ctl("get any -w json")).unwrap();
        answer["header"]["revision"].as_u64().unwrap()
    }

    pub(crate) fn ctl(&self, line: &str) -> String {
        self.run(&line.split(' ').collect::<Vec<_>>(), b"")
    }

    /// Tries again while there is no leader.
    fn run(&self, args: &[&str], input: &[u8]) -> String {
        eventually(&format!("etcdctl {args:?} succeeds"), || {
            let mut command = Command::new(program("etcdctl", "apt-get install etcd-client"));
            command.args(["--endpoints", &self.url]).args(self.flags.split_whitespace()).args(args);
            let command = command.current_dir(&self.server.dir).stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut child = command.stderr(Stdio::null()).spawn().unwrap();
            _ = child.stdin.take().unwrap().write_all(input);
            let output = child.wait_with_output().unwrap();
            output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into())
        })
    }
}

/// It stores nothing, so it returns empty when it is started again.
pub(crate) struct Redis(pub(crate) Server);

impl Redis {
    /// With an authority, it speaks TLS and demands a client certificate.
    pub(crate) fn start(args: &str, authority: Option<&Authority>) -> Self {
        let port = free_port();
        let tls =
            "--port 0 --tls-ca-cert-file ca.pem --tls-cert-file own.pem --tls-key-file own.key --tls-port";
        let args = format!("--bind 127.0.0.1 {} {port} {args}", authority.map_or("--port", |_| tls));
        let mut server = Server::new("redis-server", "apt-get install redis-server", port, &args);
        authority.inspect(|authority| server.certify(authority));
        server.start();
        Self(server)
    }

    /// The `[redis]` table for it. A busy machine must not pass for a slow Redis.
    pub(crate) fn table(&self) -> String {
        format!("[redis]\nurl = 'redis://127.0.0.1:{}'\ntimeout = '20s'\n", self.0.port)
    }

    pub(crate) fn cli(&self, args: &[&str]) -> String {
        let mut command = Command::new(program("redis-cli", "apt-get install redis-server"));
        let output = command.args(["-h", "127.0.0.1", "-p", &self.0.port.to_string()]).args(args).output();
        String::from_utf8(output.unwrap().stdout).unwrap().trim().into()
    }

    /// Waits until the one counter of `zone` holds `total`, and returns its key.
    #[track_caller]
    pub(crate) fn wait_for_total(&self, zone: &str, total: usize) -> String {
        eventually(&format!("Redis counts {total} for {zone}"), || {
            let key = self.cli(&["keys", &format!("phasegate:{zone}:*")]);
            (self.cli(&["get", &key]) == total.to_string()).then_some(key)
        })
    }
}

/// Neither server takes port 0: etcd's gateway dials the port that it was given. These ports are below the
/// ones that the kernel hands out, so none is taken while its server is down.
pub(crate) fn free_port() -> u16 {
    static GIVEN: Mutex<Vec<u16>> = Mutex::new(Vec::new());
    let mut given = GIVEN.lock().unwrap();
    let is_free = |port: &u16| !given.contains(port) && TcpListener::bind(("127.0.0.1", *port)).is_ok();
    let port = std::iter::repeat_with(|| fastrand::u16(10_000..30_000)).find(is_free).unwrap();
    given.push(port);
    port
}

const PREFIX: &str = "/phasegate/zones/";
