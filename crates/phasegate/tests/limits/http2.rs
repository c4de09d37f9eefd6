//! Limits on HTTP/2 clients, and those that take thousands of requests at once to reach.

use std::io::{ErrorKind, Read, Write};

use phasegate_testbed::{Connection, Origin, Proxy, limit::*, limits};

use crate::limits::rig::*;

limits! {
    head: [640 * KIB, 64 * KIB - 1], "body: ok", "GOAWAY", |n| serving(site(""), |proxy| {
        let others = ":methodGET:schemehttp:authoritya:path/x-pad".len() + 5 * 32;
        Frames::open(proxy).get(1, "a", &[("x-pad", &letters(n - others))]).next()
    });
    headers: around(128), "body: ok", "body: 431",
        |n| serving(site(""), |proxy| Frames::open(proxy).get(1, "a", &vec![("x-a", "1"); n - 1]).next());
    resets: around(500), "body: ok", "GOAWAY: 11", |n| {
        let origin = Origin::new();
        serving(site_before(&origin, "[limits]\nhttp2_max_streams = 10000"), |proxy| {
            let mut client = Frames::open(proxy);
            for stream in streams(n) {
                client.get(stream, "other", &[]).send(RST_STREAM, 0, stream, &[0, 0, 0, 8]);
            }
            client.get(2 * n as u32 + 1, "a", &[]).next()
        })
    };
}

#[test]
fn ten_times_the_streams_are_refused_and_then_end_the_connection() {
    let origin = Origin::new();
    serving(site_before(&origin, ""), |proxy| {
        let (mut client, mut streams) = (Frames::open(proxy), streams(1280));
        streams.by_ref().take(128).for_each(|stream| _ = client.get(stream, "other", &[]));
        let _requests = Vec::from_iter((0..128).map(|_| origin.accept()));
        let mut answers = streams.map(|stream| client.get(stream, "other", &[]).next());
        assert!(answers.by_ref().take(1024).all(|answer| answer == "RST_STREAM: 7"));
        assert_eq!(answers.next().unwrap(), "GOAWAY: 11");
    });
}

#[test]
fn ten_times_the_fetches_are_refused_but_for_the_limit() {
    let service = Origin::new();
    let rule = format!("url = '{}', timeout = '30s', when = 'http.host eq \"guarded\"'", service.url());
    let keys = format!("modules.forward_auth.rules = [{{ {rule} }}]\n[limits]\nhttp2_max_streams = 10000");
    serving(site(&keys), |proxy| {
        let (mut client, mut streams) = (Frames::open(proxy), streams(5120));
        let ask = |stream| {
            client.get(stream, "guarded", &[]);
            service.accept()
        };
        let questions = Vec::from_iter(streams.by_ref().take(512).map(ask));
        // In batches, since a busy machine would not do them one by one before the first fetches time out.
        for batch in Vec::from_iter(streams).chunks(256) {
            batch.iter().for_each(|&stream| _ = client.get(stream, "guarded", &[]));
            batch.iter().for_each(|_| assert!(client.next().starts_with("body: 503")));
        }
        for mut question in questions {
            question.request();
            question.send(response(200, "", ""));
            assert_eq!(client.next(), "body: ok");
        }
    });
}

/// The hash is so slow that few, if any, of the guesses that wait are checked meanwhile.
#[test]
fn ten_times_the_waiting_passwords_are_refused() {
    let users = "users.ada = '$2y$14$vXy1V48NNE3vC3WYNOVljeaXDavpLo0J/k1h8RZDoKyqCk2UkqOZK'";
    let rule = format!("{users}, when = 'http.host eq \"guarded\"'");
    let keys = format!("modules.basic_auth.rules = [{{ {rule} }}]\n[limits]\nhttp2_max_streams = 10000");
    serving(site(&keys), |proxy| {
        let (mut client, guess) = (Frames::open(proxy), [("authorization", "Basic YWRhOmd1ZXNz")]);
        streams(256).for_each(|stream| _ = client.get(stream, "guarded", &guess));
        assert_eq!(client.get(513, "a", &[]).next(), "body: ok");
        let answers = streams(2561).skip(257).map(|stream| client.get(stream, "guarded", &guess).next());
        assert!(answers.filter(|answer| answer.starts_with("body: 503")).count() > 2280);
    });
}

/// A client that writes its own frames, since a library would keep to the limits.
struct Frames(Connection);

impl Frames {
    fn open(proxy: &Proxy) -> Self {
        let mut client = Self(proxy.connect());
        client.0.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        client.send(SETTINGS, 0, 0, &[]).send(WINDOW_UPDATE, 0, 0, &[1, 0, 0, 0]);
        assert_eq!(client.frame().unwrap().0, SETTINGS);
        client.send(SETTINGS, 1, 0, &[]);
        client
    }

    /// The proxy may have closed.
    fn send(&mut self, kind: u8, flags: u8, stream: u32, payload: &[u8]) -> &mut Self {
        let length = (payload.len() as u32).to_be_bytes();
        _ = self
            .0
            .stream()
            .write_all(&[&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat());
        self
    }

    fn get(&mut self, stream: u32, host: &str, headers: &[(&str, &str)]) -> &mut Self {
        // `GET`, `http`, `/` and the name `:authority` are in HPACK's static table.
        let mut block = [&[0x82, 0x86, 0x84, 0x01][..], &literal(host)].concat();
        headers
            .iter()
            .for_each(|(name, value)| block.extend([vec![0], literal(name), literal(value)].concat()));
        let last = (block.len() - 1) / (16 * KIB);
        for (at, part) in block.chunks(16 * KIB).enumerate() {
            let (kind, end_stream) = if at == 0 { (HEADERS, 1) } else { (CONTINUATION, 0) };
            self.send(kind, end_stream | if at == last { 4 } else { 0 }, stream, part);
        }
        self
    }

    /// The next body, reset or end of the connection, the last two with their codes.
    fn next(&mut self) -> String {
        loop {
            match self.frame() {
                Some((DATA, body)) if !body.is_empty() => return format!("body: {}", body.escape_ascii()),
                Some((RST_STREAM, code)) => return format!("RST_STREAM: {}", code[3]),
                Some((GOAWAY, payload)) => return format!("GOAWAY: {}", payload[7]),
                Some(_) => {}
                None => return "closed".into(),
            }
        }
    }

    fn frame(&mut self) -> Option<(u8, Vec<u8>)> {
        let mut head = [0; 9];
        match self.0.stream().read_exact(&mut head) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => return None,
            read => read.expect("no frame came"),
        }
        let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
        self.0.stream().read_exact(&mut payload).unwrap();
        Some((head[3], payload))
    }
}

/// RFC 7541 §5.2.
fn literal(text: &str) -> Vec<u8> {
    let mut length = vec![text.len().min(127) as u8];
    let mut rest = text.len().checked_sub(127);
    while let Some(number) = rest {
        rest = Some(number >> 7).filter(|&more| more > 0);
        length.push(number as u8 & 127 | if rest.is_some() { 128 } else { 0 });
    }
    [&length, text.as_bytes()].concat()
}

fn streams(count: usize) -> impl Iterator<Item = u32> {
    (1..).step_by(2).take(count)
}

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;
