use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    thread,
};

/// Stands between a proxy and a server, as a network that can fall silent. It closes nothing by itself.
pub(crate) struct Relay {
    pub(crate) url: String,
    /// Odd while it is cut. A connection carries bytes only in the era in which it was made.
    era: Arc<AtomicU64>,
}

impl Relay {
    pub(crate) fn to(port: u16) -> Self {
        let (listener, era) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicU64::new(0)));
        let relay = Self { url: format!("http://{}", listener.local_addr().unwrap()), era: era.clone() };
        thread::spawn(move || {
            for client in listener.incoming().map_while(Result::ok) {
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                let born = era.load(SeqCst) & !1;
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to, era) = (from.try_clone().unwrap(), to.try_clone().unwrap(), era.clone());
                    thread::spawn(move || carry(from, to, || era.load(SeqCst) == born));
                }
            }
        });
        relay
    }

    pub(crate) fn cut(&self) {
        self.era.fetch_or(1, SeqCst);
    }

    /// New connections work again.
    pub(crate) fn mend(&self) {
        self.era.fetch_add(1, SeqCst);
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, is_open: impl Fn() -> bool) {
    let mut buffer = [0; 16 << 10];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if is_open() {
            _ = to.write_all(&buffer[..length]);
        }
    }
    if is_open() {
        _ = to.shutdown(Shutdown::Both);
    }
}
