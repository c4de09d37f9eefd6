use std::{
    fs::{self, File, Permissions},
    net::{Ipv4Addr, SocketAddr},
    os::{fd::OwnedFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
    process::{Child, Command},
};

use phasegate_testbed::{Connection, Message, Origin, eventually, program};
use rustix::{
    net::{AddressFamily, SocketType},
    process::{Pid, Signal, kill_process},
};
use tempfile::TempDir;

/// The start of a config. What is appended goes in `[zones.shop]`.
pub(crate) const SHOP: &str = "[upstreams.app]\n[zones.shop]\nhosts = ['shop.example']\nupstream = 'app'\n";

/// A folder with an NGINX config that hooks every phase, and has the upstream `app`.
pub(crate) struct Site {
    folder: TempDir,
    pub(crate) port: Port,
}

impl Site {
    /// With the library that has the modules of this crate.
    pub(crate) fn new(origin: &Origin, config: &str) -> Self {
        Self::with_library(&own_library(), origin, config)
    }

    pub(crate) fn stock(origin: &Origin, config: &str) -> Self {
        Self::with_library(&stock_library(), origin, config)
    }

    fn with_library(library: &Path, origin: &Origin, config: &str) -> Self {
        let site = Self { folder: TempDir::new().unwrap(), port: Port::reserve() };
        // Under root, the workers are another user.
        fs::set_permissions(site.folder.path(), Permissions::from_mode(0o755)).unwrap();
        let conf = include_str!("nginx.conf")
            .replace("@ROOT@", &repository().display().to_string())
            .replace("@LIBRARY@", &library.display().to_string())
            .replace("@ORIGIN@", &origin.address().to_string())
            .replace("@LISTEN@", &site.port.address.to_string());
        site.write("nginx.conf", conf).write("phasegate.toml", config);
        site
    }

    /// Adds directives to the `http` block.
    pub(crate) fn http(self, directives: &str) -> Self {
        self.replace("# http\n", &format!("{directives}\n# http\n"))
    }

    /// Adds directives to the `server` block.
    pub(crate) fn server(self, directives: &str) -> Self {
        self.replace("# server\n", &format!("{directives}\n# server\n"))
    }

    /// Adds an option of `phasegate.load`.
    pub(crate) fn option(self, option: &str) -> Self {
        self.replace(".load {", &format!(".load {{ {option},"))
    }

    #[track_caller]
    pub(crate) fn replace(self, old: &str, new: &str) -> Self {
        let conf = self.read("nginx.conf");
        assert!(conf.contains(old), "{old}");
        self.write("nginx.conf", conf.replace(old, new));
        self
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into()
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub(crate) fn command(&self) -> Command {
        let install = "apt-get install nginx libnginx-mod-http-lua lua-cjson";
        let mut command = Command::new(program("nginx", install));
        let log = File::options().create(true).append(true).open(self.path("error.log")).unwrap();
        command.arg("-p").arg(self.path("")).args(["-c", "nginx.conf", "-e", "stderr"]).stderr(log);
        command
    }

    #[track_caller]
    pub(crate) fn start(self) -> Nginx {
        self.try_start().unwrap_or_else(|log| panic!("NGINX did not start:\n{log}"))
    }

    /// What NGINX says as it refuses to start.
    #[track_caller]
    pub(crate) fn refusal(self) -> String {
        self.try_start().err().expect("NGINX started")
    }

    fn try_start(self) -> Result<Nginx, String> {
        let mut nginx = Nginx { child: self.command().spawn().unwrap(), site: self };
        let has_started = eventually("NGINX starts or exits", || match nginx.child.try_wait().unwrap() {
            Some(_) => Some(false),
            None => nginx.log().contains("start worker process ").then_some(true),
        });
        if has_started { Ok(nginx) } else { Err(nginx.log()) }
    }
}

pub(crate) struct Nginx {
    pub(crate) site: Site,
    child: Child,
}

impl Nginx {
    pub(crate) fn connect(&self) -> Connection {
        Connection::to(self.site.port.address)
    }

    #[track_caller]
    pub(crate) fn get(&self, target: &str) -> Message {
        self.connect().get("shop.example", target)
    }

    /// Sends a `GET`, and leaves its response to be read.
    pub(crate) fn ask(&self, target: &str, headers: &str) -> Connection {
        let mut client = self.connect();
        client.send(format!("GET {target} HTTP/1.1\r\nHost: shop.example\r\n{headers}\r\n"));
        client
    }

    pub(crate) fn log(&self) -> String {
        self.site.read("error.log")
    }

    #[track_caller]
    pub(crate) fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log has {text:?}"), || self.log().contains(text).then_some(()));
    }

    /// Returns once the old workers are gone.
    pub(crate) fn reload(&self, workers: usize) {
        let exits = || self.log().matches("exited with code 0").count();
        let before = exits();
        self.signal_reload();
        eventually("the old workers exit", || (exits() == before + workers).then_some(()));
    }

    pub(crate) fn signal_reload(&self) {
        assert!(self.site.command().args(["-s", "reload"]).status().unwrap().success());
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            _ = kill_process(Pid::from_child(&self.child), Signal::TERM);
            _ = self.child.wait();
        }
        let log = self.log();
        if std::thread::panicking() {
            return eprintln!("{log}");
        }
        assert!(!log.contains("[alert]"), "{log}");
    }
}

/// A port that nobody else is given, and on which NGINX can still listen.
pub(crate) struct Port {
    pub(crate) address: SocketAddr,
    _held: OwnedFd,
}

impl Port {
    pub(crate) fn reserve() -> Self {
        let flags = rustix::net::SocketFlags::CLOEXEC;
        let socket = rustix::net::socket_with(AddressFamily::INET, SocketType::STREAM, flags, None).unwrap();
        rustix::net::sockopt::set_socket_reuseaddr(&socket, true).unwrap();
        rustix::net::bind(&socket, &SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
        Self { address: rustix::net::getsockname(&socket).unwrap().try_into().unwrap(), _held: socket }
    }
}

/// Answers with the head and the body that it got.
pub(crate) fn echo() -> Origin {
    Origin::new().answering(|request| response(200, "", &format!("{}{}", request.head, request.text())))
}

pub(crate) fn response(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

#[track_caller]
pub(crate) fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in:\n{text}"));
}

pub(crate) fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

pub(crate) fn stock_library() -> PathBuf {
    chosen("PHASEGATE_LIBRARY").unwrap_or_else(own_library)
}

pub(crate) fn chosen(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(|path| std::path::absolute(path).unwrap())
}

/// Cargo leaves it beside the tests.
pub(crate) fn own_library() -> PathBuf {
    std::env::current_exe().unwrap().with_file_name("libphasegate_openresty_tests.so")
}
