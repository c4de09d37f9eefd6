//! One nginx.conf, run by NGINX and by Phasegate on the same ports of two loopback addresses.

use std::{
    fs,
    net::{SocketAddr, TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command},
    sync::atomic::{AtomicU16, Ordering},
};

use phasegate_testbed::{Authority, Proxy, Ran, eventually, program};
use tempfile::TempDir;

use crate::binary;

pub(crate) fn phasegate(folder: &Path, args: &[&str]) -> Ran {
    Command::new(binary()).args(args).current_dir(folder).output().unwrap().into()
}

/// Where a client connects.
#[derive(Clone, Copy)]
pub(crate) struct Front {
    pub(crate) plain: SocketAddr,
    pub(crate) tls: SocketAddr,
}

impl Front {
    /// An nginx.conf cannot say port 0, so each gets a loopback address of its own.
    pub(crate) fn unused() -> Self {
        static NEXT: AtomicU16 = AtomicU16::new(0);
        let is_free = |address: &SocketAddr| TcpListener::bind(address).is_ok();
        eventually("an address is free", || {
            let [high, low] = NEXT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
            let ip = [127, (std::process::id() % 250) as u8 + 1, high, low];
            let [plain, tls] = [28080, 28443].map(|port| SocketAddr::from((ip, port)));
            (is_free(&plain) && is_free(&tls)).then_some(Self { plain, tls })
        })
    }
}

/// A folder with a site's files, and the text of its `nginx.conf`, in which ports 80 and 443 stand for a [`Front`].
pub(crate) struct Site {
    folder: TempDir,
    text: String,
    pub(crate) authority: String,
}

pub(crate) struct Nginx {
    child: Child,
    pub(crate) front: Front,
}

pub(crate) struct Ours {
    pub(crate) proxy: Proxy,
    pub(crate) front: Front,
    /// It is there only if the config needs it.
    pub(crate) behind: Option<Nginx>,
}

impl Site {
    /// `http` is the inside of the `http` block.
    pub(crate) fn new(http: &str) -> Self {
        let (folder, authority) = (TempDir::new().unwrap(), Authority::new("sites"));
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let lua = ["ndk_http_module", "ngx_http_lua_module"]
            .map(|name| format!("load_module /usr/lib/nginx/modules/{name}.so;"));
        let modules = if http.contains("_by_lua") { lua.concat() } else { String::new() };
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path @DIR@/{kind};"));
        let text =
            format!("{modules}\nevents {{}}\nhttp {{\naccess_log off; {}\n{http}\n}}\n", temporary.concat());
        let text = text.replace("@DIR@", folder.path().to_str().unwrap());
        let site = Self { folder, text, authority: authority.pem() };
        for name in ["site", "other"] {
            let identity = authority.issue(&[&format!("{name}.example")]);
            site.write(&format!("{name}.pem"), &identity.cert);
            site.write(&format!("{name}.key"), &identity.key);
        }
        FILES.iter().for_each(|(name, contents)| site.write(name, contents));
        fs::create_dir(site.path("linked")).unwrap();
        std::os::unix::fs::symlink("../www/50x.html", site.path("linked/out.html")).unwrap();
        site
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

    /// Adds directives outside of any block.
    pub(crate) fn with_main(self, directives: &str) -> Self {
        Self { text: format!("{directives}\n{}", self.text), ..self }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub(crate) fn has_tls(&self) -> bool {
        self.text.contains("listen 443")
    }

    /// Writes the config for `front` as `name`. `@WHO@` in it keeps the files of the two proxies apart.
    pub(crate) fn place(&self, name: &str, front: Front) -> PathBuf {
        let text = self.text.replace("listen [::]:80;", "").replace("@WHO@", name);
        let text =
            if text.contains("listen ") { text } else { text.replace("server {", "server { listen 80;") };
        let text = text.replace("listen 80", &format!("listen {}", front.plain));
        self.write(&format!("{name}.conf"), &text.replace("listen 443", &format!("listen {}", front.tls)));
        self.path(&format!("{name}.conf"))
    }

    pub(crate) fn nginx(&self) -> Nginx {
        let front = Front::unused();
        self.start(&self.place("theirs", front), front)
    }

    pub(crate) fn ours(&self) -> Ours {
        self.ours_with("")
    }

    /// Does as the guide to `import` says, and adds `tables` to the config.
    pub(crate) fn ours_with(&self, tables: &str) -> Ours {
        let front = Front::unused();
        self.place("nginx", front);
        let mut imported = phasegate(self.folder.path(), &["import", "nginx.conf"]);
        let behind = imported.stdout.contains("[legacy]").then(|| {
            let legacy = Front::unused();
            let flags = ["--write-nginx", "behind.conf", "--legacy", &legacy.plain.to_string()];
            imported = phasegate(self.folder.path(), &[&["import", "nginx.conf"], &flags[..]].concat());
            self.start(&self.path("behind.conf"), legacy)
        });
        assert_eq!(imported.code, 0, "{imported}\n{}", self.text);
        let config = format!("{}\n[server]\nworkers = 1\nadmin = '127.0.0.1:0'\n{tables}", imported.stdout);
        let proxy = Proxy::start(binary(), &config);
        proxy.wait_for_log(&format!("listening on {}", front.plain));
        proxy.status();
        Ours { proxy, front, behind }
    }

    fn start(&self, path: &Path, front: Front) -> Nginx {
        let log = path.with_extension("errors");
        let mut command = Command::new(program("nginx", "apt-get install nginx libnginx-mod-http-lua"));
        let globals =
            format!("daemon off; master_process off; pid {};", path.with_extension("pid").display());
        command.arg("-c").arg(path).arg("-e").arg(&log).arg("-p").arg(self.folder.path());
        let mut nginx = Nginx { child: command.args(["-g", &globals]).spawn().unwrap(), front };
        eventually("NGINX listens", || {
            let has_ended = nginx.child.try_wait().unwrap().is_some();
            assert!(!has_ended, "{}\n{}", fs::read_to_string(&log).unwrap_or_default(), self.text);
            // It writes the file after it has bound its addresses. A trial connection would be a `stream` session.
            path.with_extension("pid").exists().then_some(())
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

pub(crate) fn wait_until_listening(address: SocketAddr) {
    eventually("Phasegate listens", || TcpStream::connect(address).ok());
}

const FILES: [(&str, &str); 17] = [
    ("www/50x.html", "<h1>Back soon</h1>\n"),
    ("www/static/a.css", "p { margin: 0 }\n"),
    ("www/index.html", "<h1>The front page of the site</h1>\n"),
    ("www/static/index.html", "<h1>Styles</h1>\n"),
    ("www/static/50x.html", "<h1>Styles</h1>\n"),
    ("www/app/index.html", "<h1>The page of the application</h1>\n"),
    ("www/app/index.php", "<?php $password = 'secret';\n"),
    ("www/a/index.html", "<h1>The first letter</h1>\n"),
    ("www/a/b/7.css", "h1 { color: red }\n"),
    ("www/ab", "two letters"),
    ("www/a.png", "picture"),
    ("www/a.json", "{}"),
    ("www/LICENSE", "terms"),
    ("www/.env", "hidden"),
    ("users", "ada:$apr1$XEGRer2n$2/EqMsjr/Xae95bXZtoVT1\n"),
    (
        "proxy_params",
        "proxy_set_header Host $host;\nproxy_set_header X-Real-IP $remote_addr;\n\
         proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;\nproxy_set_header X-Forwarded-Proto $scheme;\n",
    ),
    (
        "cgi_params",
        "fastcgi_param QUERY_STRING $query_string; fastcgi_param REQUEST_METHOD $request_method;\n\
         fastcgi_param CONTENT_TYPE $content_type; fastcgi_param CONTENT_LENGTH $content_length;\n\
         fastcgi_param SCRIPT_NAME $fastcgi_script_name; fastcgi_param REQUEST_URI $request_uri;\n\
         fastcgi_param DOCUMENT_URI $document_uri; fastcgi_param SERVER_PROTOCOL $server_protocol;\n\
         fastcgi_param HTTPS $https if_not_empty; fastcgi_param REMOTE_ADDR $remote_addr;\n\
         fastcgi_param SERVER_PORT $server_port; fastcgi_param SERVER_NAME $server_name;\n",
    ),
];
