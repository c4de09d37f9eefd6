//! A line server that the tests restart: `restart-toy check|run|restart|status CONFIG`.
//!
//! It answers each line with its pid. CONFIG is JSON, and can make a process misbehave at a chosen step.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

use phasegate_restart::{
    Address, Application, Client, Generations, Listener, Options, Report, Socket, Startup,
};
use serde::Deserialize;
use serde_json::{Value, json};
use std::{os::fd::OwnedFd, sync::Arc};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::watch;
use tokio::task::{JoinSet, LocalSet, spawn_local};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    control: PathBuf,
    listeners: BTreeMap<String, String>,
    anchor: Option<bool>,
    stop_ms: Option<u64>,
    pause_ms: Option<u64>,
    state_bytes: usize,
    /// The step at which to print an error and exit.
    fail: String,
    /// The step at which to abort.
    crash: String,
    /// The step at which to wait until the file `go` appears beside the control socket.
    hold: String,
}

struct Toy {
    config: Config,
    sockets: RefCell<Vec<(String, Socket)>>,
    acceptors: RefCell<JoinSet<io::Result<()>>>,
    load: Rc<Load>,
    inherited_lines: Cell<u64>,
    reloads: Cell<u64>,
    alive: Cell<bool>,
    generations: Generations,
}

#[derive(Default)]
struct Load {
    open: watch::Sender<u64>,
    lines: Cell<u64>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().collect();
    match LocalSet::new().run_until(dispatch(&arguments[1], Path::new(&arguments[2]))).await {
        Ok(code) => code.into(),
        Err(error) => {
            eprintln!("toy: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn dispatch(verb: &str, path: &Path) -> Result<u8, Box<dyn Error>> {
    let config: Config = serde_json::from_slice(&std::fs::read(path)?)?;
    let client = Client::new(&config.control);
    match verb {
        "run" => return run(config, path).await,
        "check" => config.step("check").await,
        "restart" => println!("{}", client.restart(None, None)?.pid),
        _ => println!("{}", client.status()?.pid),
    }
    Ok(0)
}

async fn run(config: Config, path: &Path) -> Result<u8, Box<dyn Error>> {
    let mut options = Options::new(&config.control);
    options.check_args = vec!["check".into(), path.into()];
    options.pause_timeout = config.pause_ms.map_or(options.pause_timeout, Duration::from_millis);
    options.anchor = config.anchor;
    options.stop_timeout = config.stop_ms.map_or(options.stop_timeout, Duration::from_millis);
    let address = |text: &str| text.parse().map_or_else(|_| Address::Unix(text.into()), Address::Tcp);
    let wanted: Vec<_> =
        config.listeners.iter().map(|(name, text)| Listener::new(name, address(text))).collect();

    config.step("start").await;
    let mut startup = Startup::new(options, &wanted).await?;
    eprintln!("generation {} starts", startup.generation());
    let mut sockets = Vec::new();
    for listener @ Listener { name, .. } in &wanted {
        sockets.extend(startup.take_sockets(listener).into_iter().map(|socket| (name.clone(), socket)));
    }
    config.step("probe").await;
    let toy = Toy {
        config,
        sockets: RefCell::new(sockets),
        acceptors: RefCell::default(),
        load: Rc::default(),
        inherited_lines: Cell::new(0),
        reloads: Cell::new(0),
        alive: Cell::new(true),
        generations: startup.generations(),
    };
    let exit = startup.serve(&toy).await?;
    drop(toy);
    Ok(exit.code().await)
}

impl Config {
    async fn step(&self, step: &str) {
        if self.fail == step {
            eprintln!("toy: broken at {step}");
            std::process::exit(3);
        }
        if self.crash == step {
            let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
        }
        if self.hold == step {
            let _ = std::fs::write(self.control.with_file_name("held"), std::process::id().to_string());
            while !self.control.with_file_name("go").exists() {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
    }
}

impl Application for Toy {
    async fn accept(&self) {
        self.config.step("accept").await;
        for (_, socket) in self.sockets.borrow().iter() {
            let copy = match socket {
                Socket::Tcp(socket) => socket.try_clone().map(Socket::Tcp),
                Socket::Unix(socket) => socket.try_clone().map(Socket::Unix),
                Socket::Udp(_) => continue,
            };
            let load = self.load.clone();
            self.acceptors.borrow_mut().spawn_local(async { load.accept(copy?).await });
        }
    }

    async fn pause(&self) {
        self.acceptors.take().shutdown().await;
    }

    async fn export_state(&self) -> (Vec<u8>, Vec<Arc<OwnedFd>>) {
        let mut state = vec![7; 8 + self.config.state_bytes];
        state[..8].copy_from_slice(&self.inherited_lines.get().to_le_bytes());
        (state, Vec::new())
    }

    async fn import_state(&self, state: Vec<u8>, _: Vec<OwnedFd>) -> Result<(), String> {
        self.config.step("import").await;
        let (lines, filler) = state.split_first_chunk().ok_or("no state")?;
        self.inherited_lines.set(u64::from_le_bytes(*lines));
        let whole = filler == vec![7; self.config.state_bytes];
        whole.then_some(()).ok_or_else(|| format!("unexpected filler of {} bytes", filler.len()))
    }

    async fn drain(&self) {
        self.pause().await;
        self.sockets.take();
        let _ = self.load.open.subscribe().wait_for(|open| *open == 0).await;
    }

    fn stopping(&self) {
        eprintln!("{} stops", std::process::id());
    }

    fn report(&self) -> Report {
        Report::new(json!(*self.load.open.borrow()), json!(self.load.lines.get()))
    }

    fn generation_ended(&self, last: Report) {
        self.inherited_lines.update(|lines| lines + last.counters.as_u64().unwrap_or(0));
    }

    async fn command(&self, command: Value) -> Result<Value, String> {
        match command.as_str() {
            Some("lines") => {
                let mut lines = self.load.lines.get() + self.inherited_lines.get();
                self.generations.for_each(|draining| lines += draining.report.counters.as_u64().unwrap_or(0));
                Ok(json!(lines))
            }
            Some("sockets") => {
                let describe = |(name, socket): &(String, Socket)| match socket {
                    Socket::Tcp(socket) => json!([name, socket.local_addr().ok()]),
                    Socket::Unix(_) | Socket::Udp(_) => json!([name, null]),
                };
                Ok(self.sockets.borrow().iter().map(describe).collect())
            }
            Some("reloads") => Ok(json!(self.reloads.get())),
            Some("wedge") => Ok(json!(self.alive.replace(false))),
            Some("slow") => {
                self.config.step("command").await;
                Ok(Value::Null)
            }
            _ => Err(format!("unknown command {command}")),
        }
    }

    async fn reload(&self) {
        self.reloads.update(|reloads| reloads + 1);
    }

    fn reopen_logs(&self) {
        eprintln!("{} reopens", std::process::id());
    }

    fn alive(&self) -> bool {
        self.alive.get()
    }
}

impl Load {
    async fn accept(self: Rc<Self>, socket: Socket) -> io::Result<()> {
        match socket {
            Socket::Tcp(socket) => {
                let listener = TcpListener::from_std(socket)?;
                loop {
                    self.clone().converse(listener.accept().await?.0);
                }
            }
            Socket::Udp(_) => Ok(()),
            Socket::Unix(socket) => {
                let listener = UnixListener::from_std(socket)?;
                loop {
                    self.clone().converse(listener.accept().await?.0);
                }
            }
        }
    }

    fn converse(self: Rc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + 'static) {
        self.open.send_modify(|open| *open += 1);
        spawn_local(async move {
            let mut stream = BufReader::new(stream);
            while let Ok(1..) = stream.read_line(&mut String::new()).await {
                self.lines.update(|lines| lines + 1);
                let _ = stream.write_all(format!("{}\n", std::process::id()).as_bytes()).await;
            }
            self.open.send_modify(|open| *open -= 1);
        });
    }
}
