//! The legacy proxy gets what the client sent, and the client what the legacy proxy sent, for generated requests.

use std::thread;

use fastrand::Rng;
use phasegate_testbed::{Connection, Origin};

use crate::fallback::rig::{CHECKOUT, played, receives, shop};

#[test]
fn any_request_falls_back_unchanged_however_it_is_split_and_whatever_surrounds_it() {
    let app = Origin::new().answering(|request| {
        let text = request.body.len().to_string();
        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{text}", text.len())
    });
    let edits = "[[zones.shop.modules.headers.request]]\nset = { x-a = 'edited' }\n\
                 [[zones.shop.modules.headers.response]]\nset = { x-a = 'edited' }\n\
                 [zones.old]\nhosts = ['old.example']\nmode = 'legacy'";
    let (legacy, proxy) = played(&(shop(&app, CHECKOUT) + edits));
    // One pooled connection carries every fallback, so a stray byte spoils the next comparison.
    let mut behind = None;
    for seed in 0..150 {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let steps: Vec<_> = (0..random.usize(1..8)).map(|_| step(&mut random)).collect();
        let mut client = proxy.connect();
        let pipelined = if random.bool() { steps.len() } else { 1 };
        for batch in steps.chunks(pipelined) {
            let bytes: Vec<u8> = batch.iter().flat_map(|step| step.request.clone()).collect();
            let (mut writer, mut cuts) =
                (Connection::tcp(client.stream().try_clone().unwrap()), random.fork());
            thread::scope(|scope| {
                scope.spawn(|| send_in_pieces(&mut writer, &bytes, &mut cuts));
                for step in batch {
                    match &step.expected {
                        Expected::Legacy(response) => {
                            let behind = behind.get_or_insert_with(|| legacy.accept());
                            receives(behind, &step.request);
                            send_in_pieces(behind, response, &mut random);
                            receives(&mut client, response);
                        }
                        Expected::Served(length) => assert_eq!(client.response().text(), length.to_string()),
                        Expected::Blocked => assert_eq!(client.response().status(), 403),
                    }
                }
            });
        }
        assert_eq!(client.get("shop.example", "/").text(), "0");
    }
    assert!(!legacy.has_waiting_connection());
}

struct Step {
    request: Vec<u8>,
    expected: Expected,
}

enum Expected {
    Legacy(Vec<u8>),
    /// The upstream gets a body of this length.
    Served(usize),
    Blocked,
}

fn step(random: &mut Rng) -> Step {
    let (host, path) = match random.u8(..7) {
        0 => {
            let request = b"GET /admin HTTP/1.1\r\nHost: shop.example\r\n\r\n".into();
            return Step { request, expected: Expected::Blocked };
        }
        1 | 2 => {
            let (framing, body, length) = body(random, false);
            let head = format!("POST /cart HTTP/1.1\r\nHost: shop.example\r\n{framing}\r\n\r\n");
            return Step { request: [head.as_bytes(), &body].concat(), expected: Expected::Served(length) };
        }
        3 | 4 => ("Shop.Example:80", pick(random, &["/checkout", "//checkout/%7e", "/x/../%63heckout"])),
        _ => (pick(random, &["old.example", "OLD.example.", "other", "[::1]:8"]), pick(random, PATHS)),
    };
    let method = pick(random, &["GET", "HEAD", "POST", "PUT", "DELETE", "OPTIONS", "PROPFIND", "m-search"]);
    let (is_old, query) = (random.u8(..8) == 0, pick(random, &["", "?", "?a=%zz&b=+", "?/../é"]));
    let origin = if random.u8(..6) == 0 { format!("hTTp://{host}") } else { String::new() };
    let blank = pick(random, &["", "", "", "\r\n"]);
    let start = format!("{blank}{method} {origin}{path}{query} HTTP/1.{}", u8::from(!is_old));
    let mut lines = vec![format!("{}:{}{host}", cased(random, "host"), pick(random, BLANKS))];
    lines.extend(is_old.then(|| "Connection: Keep-Alive".into()));
    let sent = random.bool().then(|| body(random, is_old));
    lines.extend(sent.as_ref().map(|body| body.0.clone()));
    let request = [head(random, &start, lines), sent.unwrap_or_default().1].concat();
    Step { request, expected: Expected::Legacy(response(random, method, is_old)) }
}

fn response(random: &mut Rng, method: &str, is_old: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    while !is_old && random.u8(..6) == 0 {
        let start = pick(random, &["HTTP/1.1 100 Go on", "HTTP/1.1 103 Early Hints"]);
        bytes.extend(head(random, start, Vec::new()));
    }
    let status = pick(random, &["200 OK", "200 ", "201 très bien", "304 Same", "404 Nope", "503 Later"]);
    let (framing, body, _) = body(random, is_old);
    bytes.extend(head(random, &format!("HTTP/1.1 {status}"), vec![framing]));
    if method != "HEAD" && !status.starts_with("304") {
        bytes.extend(body);
    }
    bytes
}

/// `lines` and some more, in any order.
fn head(random: &mut Rng, start: &str, lines: Vec<String>) -> Vec<u8> {
    let mut lines: Vec<Vec<u8>> = lines.into_iter().map(Vec::from).collect();
    for _ in 0..random.usize(..12) {
        let name = pick(random, NAMES);
        let mut line = format!("{}:{}", cased(random, name), pick(random, BLANKS)).into_bytes();
        line.extend((0..random.usize(..40)).map(|_| random.u8(b' '..)).filter(|&byte| byte != 0x7f));
        lines.push([&line, pick(random, BLANKS).as_bytes()].concat());
    }
    lines.extend(random.bool().then(|| b"Connection: x-a, TE".into()));
    random.shuffle(&mut lines);
    let end = pick(random, &["\r\n", "\r\n", "\r\n", "\n"]).as_bytes();
    [start.as_bytes(), end, &lines.join(end), if lines.is_empty() { b"" } else { end }, end].concat()
}

/// The header that frames it, its bytes, and the length of its data.
fn body(random: &mut Rng, is_old: bool) -> (String, Vec<u8>, usize) {
    let data = |random: &mut Rng| match random.u8(..12) {
        0 => b"0\r\n\r\nGET /admin HTTP/1.1\r\nHost: shop.example\r\n\r\n".to_vec(),
        1 => vec![random.u8(..); random.usize(1..20_000)],
        _ => (0..random.usize(1..60)).map(|_| random.u8(..)).collect(),
    };
    if is_old || random.bool() {
        let data = if random.u8(..5) == 0 { Vec::new() } else { data(random) };
        let (name, zeros, length) = (cased(random, "content-length"), pick(random, &["", "00"]), data.len());
        return (format!("{name}:{}{zeros}{length}", pick(random, BLANKS)), data, length);
    }
    let (mut bytes, mut length) = (Vec::new(), 0);
    for _ in 0..random.usize(..4) {
        let (data, width) = (data(random), random.usize(..6));
        let size = cased(random, &format!("{:0width$x}", data.len()));
        bytes
            .extend([size.as_bytes(), pick(random, EXTENSIONS).as_bytes(), b"\r\n", &data, b"\r\n"].concat());
        length += data.len();
    }
    let (last, trailers) = (pick(random, &["0", "000"]), pick(random, &["", "X-sum:  7\r\nx-Sum:8\r\n"]));
    bytes.extend(format!("{last}{}\r\n{trailers}\r\n", pick(random, EXTENSIONS)).bytes());
    (cased(random, "transfer-encoding: chunked"), bytes, length)
}

fn send_in_pieces(connection: &mut Connection, mut bytes: &[u8], random: &mut Rng) {
    let longest = pick(random, &[1, 8, 100, 100_000]).max(bytes.len() / 200);
    while !bytes.is_empty() {
        connection.send(bytes.split_off(..random.usize(1..=longest).min(bytes.len())).unwrap());
        // Lets the proxy read the piece alone. To yield instead would cost a whole time slice on a busy machine.
        thread::sleep(std::time::Duration::from_micros(1));
    }
}

fn cased(random: &mut Rng, text: &str) -> String {
    text.chars().map(|letter| if random.bool() { letter.to_ascii_uppercase() } else { letter }).collect()
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

const PATHS: &[&str] = &["/", "/admin", "//a/./b/../%2e%2E", "/a%2fb;c=d", "/a\\b", "/café", "/%00"];
const BLANKS: &[&str] = &["", " ", " ", "  ", "\t"];
const EXTENSIONS: &[&str] = &["", "", ";a", ";a=\"b c\""];
const NAMES: &[&str] = &[
    "x-a",
    "accept",
    "cookie",
    "set-cookie",
    "date",
    "via",
    "te",
    "keep-alive",
    "upgrade",
    "forwarded",
    "max-forwards",
    "x-forwarded-for",
    "x_forwarded_for",
    "x-request-id",
    "content_length",
    "proxy-connection",
];
