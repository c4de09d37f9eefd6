use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

/// Stands between a proxy and etcd, as a network that can fall silent. It closes nothing by itself.
pub(crate) struct Relay {
    pub(crate) url: String,
    is_cut: Arc<AtomicBool>,
    links: Arc<Mutex<Vec<Arc<Link>>>>,
}

#[derive(Default)]
struct Link {
    is_watch: AtomicBool,
    /// What the proxy has sent.
    requests: Mutex<String>,
    /// For good.
    is_silent: AtomicBool,
}

impl Relay {
    pub(crate) fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let relay = Self { url, is_cut: Arc::default(), links: Arc::default() };
        let (is_cut, links) = (relay.is_cut.clone(), relay.links.clone());
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                let link = Arc::new(Link::default());
                links.lock().unwrap().push(link.clone());
                link.is_silent.fetch_or(is_cut.load(SeqCst), SeqCst);
                for (from, to, is_from_proxy) in [(&client, &server, true), (&server, &client, false)] {
                    let (from, to, link) = (from.try_clone().unwrap(), to.try_clone().unwrap(), link.clone());
                    thread::spawn(move || link.carry(from, to, is_from_proxy));
                }
            }
        });
        relay
    }

    /// Silences every connection, and new ones until [`Self::mend`].
    pub(crate) fn cut(&self) {
        self.is_cut.store(true, SeqCst);
        self.links.lock().unwrap().iter().for_each(|link| link.is_silent.store(true, SeqCst));
    }

    pub(crate) fn mend(&self) {
        self.is_cut.store(false, SeqCst);
    }

    /// How often `text` stands in the proxy's requests.
    pub(crate) fn count(&self, text: &str) -> usize {
        self.links
            .lock()
            .unwrap()
            .iter()
            .map(|link| link.requests.lock().unwrap().matches(text).count())
            .sum()
    }

    /// Silences the watches that are open now, and nothing else.
    pub(crate) fn cut_watches(&self) {
        let links = self.links.lock().unwrap();
        let watches = links.iter().filter(|link| link.is_watch.load(SeqCst));
        assert!(watches.inspect(|link| link.is_silent.store(true, SeqCst)).count() > 0);
    }
}

impl Link {
    fn carry(&self, mut from: TcpStream, mut to: TcpStream, is_from_proxy: bool) {
        let mut buffer = [0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            self.is_watch.fetch_or(buffer.starts_with(b"POST /v3/watch"), SeqCst);
            if is_from_proxy {
                self.requests.lock().unwrap().push_str(&String::from_utf8_lossy(&buffer[..length]));
            }
            if !self.is_silent.load(SeqCst) {
                _ = to.write_all(&buffer[..length]);
            }
        }
        if !self.is_silent.load(SeqCst) {
            _ = to.shutdown(Shutdown::Both);
        }
    }
}
