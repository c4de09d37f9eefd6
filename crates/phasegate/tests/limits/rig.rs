use std::{io::Write, sync::LazyLock};

use phasegate_testbed::{Connection, Message, Origin, Proxy, Ran, Site, limit::*, one_zone};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::binary;

/// In MiB, unless a test says otherwise.
pub(crate) const CAP: usize = 64;

/// One zone in front of [`answer`]. `keys` begin inside of it, and `ORIGIN` in them is that server's address.
pub(crate) fn site(keys: &str) -> Site {
    site_with(&(one_zone("http://ORIGIN", "zones = ['*']") + keys))
}

/// `config` is the whole file.
pub(crate) fn site_with(config: &str) -> Site {
    static ORIGIN: LazyLock<Origin> = LazyLock::new(|| {
        let hard = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: hard, maximum: hard }).unwrap();
        Origin::new().answering(answer)
    });
    Site::new(binary(), &config.replace("ORIGIN", &ORIGIN.address().to_string())).capped(CAP)
}

/// A site whose zone has these keys, and whose upstream `other` is `origin` and streams. It takes the host `other`.
pub(crate) fn site_before(origin: &Origin, keys: &str) -> Site {
    let other = format!(
        "[upstreams.other]\nservers = ['{}']\nbuffer_requests = false\nbuffer_responses = false\n",
        origin.url()
    );
    site(&format!("{keys}\n{other}[zones.other]\nhosts = ['other']\nupstream = 'other'"))
}

pub(crate) fn check(keys: impl AsRef<str>) -> Ran {
    site(keys.as_ref()).cli("check", &[])
}

/// With one file beside the config.
pub(crate) fn check_with(keys: &str, name: &str, contents: impl AsRef<[u8]>) -> Ran {
    site(keys).write(name, contents).cli("check", &[])
}

/// A firewall rule.
pub(crate) fn when(expression: &str) -> String {
    format!("modules.firewall.rules = [{{ action = 'block', when = '{expression}' }}]\n")
}

/// Starts a proxy for `attempt`, and sees that it serves an ordinary request afterwards.
pub(crate) fn serving<T>(site: Site, attempt: impl FnOnce(&Proxy) -> T) -> T {
    let proxy = site.start();
    let outcome = attempt(&proxy);
    assert_eq!(proxy.connect().get("a", "/").text(), "ok");
    outcome
}

/// What is sent of a message whose limit is `limit`. Of one far over it the end is held back, so only a peer
/// that refuses early answers at all.
pub(crate) fn sent(message: &str, size: usize, limit: usize) -> &str {
    if size >= 10 * limit { &message[..message.len() / 5] } else { message }
}

/// The answer to `request`, of which the proxy need not take all.
pub(crate) fn ask(proxy: &Proxy, request: impl AsRef<[u8]>) -> String {
    let mut client = proxy.connect();
    _ = client.stream().write_all(request.as_ref());
    outcome(&mut client)
}

/// The final response's head, the length of its body and the start of that; or `closed`.
pub(crate) fn outcome(client: &mut Connection) -> String {
    use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
    loop {
        match client.try_response() {
            Ok(interim) if interim.status() < 200 => {}
            Ok(Message { head, body, .. }) => {
                let start = String::from_utf8_lossy(&body[..body.len().min(100)]);
                return format!("{head}{} bytes: {start}", body.len());
            }
            Err(error) if matches!(error.kind(), UnexpectedEof | ConnectionReset) => return "closed".into(),
            Err(error) => panic!("no answer: {error}"),
        }
    }
}

pub(crate) fn get(target: &str, headers: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: a\r\n{headers}\r\n")
}

/// Sends a `GET` of each target, 100 at a time, and gives the statuses.
pub(crate) fn get_all(proxy: &Proxy, targets: impl Iterator<Item = String>, headers: &str) -> Vec<u16> {
    let (mut client, mut statuses) = (proxy.connect(), Vec::new());
    for batch in Vec::from_iter(targets.map(|target| get(&target, headers))).chunks(100) {
        client.send(batch.concat());
        statuses.extend(batch.iter().map(|_| client.response().status()));
    }
    statuses
}

/// `headers` are whole lines.
pub(crate) fn response(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} Status\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

/// A response in one chunk, whose size its head does not tell.
pub(crate) fn chunked(status: u16, headers: &str, body: &str) -> String {
    let head = format!("HTTP/1.1 {status} Status\r\n{headers}Transfer-Encoding: chunked\r\n\r\n");
    format!("{head}{:x}\r\n{body}\r\n0\r\n\r\n", body.len())
}

/// `/KIND/SIZE` is answered with something of that size, and `/` with `ok`.
fn answer(request: &Message) -> String {
    const FRESH: &str = "Cache-Control: max-age=600\r\n";
    let mut parts = request.target().split(['/', '?']).skip(1);
    let (kind, size) = (parts.next().unwrap(), parts.next().and_then(|it| it.parse().ok()).unwrap_or(0));
    let up_to = |limit, message: String| sent(&message, size, limit).to_owned();
    match kind {
        "head" => up_to(64 * KIB, padded("HTTP/1.1 200 OK\r\nContent-Length: 0\r\nX-Pad: ~\r\n\r\n", size)),
        "headers" => response(200, &numbered("X-#: 1\r\n", size - 1), ""),
        "interim" => up_to(32, "HTTP/1.1 103 Early Hints\r\n\r\n".repeat(size) + &response(200, "", "")),
        "chunk-line" => up_to(KIB, chunked(200, "", "x").replace("1\r\nx", &padded("1;~\r\nx", size + 1))),
        "page" => up_to(MIB, chunked(200, "", &letters(size))),
        "denial" => up_to(64 * KIB, chunked(401, "", &letters(size))),
        "keys" => up_to(128 * KIB, chunked(200, "", &padded(crate::limits::logins::KEY_SET, size))),
        "fresh" => chunked(200, FRESH, &letters(size)),
        "varied" => response(200, &format!("{FRESH}Vary: X-Variant\r\n"), ""),
        "marked" => response(403, &format!("X-{size}: 1\r\n"), ""),
        "tracestate" => response(200, "", request.header("tracestate").unwrap_or("")),
        "length" => response(200, "", &request.body.len().to_string()),
        _ => response(200, "", "ok"),
    }
}

/// Gives `client` back with a request under way, whose body the proxy waits for.
pub(crate) fn begin_upload(mut client: Connection) -> Connection {
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\n");
    assert_eq!(client.head().status(), 100);
    client
}
