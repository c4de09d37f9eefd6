//! HTTP/3, from a client on the `h3` crate, aioquic and Chromium.

mod client;
mod floods;
mod nginx;
mod peers;
mod requests;
mod restarts;

use client::Client;
use phasegate_testbed::{Authority, Origin, Proxy, Site};

use crate::binary;

/// Two workers, and the listener `https` with HTTP/3. `more` follows the keys of `[zones.shop]`. Clients trust `ca.pem`.
fn site(origin: &Origin, more: &str) -> Site {
    let config = format!(
        "[server]\nworkers = 2\nadmin = '127.0.0.1:0'\naccess_log = 'access.log'\n{LISTENER}address = '127.0.0.1:0'\n\
         [upstreams.app]\nservers = ['{}']\n[zones.shop]\nhosts = ['*']\nupstream = 'app'\n{more}",
        origin.url()
    );
    let (site, authority) = (Site::new(binary(), &config), Authority::new("ca"));
    let identity = authority.issue(&["shop.example", "127.0.0.1"]);
    site.write("ca.pem", authority.pem()).write("a.pem", identity.cert).write("a.key", identity.key);
    site
}

const LISTENER: &str = "[[listeners]]\nname = 'https'\nprotocols = ['http1', 'http2', 'http3']\ncertificates = [{ cert = 'a.pem', key = 'a.key' }]\n";

fn client_of(proxy: &Proxy) -> Client {
    Client::new(proxy.address("https"), &std::fs::read_to_string(proxy.path("ca.pem")).unwrap())
}

/// `/bytes/N` gives so many of [`pattern`], `/head` the request's head, and any other path the request's body.
fn serve(origin: Origin) -> Origin {
    origin.answering(|request| {
        let body = match request.target().strip_prefix("/bytes/") {
            Some(count) => pattern(count.parse().unwrap()),
            None if request.target() == "/head" => request.head.clone().into(),
            None => request.body.clone(),
        };
        [format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", body.len()).into(), body].concat()
    })
}

/// Bytes in which a lost, repeated or moved piece shows.
fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|at| b'a' + (at % 23) as u8).collect()
}
