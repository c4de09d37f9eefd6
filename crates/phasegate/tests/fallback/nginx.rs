//! A real NGINX in a temporary folder.

use std::{
    fs,
    os::unix::net::UnixStream,
    process::{Child, Command},
};

use phasegate_testbed::{Connection, PATIENCE, eventually, program};
use tempfile::TempDir;

pub(crate) struct Nginx {
    folder: TempDir,
    child: Option<Child>,
}

impl Nginx {
    /// One that has an address, but does not run yet.
    pub(crate) fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), child: None }
    }

    pub(crate) fn address(&self) -> String {
        format!("unix:{}/nginx.sock", self.folder.path().display())
    }

    pub(crate) fn write(&self, name: &str, contents: &str) {
        fs::write(self.folder.path().join(name), contents).unwrap();
    }

    /// `http` is the inside of the `http` block, with `HERE` for the address.
    pub(crate) fn start(mut self, http: &str) -> Self {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let main = "daemon off; master_process off; pid nginx.pid; events { worker_connections 900; }";
        let http = http.replace("HERE", &self.address());
        self.write("nginx.conf", &format!("{main}\nhttp {{ access_log off; {temporary}\n{http} }}"));
        let mut command = Command::new(program("nginx", "apt-get install nginx"));
        command.args(["-e", "error.log", "-c", "nginx.conf", "-p"]).arg(self.folder.path());
        let child = self.child.insert(command.spawn().unwrap());
        eventually("NGINX listens", || {
            assert!(child.try_wait().unwrap().is_none(), "NGINX refused its config");
            self.folder.path().join("nginx.pid").exists().then_some(())
        });
        self
    }

    /// Connects without the proxy in between.
    pub(crate) fn connect(&self) -> Connection<UnixStream> {
        let stream = UnixStream::connect(self.folder.path().join("nginx.sock")).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Connection::over(stream)
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            _ = child.kill();
            _ = child.wait();
        }
    }
}
