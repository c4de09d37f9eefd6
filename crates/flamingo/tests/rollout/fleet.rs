//! Instances named a and b, an origin, a client that keeps them busy, and a folder for the plan.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use phasegate_testbed::{Proxy, Ran, eventually, one_zone};
use serde_json::Value;
use tempfile::TempDir;

use crate::{flamingo, phasegate};

pub(crate) struct Fleet {
    pub(crate) a: Proxy,
    pub(crate) b: Proxy,
    /// The config that both start with.
    pub(crate) old: String,
    pub(crate) is_loaded: Arc<AtomicBool>,
    dir: TempDir,
}

impl Fleet {
    /// The folder has `new.toml`, which adds a header; `bad.toml`, which answers 500; and the binary `next`.
    pub(crate) fn new() -> Self {
        Self::with("")
    }

    /// `more` goes in the zone.
    pub(crate) fn with(more: &str) -> Self {
        let good = origin(200);
        let old = format!("\u{feff}# it's `old` $HOME\r\n{}{more}", one_zone(&format!("http://{good}"), ""));
        let [a, b] = [(); 2].map(|()| Proxy::start(phasegate(), &old));
        let fleet = Self { a, b, old, is_loaded: Arc::new(true.into()), dir: TempDir::new().unwrap() };
        let header = "\n[[zones.shop.modules.headers.response]]\nset = { x-new = 'yes' }\n";
        fleet.write("new.toml", &(fleet.old.clone() + header));
        fleet.write("bad.toml", &fleet.old.replace(&good.to_string(), &origin(500).to_string()));
        std::os::unix::fs::symlink(phasegate(), fleet.path("next")).unwrap();
        for address in [&fleet.a, &fleet.b].map(|proxy| proxy.address("http")) {
            let is_loaded = Arc::downgrade(&fleet.is_loaded);
            thread::spawn(move || {
                while let Some(is_loaded) = is_loaded.upgrade().map(|it| it.load(Relaxed)) {
                    if is_loaded {
                        _ = get(address, "/");
                    }
                    thread::sleep(Duration::from_millis(5));
                }
            });
        }
        fleet
    }

    /// Writes `plan.toml`: these top-level keys, short times, and both instances. NEXT stands for the binary.
    pub(crate) fn plan(&self, keys: &str) -> &Self {
        let instance = |name: &str, proxy: &Proxy| {
            format!(
                "[instances.{name}]\nconfig = {:?}\nphasegate = {:?}\nurl = 'http://{}'\nmetrics = 'http://{}/metrics'\n",
                proxy.path("phasegate.toml"),
                phasegate(),
                proxy.address("http"),
                proxy.address("admin"),
            )
        };
        let keys = keys.replace("NEXT", self.path("next").to_str().unwrap());
        self.write(
            "plan.toml",
            &format!("{QUICK}{keys}\n{}{}", instance("a", &self.a), instance("b", &self.b)),
        );
        self
    }

    #[track_caller]
    pub(crate) fn edit(&self, from: &str, to: &str) -> &Self {
        let plan = self.read("plan.toml");
        assert!(plan.contains(from), "{from} is not in {plan}");
        self.write("plan.toml", &plan.replace(from, to));
        self
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub(crate) fn spawn(&self, args: &[&str]) -> Background {
        let mut command = Command::new(flamingo());
        command.args(["rollout", "plan.toml"]).args(args).current_dir(self.dir.path());
        Background::start(command.stdout(Stdio::piped()).stderr(Stdio::piped()))
    }

    /// Runs `flamingo rollout plan.toml ARGS`, and checks its code and that it says `text`.
    #[track_caller]
    pub(crate) fn expect(&self, args: &[&str], code: i32, text: &str) -> Ran {
        let ran = self.spawn(args).finish();
        assert!(ran.code == code && (ran.stdout.contains(text) || ran.stderr.contains(text)), "{ran:#?}");
        ran
    }

    pub(crate) fn status(&self) -> Value {
        serde_json::from_str(&self.expect(&["status", "--json"], 0, "").stdout).unwrap()
    }

    pub(crate) fn wait_for_step(&self, step: &str) {
        eventually(step, || (self.status()["step"] == step).then_some(()));
    }

    /// What a and b serve with, and have on disk: "old" or "new".
    pub(crate) fn versions(&self) -> [&'static str; 2] {
        [&self.a, &self.b].map(|proxy| {
            let (answer, file) =
                (get(proxy.address("http"), "/").unwrap(), fs::read(proxy.path("phasegate.toml")).unwrap());
            match (answer.starts_with("HTTP/1.1 200"), answer.to_lowercase().contains("x-new")) {
                (true, false) if file == self.old.as_bytes() => "old",
                (true, true) if file == self.read("new.toml").as_bytes() => "new",
                _ => "other",
            }
        })
    }

    pub(crate) fn binaries(&self) -> [&'static str; 2] {
        [&self.a, &self.b].map(|proxy| match Path::new(proxy.status()["binary"].as_str().unwrap()) {
            binary if binary == self.path("next") => "new",
            binary if binary == phasegate() => "old",
            _ => "other",
        })
    }
}

/// A process that ends with its test.
pub(crate) struct Background(Option<Child>);

impl Background {
    pub(crate) fn start(command: &mut Command) -> Self {
        Self(Some(command.stdin(Stdio::null()).spawn().unwrap()))
    }

    pub(crate) fn finish(mut self) -> Ran {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

pub(crate) fn get(address: SocketAddr, path: &str) -> std::io::Result<String> {
    let (mut stream, mut answer) = (TcpStream::connect(address)?, String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: shop.example\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut answer).map(|_| answer)
}

/// A server that gives every request this status.
pub(crate) fn origin(status: u16) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let serve = move |stream: TcpStream| {
        let answer = format!("HTTP/1.1 {status} Status\r\nContent-Length: 0\r\n\r\n");
        for _ in BufReader::new(&stream).lines().map_while(Result::ok).filter(String::is_empty) {
            _ = (&stream).write_all(answer.as_bytes());
        }
    };
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|stream| _ = thread::spawn(move || serve(stream)))
    });
    address
}

/// Bakes this short say nothing about time, so those bounds are wide.
const QUICK: &str = "interval = '50ms'\nbake = '200ms'\npatience = '30s'\nbounds.min_requests = 10\n\
                     bounds.latency.margin = '10s'\nbounds.cpu.margin = '1s'\n";

pub(crate) const TWO_STAGES: &str = "stages = [{ name = 'canary', instances = ['a'], config = 'new.toml' },
                                               { name = 'rest', config = 'new.toml' }]";
