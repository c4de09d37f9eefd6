use std::{
    cmp::Reverse,
    fs,
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use phasegate_testbed::{Connection, Message, Origin, PATIENCE, Proxy, Site, eventually, one_zone};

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

/// Turns the disk on, with the smallest slices, and keeps bodies over 100,000 bytes out of memory. More keys may follow.
pub(crate) const DISK: &str = "[cache]\nfolder = 'cache'\nslice_size = '64KiB'\nmax_object_size = 100000\n";
pub(crate) const SLICE: usize = 64 * 1024;

#[track_caller]
pub(crate) fn succeed(proxy: &Proxy, verb: &str, args: &[&str]) -> String {
    proxy.address("http");
    let ran = proxy.cli(verb, args);
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.stdout
}

pub(crate) fn disk_events(proxy: &Proxy, event: &str) -> f64 {
    proxy.metric(&format!("phasegate_cache_disk_events_total{{event=\"{event}\"}}"))
}

#[track_caller]
pub(crate) fn wait_for_files(proxy: &Proxy, count: usize) {
    let has_them = || proxy.metric("phasegate_cache_disk_files") == count as f64;
    eventually(&format!("the disk has {count} files"), || has_them().then_some(()));
}

/// Every file under `folder`, largest first.
pub(crate) fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort_by_cached_key(|path| Reverse(path.metadata().map_or(0, |status| status.len())));
    files
}

/// Those of entries and slices.
pub(crate) fn stored_files(site: &Site) -> Vec<PathBuf> {
    let mut files = files_in(&site.path("cache"));
    files.retain(|path| path.file_name().is_some_and(|name| name.len() == 56));
    files
}

/// Changes one bit in the middle of a file, in place.
pub(crate) fn flip_a_bit(path: &Path) -> io::Result<()> {
    let file = fs::File::options().read(true).write(true).open(path)?;
    let (middle, mut byte) = (file.metadata()?.len() / 2, [0]);
    file.read_exact_at(&mut byte, middle)?;
    file.write_all_at(&[byte[0] ^ 1], middle)
}

/// A body in which each line names its version and its place, so that no part can pass for another.
pub(crate) fn film(version: impl ToString, length: usize) -> String {
    let version = version.to_string();
    let mut body = String::with_capacity(length + 256);
    while body.len() < length {
        body += &format!("{version} {:0>200}\n", body.len());
    }
    body.truncate(length);
    body
}

/// Answers with `body`, or with the range of it that `request` asks for, unless its `If-Range` is not `tag`.
pub(crate) fn ranged(request: &Message, tag: &str, headers: &str, body: &str) -> String {
    let headers = format!("{headers}ETag: \"{tag}\"\r\nAccept-Ranges: bytes\r\n");
    let is_tag = |name| request.header(name).map(|known| known.trim_matches('"') == tag);
    if is_tag("if-none-match") == Some(true) {
        return format!("HTTP/1.1 304 X\r\n{headers}\r\n");
    }
    let range = request.header("range").filter(|_| is_tag("if-range") != Some(false));
    let Some((first, last)) = range.and_then(|range| range["bytes=".len()..].split_once('-')) else {
        return reply(200, &headers, body);
    };
    let (first, last) =
        (first.parse::<usize>().unwrap(), last.parse().unwrap_or(usize::MAX).min(body.len() - 1));
    if first > last {
        return reply(416, "", "");
    }
    reply(
        206,
        &format!("{headers}Content-Range: bytes {first}-{last}/{}\r\n", body.len()),
        &body[first..=last],
    )
}

/// The head of the answer to a `GET`, and as much of its body as comes. `None` if not even the head does.
pub(crate) fn download(address: SocketAddr, target: &str, headers: &str) -> Option<(String, String)> {
    let mut client = TcpStream::connect(address).ok()?;
    client.set_read_timeout(Some(PATIENCE)).ok()?;
    let request = format!("GET {target} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n{headers}\r\n");
    client.write_all(request.as_bytes()).ok()?;
    let mut received = Vec::new();
    _ = client.read_to_end(&mut received);
    let received = String::from_utf8_lossy(&received);
    received.split_once("\r\n\r\n").map(|(head, body)| (head.into(), body.into()))
}
