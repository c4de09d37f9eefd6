//! Plumbing: configs, origins, TLS and processes.

use std::{
    fs,
    net::{SocketAddr, TcpStream},
    os::unix::fs::PermissionsExt,
    process::Command,
    sync::Arc,
};

use phasegate_testbed::{Authority, Connection, Message, Origin, PATIENCE, Proxy, Ran, Site, eventually};
use rustix::process::{Pid, Signal, kill_process};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::Value;

use crate::binary;

pub(crate) const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Two workers, the listener `http`, and the zone `shop` that sends every host to `origin`. `server_keys` go in
/// `[server]`, and `rest` follows the keys of `[zones.shop]`.
pub(crate) fn site(origin: &Origin, server_keys: &str, rest: &str) -> Site {
    let url = origin.url();
    let config = format!(
        "[server]\nworkers = 2\nadmin = '127.0.0.1:0'\n{server_keys}\n\
         [[listeners]]\nname = 'http'\naddress = '127.0.0.1:0'\n\
         [upstreams.app]\nservers = ['{url}']\nzones = ['*']\nbuffer_requests = false\n\
         [zones.shop]\nhosts = ['*']\nupstream = 'app'\n{rest}\n"
    );
    Site::new(binary(), &config)
}

/// Returns once the first generation takes commands.
pub(crate) fn start(site: Site) -> Proxy {
    let proxy = site.start();
    proxy.status();
    proxy
}

/// Answers each request with its body.
pub(crate) fn echo(origin: Origin) -> Origin {
    origin.answering(|request| {
        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{}", request.body.len(), request.text())
    })
}

pub(crate) fn post(body: &str) -> String {
    format!("POST / HTTP/1.1\r\nHost: shop.example\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

/// An upgraded connection, by both of its ends.
pub(crate) struct WebSocket {
    pub(crate) client: Connection,
    upstream: Connection,
}

impl WebSocket {
    pub(crate) fn open(mut client: Connection, origin: &Origin) -> Self {
        let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
        client.send(format!("GET /chat HTTP/1.1\r\nHost: shop.example\r\n{upgrade}"));
        let mut upstream = origin.accept();
        upstream.request();
        upstream.send(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}"));
        assert_eq!(client.head().status(), 101);
        Self { client, upstream }
    }

    #[track_caller]
    pub(crate) fn assert_works(&mut self) {
        self.client.send(b"\x81\x82\0\0\0\0hi");
        assert_eq!(self.upstream.bytes(8), b"\x81\x82\0\0\0\0hi");
        self.upstream.send(b"\x81\x02ho");
        assert_eq!(self.client.bytes(4), b"\x81\x02ho");
    }
}

/// What an operator does to the files.
pub(crate) trait Files {
    fn edit(&self, from: &str, to: &str);
    /// Writes a shell script, in which `real` runs the binary under test. Returns its path.
    fn script(&self, name: &str, body: &str) -> String;
    /// Gives [`HTTPS`] its files, and returns a client that trusts only them.
    fn issue_certificate(&self) -> Tls;
}

impl Files for Site {
    #[track_caller]
    fn edit(&self, from: &str, to: &str) {
        let text = fs::read_to_string(self.path("phasegate.toml")).unwrap();
        assert!(text.contains(from), "{text}");
        self.write("phasegate.toml", text.replacen(from, to, 1));
    }

    fn script(&self, name: &str, body: &str) -> String {
        self.write(name, format!("#!/bin/sh\nreal() {{ exec '{}' \"$@\"; }}\n{body}\n", binary().display()));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
        self.path(name).display().to_string()
    }

    fn issue_certificate(&self) -> Tls {
        let authority = Authority::new("test");
        let identity = authority.issue(&["shop.example"]);
        self.write("shop.pem", identity.cert).write("shop.key", identity.key);
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.pem().as_bytes()).unwrap()).unwrap();
        let builder =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        Tls(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
    }
}

pub(crate) const HTTPS: &str = "[[listeners]]\nname = 'https'\naddress = '127.0.0.1:0'\n\
                                certificates = [{ cert = 'shop.pem', key = 'shop.key' }]\n";

#[derive(Clone)]
pub(crate) struct Tls(Arc<ClientConfig>);

impl Tls {
    /// The handshake begins with the first write.
    pub(crate) fn connect(
        &self,
        address: SocketAddr,
    ) -> Connection<StreamOwned<ClientConnection, TcpStream>> {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let session = ClientConnection::new(self.0.clone(), "shop.example".try_into().unwrap()).unwrap();
        Connection::over(StreamOwned::new(session, socket))
    }
}

/// What an operator asks of the running proxy.
pub(crate) trait Operate {
    /// Must succeed. Returns the new pid.
    fn restart(&self) -> u32;
    /// Must succeed. Returns what it printed.
    fn reload(&self) -> String;
    fn pid(&self) -> u32;
    fn draining(&self) -> Vec<Value>;
    fn get(&self, host: &str, target: &str) -> Message;
    fn wait_for_connections(&self, count: u64);
}

impl Operate for Proxy {
    #[track_caller]
    fn restart(&self) -> u32 {
        let printed = succeeded(self.cli("restart", &[]));
        printed.strip_prefix("restarted: pid ").unwrap().split(',').next().unwrap().parse().unwrap()
    }

    #[track_caller]
    fn reload(&self) -> String {
        succeeded(self.cli("reload", &[]))
    }

    fn pid(&self) -> u32 {
        self.status()["pid"].as_u64().unwrap() as u32
    }

    fn draining(&self) -> Vec<Value> {
        self.status()["draining"].as_array().unwrap().clone()
    }

    #[track_caller]
    fn get(&self, host: &str, target: &str) -> Message {
        self.connect().get(host, target)
    }

    #[track_caller]
    fn wait_for_connections(&self, count: u64) {
        until("the connections are counted", || self.status()["holding"]["connections"] == count);
    }
}

#[track_caller]
pub(crate) fn succeeded(ran: Ran) -> String {
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.stdout
}

#[track_caller]
pub(crate) fn assert_failed(ran: &Ran, causes: &[&str]) {
    assert!(ran.code == 1 && causes.iter().all(|cause| ran.stderr.contains(cause)), "{causes:?}: {ran:?}");
}

pub(crate) fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        code: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

pub(crate) fn shell(line: &str) -> Ran {
    run(Command::new("sh").args(["-ec", line]))
}

#[track_caller]
pub(crate) fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

#[track_caller]
pub(crate) fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// A process's first thread is a zombie while the others still hold its descriptors.
pub(crate) fn has_exited(pid: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status"));
    status.ok().is_none_or(|status| status.contains("State:\tZ") && status.contains("Threads:\t1\n"))
}

#[track_caller]
pub(crate) fn wait_for_exit(pid: u32) {
    until("the process has exited", || has_exited(pid));
}

/// The number and flags of each descriptor above stderr.
pub(crate) fn descriptors(pid: u32) -> Vec<(u32, u32)> {
    let read = |entry: fs::DirEntry| {
        let info = fs::read_to_string(entry.path()).ok()?;
        let flags = u32::from_str_radix(info.split("flags:\t").nth(1)?.lines().next()?, 8).ok()?;
        Some((entry.file_name().to_str()?.parse().ok().filter(|&number| number > 2)?, flags))
    };
    fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten().filter_map(read).collect()
}

/// The descriptors that are not close-on-exec.
pub(crate) fn open_on_exec(pid: u32) -> Vec<u32> {
    let leaking =
        descriptors(pid).into_iter().filter(|(_, flags)| flags & rustix::fs::OFlags::CLOEXEC.bits() == 0);
    leaking.map(|(number, _)| number).collect()
}

/// Of the process that was started first.
#[track_caller]
pub(crate) fn exit_code(proxy: &mut Proxy) -> Option<i32> {
    eventually("the first process has exited", || proxy.child().try_wait().unwrap()).code()
}

#[track_caller]
pub(crate) fn need_root() {
    assert!(rustix::process::geteuid().is_root(), "this test needs root; run it under sudo");
}
