use std::sync::{Arc, Mutex};

use phasegate_testbed::{Connection, Message, Origin, Proxy, Site, one_zone};

use crate::binary;

pub(crate) const FRESH: &str = "Cache-Control: max-age=600\r\n";

/// A zone with the cache on. `rest` begins in the cache's table.
pub(crate) fn config(origin: &Origin, rest: &str) -> String {
    format!("{}[zones.shop.modules.cache]\n{rest}\n", one_zone(&origin.url(), ""))
}

pub(crate) fn site(config: &str) -> Site {
    Site::new(binary(), config)
}

/// A proxy before an origin that the test plays by hand. Nobody gives up waiting.
pub(crate) fn by_hand(rest: &str) -> (Origin, Proxy) {
    let origin = Origin::new();
    let proxy = site(&config(&origin, &format!("max_wait = '1h'\n{rest}"))).start();
    (origin, proxy)
}

/// A proxy before an origin that answers by itself.
pub(crate) struct Rig {
    pub(crate) proxy: Proxy,
    pub(crate) origin: Origin,
    seen: Arc<Mutex<Vec<Message>>>,
}

impl Rig {
    /// `answer` gets each request and its number, from 1.
    pub(crate) fn new(
        rest: &str,
        answer: impl Fn(&Message, usize) -> String + Send + Sync + 'static,
    ) -> Self {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let kept = seen.clone();
        let origin = Origin::new().answering(move |request| {
            let mut seen = kept.lock().unwrap();
            seen.push(request.clone());
            answer(request, seen.len())
        });
        Self { proxy: site(&config(&origin, rest)).start(), origin, seen }
    }

    /// Every answer has `headers`, and its number as the body.
    pub(crate) fn counting(rest: &str, headers: &'static str) -> Self {
        Self::new(rest, move |_, number| reply(200, headers, number))
    }

    pub(crate) fn get(&self, target: &str, headers: &str) -> Message {
        ask(&self.proxy, target, headers).response()
    }

    pub(crate) fn seen(&self) -> Vec<Message> {
        self.seen.lock().unwrap().clone()
    }
}

pub(crate) fn reply(status: u16, headers: &str, body: impl ToString) -> String {
    let body = body.to_string();
    format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

/// Sends a `GET` on a new connection.
pub(crate) fn ask(proxy: &Proxy, target: &str, headers: &str) -> Connection {
    let mut client = proxy.connect();
    client.send(format!("GET {target} HTTP/1.1\r\nHost: a\r\n{headers}\r\n"));
    client
}

/// Like [`ask`], and returns once the one worker has answered a later request, and so has read this one.
pub(crate) fn ask_and_wait(proxy: &Proxy, target: &str, headers: &str) -> Connection {
    let client = ask(proxy, target, headers);
    assert_eq!(ask(proxy, "/nothing", "Cache-Control: only-if-cached\r\n").response().status(), 504);
    client
}

/// Accepts the proxy's next connection, and reads its request.
pub(crate) fn fetched(origin: &Origin) -> Connection {
    let mut upstream = origin.accept();
    upstream.request();
    upstream
}

/// `Cache-Status` without `ttl`, which the clock decides.
pub(crate) fn status(response: &Message) -> String {
    let without_ttl =
        |line: &&str| line.split("; ").filter(|it| !it.starts_with("ttl=")).collect::<Vec<_>>().join("; ");
    response.headers("cache-status").iter().map(without_ttl).collect::<Vec<_>>().join(", ")
}

pub(crate) fn results(proxy: &Proxy, result: &str) -> f64 {
    proxy.metric(&format!("phasegate_cache_requests_total{{result=\"{result}\"}}"))
}
