//! NGINX alone, and NGINX changed as the report says with the imported config in front of it.

use std::{
    fs,
    net::{SocketAddr, TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Child, Command},
    sync::atomic::{AtomicU8, Ordering},
};

use phasegate_testbed::{Authority, Proxy, Ran, eventually, program};
use tempfile::TempDir;

use crate::binary;

pub(crate) fn import(folder: &Path, args: &[&str]) -> Ran {
    let mut command = Command::new(binary());
    let output = command.arg("import").args(args).current_dir(folder).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// Where a client connects.
#[derive(Clone, Copy)]
pub(crate) struct Front {
    pub(crate) plain: SocketAddr,
    pub(crate) tls: SocketAddr,
}

impl Front {
    /// NGINX cannot take port 0, so each gets a loopback address on which nobody else looks for a port.
    pub(crate) fn unused() -> Self {
        static NEXT: AtomicU8 = AtomicU8::new(1);
        let [.., high, low] = std::process::id().to_be_bytes();
        let ip = [127, high % 200 + 1, low, NEXT.fetch_add(1, Ordering::Relaxed)];
        let sockets = [(); 2].map(|()| TcpListener::bind(SocketAddr::from((ip, 0))).unwrap());
        let [plain, tls] = sockets.map(|socket| socket.local_addr().unwrap());
        Self { plain, tls }
    }
}

/// A folder with a site's files, and the text of its `nginx.conf`.
pub(crate) struct Site {
    folder: TempDir,
    text: String,
    pub(crate) authority: String,
}

pub(crate) struct Nginx {
    child: Child,
    pub(crate) front: Front,
}

pub(crate) struct Migrated {
    pub(crate) proxy: Proxy,
    pub(crate) front: Front,
    pub(crate) imported: Ran,
    _nginx: Nginx,
}

impl Site {
    /// `http` is the inside of the `http` block.
    pub(crate) fn new(http: &str) -> Self {
        let (folder, authority) = (TempDir::new().unwrap(), Authority::new("import"));
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        for name in ["www/static", "www/app", "linked"] {
            fs::create_dir_all(folder.path().join(name)).unwrap();
        }
        std::os::unix::fs::symlink("../www/50x.html", folder.path().join("linked/out.html")).unwrap();
        let identity = authority.issue(&["site.example"]);
        for (name, contents) in [
            ("site.pem", &*identity.cert),
            ("site.key", &identity.key),
            ("www/50x.html", "<h1>Back soon</h1>\n"),
            ("www/static/a.css", "p { margin: 0 }\n"),
            ("www/index.html", "<h1>The front page of the site</h1>\n"),
            ("www/static/index.html", "<h1>Styles</h1>\n"),
            ("www/static/50x.html", "<h1>Styles</h1>\n"),
            ("www/app/index.html", "<h1>The page of the application</h1>\n"),
            ("www/app/index.php", "<?php $password = 'secret';\n"),
            ("www/a.png", "picture"),
            ("www/a.json", "{}"),
            ("www/LICENSE", "terms"),
            ("www/.env", "hidden"),
            ("users", "ada:$apr1$XEGRer2n$2/EqMsjr/Xae95bXZtoVT1\n"),
            ("proxy_params", PROXY_PARAMS),
        ] {
            fs::write(folder.path().join(name), contents).unwrap();
        }
        let lua = ["ndk_http_module", "ngx_http_lua_module"]
            .map(|name| format!("load_module /usr/lib/nginx/modules/{name}.so;"));
        let modules = if http.contains("_by_lua") { lua.concat() } else { String::new() };
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path @DIR@/{kind};"));
        let text =
            format!("{modules}\nevents {{}}\nhttp {{\naccess_log off; {}\n{http}\n}}\n", temporary.concat());
        let text = text.replace("@DIR@", folder.path().to_str().unwrap());
        Self { folder, text, authority: authority.pem() }
    }

    /// `stream` is the inside of that block, and there is no other.
    pub(crate) fn with_streams(stream: &str) -> Self {
        let module = "/usr/lib/nginx/modules/ngx_stream_module.so";
        assert!(Path::new(module).exists(), "apt-get install libnginx-mod-stream");
        Self {
            text: format!("load_module {module};\nevents {{}}\nstream {{\n{stream}\n}}\n"),
            ..Self::new("")
        }
    }

    pub(crate) fn write(&self, name: &str, contents: &str) {
        fs::write(self.folder.path().join(name), contents).unwrap();
    }

    /// For a config that names the addresses of `front` itself.
    pub(crate) fn start_on(&self, front: Front) -> Nginx {
        self.start("alone", &self.text, front)
    }

    /// The imported config, with nothing behind it.
    pub(crate) fn without_nginx(&self, flags: &[&str]) -> (Proxy, Ran) {
        self.write("nginx.conf", &self.text);
        let legacy = Front::unused().plain.to_string();
        let args = [&["nginx.conf", "--listen", "127.0.0.1:0", "--legacy", &legacy], flags].concat();
        let imported = import(self.folder.path(), &args);
        assert_eq!(imported.code, 0, "{}", imported.stderr);
        (Proxy::start(binary(), &format!("{}{SERVER}", imported.stdout)), imported)
    }

    pub(crate) fn has_tls(&self) -> bool {
        self.text.contains("listen 443")
    }

    /// Ports 80 and 443 need privileges. On others, `port_in_redirect off` makes NGINX answer as on those.
    pub(crate) fn alone(&self) -> Nginx {
        let front = Front::unused();
        let text =
            self.text.replace("listen [::]:80;", "").replace("http {\n", "http {\nport_in_redirect off;");
        let text =
            if text.contains("listen 80") { text } else { text.replace("server {", "server { listen 80;") };
        let text = text.replace("listen 80", &format!("listen {}", front.plain));
        self.start("alone", &text.replace("listen 443", &format!("listen {}", front.tls)), front)
    }

    pub(crate) fn migrated(&self) -> Migrated {
        self.migrated_without(&[], &[])
    }

    /// Leaves out the lines of the report, and of the config, that have any of `omitted`.
    pub(crate) fn migrated_without(&self, omitted: &[&str], flags: &[&str]) -> Migrated {
        let legacy = Front::unused();
        let (plain, tls) = (legacy.plain.to_string(), legacy.tls.to_string());
        let mut args = [&["nginx.conf", "--listen", "127.0.0.1:0", "--legacy", &plain], flags].concat();
        if self.has_tls() {
            args.extend(["--listen-tls", "127.0.0.1:0", "--legacy-tls", &tls]);
        }
        fs::write(self.folder.path().join("nginx.conf"), &self.text).unwrap();
        let imported = import(self.folder.path(), &args);
        assert_eq!(imported.code, 0, "{}", imported.stderr);
        let kept = |text: &str| -> String {
            text.split_inclusive('\n').filter(|line| !omitted.iter().any(|it| line.contains(it))).collect()
        };
        let nginx = self.start("behind", &apply(&self.text, &kept(&imported.stderr)), legacy);
        let config = kept(&imported.stdout) + SERVER;
        let proxy = Proxy::start(binary(), &config);
        let tls = proxy.address(if self.has_tls() { "https" } else { "http" });
        Migrated { front: Front { plain: proxy.address("http"), tls }, proxy, imported, _nginx: nginx }
    }

    fn start(&self, name: &str, text: &str, front: Front) -> Nginx {
        let path = self.folder.path().join(format!("{name}-{}.conf", front.plain));
        let log = path.with_extension("log");
        fs::write(&path, text).unwrap();
        let mut command = Command::new(program("nginx", "apt-get install nginx libnginx-mod-http-lua"));
        let globals =
            format!("daemon off; master_process off; pid {};", path.with_extension("pid").display());
        command
            .arg("-c")
            .arg(&path)
            .arg("-e")
            .arg(&log)
            .arg("-p")
            .arg(self.folder.path())
            .args(["-g", &globals]);
        let mut nginx = Nginx { child: command.spawn().unwrap(), front };
        eventually("NGINX listens", || {
            let has_ended = nginx.child.try_wait().unwrap().is_some();
            assert!(!has_ended, "{}\n{text}", fs::read_to_string(&log).unwrap_or_default());
            TcpStream::connect(front.plain).ok()
        });
        nginx
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

/// Does what the report's `-` and `+` lines say, as an operator would.
fn apply(text: &str, report: &str) -> String {
    let mut lines: Vec<String> = text.lines().map(String::from).collect();
    for change in report.lines().filter_map(|line| line.strip_prefix("    nginx.conf:")) {
        let (number, change) = change.split_once("  ").unwrap();
        let line = &mut lines[number.parse::<usize>().unwrap() - 1];
        *line = match change.split_at(2) {
            ("- ", old) => line.replacen(old, "", 1),
            ("+ ", new) if line.contains('{') => line.replacen('{', &format!("{{ {new}"), 1),
            ("+ ", new) => format!("{new} {line}"),
            _ => panic!("this change needs a person: {change}"),
        };
    }
    lines.join("\n")
}

pub(crate) const SERVER: &str = "\n[server]\nworkers = 1\nadmin = '127.0.0.1:0'\n";

const PROXY_PARAMS: &str = "proxy_set_header Host $host;\nproxy_set_header X-Real-IP $remote_addr;\n\
    proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;\nproxy_set_header X-Forwarded-Proto $scheme;\n";
