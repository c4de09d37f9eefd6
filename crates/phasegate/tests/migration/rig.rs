use std::{
    fs,
    net::{SocketAddr, TcpListener, TcpStream},
    path::Path,
    process::{Child, Command},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU8, Ordering},
    },
};

use phasegate_testbed::{Message, Origin, Proxy, eventually, one_zone, program};
use serde_json::Value;

use crate::workspace;

pub(crate) fn read(path: &str) -> String {
    fs::read_to_string(workspace().join(path)).unwrap()
}

/// `headers` are whole lines.
pub(crate) fn response(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} Status\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

/// A server that keeps the method and target of each request.
pub(crate) struct Witness {
    pub(crate) origin: Origin,
    seen: Arc<Mutex<Vec<String>>>,
}

impl Witness {
    pub(crate) fn new(answer: impl Fn(&Message) -> String + Send + Sync + 'static) -> Self {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let kept = seen.clone();
        let origin = Origin::new().answering(move |request| {
            kept.lock().unwrap().push(request.first_line().replace(" HTTP/1.1", ""));
            answer(request)
        });
        Self { origin, seen }
    }

    pub(crate) fn seen(&self) -> Vec<String> {
        self.seen.lock().unwrap().clone()
    }
}

/// The zone `shop`, in shadow mode. Whatever is appended goes in it.
pub(crate) fn shadowed(upstream: &Origin, legacy: &Origin) -> String {
    let legacy = format!(
        "[legacy]\nclient_address = 'none'\naddress = '{}'\nupstream_status_header = 'x-upstream-status'",
        legacy.address()
    );
    one_zone(&upstream.url(), &legacy) + "mode = 'shadow'\n"
}

/// Waits until `requests` have been compared or skipped, and gives the count and cause of each group.
#[track_caller]
pub(crate) fn causes_after(proxy: &Proxy, requests: usize) -> Vec<String> {
    let settled = || proxy.metric("phasegate_shadow_total") + proxy.metric("phasegate_shadow_skipped_total");
    eventually("every request is compared", || (settled() == requests as f64).then_some(()));
    let describe =
        |group: &Value| format!("{} {}", group["count"], group["latest"]["cause"].as_str().unwrap());
    mismatches(proxy)["groups"].as_array().unwrap().iter().map(describe).collect()
}

#[track_caller]
pub(crate) fn mismatches(proxy: &Proxy) -> Value {
    let ran = proxy.cli("mismatches", &["--json"]);
    serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"))
}

pub(crate) fn skipped(proxy: &Proxy, reason: &str) -> f64 {
    proxy.metric(&format!("phasegate_shadow_skipped_total{{reason=\"{reason}\""))
}

/// NGINX cannot take port 0, so each gets a loopback address on which nobody else looks for a port.
pub(crate) fn unused_address() -> SocketAddr {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    let ip = [127, high % 200 + 1, low, NEXT.fetch_add(1, Ordering::Relaxed)];
    TcpListener::bind(SocketAddr::from((ip, 0))).unwrap().local_addr().unwrap()
}

pub(crate) struct Nginx(Child);

impl Nginx {
    /// `config` has `daemon off`.
    pub(crate) fn start(folder: &Path, config: &str, address: SocketAddr) -> Self {
        const INSTALL: &str = "apt-get install nginx libnginx-mod-http-lua lua-cjson";
        fs::write(folder.join("nginx.conf"), config).unwrap();
        let (mut command, log) = (Command::new(program("nginx", INSTALL)), folder.join("error.log"));
        command.args(["-c", "nginx.conf", "-g", "master_process off;", "-e"]).arg(&log);
        let mut nginx = Self(command.arg("-p").arg(folder.join("")).spawn().unwrap());
        eventually("NGINX listens", || {
            let has_ended = nginx.0.try_wait().unwrap().is_some();
            assert!(!has_ended, "{}\nit needs: {INSTALL}", fs::read_to_string(&log).unwrap_or_default());
            TcpStream::connect(address).ok()
        });
        nginx
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
