//! Pebble, the ACME test server, with a DNS server of its own. It validates for real.
//!
//! Neither program can take port 0 and say what it got, and Pebble must know the proxy's ports in advance. So each
//! test has a loopback address to itself, with fixed ports, and every name resolves to that address.

use std::{
    fs::{self, File},
    io,
    net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream},
    path::PathBuf,
    process::{Child, Command},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
    thread,
};

use phasegate_testbed::{Authority, Connection, Origin, Proxy, Site, eventually, program};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::listeners::{SERVER, site, tls};

pub(crate) struct Pebble {
    ip: Ipv4Addr,
    dir: TempDir,
    /// Signs the certificate of Pebble's own API.
    api: Authority,
    /// What the certificates that it issues lead to.
    root: String,
    children: Vec<Child>,
    origin: Origin,
    /// Where Pebble asks for names.
    dns: SocketAddr,
}

impl Pebble {
    pub(crate) fn start() -> Self {
        Self::start_with(json!({}))
    }

    /// `settings` are added to Pebble's config.
    pub(crate) fn start_with(mut settings: Value) -> Self {
        static NEXT: AtomicU8 = AtomicU8::new(2);
        let [.., high, low] = std::process::id().to_be_bytes();
        let ip = Ipv4Addr::new(127, high | 0x80, low, NEXT.fetch_add(1, Relaxed));
        let (dir, api, origin) = (TempDir::new().unwrap(), Authority::new("api"), Origin::saying("shop"));
        let identity = api.issue(&[&ip.to_string()]);
        let own = json!({
            "listenAddress": format!("{ip}:{API}"), "managementListenAddress": format!("{ip}:15000"),
            "certificate": "api.pem", "privateKey": "api.key", "httpPort": HTTP, "tlsPort": HTTPS,
        });
        settings.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        let config = json!({ "pebble": settings }).to_string();
        for (name, text) in [("api.pem", identity.cert), ("api.key", identity.key), ("pebble.json", config)] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let mut pebble =
            Self { ip, dir, api, root: String::new(), children: Vec::new(), origin, dns: (ip, 18053).into() };
        let dns = format!("-defaultIPv4={ip} -defaultIPv6= -dns01={ip}:18053 -management={ip}:18055");
        pebble.spawn(
            "pebble-challtestsrv",
            &format!("{dns} -http01= -https01= -tlsalpn01="),
            &[18053, 18055],
        );
        pebble.start_authority();
        pebble
    }

    /// Starts Pebble itself. It keeps nothing, so after a stop it is a new authority at the old address.
    pub(crate) fn start_authority(&mut self) {
        self.spawn("pebble", &format!("-config=pebble.json -dnsserver={}", self.dns), &[API, 15000]);
        let mut management = tls(self.at(15000), &self.api.pem(), &self.ip.to_string()).unwrap();
        self.root = management.get("pebble", "/roots/0").text();
    }

    /// Makes Pebble ask another DNS server.
    pub(crate) fn use_dns_at(&mut self, server: SocketAddr) {
        self.stop_authority();
        self.dns = server;
        self.start_authority();
    }

    pub(crate) fn stop_authority(&mut self) {
        let mut child = self.children.remove(1);
        child.kill().and_then(|()| child.wait()).unwrap();
    }

    /// Makes `name` resolve to an address of this test's on which nothing listens.
    pub(crate) fn misdirect(&self, name: &str) {
        let [_, high, low, last] = self.ip.octets();
        self.manage_dns(
            "add-a",
            json!({ "host": name, "addresses": [Ipv4Addr::new(127, high, low, last + 100)] }),
        );
    }

    pub(crate) fn redirect(&self, name: &str) {
        self.manage_dns("clear-a", json!({ "host": name }));
    }

    /// A config with the listeners `http` and `https`, where Pebble looks. What is appended goes in `[acme]`.
    pub(crate) fn config(&self, hosts: &[&str]) -> String {
        let (http, https, api, origin) = (self.at(HTTP), self.at(HTTPS), self.at(API), self.origin.url());
        format!(
            "{SERVER}[[listeners]]\nname = 'http'\naddress = '{http}'\n\
             [[listeners]]\nname = 'https'\naddress = '{https}'\nacme = true\n\
             [upstreams.app]\nservers = ['{origin}']\n\
             [zones.shop]\nhosts = {hosts:?}\nupstream = 'app'\n\
             [acme]\ndirectory = 'https://{api}/dir'\naccept_terms = true\nca = 'api-ca.pem'\n"
        )
    }

    pub(crate) fn site(&self, config: &str) -> Site {
        let site = site(config);
        site.write("api-ca.pem", self.api.pem());
        site
    }

    /// The certificate that the proxy shows for `name`, if it is a valid one from this authority.
    pub(crate) fn shown(&self, name: &str) -> Option<Vec<u8>> {
        self.shown_at(self.at(HTTPS), name)
    }

    pub(crate) fn shown_at(&self, proxy: SocketAddr, name: &str) -> Option<Vec<u8>> {
        let mut connection = tls(proxy, &self.root, name).ok()?;
        Some(connection.stream().conn.peer_certificates()?[0].to_vec())
    }

    #[track_caller]
    pub(crate) fn wait_for(&self, name: &str) -> Vec<u8> {
        eventually(&format!("{name} has a certificate"), || self.shown(name))
    }

    pub(crate) fn get(&self, name: &str) -> String {
        tls(self.at(HTTPS), &self.root, name).unwrap().get(name, "/").text()
    }

    /// How often Pebble's log has `text`.
    pub(crate) fn count(&self, text: &str) -> usize {
        self.log().matches(text).count()
    }

    pub(crate) fn orders(&self) -> usize {
        self.count("Added order")
    }

    /// Puts a gate before the API, and returns `config` with the directory behind it. For as long as the gate holds
    /// the path of a file that exists, new connections wait.
    pub(crate) fn gate(&self, config: &str) -> (String, Arc<Mutex<Option<PathBuf>>>) {
        let (listener, api) = (TcpListener::bind(self.at(0)).unwrap(), self.at(API));
        let config = config.replace(&api.to_string(), &listener.local_addr().unwrap().to_string());
        let gate = Arc::new(Mutex::new(None::<PathBuf>));
        let shared = gate.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                eventually("the gate opens", || {
                    shared.lock().unwrap().as_ref().is_none_or(|it| !it.exists()).then_some(())
                });
                let server = TcpStream::connect(api).unwrap();
                for (mut from, mut to) in
                    [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)]
                {
                    thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
                }
            }
        });
        (config, gate)
    }

    pub(crate) fn at(&self, port: u16) -> SocketAddr {
        (self.ip, port).into()
    }

    fn log(&self) -> String {
        fs::read_to_string(self.dir.path().join("pebble.log")).unwrap_or_default()
    }

    fn manage_dns(&self, verb: &str, body: Value) {
        let body = body.to_string();
        let request =
            format!("POST /{verb} HTTP/1.1\r\nHost: dns\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        assert_eq!(Connection::to(self.at(18055)).send(request).response().status(), 200);
    }

    fn spawn(&mut self, name: &str, args: &str, ports: &[u16]) {
        let log = File::create(self.dir.path().join(format!("{name}.log"))).unwrap();
        let mut command = Command::new(program(name, "apt-get install pebble"));
        command
            .args(args.split(' '))
            .current_dir(self.dir.path())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        // By default it sleeps, rejects nonces and skips validations at random.
        command.env_clear().envs([
            ("PEBBLE_VA_NOSLEEP", "1"),
            ("PEBBLE_WFE_NONCEREJECT", "0"),
            ("PEBBLE_AUTHZREUSE", "0"),
        ]);
        self.children.push(command.spawn().unwrap());
        for &port in ports {
            eventually(&format!("{name} listens"), || TcpStream::connect(self.at(port)).ok());
        }
    }
}

impl Drop for Pebble {
    fn drop(&mut self) {
        self.children.iter_mut().for_each(|child| _ = child.kill().and_then(|()| child.wait()));
        if thread::panicking() {
            eprintln!("--- Pebble's log ---\n{}", self.log());
        }
    }
}

/// The gauge of names whose certificate is in `state`.
pub(crate) fn certificates(proxy: &Proxy, state: &str) -> f64 {
    proxy.metric(&format!("phasegate_acme_certificates{{state=\"{state}\"}}"))
}

pub(crate) const FAILED: &str = r#"phasegate_acme_orders_total{result="failed"}"#;
const API: u16 = 14000;
pub(crate) const HTTP: u16 = 15002;
pub(crate) const HTTPS: u16 = 15001;
