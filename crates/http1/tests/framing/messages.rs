//! Generates pipelines of valid messages, and damages them.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};

use crate::{Kind, Seen};

#[derive(Clone)]
pub(crate) struct Pipeline {
    pub(crate) kind: Kind,
    pub(crate) bytes: Vec<u8>,
    /// What was written, before any damage.
    pub(crate) messages: Vec<Seen>,
}

impl std::fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} \"{}\"", self.kind, self.bytes.escape_ascii())
    }
}

pub(crate) fn valid() -> impl Strategy<Value = Pipeline> {
    let kinds =
        select(&[Kind::Request, Kind::Request, Kind::Response, Kind::Response, Kind::ResponseToHead][..]);
    (kinds, vec(recipe(), 1..4)).prop_map(|(kind, recipes)| {
        let mut bytes = Vec::new();
        let mut messages: Vec<_> = recipes.iter().map(|recipe| recipe.write(kind, &mut bytes)).collect();
        // A last message shows where the one before it ended. As a response, it ends by closing.
        let (last, start, body) = match kind {
            Kind::Request => ("LAST / HTTP/1.1\r\n\r\n", "LAST", ""),
            Kind::Response => ("HTTP/1.1 299 Last\r\n\r\n0\r\n\r\n", "299", "0\r\n\r\n"),
            Kind::ResponseToHead => ("HTTP/1.1 299 Last\r\n\r\n", "299", ""),
        };
        bytes.extend(last.bytes());
        messages.push(Seen { start: start.into(), body: body.into(), trailers: Vec::new() });
        Pipeline { kind, bytes, messages }
    })
}

/// Bytes are dropped, replaced or added: half of the time next to a line end, where framing is decided.
pub(crate) fn damaged() -> impl Strategy<Value = Pipeline> {
    let wound = (any::<Index>(), proptest::option::of(0..3usize), 0..3usize, select(SPLINTERS));
    (valid(), vec(wound, 1..3)).prop_map(|(mut pipeline, wounds)| {
        let bytes = &mut pipeline.bytes;
        for (place, near_line_end, dropped, splinter) in wounds {
            let mut at = place.index(bytes.len());
            if let Some(offset) = near_line_end {
                at += bytes[at..].iter().position(|&byte| byte == b'\r').map_or(0, |end| end + offset);
            }
            bytes.splice(at.min(bytes.len())..bytes.len().min(at + dropped), splinter.bytes());
        }
        pipeline
    })
}

/// Pieces of a body, which often look like framing.
pub(crate) fn pieces() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let lookalike = select(&["0\r\n\r\n", "\r\n", "GET / HTTP/1.1\r\n\r\n"][..]).prop_map(Vec::from);
    vec(prop_oneof![vec(any::<u8>(), 1..20), lookalike], 0..4)
}

#[derive(Clone, Debug)]
struct Recipe {
    start: (&'static str, &'static str),
    headers: Vec<&'static str>,
    /// The framing header, up to any length.
    framing: &'static str,
    pieces: Vec<Vec<u8>>,
    extension: &'static str,
    has_trailers: bool,
}

fn recipe() -> impl Strategy<Value = Recipe> {
    let starts = &[("GET", "200"), ("POST", "200"), ("PUT", "404"), ("DELETE", "304"), ("M-SEARCH", "500")];
    let headers = &["Host: a", "Empty:", "X-Blank: \t a \t", "Content-Lengthy: 3", "X: chunked", "X: é"];
    let framings = &[
        "Content-Length: ",
        "content-LENGTH:\t00",
        "Transfer-Encoding: chunked",
        "transfer-encoding:CHUNKED ",
    ];
    let extensions = &["", "", ";a", ";a=b;c", " ;a=\"x;\\\"\""];
    (
        select(starts),
        vec(select(headers), 0..3),
        select(framings),
        pieces(),
        select(extensions),
        any::<bool>(),
    )
        .prop_map(|(start, headers, framing, pieces, extension, has_trailers)| Recipe {
            start,
            headers,
            framing,
            pieces,
            extension,
            has_trailers,
        })
}

impl Recipe {
    fn write(&self, kind: Kind, out: &mut Vec<u8>) -> Seen {
        let (start, line) = match (kind, self.start) {
            (Kind::Request, (method, _)) => (method, format!("{method} /a?b HTTP/1.1\r\n")),
            (_, (_, status)) => (status, format!("HTTP/1.1 {status} Reason\r\n")),
        };
        out.extend(line.bytes());
        self.headers.iter().for_each(|header| out.extend(format!("{header}\r\n").bytes()));
        let mut seen = Seen { start: start.into(), body: self.pieces.concat(), trailers: Vec::new() };
        let is_chunked = self.framing.starts_with(['T', 't']);
        let length = if is_chunked { String::new() } else { seen.body.len().to_string() };
        out.extend(format!("{}{length}\r\n\r\n", self.framing).bytes());

        if kind == Kind::ResponseToHead || start == "304" {
            seen.body.clear();
        } else if !is_chunked {
            out.extend(&seen.body);
        } else {
            for piece in &self.pieces {
                out.extend(format!("{:X}{}\r\n", piece.len(), self.extension).bytes());
                out.extend([piece, &b"\r\n"[..]].concat());
            }
            out.extend(format!("0{}\r\n", self.extension).bytes());
            if self.has_trailers {
                out.extend(b"Sum: 1\r\nTook:2\r\n");
                seen.trailers = vec![("sum".into(), "1".into()), ("took".into(), "2".into())];
            }
            out.extend(b"\r\n");
        }
        seen
    }
}

#[rustfmt::skip]
const SPLINTERS: &[&str] = &[
    "", "", "\r", "\n", "\r\n", " ", "\t", "\0", "\x0b", "\x0c", ":", ";", ",", "\"", "\\", "+", "-", "0", "1", "f", "0x",
    "ffffffffffffffff", ", chunked", ", identity", "\r\n ", "\r\nContent-Length: 5", "\r\nContent-Length: 0",
    "\r\nTransfer-Encoding: chunked", "\r\nTransfer-Encoding: gzip", "\r\nConnection: close", "\r\n0\r\n\r\n",
];
