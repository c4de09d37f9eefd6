//! Starts the proxy and the programs around it.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

use phasegate_testbed::{Authority, Proxy, Site, eventually, program};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

use crate::{binary, workspace};

pub(crate) const INSTALL: &str = "scripts/install-test-tools";

/// A proxy for the server on `port`, with the listeners `http`, `h2c` and `https`. Clients trust `ca.pem`.
pub(crate) fn proxy_for(port: u16, upstream_keys: &str) -> Proxy {
    let config = format!(
        "server = {{ workers = 1, access_log = 'access.log' }}
        listeners = [
            {{ name = 'http', address = '127.0.0.1:0' }},
            {{ name = 'h2c', address = '127.0.0.1:0', protocols = ['http2'] }},
            {{ name = 'https', address = '127.0.0.1:0', certificates = [{{ cert = 'a.pem', key = 'a.key' }}] }},
        ]
        zones.site = {{ hosts = ['*'], upstream = 'app' }}
        [upstreams.app]
        servers = ['http://127.0.0.1:{port}']
        {upstream_keys}"
    );
    let (site, authority) = (Site::new(binary(), &config), Authority::new("interop"));
    let identity = authority.issue(&["127.0.0.1"]);
    site.write("ca.pem", authority.pem()).write("a.pem", identity.cert).write("a.key", identity.key);
    site.start()
}

/// Waits for the access log's entry whose target contains `text`.
#[track_caller]
pub(crate) fn logged(proxy: &Proxy, text: &str) -> Value {
    eventually(&format!("{text} is in the access log"), || {
        access_log(proxy).into_iter().find(|entry| entry["target"].as_str().unwrap().contains(text))
    })
}

pub(crate) fn access_log(proxy: &Proxy) -> Vec<Value> {
    let log = fs::read_to_string(proxy.path("access.log")).unwrap_or_default();
    let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// `program`, ended after two minutes, and with no proxy or other setting from the environment.
pub(crate) fn command(name: impl AsRef<Path>) -> Command {
    let mut command = Command::new("timeout");
    command.arg("120").arg(program(name.as_ref().to_str().unwrap(), INSTALL)).stdin(Stdio::null());
    command.env_clear().env("PATH", "/usr/bin:/bin");
    command
}

/// A script of this folder, under the Python that sees Debian's packages.
pub(crate) fn python(script: &str) -> Command {
    let mut python = command("/usr/bin/python3");
    python.args(["-B", "-u"]).arg(workspace().join("crates/phasegate/tests/interop").join(script));
    python
}

/// The stdout of a command that must succeed.
#[track_caller]
pub(crate) fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    assert!(output.status.success(), "{command:?}: {}\n{stdout}\n{stderr}", output.status);
    stdout
}

/// A server's process. Dropping it kills the server and its children.
pub(crate) struct Server(Child);

impl Server {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self(command.process_group(0).spawn().unwrap())
    }

    /// Starts a server that prints its port.
    #[track_caller]
    pub(crate) fn with_port(command: &mut Command) -> (Self, u16) {
        let mut server = Self::start(command.stdout(Stdio::piped()));
        let mut line = String::new();
        BufReader::new(server.0.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let port = line.trim().parse();
        (
            server,
            port.unwrap_or_else(|_| {
                panic!("{command:?} did not start; if a module is missing, run {INSTALL}")
            }),
        )
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        _ = self.0.wait();
    }
}
