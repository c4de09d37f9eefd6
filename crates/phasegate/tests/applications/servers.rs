//! Starts php-fpm, uWSGI and gunicorn for a test.

use std::{
    fs,
    net::TcpListener,
    os::{
        fd::OwnedFd,
        unix::{net::UnixListener, process::CommandExt},
    },
    process::{Child, Command, Stdio},
};

use phasegate_testbed::{eventually, program};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

/// An application server. Dropping it kills it.
pub(super) struct Server {
    /// For `servers`.
    pub(super) url: String,
    child: Child,
    dir: TempDir,
}

impl Server {
    /// With one worker, on a Unix socket.
    pub(super) fn php() -> Self {
        let dir = TempDir::new().unwrap();
        let socket = dir.path().join("php.sock");
        let config = format!(
            "[global]\nerror_log = {}\n[test]\nlisten = {}\npm = static\npm.max_children = 1\nping.path = /ping.php\n\
             php_value[log_errors] = on\nphp_value[display_errors] = off\n\
             security.limit_extensions =\n",
            dir.path().join("log").display(),
            socket.display(),
        );
        fs::write(dir.path().join("fpm.conf"), config).unwrap();
        let mut command = Command::new(program("php-fpm8.2", "apt-get install php-fpm"));
        command.args(["--nodaemonize", "--allow-to-run-as-root", "-n", "--fpm-config"]);
        command.arg(dir.path().join("fpm.conf")).stdin(Stdio::null());
        let server = Self::start(command, format!("unix:{}", socket.display()), dir);
        eventually("php-fpm is ready", || server.log().contains("ready to handle").then_some(()));
        server
    }

    /// With `application` as its WSGI file, on a TCP port.
    pub(super) fn uwsgi(application: &str) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("tcp://{}", socket.local_addr().unwrap());
        Self::uwsgi_on(socket.into(), url, application, TempDir::new().unwrap())
    }

    /// The same on a Unix socket.
    pub(super) fn uwsgi_on_unix_socket(application: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let path = dir.path().join("uwsgi.sock");
        let socket = UnixListener::bind(&path).unwrap();
        Self::uwsgi_on(socket.into(), format!("unix:{}", path.display()), application, dir)
    }

    /// With `application` as its module, and four synchronous workers.
    pub(super) fn gunicorn(application: &str) -> Self {
        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join("app.py"), application).unwrap();
        let socket = dir.path().join("app.sock");
        let url = format!("unix:{}", socket.display());
        let mut command = Command::new(program("gunicorn", "apt-get install gunicorn python3-django"));
        command.args([
            "--workers=4",
            "--timeout=0",
            "--error-logfile=log",
            "--bind",
            &url,
            "app:application",
        ]);
        command.current_dir(dir.path()).stdin(Stdio::null());
        let server = Self::start(command, url, dir);
        eventually("gunicorn is ready", || server.log().contains("Booting worker").then_some(()));
        server
    }

    /// uWSGI serves a socket that it finds as its standard input.
    fn uwsgi_on(socket: OwnedFd, url: String, application: &str, dir: TempDir) -> Self {
        fs::write(dir.path().join("app.py"), application).unwrap();
        let mut command = Command::new(program("uwsgi", "apt-get install uwsgi-core uwsgi-plugin-python3"));
        command.args(["--plugin", "python3", "--need-app", "--wsgi-file", "app.py", "--logto", "log"]);
        command.current_dir(dir.path()).stdin(socket);
        let server = Self::start(command, url, dir);
        eventually("uWSGI is ready", || server.log().contains("spawned uWSGI worker").then_some(()));
        server
    }

    fn start(mut command: Command, url: String, dir: TempDir) -> Self {
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn().unwrap();
        Self { url, child, dir }
    }

    fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("log")).unwrap_or_default()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- the log of {} ---\n{}", self.url, self.log());
        }
    }
}
